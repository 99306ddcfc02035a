"""A likelihood that is mixed with an alternative: (1 − w) × its own + w × the alternative."""

import math

import numpy as np
from numba import float32, float64

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.lane_math import exp, log, maximum
from pymc_potts.kernels.neighbours import first_slot, groups_of, membership
from pymc_potts.kernels.simd import cast, lane_sum, load, store, where
from pymc_potts.kernels.tables import blank_table, read, store_shifted

_UNMIXED = 2.0  # in place of a share of 1, where there is no alternative


class Blend:
    """The room for one such mixture on a graph.

    Attributes
    ----------
    logs
        To be filled with the likelihood's own logs, as a float64 table.
    alternative
        To be filled with the alternative's logs, or with −inf where there is none and w is 0.
    """

    def __init__(self, graph: Graph, n_classes: int) -> None:
        self._layout = graph.layout
        self.logs = blank_table(graph, n_classes, float)
        self.alternative = blank_table(graph, n_classes)
        self._shares = blank_table(graph, n_classes)
        self._weights = blank_table(graph, n_classes)

    def tabulate(self, w: Array, base: Array, table: Array) -> float:
        """Fill a table with ``base`` plus the mixture's logs, and give the shift taken out."""
        shifts = np.empty(self._layout.n_blocks)
        parts = self.logs, self.alternative, np.log1p(-w), np.log(w)
        over_blocks(_blend, self._layout, *parts, base, table, self._shares, shifts)
        return math.fsum(shifts.tolist())

    def split(self, state: Array) -> tuple[Array, Array, Array]:
        """Divide a state of the graph between the parts, as they were last tabulated.

        Give the likelihood's own part as a state, each class's expected number of sites from the
        alternative, and its number of sites that have an alternative.
        """
        sums = np.empty((self._layout.n_blocks, 2, len(self._shares)))
        over_blocks(_split, self._layout, state, self._shares, self._weights, sums)
        taken, offered = sums.sum(axis=0)
        return self._weights, taken, offered


@kernel
def _blend(
    layout: Layout,
    first: int,
    last: int,
    logs: Array,
    alternative: Array,
    log_kept: Array,
    log_taken: Array,
    base: Array,
    table: Array,
    shares: Array,
    shifts: Array,
) -> None:
    totals = np.empty((len(logs), LANES))
    for block in range(first, last):
        shift = cast(0, float64)
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            top = cast(-np.inf, float64)
            for k in range(len(logs)):
                own, other = load(logs, (k, slot)), load(alternative, (k, slot))
                is_mixed = other > -np.inf
                gap = cast(own, float32) - other + (log_kept[k] - log_taken[k])
                ratio = exp(where(gap > 0, gap * -1, gap))  # of the lesser part to the greater
                share = where(gap > 0, 1, ratio) / (ratio + 1)
                store(shares, (k, slot), where(is_mixed, share, _UNMIXED))
                log_weight = where(gap > 0, cast(log_kept[k], float32), log_taken[k])
                rest = where(is_mixed, log_weight + log(ratio + 1), 0) + read(base, k, slot)
                total = where(is_mixed & (gap <= 0), cast(other, float64), own) + cast(
                    rest, float64
                )
                store(totals, (k, 0), total)
                top = maximum(total, top)
            shift += store_shifted(layout, totals, top, table, slot)
        shifts[block] = lane_sum(shift)


@kernel
def _split(
    layout: Layout, first: int, last: int, state: Array, shares: Array, weights: Array, sums: Array
) -> None:
    for block in range(first, last):
        for k in range(len(shares)):
            taken, offered = cast(0, float32), cast(0, float32)
            for group in groups_of(layout, block):
                slot = first_slot(layout, group)
                share, member = load(shares, (k, slot)), membership(state, k, slot)
                kept = where(share == _UNMIXED, member, member * share)
                store(weights, (k, slot), kept)
                taken += member - kept
                offered += where(share == _UNMIXED, 0, member)
            sums[block, 0, k], sums[block, 1, k] = lane_sum(taken), lane_sum(offered)
