"""A distribution of labels, in the forms that the kernels take."""

import math
from functools import cached_property

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, whole_groups
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.conditionals import LARGEST_UNSHIFTED, Couplings
from pymc_potts.kernels.lookup import find_boosts, link_boosts
from pymc_potts.kernels.tables import exponentiate

_LARGEST_EXPONENT = 1e30  # β × degree stays within float32; the labels froze long before
_TINY_FACTOR = 1e-20  # in place of 0, so that an edge still counts where boundaries are forbidden
_NO_MATRIX = np.empty((0, 0), np.float32)


def affinities(costs: Array | None, n_classes: int) -> Array:
    """Give 1 − C, with 0 where a boundary is forbidden."""
    return np.eye(n_classes) if costs is None else np.where(np.isinf(costs), 0.0, 1 - costs)


def _nonzero(factors: Array) -> Array:
    return np.where(abs(factors) < _TINY_FACTOR, _TINY_FACTOR, factors)


class Target:
    """exp(β S(z) + Σ table[z_i, i]), where S = Σ factors[type] × weight × (1 − costs[z_i, z_j]).

    Without ``factors`` each is 1, and without ``costs`` S is the weight of the edges that agree.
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
        self._buffer = buffer  # for lookup_weights, to save allocating it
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
        """Change the strength."""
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
        """The neighbours' pull as a small table, where the faster sweep applies."""
        if self.layout.offsets.size:
            return find_boosts(self.layout, self.couplings)
        weight = self.graph.common_weight
        if not (weight and self.is_plain) or self.couplings.needs_shift:
            return None
        return link_boosts(self.beta * weight, round(self.graph.max_degree / weight))

    @cached_property
    def lookup_weights(self) -> Array:
        """The table as plain weights, for that sweep."""
        if self.table.shape[1] == LANES:
            return np.exp(self.table)
        weights = self.layout.zeros(len(self.table)) if self._buffer is None else self._buffer
        over_blocks(exponentiate, self.layout, self.table, weights)
        return weights

    @cached_property
    def bond_chance(self) -> Array | None:
        """The probability of bonding two equal neighbours, where Swendsen-Wang is valid.

        It is given for each edge, or once for all.
        """
        weights = self.graph.weights
        pulls = self.pulls
        if self.costs is not None or pulls.min() < 0:
            return None
        if self.factors is None and (not weights.strides[0] or (weights == weights[:1]).all()):
            return np.full(LANES, -np.expm1(-self.beta * weights[:1].sum()), np.float32)
        chance = np.zeros(whole_groups(weights.size), np.float32)
        by_edge = self.beta if self.factors is None else pulls[self.graph.edge_types]
        chance[: weights.size] = -np.expm1(-by_edge * weights)
        return chance

    @property
    def cycle_cost(self) -> float:
        """Guess the cost of updating, in sites of a square lattice with three classes."""
        lanes = LANES * (self.layout.groups.size + self.layout.row_start.size / 4)
        cost = lanes * (len(self.table) + 3) / 12 + self.graph.n_edges / 4
        return float(cost if self.costs is None and self.beta >= 0 else 3 * cost)
