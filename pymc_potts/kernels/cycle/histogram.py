"""The kernels of ``pieces.py``, bound for a likelihood whose pieces are all points."""

import math

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.kernels import pieces
from pymc_potts.kernels.blocks import bind_over_blocks
from pymc_potts.kernels.calls import Call, in_order, routine, run
from pymc_potts.kernels.chain import Chain


def bind_points_table(
    graph: Graph, numbers: Array, places: Array, points: Array, base: Array, table: Array
) -> Call:
    """Bind ``tabulate_pieces``."""
    no_curves = np.empty((0, len(table), pieces.TERMS))
    arguments = numbers, places, no_curves, points, base, table
    return bind_over_blocks(pieces._table, graph.layout, *arguments)


@routine
def allow_a_class(points: Array) -> bool:
    """Turn NaN into −inf, and say whether every point is possible in some class."""
    are_possible = True
    for point in range(len(points)):
        is_possible = False
        for k in range(points.shape[1]):
            if points[point, k] > -math.inf:
                is_possible = True
            else:
                points[point, k] = -math.inf
        are_possible &= is_possible
    return are_possible


def bind_histogram(
    chain: Chain, numbers: Array, places: Array, rows: list[Array], results: list[Array]
) -> Call:
    """Bind the list of the rows that occur, where a row is a point in a class.

    The first result is their counts, and the others are their entries in ``rows``. Any room that
    is left holds the first row again, with a count of 0, since other rows may be impossible.
    """
    n_classes, (weights, *listed) = int(rows[0].max()) + 1, results
    counts, used = np.zeros((rows[0].size // n_classes + 1, n_classes)), np.zeros(weights.size, int)
    no_curves = np.empty((0, n_classes, pieces.TERMS))
    count = Call(pieces._sums, chain.layout, numbers, places, chain.state, no_curves, counts)
    copies = [_take(result, row, used) for result, row in zip(listed, rows, strict=True)]
    return in_order(_list_used(used, weights, count, counts.ravel(), rows[0].size), *copies)


@routine
def _list_used(used: Array, weights: Array, count: int, counts: Array, n_rows: int) -> None:
    for row in range(counts.size):
        counts[row] = 0.0
    run(count)
    n_used = 0
    for row in range(n_rows):
        if counts[row] > 0:
            used[n_used], weights[n_used] = row, counts[row]
            n_used += 1
    for spare in range(n_used, used.size):
        used[spare], weights[spare] = used[0], 0.0


@routine
def _take(result: Array, values: Array, indices: Array) -> None:
    for index in range(indices.size):
        result[index] = values[indices[index]]
