"""Inlined helpers that walk through a layout and read the neighbours of a group of sites."""

import numpy as np
from numba import float32, int32, uint8

from pymc_potts.aliases import Array
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import inlined
from pymc_potts.kernels.simd import Lanes, cast, gather, load, store, where

_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)


@inlined
def groups_of(layout: Layout, block: int) -> range:
    """Give the range of the groups in a block."""
    return range(layout.block_start[block], layout.block_start[block + 1])


@inlined
def first_slot(layout: Layout, group: int) -> int:
    """Give the slot at which a group starts."""
    # Here and elsewhere, an unsigned index saves numba's check for a negative one.
    return layout.groups[np.uint64(group)]


@inlined
def is_site(layout: Layout, slot: int) -> Lanes:
    """Say which lanes hold a site rather than padding."""
    return load(layout.active, slot) > 0


@inlined
def membership(state: Array, k: int, slot: int) -> Lanes:
    """Read each site's probability of class k, which is 0 or 1 if the state holds labels."""
    if state.ndim == 1:
        return where(load(state, slot) == k, cast(1, float32), 0)
    return load(state, (k, slot))


@inlined
def rows_of(layout: Layout, slot: int) -> range:
    """Give the range of the rows of links of the group that starts at a slot."""
    return range(layout.group_rows[slot // LANES], layout.group_rows[slot // LANES + 1])


@inlined
def read_row(layout: Layout, row: int) -> tuple[int, Lanes]:
    """Find a row's first link, and its weights, with 0 in the lanes that have no link."""
    start = layout.row_start[np.uint64(row)]
    length = layout.row_start[np.uint64(row + 1)] - start
    return start, where(length > load(_LANE_NUMBERS, 0), load(layout.link_weight, start), 0)


@inlined
def count_neighbours(
    layout: Layout, labels: Array, colour: int, slot: int, k: int, degree: int
) -> Lanes:
    """Count the lattice neighbours that have label k."""
    count = cast(0, uint8)
    for direction in range(0, degree, 2):
        count += cast(load(labels, slot + layout.offsets[colour, direction]) == k, uint8)
        count += cast(load(labels, slot + layout.offsets[colour, direction + 1]) == k, uint8)
    return count


@inlined
def _lattice_support(
    layout: Layout, state: Array, colour: int, slot: int, k: int, by_weight: bool
) -> Lanes:
    """Sum the weight, or the number, of each site's lattice neighbours in class k."""
    weighted = by_weight and layout.offset_weights.size > 0
    if state.ndim == 1:  # noqa: SIM102  (numba prunes only a test that stands alone)
        if not weighted:
            degree = layout.offsets.shape[1]
            return cast(count_neighbours(layout, state, colour, slot, k, degree), float32)
    total, half = cast(0, float32), np.uint64(layout.offsets.shape[1] // 2)
    for direction in range(half):
        opposite_pair = membership(state, k, slot + layout.offsets[colour, direction])
        opposite_pair += membership(state, k, slot + layout.offsets[colour, direction + half])
        total += opposite_pair * (layout.offset_weights[direction] if weighted else float32(1))
    return total


@inlined
def find_support(
    layout: Layout, state: Array, block: int, slot: int, support: Array, by_weight: bool
) -> None:
    """Fill ``support[k]`` with the weight, or the number, of each site's neighbours in class k."""
    if layout.offsets.size:
        colour = np.uint64(layout.block_colour[block])
        for k in range(len(support)):
            store(support, (k, 0), _lattice_support(layout, state, colour, slot, k, by_weight))
        return
    for k in range(len(support)):
        store(support, (k, 0), 0)
    for row in rows_of(layout, slot):
        start, weights = read_row(layout, row)
        if not by_weight:
            weights = where(weights != 0, cast(1, float32), 0)
        if state.ndim == 1:
            labels = cast(gather(state, 0, layout.link_slot, start), int32)
            for k in range(len(support)):
                store(support, (k, 0), load(support, (k, 0)) + where(labels == k, weights, 0))
        else:
            for k in range(len(support)):
                shares = gather(state, k, layout.link_slot, start)
                store(support, (k, 0), load(support, (k, 0)) + weights * shares)


@inlined
def refresh_ghosts(layout: Layout, state: Array, block: int, ghost: int) -> int:
    """Copy the sites up to the end of a block to their ghosts.

    Copying starts at index ``ghost``, and the result is the index at which to continue.
    """
    end = layout.groups[layout.block_start[block + 1] - 1] + LANES
    while ghost < layout.ghost_slot.size and layout.ghost_source[np.uint64(ghost)] < end:
        source = np.uint32(layout.ghost_source[np.uint64(ghost)])
        copy = np.uint32(layout.ghost_slot[np.uint64(ghost)])
        if state.ndim == 1:
            state[copy] = state[source]
        else:
            for k in range(len(state)):
                state[k, copy] = state[k, source]
        ghost += 1
    return ghost
