"""Where each site lives in memory, arranged so that a sweep is a flat vector loop.

Sites of one colour share no edge, so they can be updated together. Each colour occupies one
stretch of *slots*. ``LANES`` consecutive slots form a *group*, the unit of vector work, and up to
``BLOCK_GROUPS`` groups of one colour form a *block*, the unit of threading and of random streams.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.jit import borrowed, kernel

LANES = 32
BLOCK_GROUPS = 128  # below 256, so that a block's counts fit in a byte per lane
VOID = 255  # the label of a slot that holds no site; it matches no class

_CACHE_LINE = 64  # bytes
_NO_SLOTS = np.empty(0, np.int32)


@borrowed
class Layout(NamedTuple):
    """The arrays that kernels read. A lattice has ``offsets``; any other graph has links."""

    slots: Array  # the slot of each site
    active: Array  # 1 where a slot holds a site
    groups: Array  # the first slot of each group that holds a site
    block_start: Array  # block b is groups[block_start[b]:block_start[b + 1]]
    block_colour: Array
    # offsets[colour, direction] is the distance from a site's slot to its neighbour's. The second
    # half of the directions are the opposites of the first.
    offsets: Array = np.empty((0, 0), np.int64)
    offset_weights: Array = np.empty(0, np.float32)  # empty when every weight is 1
    # A *link* is an edge seen from one end. Row r of a group lists the r-th link of each site that
    # has one. Those sites come first in the group, because it is sorted by falling degree.
    group_rows: Array = np.empty(0, np.int64)  # the first row of the group at slot // LANES
    row_start: Array = np.empty(0, np.int64)  # the first link of each row
    link_slot: Array = _NO_SLOTS
    link_weight: Array = np.empty(0, np.float32)
    # On a periodic lattice, the padding beside each side holds *ghosts*: copies of the sites on the
    # opposite side. They are sorted by the slot that they copy.
    ghost_source: Array = _NO_SLOTS
    ghost_slot: Array = _NO_SLOTS

    @property
    def n_blocks(self) -> int:
        """The number of blocks."""
        return self.block_colour.size

    def zeros(self, *rows: int, dtype: Any = np.float32) -> Array:
        """Allocate zeros of shape (*rows, slots), aligned to a cache line."""
        return aligned_zeros((*rows, self.active.size), dtype)

    def scatter(self, values: Array, dtype: Any, fill: float = 0) -> Array:
        """Move the last axis from site order to slot order."""
        result = self.zeros(*values.shape[:-1], dtype=dtype)
        if fill:
            result.fill(fill)
        rows = values.reshape(-1, self.slots.size)
        for source, target in zip(rows, result.reshape(len(rows), -1), strict=True):
            _scatter(np.ascontiguousarray(source, dtype), self.slots, target)
            if self.ghost_slot.size:
                target[self.ghost_slot] = target[self.ghost_source]
        return result

    def gather(self, values: Array) -> Array:
        """Move the last axis from slot order to site order."""
        result = np.empty((*values.shape[:-1], self.slots.size), values.dtype)
        rows = values.reshape(-1, self.active.size)
        for source, target in zip(rows, result.reshape(len(rows), -1), strict=True):
            _gather(source, self.slots, target)
        return result


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Allocate zeros that start at a cache line, since vectors that straddle two are slow."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + _CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % _CACHE_LINE
    return raw[start : start + n_bytes].view(dtype).reshape(shape)


@kernel
def _scatter(source: Array, slots: Array, target: Array) -> None:
    for site in range(slots.size):
        target[np.uint32(slots[site])] = source[site]


@kernel
def _gather(source: Array, slots: Array, target: Array) -> None:
    for site in range(slots.size):
        target[site] = source[np.uint32(slots[site])]


def whole_groups(size: Any) -> Any:
    """Round up to a multiple of ``LANES``."""
    return -(-size // LANES) * LANES


def unconnected(n_sites: int) -> Layout:
    """Lay out sites that have no neighbours, keeping their order."""
    return arrange(np.arange(n_sites), np.zeros(1, int), whole_groups(n_sites))


def arrange(slots: Array, colour_start: Array, n_slots: int) -> Layout:
    """Cut the occupied slots of each colour into groups and blocks."""
    # There are at least two groups, because a table of LANES columns means one that is the same at
    # every site.
    active = aligned_zeros((max(n_slots, 2 * LANES),), np.uint8)
    active[slots] = 1
    # Viewing the flags as uint64 tests eight slots at a time.
    groups = np.flatnonzero(active.view(np.uint64).reshape(-1, LANES // 8).any(axis=1)) * LANES
    colours = np.searchsorted(colour_start, groups, side="right") - 1
    rank_in_colour = np.arange(groups.size) - np.searchsorted(colours, colours)
    first_groups = np.flatnonzero(rank_in_colour % BLOCK_GROUPS == 0)
    slots = slots.astype(np.int32, copy=False)
    return Layout(
        slots, active, groups, np.append(first_groups, groups.size), colours[first_groups]
    )
