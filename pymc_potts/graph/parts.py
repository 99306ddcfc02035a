"""Graphs made from some or all of another graph's sites."""

from dataclasses import replace

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.lattice import Edges, Lattice


def _lattice_of(grid: Lattice, numbers: Array) -> tuple[Graph, Array]:
    """Build a masked lattice from an array of site numbers, and list the sites in its order."""
    mask = numbers >= 0
    boxes = replace(grid, occupied=mask, periodic=(False,) * mask.ndim)
    return Graph(mask.shape, boxes, mask), numbers[mask]


def interleaved(graph: Graph, lags: Array) -> tuple[Graph, Array]:
    """Rebuild a lattice so that neighbours are ``lags[axis]`` cells apart along each axis.

    Also return the original number of each site of the new graph.
    """
    assert graph.grid is not None
    return _lattice_of(graph.grid, graph.grid.interleaved(lags))


def neighbourhoods(
    graph: Graph, centres: Array, size: int, lags: Array | None = None
) -> tuple[Graph, Array]:
    """Cut out about ``size`` sites round each centre, and return their graph and their numbers.

    On a lattice, ``lags`` makes neighbours of the cells that are so far apart along each axis.
    """
    if grid := graph.grid:
        return _lattice_of(grid, grid.boxes(centres, size, lags))
    from scipy.sparse.csgraph import dijkstra

    distances = dijkstra(graph.adjacency(), indices=centres, min_only=True, unweighted=True)
    shuffled = np.random.default_rng(0).permutation(graph.n_sites)  # breaks the ties
    nearest_first = shuffled[np.argsort(distances[shuffled], kind="stable")]
    sites = np.sort(nearest_first[: size * len(centres)])
    numbers = np.full(graph.n_sites, -1, np.int32)
    numbers[sites] = np.arange(sites.size)
    pairs = numbers[graph.edges]
    inside = pairs.min(axis=1) >= 0
    edges = Edges(
        pairs[inside], graph.weights[inside], graph.edge_types[inside], graph.n_edge_types
    )
    return Graph((sites.size,), edges), sites


def without_edges(n_sites: int) -> Graph:
    """Build a graph whose sites have no neighbours."""
    return Graph((n_sites,), Edges(np.empty((0, 2), np.int32), np.empty(0), np.empty(0, np.uint8)))
