"""One Markov chain of labels: the Python face of the sweeps."""

import copy
from functools import cached_property

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, whole_groups
from pymc_potts.kernels.blocks import colour_spans, is_threaded, over_blocks, over_colours
from pymc_potts.kernels.clusters import swendsen_wang
from pymc_potts.kernels.random import seed_streams
from pymc_potts.kernels.simd import LOOKUP_SIZE
from pymc_potts.kernels.states import as_state
from pymc_potts.kernels.statistics import agreement
from pymc_potts.kernels.sweeps import DRAW, draw_by_lookup, update_labels
from pymc_potts.kernels.tables import LARGEST_UNSHIFTED, exponentiate

_NO_MEAN = np.empty((0, 0), np.float32)
_SITES_PER_CALL = 10**7  # a compiled call cannot be interrupted, so each is kept short
_LARGEST_EXPONENT = 1e30  # β × degree stays within float32; the labels froze long before


class Target:
    """The distribution of labels proportional to exp(β S(z) + Σ table[z_i, i])."""

    def __init__(
        self, graph: Graph, table: Array, beta: float, buffer: Array | None = None
    ) -> None:
        self._buffer = buffer  # for lookup_weights, to save allocating it
        self.graph = graph
        self.table = table
        self.beta = min(float(beta), _LARGEST_EXPONENT / (graph.max_degree or 1))

    @cached_property
    def lookup_weights(self) -> Array | None:
        """The table as plain weights, where the faster sweep applies."""
        layout = self.graph.layout
        counted = 0 < layout.offsets.shape[1] < LOOKUP_SIZE and not layout.offset_weights.size
        if not counted or self.beta * self.graph.max_degree > LARGEST_UNSHIFTED:
            return None
        if self.table.shape[1] == LANES:
            return np.exp(self.table)
        weights = layout.zeros(len(self.table)) if self._buffer is None else self._buffer
        over_blocks(exponentiate, layout, self.table, weights)
        return weights

    @cached_property
    def bond_chance(self) -> Array:
        """The probability of bonding two equal neighbours: for each edge, or once for all."""
        weights = self.graph.weights
        if not weights.strides[0] or (weights == weights[:1]).all():
            weights = np.full(LANES, weights[:1].sum())
        chance = np.zeros(whole_groups(weights.size), np.float32)
        chance[: weights.size] = -np.expm1(-self.beta * weights)
        return chance

    @property
    def cycle_cost(self) -> float:
        """Guess the cost of updating, in sites of a square lattice with three classes."""
        layout = self.graph.layout
        lanes = LANES * (layout.groups.size + layout.row_start.size / 4)
        return float(lanes * (len(self.table) + 3) / 12 + self.graph.n_edges / 4)


class Chain:
    """Labels in slot order, and the random streams that update them."""

    def __init__(self, graph: Graph, labels: Array, rng: np.random.Generator) -> None:
        self.graph = graph
        self.layout = graph.layout
        self.state = as_state(graph, labels.ravel())
        self.streams = seed_streams(rng, self.layout.n_blocks)

    @classmethod
    def independent(cls, graph: Graph, table: Array, rng: np.random.Generator) -> "Chain":
        """Start from a draw at β = 0."""
        chain = cls(graph, np.zeros(graph.n_sites, np.uint8), rng)
        chain.sweep(Target(graph, table, 0.0))
        return chain

    def fork(self, rng: np.random.Generator) -> "Chain":
        """Copy the labels, with new random streams."""
        other = copy.copy(self)
        other.state, other.streams = self.state.copy(), seed_streams(rng, self.layout.n_blocks)
        return other

    def labels(self) -> Array:
        """Copy the labels in site order."""
        return self.layout.gather(self.state)

    def set_labels(self, labels: Array) -> None:
        """Replace the labels, given in site order."""
        self.state = as_state(self.graph, labels)

    def colours(self) -> list[tuple[int, int]]:
        """List sets of sites that share no edge, as ``blocks`` for :meth:`sweep`."""
        return colour_spans(self.layout)

    def agreement(self) -> float:
        """Compute S(z)."""
        return agreement(self.graph, self.state)

    def sweep(
        self,
        target: Target,
        action: int = DRAW,
        mean: Array = _NO_MEAN,
        share: float = 0.0,
        blocks: tuple[int, int] | None = None,
    ) -> float:
        """Update each site once, or only those of some blocks; see ``update_labels``."""
        log_totals = np.zeros(self.layout.n_blocks)
        model = (target.table, target.beta, self.graph.max_degree)
        args = (self.state, *model, action, self.streams, mean, share, log_totals)
        if blocks:
            update_labels(self.layout, *blocks, *args)
        else:
            over_colours(update_labels, self.layout, *args)
        return float(log_totals.sum()) if share else 0.0

    def gibbs(self, target: Target, n_sweeps: int) -> None:
        """Do Gibbs sweeps towards a target that lasts long enough to repay its lookup weights."""
        weights = target.lookup_weights
        if weights is None:
            for _ in range(n_sweeps):
                self.sweep(target)
            return
        batch = 1 if is_threaded(self.layout) else 1 + _SITES_PER_CALL // self.layout.active.size
        sizes = (0,) * len(weights), (0,) * self.layout.offsets.shape[1]
        args = (self.state, weights, target.beta, self.streams, *sizes)
        for done in range(0, n_sweeps, batch):
            over_colours(draw_by_lookup, self.layout, *args, min(batch, n_sweeps - done))

    def swendsen_wang(self, target: Target) -> None:
        """Do one cluster update."""
        ends = self.graph.edge_ends
        swendsen_wang(self.layout, ends, target.bond_chance, self.state, target.table, self.streams)
