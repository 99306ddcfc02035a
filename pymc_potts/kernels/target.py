"""A distribution of labels, in the forms that the kernels take."""

import math
from functools import cached_property

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, whole_groups
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.conditionals import LARGEST_UNSHIFTED, Couplings
from pymc_potts.kernels.lookup import find_boosts, link_boosts
from pymc_potts.kernels.tables import exponentiate

# β × degree is capped at this to stay within float32. The labels freeze at far lower values.
_LARGEST_EXPONENT = 1e30
# This replaces a factor of 0, so that the edge can still forbid a boundary.
_TINY_FACTOR = 1e-20
_NO_MATRIX = np.empty((0, 0), np.float32)


def affinities(costs: Array | None, n_classes: int) -> Array:
    """Give 1 − costs, the energy of each pair of classes, with 0 for a forbidden pair."""
    return np.eye(n_classes) if costs is None else np.where(np.isinf(costs), 0.0, 1 - costs)


def _nonzero(factors: Array) -> Array:
    return np.where(abs(factors) < _TINY_FACTOR, _TINY_FACTOR, factors)


class Target:
    """The distribution of labels z that is proportional to exp(β S(z) + Σ table[z_i, i]).

    S(z) is the sum over edges of factors[type] × weight × (1 − costs[z_i, z_j]). Without
    ``factors`` each factor is 1, and without ``costs`` S is the weight of the edges that join equal
    labels.
    """

    def __init__(
        self,
        graph: Graph,
        table: Array,
        beta: float,
        factors: Array | None = None,
        costs: Array | None = None,
        buffer: Array | None = None,
    ) -> None:
        self.graph, self.table, self.factors, self.costs = graph, table, factors, costs
        self._buffer = buffer  # reused for lookup_weights, to save an allocation
        self.layout, reach = graph.layout, graph.max_degree or 1.0
        affinity = forbidden = _NO_MATRIX
        if factors is not None:
            self.layout = graph.layout_with(_nonzero(factors))
            reach *= max(float(np.abs(factors).max()), _TINY_FACTOR)
        if costs is not None:
            affinity = affinities(costs, len(table)).astype(np.float32)
            reach *= float(affinity.max() - affinity.min(initial=0))
            if np.isinf(costs).any():
                forbidden = np.isinf(costs).astype(np.float32)
        self.beta = math.copysign(min(abs(beta), _LARGEST_EXPONENT / reach), beta)
        self.reach = abs(self.beta) * reach  # the most that the neighbours can favour a class by
        needs_shift = self.reach > LARGEST_UNSHIFTED or forbidden.size > 0
        self.couplings = Couplings(self.beta, affinity, forbidden, needs_shift)

    def with_beta(self, beta: float) -> "Target":
        """Give the same target at another β."""
        return Target(self.graph, self.table, beta, self.factors, self.costs)

    @property
    def is_plain(self) -> bool:
        """Whether this is the Potts model with one β."""
        return self.factors is None and self.costs is None

    @property
    def forbids(self) -> bool:
        """Whether any boundary is forbidden."""
        return self.couplings.forbidden.size > 0

    @cached_property
    def pulls(self) -> Array:
        """β times the factor of each edge type."""
        factors = np.ones(self.graph.n_edge_types) if self.factors is None else self.factors
        return _nonzero(self.beta * factors)

    @cached_property
    def scores(self) -> Array:
        """What a unit of weight adds to S, by edge type and pair of classes."""
        factors = np.ones(self.graph.n_edge_types) if self.factors is None else self.factors
        return factors[:, None, None] * affinities(self.costs, len(self.table))

    @cached_property
    def energies(self) -> Array:
        """β times :attr:`scores`, with −inf for a forbidden pair."""
        energies = self.beta * self.scores
        return energies if self.costs is None else np.where(np.isinf(self.costs), -np.inf, energies)

    @cached_property
    def boosts(self) -> Array | None:
        """The lookup table for the sweeps of ``lookup.py``, or None if they do not apply."""
        if self.layout.offsets.size:
            return find_boosts(self.layout, self.couplings)
        weight = self.graph.common_weight
        if not (weight and self.is_plain) or self.couplings.needs_shift:
            return None
        return link_boosts(self.beta * weight, round(self.graph.max_degree / weight))

    @cached_property
    def lookup_weights(self) -> Array:
        """The exponential of the table, which the sweeps of ``lookup.py`` read."""
        if self.table.shape[1] == LANES:
            return np.exp(self.table)
        weights = self.layout.zeros(len(self.table)) if self._buffer is None else self._buffer
        over_blocks(exponentiate, self.layout, self.table, weights)
        return weights

    @cached_property
    def bond_chance(self) -> Array | None:
        """The probability of bonding two equal neighbours, or None if Swendsen-Wang is not valid.

        It has an entry for each edge, or just ``LANES`` entries if all edges have the same.
        """
        weights = self.graph.weights
        pulls = self.pulls
        if self.costs is not None or pulls.min() < 0:
            return None
        # A stride of 0 marks one weight broadcast to all edges, which need not be compared.
        if self.factors is None and (weights.strides[0] == 0 or (weights == weights[:1]).all()):
            weight = weights[0] if weights.size else 0.0
            return np.full(LANES, -np.expm1(-self.beta * weight), np.float32)
        chance = np.zeros(whole_groups(weights.size), np.float32)
        by_edge = self.beta if self.factors is None else pulls[self.graph.edge_types]
        chance[: weights.size] = -np.expm1(-by_edge * weights)
        return chance

    @property
    def cycle_cost(self) -> float:
        """A rough cost of one cycle of updates, in sites of a square lattice with three classes.

        On that lattice, the sweeps and the cluster update each count ½ for a site. Swapping
        clusters in place of Swendsen-Wang counts three times as much.
        """
        lanes = LANES * (self.layout.groups.size + self.layout.row_start.size / 4)
        cost = lanes * (len(self.table) + 3) / 12 + self.graph.n_edges / 4
        return float(cost if self.costs is None and self.beta >= 0 else 3 * cost)
