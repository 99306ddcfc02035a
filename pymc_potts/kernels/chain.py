"""A Markov chain of labels. This is the interface through which Python code runs the sweeps."""

import copy
from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.kernels.blocks import colour_spans, is_threaded, over_colours
from pymc_potts.kernels.clusters import swap_clusters, swendsen_wang
from pymc_potts.kernels.lookup import draw_by_links, draw_by_lookup
from pymc_potts.kernels.random import seed_streams
from pymc_potts.kernels.states import as_state
from pymc_potts.kernels.statistics import agreement, pair_weights
from pymc_potts.kernels.sweeps import DRAW, KEEP, update_labels
from pymc_potts.kernels.tables import blank_table, read_table
from pymc_potts.kernels.target import Target

_NO_MEAN = np.empty((0, 0), np.float32)
# A sweep of fewer sites than this takes less time than the call, so small graphs batch them.
_SITES_PER_BATCH = 8000
_SITES_PER_CALL = 10**7  # a compiled call cannot be interrupted, so each is kept short
_REPAIR_SWEEPS = 30  # remove the forbidden boundaries of a starting labelling
_MOST_SWAPS = 3  # pairs of classes that one cluster update tries to swap


class Chain:
    """Labels in slot order, and the random streams that update them."""

    def __init__(self, graph: Graph, labels: Array, rng: np.random.Generator) -> None:
        self.graph = graph
        self.layout = graph.layout
        self.state = as_state(graph, labels.ravel())
        self.streams = seed_streams(rng, self.layout.n_blocks)

    @classmethod
    def disordered(cls, target: Target, rng: np.random.Generator) -> "Chain":
        """Start from a draw at β = 0, or near one if some boundaries are forbidden."""
        chain = cls(target.graph, np.zeros(target.graph.n_sites, np.uint8), rng)
        if target.forbids:
            chain.gibbs(target.with_beta(0.0), _REPAIR_SWEEPS)
        else:
            chain.sweep(Target(target.graph, target.table, 0.0))
        return chain

    def fork(self, rng: np.random.Generator) -> "Chain":
        """Copy the labels, with new random streams."""
        other = copy.copy(self)
        other.state, other.streams = self.state.copy(), seed_streams(rng, self.layout.n_blocks)
        return other

    def renamed(self, new_class: Array) -> "Chain":
        """Copy the chain with class k renamed ``new_class[k]``. Both share the random streams."""
        other, names = copy.copy(self), np.arange(256, dtype=np.uint8)
        names[: new_class.size] = new_class
        other.state = self.layout.zeros(dtype=np.uint8)
        names.take(self.state, out=other.state)
        return other

    def labels(self) -> Array:
        """Copy the labels in site order."""
        return self.layout.gather(self.state)

    def set_labels(self, labels: Array) -> None:
        """Replace the labels, given in site order."""
        self.state[:] = as_state(self.graph, labels)  # A bound call may hold this array.

    def colours(self) -> list[tuple[int, int]]:
        """List the range of blocks of each colour, to pass as ``blocks`` to :meth:`sweep`."""
        return colour_spans(self.layout)

    def agreement(self) -> float:
        """Compute the weight of the edges that join equal labels."""
        return agreement(self.graph, self.state)

    def pair_weights(self, n_classes: int) -> Array:
        """Add up the edges' weights by type and pair of classes, as symmetric (T, K, K)."""
        return pair_weights(self.graph, self.state, n_classes)

    def statistic(self, target: Target) -> float:
        """Compute the S(z) that the target's β multiplies, with its factors and costs."""
        if target.is_plain:
            return self.agreement()
        return float(np.vdot(self.pair_weights(len(target.table)), target.scores))

    def is_possible(self, target: Target) -> bool:
        """Say whether the labels have no forbidden boundary."""
        if not target.forbids:
            return True
        return not (self.pair_weights(len(target.table)) * target.couplings.forbidden).any()

    def sweep(
        self,
        target: Target,
        action: int = DRAW,
        mean: Array = _NO_MEAN,
        share: float = 0.0,
        blocks: tuple[int, int] | None = None,
        n_sweeps: int = 1,
    ) -> float:
        """Update every site, or only those in a range of ``blocks``.

        With ``share`` > 0, also move ``mean`` that fraction of the way to the sites' conditional
        probabilities, and return the sum of the logs of their normalisers.
        """
        log_totals = np.zeros(self.layout.n_blocks)
        model = (target.table, target.couplings)
        args = (self.state, *model, action, self.streams, mean, share, log_totals, n_sweeps)
        if blocks:
            update_labels(target.layout, *blocks, *args)
        else:
            over_colours(update_labels, target.layout, *args)
        return float(log_totals.sum()) if share else 0.0

    def gibbs(self, target: Target, n_sweeps: int) -> None:
        """Do Gibbs sweeps, with the faster lookup kernels where they apply.

        Those first exponentiate the table, so :meth:`sweep` suits a target that is used only once.
        """
        layout = target.layout
        args: tuple[Any, ...]
        if target.boosts is None:
            sweep, model = update_labels, (target.table, target.couplings)
            args = (*model, DRAW, self.streams, _NO_MEAN, 0.0, np.empty(layout.n_blocks))
        else:
            sweep, args = self.lookup_sweep(target.lookup_weights, target.boosts)
        batch = 1 if is_threaded(layout) else 1 + _SITES_PER_CALL // layout.active.size
        for done in range(0, n_sweeps, batch):
            over_colours(sweep, layout, self.state, *args, min(batch, n_sweeps - done))

    def lookup_sweep(self, weights: Array, boosts: Array) -> tuple[Any, tuple[Any, ...]]:
        """Choose a kernel of ``lookup.py``. Give its arguments between the labels and the count."""
        if not self.layout.offsets.size:
            return draw_by_links, (weights, boosts, self.streams)
        # The lengths of these tuples tell the compiler K and the number of neighbours.
        sizes = ((0,) * len(weights), (0,) * self.layout.offsets.shape[1])
        return draw_by_lookup, (weights, boosts, self.streams, *sizes)

    def average(self, target: Target, mean: Array, n_draws: int, n_earlier: int = 0) -> None:
        """Average the sites' conditional probabilities over ``n_draws`` sweeps, into ``mean``.

        As many plain sweeps are run between them. ``mean`` may already hold the average of
        ``n_earlier`` draws.
        """
        batch = 1 + _SITES_PER_BATCH // self.graph.n_sites
        for done in range(0, n_draws, batch):
            size = min(batch, n_draws - done)
            self.gibbs(target, size)
            self.sweep(target, DRAW, mean, share=1 / (n_earlier + done + 1), n_sweeps=size)

    def update_clusters(self, target: Target) -> None:
        """Do a Swendsen-Wang update or, where that is not valid, swap two classes in clusters."""
        graph = self.graph
        if target.bond_chance is not None:
            swendsen_wang(
                self.layout,
                graph.edge_ends,
                target.bond_chance,
                self.state,
                target.table,
                self.streams,
            )
            return
        labels, table = self.labels(), read_table(graph, target.table).T
        edges = (graph.edge_ends, graph.weights, graph.edge_types)
        for _ in range(min(len(table) - 1, _MOST_SWAPS)):
            swap_clusters(labels, *edges, target.energies, table, self.streams)
        self.set_labels(labels)


def log_conditionals(target: Target, labels: Array) -> Array:
    """Give the (n_sites, K) log-probability of each class, given the neighbours' labels."""
    result = blank_table(target.graph, len(target.table))
    Chain(target.graph, labels, np.random.default_rng(0)).sweep(target, KEEP, result, share=1.0)
    with np.errstate(divide="ignore"):
        return np.log(read_table(target.graph, result), dtype=float)
