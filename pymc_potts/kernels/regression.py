"""Tables and class sums for normal noise about a mean that is linear in known columns."""

import math

import numpy as np
from numba import float64

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, VOID, Layout
from pymc_potts.jit import empty, kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.lane_math import maximum
from pymc_potts.kernels.neighbours import first_slot, groups_of, is_site
from pymc_potts.kernels.simd import as_bits, cast, load, store
from pymc_potts.kernels.tables import read, store_shifted


class Columns:
    """P known columns, of shape (P, n_sites), whose weighted sum is each site's residual.

    The first column is 1 at the sites that have data. The first ``n_by_class`` columns have weights
    that differ by class, and the others have the same weight in every class.
    """

    def __init__(self, graph: Graph, values: Array, n_by_class: int) -> None:
        self._layout, self._n_by_class = graph.layout, n_by_class
        self._columns = graph.layout.scatter(values, float)
        self._rows = np.ascontiguousarray(self._columns.T)

    def tabulate(self, weights: Array, sigma: Array, base: Array, table: Array) -> None:
        """Fill a table with ``base`` plus the log-likelihood, given (K, P) weights."""
        over_blocks(
            _table, self._layout, self._columns, self._n_by_class, weights, sigma, base, table
        )

    def unsummed(self) -> Array:
        """Give the labels with which :meth:`update_products` starts: no site is in any class."""
        return np.full(self._layout.active.size, VOID, np.uint8)

    def update_products(self, labels: Array, summed: Array, products: Array) -> None:
        """Update each class's sums of products of the columns, of shape (K, rows, P), in place.

        ``summed`` holds the labels for which ``products`` was computed, and is updated too. Only
        the sites whose label has changed are visited.
        """
        _update_products(self._layout, self._rows, labels, summed, products)


@kernel
def _table(
    layout: Layout,
    first: int,
    last: int,
    columns: Array,
    n_by_class: int,
    weights: Array,
    sigma: Array,
    base: Array,
    table: Array,
) -> None:
    logs, constants = empty((len(table), LANES)), empty(len(table))
    for k in range(len(table)):
        constants[k] = -math.log(sigma[k])
    for block in range(first, last):
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            shared, top = cast(0, float64), cast(-np.inf, float64)
            for column in range(n_by_class, len(columns)):
                shared += load(columns, (column, slot)) * weights[0, column]
            for k in range(len(table)):
                residual = shared
                for column in range(1, n_by_class):
                    residual += load(columns, (column, slot)) * weights[k, column]
                half_precision = 0.5 / sigma[k] ** 2
                observed = load(columns, (0, slot))
                value = observed * constants[k] - residual * residual * half_precision
                value += cast(read(base, k, slot), float64)
                store(logs, (k, 0), value)
                top = maximum(value, top)
            store_shifted(layout, logs, top, table, slot)


@kernel
def _update_products(
    layout: Layout, rows: Array, labels: Array, summed: Array, products: Array
) -> None:
    for start in layout.groups:
        changed = as_bits((load(labels, start) != load(summed, start)) & is_site(layout, start))
        if not changed:
            continue
        for lane in range(LANES):
            if (changed >> lane) & 1:
                slot = np.uint64(start + lane)
                old, new = summed[slot], labels[slot]
                summed[slot] = new
                for row in range(products.shape[1]):
                    factor = rows[slot, row]
                    for column in range(rows.shape[1]):
                        products[new, row, column] += factor * rows[slot, column]
                    if old != VOID:
                        for column in range(rows.shape[1]):
                            products[old, row, column] -= factor * rows[slot, column]
