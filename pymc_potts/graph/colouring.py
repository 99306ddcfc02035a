"""The layout of an arbitrary graph, from a greedy colouring."""

from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph.layout import LANES, Layout, arrange, whole_groups
from pymc_potts.jit import empty, interruptible, kernel, zeros

# Sites are sorted by degree only within stretches of this many slots, so that neighbours stay close
# in memory.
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
    padding_before = colour_start - (sizes.cumsum() - sizes)
    sorted_slots = np.arange(order.size) + np.repeat(padding_before, sizes)
    # Sorting each stretch by falling degree leaves few empty lanes in the rows of links.
    order = order[np.lexsort((-np.diff(indptr)[order], sorted_slots // _STRETCH, colours[order]))]
    slots = np.empty_like(order)
    slots[order] = sorted_slots
    layout = arrange(slots, colour_start, padded.sum())
    sites = np.full(layout.active.size, -1)
    sites[sorted_slots] = order
    rows, starts, others, weights = _links(indptr, indices, adjacency.data, layout.slots, sites)
    return layout._replace(group_rows=rows, row_start=starts, link_slot=others, link_weight=weights)


def greedy_colours(adjacency: Any) -> Array:
    """Colour the sites of a symmetric CSR matrix so that no two neighbours share a colour."""
    indptr, indices = adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int32)
    return _greedy_colours(indptr, indices, np.arange(indptr.size - 1))


@kernel
def _greedy_colours(indptr: Array, indices: Array, order: Array) -> Array:
    """Visit the sites in order, and give each the lowest colour that no neighbour has yet."""
    colours, taken_for = empty(order.size, np.int32), empty(order.size + 1, np.int32)
    for site in range(order.size):
        colours[site], taken_for[site] = order.size, -1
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
    """Build a layout's ``group_rows``, ``row_start``, ``link_slot`` and ``link_weight``.

    ``sites`` holds the site in each slot, or -1. A group's first site has its highest degree.
    """
    group_rows = zeros(sites.size // LANES + 1, np.int64)
    for group in range(group_rows.size - 1):
        first = sites[group * LANES]
        n_rows = indptr[first + 1] - indptr[first] if first >= 0 else 0
        group_rows[group + 1] = group_rows[group] + n_rows
    row_start = zeros(group_rows[-1] + 1, np.int64)
    # Kernels read LANES links even from a shorter row, so the arrays end with spare links.
    link_slot = zeros(indices.size + LANES, np.int32)
    link_weight = zeros(indices.size + LANES, np.float32)
    n_links = 0
    for group in range(group_rows.size - 1):
        for rank in range(group_rows[group + 1] - group_rows[group]):
            for site in sites[group * LANES : (group + 1) * LANES]:
                if site < 0 or indptr[site] + rank >= indptr[site + 1]:
                    break
                link_slot[n_links] = slots[indices[indptr[site] + rank]]
                link_weight[n_links] = weights[indptr[site] + rank]
                n_links += 1
            row_start[group_rows[group] + rank + 1] = n_links
    return group_rows, row_start, link_slot, link_weight
