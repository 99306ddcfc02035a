"""The layout of an arbitrary graph, from a greedy colouring."""

from typing import Any

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.graph.layout import LANES, Layout, arrange, whole_groups
from pymc_potts.jit import interruptible, kernel

_STRETCH = 32 * LANES


def coloured_layout(adjacency: Any) -> Layout:
    """Lay out the graph of a symmetric CSR matrix."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    # This order keeps neighbours close in memory, however the user numbered them.
    order = reverse_cuthill_mckee(adjacency, symmetric_mode=True).astype(np.int64)
    indptr = adjacency.indptr.astype(np.int64)
    indices = adjacency.indices.astype(np.int32, copy=False)
    colours = _greedy_colours(indptr, indices, order)
    order = order[np.argsort(colours[order], kind="stable")]
    sizes = np.bincount(colours)
    padded = whole_groups(sizes)
    colour_start = np.cumsum(padded) - padded
    places = np.arange(order.size) + np.repeat(colour_start - (sizes.cumsum() - sizes), sizes)
    # Falling degree within each stretch keeps the rows of links full.
    order = order[np.lexsort((-np.diff(indptr)[order], places // _STRETCH, colours[order]))]
    slots = np.empty_like(order)
    slots[order] = places
    layout = arrange(slots, colour_start, padded.sum())
    sites = np.full(layout.active.size, -1)
    sites[places] = order
    rows, starts, others, weights = _links(indptr, indices, adjacency.data, layout.slots, sites)
    return layout._replace(group_rows=rows, row_start=starts, link_slot=others, link_weight=weights)


def greedy_colours(adjacency: Any) -> Array:
    """Give each site of a symmetric CSR matrix a number that none of its neighbours has."""
    indptr, indices = adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int32)
    return _greedy_colours(indptr, indices, np.arange(indptr.size - 1))


@kernel
def _greedy_colours(indptr: Array, indices: Array, order: Array) -> Array:
    colours = np.full(order.size, order.size, np.int32)
    taken_for = np.full(order.size + 1, -1, np.int32)
    for site in order:
        for link in range(indptr[site], indptr[site + 1]):
            taken_for[colours[indices[link]]] = site
        colour = 0
        while taken_for[colour] == site:
            colour += 1
        colours[site] = colour
    return colours


@interruptible()
@kernel
def _links(
    indptr: Array, indices: Array, weights: Array, slots: Array, sites: Array
) -> tuple[Array, Array, Array, Array]:
    group_rows = np.zeros(sites.size // LANES + 1, np.int64)
    for group in range(group_rows.size - 1):
        first = sites[group * LANES]
        n_rows = indptr[first + 1] - indptr[first] if first >= 0 else 0
        group_rows[group + 1] = group_rows[group] + n_rows
    row_start = np.zeros(group_rows[-1] + 1, np.int64)
    # A short row is read in full, so there are spare links at the end.
    link_slot = np.zeros(indices.size + LANES, np.int32)
    link_weight = np.zeros(indices.size + LANES, np.float32)
    n = 0
    for group in range(group_rows.size - 1):
        for rank in range(group_rows[group + 1] - group_rows[group]):
            for site in sites[group * LANES : (group + 1) * LANES]:
                if site < 0 or indptr[site] + rank >= indptr[site + 1]:
                    break
                link_slot[n] = slots[indices[indptr[site] + rank]]
                link_weight[n] = weights[indptr[site] + rank]
                n += 1
            row_start[group_rows[group] + rank + 1] = n
    return group_rows, row_start, link_slot, link_weight
