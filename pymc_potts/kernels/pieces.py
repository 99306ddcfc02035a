"""Tables and class sums for a log-likelihood that is piecewise polynomial in the data.

Each observation has the number of its piece, and a position t from −1 to 1 within the piece. The
first pieces are *curves*: quartics in t, with ``TERMS`` coefficients for each class. The others are
*points*, with one value for each class. The last point stands for a missing observation.
"""

import numpy as np
from numba import float64

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import empty, kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.lane_math import maximum
from pymc_potts.kernels.neighbours import first_slot, groups_of
from pymc_potts.kernels.simd import cast, load, store
from pymc_potts.kernels.tables import read, store_shifted

TERMS = 5


def in_slot_order(graph: Graph, values: Array, dtype: type, fill: int) -> Array:
    """Put the observations' pieces or positions, of shape (per site, n_sites), in slot order."""
    return graph.layout.scatter(values, dtype, fill)


def tabulate_pieces(
    graph: Graph,
    pieces: Array,
    places: Array,
    curves: Array,
    points: Array,
    base: Array,
    table: Array,
) -> None:
    """Fill a table with ``base`` plus (curves, K, TERMS) polynomials and (points, K) values."""
    over_blocks(_table, graph.layout, pieces, places, curves, points, base, table)


def sum_pieces(
    graph: Graph, pieces: Array, places: Array, labels: Array, curves: Array, points: Array
) -> None:
    """Add up the sufficient statistics by piece and class.

    An observation on a curve adds its powers of t to ``curves``, and one at a point adds 1 to
    ``points``.
    """
    _sums(graph.layout, pieces, places, labels, curves, points)


@kernel
def _table(
    layout: Layout,
    first: int,
    last: int,
    pieces: Array,
    places: Array,
    curves: Array,
    points: Array,
    base: Array,
    table: Array,
) -> None:
    logs = empty((len(table), LANES))
    for block in range(first, last):
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            for k in range(len(table)):
                store(logs, (k, 0), read(base, k, slot))
            for row in range(len(pieces)):
                for lane in range(LANES):
                    piece = pieces[row, np.uint64(slot + lane)]
                    t = places[row, np.uint64(slot + lane)]
                    if piece < len(curves):
                        for k in range(len(table)):
                            c = curves[piece, k]
                            logs[k, lane] += c[0] + t * (c[1] + t * (c[2] + t * (c[3] + t * c[4])))
                    else:
                        for k in range(len(table)):
                            logs[k, lane] += points[np.uint64(piece - len(curves)), k]
            top = cast(-np.inf, float64)
            for k in range(len(table)):
                top = maximum(load(logs, (k, 0)), top)
            store_shifted(layout, logs, top, table, slot)


@kernel
def _sums(
    layout: Layout, pieces: Array, places: Array, labels: Array, curves: Array, points: Array
) -> None:
    for row in range(len(pieces)):
        for start in layout.groups:
            for slot in range(np.uint64(start), np.uint64(start + LANES)):
                if not layout.active[slot]:
                    continue
                piece, k = pieces[row, slot], labels[slot]
                if piece < len(curves):
                    t, power = np.float64(places[row, slot]), 1.0
                    for term in range(TERMS):
                        curves[piece, k, term] += power
                        power *= t
                else:
                    points[np.uint64(piece - len(curves)), k] += 1
