"""Run a kernel over a layout's blocks, on threads when the graph is large."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from pymc_potts.graph.layout import BLOCK_GROUPS, Layout
from pymc_potts.kernels.calls import Call, callback
from pymc_potts.parallel import n_threads, thread_map

# Handing work to a thread costs about as much as sweeping this many blocks.
_LEAST_BLOCKS_PER_THREAD = 32


def _run_on_threads(
    kernel: Any, layout: Layout, first: int, last: int, args: tuple[Any, ...]
) -> None:
    """Split a range of blocks evenly among the threads."""
    parts = max(1, min(n_threads(), (last - first) // _LEAST_BLOCKS_PER_THREAD))
    bounds = [first + (last - first) * part // parts for part in range(parts + 1)]
    thread_map(lambda span: kernel(layout, *span, *args), list(pairwise(bounds)))


def is_large(layout: Layout) -> bool:
    """Say whether a graph has enough blocks to share among threads."""
    return layout.groups.size >= 4 * _LEAST_BLOCKS_PER_THREAD * BLOCK_GROUPS


def is_threaded(layout: Layout) -> bool:
    """Say whether kernels will use several threads."""
    return is_large(layout) and n_threads() > 1


def over_blocks(kernel: Any, layout: Layout, *args: Any) -> None:
    """Call ``kernel(layout, first, last, *args)`` on blocks that are independent of each other."""
    if is_threaded(layout):
        _run_on_threads(kernel, layout, 0, layout.n_blocks, args)
    else:
        kernel(layout, 0, layout.n_blocks, *args)


def over_colours(kernel: Any, layout: Layout, *args: Any) -> None:
    """Call a kernel that updates sites in place, finishing each colour before the next starts."""
    # Periodic lattices use one thread. A ghost shares its group with real sites, and a thread that
    # stores the group could overwrite another thread's update of the ghost.
    if layout.ghost_slot.size or not is_threaded(layout):
        kernel(layout, 0, layout.n_blocks, *args)
        return
    for first, last in colour_spans(layout):
        _run_on_threads(kernel, layout, first, last, args)


def bind_over_blocks(kernel: Any, layout: Layout, *args: Any) -> Call:
    """Give :func:`over_blocks` as a call. Only a graph that may use threads needs Python for it."""
    if is_large(layout):
        return callback(partial(over_blocks, kernel, layout, *args))
    return Call(kernel, layout, 0, layout.n_blocks, *args)


def colour_spans(layout: Layout) -> list[tuple[int, int]]:
    """List the first block of each colour, and the one after its last."""
    starts = np.flatnonzero(np.diff(layout.block_colour, prepend=-1)).tolist()
    return list(pairwise([*starts, layout.n_blocks]))
