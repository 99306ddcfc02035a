"""The Cartesian product of two graphs, such as a line of dates and a map."""

from typing import TYPE_CHECKING

import numpy as np

from pymc_potts.checks import MAX_EDGE_TYPES, MAX_EDGES, MAX_SITES, check_limit
from pymc_potts.containers.axes import Axis
from pymc_potts.graph.lattice import Edges, Lattice

if TYPE_CHECKING:
    from pymc_potts.graph.graph import Graph


def product_source(first: "Graph", second: "Graph") -> Lattice | Edges:
    """Describe the product as a lattice where it is one, and otherwise list its edges."""
    check_limit(first.n_sites * second.n_sites, MAX_SITES, "sites")
    check_limit(first.n_edge_types + second.n_edge_types, MAX_EDGE_TYPES, "edge types")
    first_grid, second_grid = _single_grid(first), _single_grid(second)
    if first_grid and second_grid and first_grid.occupied.ndim + second_grid.occupied.ndim <= 3:
        return _product_lattice(first_grid, second_grid)
    return _product_edges(first, second)


def product_axes(first: "Graph", second: "Graph") -> tuple[Axis, ...]:
    """Keep the ids of either graph's sites, so that labelled data are aligned with them."""
    indexes = []
    for graph in first, second:
        # The axes of a masked lattice label the whole grid, and not its sites.
        has_ids = graph.axes and graph.mask is None
        indexes += [axis.index for axis in graph.axes] if has_ids else [None] * len(graph.shape)
    if all(index is None for index in indexes):
        return ()
    return tuple(Axis(None, index) for index in indexes)


def _single_grid(graph: "Graph") -> Lattice | None:
    """Give the grid of one image. That of a single site has an axis of length 1, so it is none."""
    return None if graph.parts or graph.n_sites == 1 else graph.grid


def _product_lattice(first: Lattice, second: Lattice) -> Lattice:
    """Join the axes. The second grid's steps lead to nearer sites, so they are listed first."""
    second_steps = np.pad(second.steps, [(0, 0), (first.occupied.ndim, 0)])
    first_steps = np.pad(first.steps, [(0, 0), (0, second.occupied.ndim)])
    return Lattice(
        occupied=np.logical_and.outer(first.occupied, second.occupied),
        periodic=first.periodic + second.periodic,
        steps=np.concatenate([second_steps, first_steps]),
        step_weights=np.concatenate([second.step_weights, first.step_weights]),
        step_types=np.concatenate([second.step_types + first.n_types, first.step_types]),
        n_types=first.n_types + second.n_types,
    )


def _product_edges(first: "Graph", second: "Graph") -> Edges:
    """Copy each graph's edges for every site of the other."""
    n_first, n_second = first.n_sites, second.n_sites
    check_limit(first.n_edges * n_second + second.n_edges * n_first, MAX_EDGES, "edges")
    sites = np.arange(n_first * n_second, dtype=np.int32).reshape(n_first, n_second)
    pairs = sites.T[:, first.edges].reshape(-1, 2), sites[:, second.edges].reshape(-1, 2)
    weights = np.tile(first.weights, n_second), np.tile(second.weights, n_first)
    second_types = second.edge_types + first.n_edge_types
    types = np.tile(first.edge_types, n_second), np.tile(second_types, n_first)
    return Edges(
        pairs=np.concatenate(pairs),
        weights=np.concatenate(weights),
        types=np.concatenate(types),
        n_types=first.n_edge_types + second.n_edge_types,
    )
