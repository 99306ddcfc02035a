"""Tables and class sums for normal noise about a mean that is linear in known columns."""

import math

import numpy as np
from numba import float64

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, VOID, Layout
from pymc_potts.jit import kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.lane_math import maximum
from pymc_potts.kernels.neighbours import first_slot, groups_of, is_site
from pymc_potts.kernels.simd import as_bits, cast, load, store
from pymc_potts.kernels.tables import read, store_shifted


class Columns:
    """(P, n_sites) columns, of which a weighted sum is each site's residual.

    The first marks the sites with data. Only the first ``n_own`` have weights that differ by class.
    """

    def __init__(self, graph: Graph, values: Array, n_own: int) -> None:
        self._layout, self._n_own = graph.layout, n_own
        self._columns = graph.layout.scatter(values, float)
        self._rows = np.ascontiguousarray(self._columns.T)

    def tabulate(self, weights: Array, sigma: Array, base: Array, table: Array) -> None:
        """Fill a table with ``base`` plus the log-likelihood, given (K, P) weights."""
        over_blocks(_table, self._layout, self._columns, self._n_own, weights, sigma, base, table)

    def unsummed(self) -> Array:
        """Give labels that put no site in any class."""
        return np.full(self._layout.active.size, VOID, np.uint8)

    def update_products(self, labels: Array, summed: Array, products: Array) -> None:
        """Bring (K, rows, P) sums of products, and the labels that they are of, up to date."""
        _update_products(self._layout, self._rows, labels, summed, products)


@kernel
def _table(
    layout: Layout,
    first: int,
    last: int,
    columns: Array,
    n_own: int,
    weights: Array,
    sigma: Array,
    base: Array,
    table: Array,
) -> None:
    logs, constants = np.empty((len(table), LANES)), np.empty(len(table))
    for k in range(len(table)):
        constants[k] = -math.log(sigma[k])
    for block in range(first, last):
        for group in groups_of(layout, block):
            slot, shared, top = first_slot(layout, group), cast(0, float64), cast(-np.inf, float64)
            for column in range(n_own, len(columns)):
                shared += load(columns, (column, slot)) * weights[0, column]
            for k in range(len(table)):
                residual = shared
                for column in range(1, n_own):
                    residual += load(columns, (column, slot)) * weights[k, column]
                value = load(columns, (0, slot)) * constants[k] - residual * residual * (
                    0.5 / sigma[k] ** 2
                )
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
        for lane in range(LANES if changed else 0):
            if changed >> lane & 1:
                slot = np.uint64(start + lane)
                old, new = summed[slot], labels[slot]
                summed[slot] = new
                for row in range(products.shape[1]):
                    factor = rows[slot, row]
                    for column in range(rows.shape[1]):
                        products[new, row, column] += factor * rows[slot, column]
                    for column in range(rows.shape[1] if old != VOID else 0):
                        products[old, row, column] -= factor * rows[slot, column]
