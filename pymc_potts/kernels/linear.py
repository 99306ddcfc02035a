"""Tables and class sums for a log-likelihood that is linear in features of the data."""

import numpy as np
from numba import float64

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import empty, kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.lane_math import maximum
from pymc_potts.kernels.neighbours import first_slot, groups_of, membership
from pymc_potts.kernels.simd import cast, lane_sum, load, store
from pymc_potts.kernels.tables import read, store_shifted


class LinearTerms:
    """The features of the data, given with shape (F, n_sites) and arranged for the kernels."""

    def __init__(self, graph: Graph, values: Array) -> None:
        self.layout = layout = graph.layout
        self.values = layout.scatter(values, float)
        # A site's ghost must not be counted again in the sums.
        self.values[:, layout.ghost_slot] = 0

    def tabulate(self, coefficients: Array, base: Array, table: Array) -> float:
        """Fill a table with ``base`` plus (K, F) coefficients @ features, and give its shift."""
        shifts = np.empty(self.layout.n_blocks)
        coefficients = np.ascontiguousarray(coefficients)
        over_blocks(_linear_table, self.layout, self.values, coefficients, base, table, shifts)
        return float(shifts.sum())

    def sums(self, state: Array, n_classes: int) -> Array:
        """Sum the features by class, into shape (K, F)."""
        blocks = np.empty((self.layout.n_blocks, n_classes, len(self.values)))
        over_blocks(_linear_sums, self.layout, self.values, state, blocks)
        return blocks.sum(axis=0)


@kernel
def _linear_table(
    layout: Layout,
    first: int,
    last: int,
    features: Array,
    coefficients: Array,
    base: Array,
    table: Array,
    shifts: Array,
) -> None:
    """Tabulate a log-likelihood of the form ``coefficients[k] @ features``."""
    logs = empty((len(coefficients), LANES))
    for block in range(first, last):
        shift = 0.0
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            top = cast(-np.inf, float64)
            for k in range(len(coefficients)):
                value = cast(read(base, k, slot), float64)
                for row in range(len(features)):
                    value += load(features, (row, slot)) * coefficients[k, row]
                store(logs, (k, 0), value)
                top = maximum(value, top)
            shift += lane_sum(store_shifted(layout, logs, top, table, slot))
        shifts[block] = shift


@kernel
def _linear_sums(
    layout: Layout, first: int, last: int, features: Array, state: Array, sums: Array
) -> None:
    """Sum each feature by class. Features are 0 outside the sites."""
    for block in range(first, last):
        for k in range(sums.shape[1]):
            for row in range(len(features)):
                total = cast(0, float64)
                for group in groups_of(layout, block):
                    slot = first_slot(layout, group)
                    total += load(features, (row, slot)) * cast(membership(state, k, slot), float64)
                sums[block, k, row] = lane_sum(total)
