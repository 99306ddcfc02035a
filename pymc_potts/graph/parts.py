"""Smaller graphs, made of some of a graph's sites."""

from dataclasses import replace

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.lattice import Edges, Lattice


def _lattice_of(grid: Lattice, numbers: Array) -> tuple[Graph, Array]:
    mask = numbers >= 0
    boxes = replace(grid, occupied=mask, periodic=(False,) * mask.ndim)
    return Graph(mask.shape, boxes, mask), numbers[mask]


def interleaved(graph: Graph, lags: Array) -> tuple[Graph, Array]:
    """Give a lattice's sites with their neighbours some lags apart, and the sites' new order."""
    assert graph.grid is not None
    return _lattice_of(graph.grid, graph.grid.interleaved(lags))


def neighbourhoods(
    graph: Graph, centres: Array, size: int, lags: Array | None = None
) -> tuple[Graph, Array]:
    """Give the graph of about ``size`` sites round each centre, and the sites that it holds.

    On a lattice, its neighbours may lie some ``lags`` apart.
    """
    if grid := graph.grid:
        return _lattice_of(grid, grid.boxes(centres, size, lags))
    from scipy.sparse.csgraph import dijkstra

    distances = dijkstra(graph.adjacency(), indices=centres, min_only=True, unweighted=True)
    shuffled = np.random.default_rng(0).permutation(graph.n_sites)  # breaks the ties
    sites = np.sort(shuffled[np.argsort(distances[shuffled], kind="stable")[: size * len(centres)]])
    numbers = np.full(graph.n_sites, -1, np.int32)
    numbers[sites] = np.arange(sites.size)
    pairs = numbers[graph.edges]
    kept = pairs.min(axis=1) >= 0
    part = Graph((sites.size,), Edges(pairs[kept], graph.weights[kept], graph.edge_types[kept]))
    part.n_edge_types = graph.n_edge_types
    return part, sites


def without_edges(n_sites: int) -> Graph:
    """Give sites that have no neighbours."""
    return Graph((n_sites,), Edges(np.empty((0, 2), np.int32), np.empty(0), np.empty(0, np.uint8)))
