"""A mixture of two likelihoods: (1 − w) × the main one + w × an alternative, with w by class."""

import math

import numpy as np
from numba import float32, float64

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import empty, kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.lane_math import exp, log, maximum
from pymc_potts.kernels.neighbours import first_slot, groups_of, membership
from pymc_potts.kernels.simd import cast, lane_sum, load, store, where
from pymc_potts.kernels.tables import blank_table, read, store_shifted

# This marks a site with no alternative, whose share of the main likelihood is 1.
_UNMIXED = 2.0


class Blend:
    """The buffers for one such mixture on a graph.

    Attributes
    ----------
    logs
        The caller fills this float64 table with the main log-likelihood.
    alternative
        The caller fills this with the alternative log-likelihood. It is −inf at sites that have no
        alternative, where w is taken as 0.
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
        """Divide a state's class memberships between the two likelihoods, as last tabulated.

        Return the memberships that fall to the main likelihood, as a state. Then return, for each
        class, the expected number of sites from the alternative, and the number that have one.
        """
        sums = np.empty((self._layout.n_blocks, 2, len(self._shares)))
        over_blocks(_split, self._layout, state, self._shares, self._weights, sums)
        n_alternative, n_mixed = sums.sum(axis=0)
        return self._weights, n_alternative, n_mixed


@kernel
def _blend(
    layout: Layout,
    first: int,
    last: int,
    logs: Array,
    alternative: Array,
    log_main_weight: Array,
    log_alternative_weight: Array,
    base: Array,
    table: Array,
    shares: Array,
    shifts: Array,
) -> None:
    """Tabulate the mixture, and store the main likelihood's posterior share of each entry."""
    totals = empty((len(logs), LANES))
    for block in range(first, last):
        shift = cast(0, float64)
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            top = cast(-np.inf, float64)
            for k in range(len(logs)):
                main, other = load(logs, (k, slot)), load(alternative, (k, slot))
                is_mixed = other > -np.inf
                prior_log_odds = log_main_weight[k] - log_alternative_weight[k]
                log_odds = cast(main, float32) - other + prior_log_odds
                # This is the ratio of the lesser part to the greater, so it cannot overflow.
                ratio = exp(where(log_odds > 0, log_odds * -1, log_odds))
                share = where(log_odds > 0, 1, ratio) / (ratio + 1)
                store(shares, (k, slot), where(is_mixed, share, _UNMIXED))
                log_main = cast(log_main_weight[k], float32)
                log_weight = where(log_odds > 0, log_main, log_alternative_weight[k])
                correction = where(is_mixed, log_weight + log(ratio + 1), 0) + read(base, k, slot)
                # Only the correction is in float32, so the greater part keeps its precision.
                greater = where(is_mixed & (log_odds <= 0), cast(other, float64), main)
                total = greater + cast(correction, float64)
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
            n_alternative, n_mixed = cast(0, float32), cast(0, float32)
            for group in groups_of(layout, block):
                slot = first_slot(layout, group)
                share, member = load(shares, (k, slot)), membership(state, k, slot)
                main_part = where(share == _UNMIXED, member, member * share)
                store(weights, (k, slot), main_part)
                n_alternative += member - main_part
                n_mixed += where(share == _UNMIXED, 0, member)
            sums[block, 0, k], sums[block, 1, k] = lane_sum(n_alternative), lane_sum(n_mixed)
