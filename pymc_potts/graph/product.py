"""The Cartesian product of two graphs, such as a line of dates and a map."""

import numpy as np

from pymc_potts.checks import MAX_EDGES, check_limit
from pymc_potts.graph.lattice import Edges, Lattice


def product_lattice(first: Lattice, second: Lattice) -> Lattice:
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


def product_edges(first: Edges, second: Edges, shape: tuple[int, int]) -> Edges:
    """Copy each graph's edges for every site of the other. ``shape`` has their numbers of sites."""
    n_first, n_second = shape
    check_limit(len(first.pairs) * n_second + len(second.pairs) * n_first, MAX_EDGES, "edges")
    sites = np.arange(n_first * n_second, dtype=np.int32).reshape(shape)
    pairs = sites.T[:, first.pairs].reshape(-1, 2), sites[:, second.pairs].reshape(-1, 2)
    weights = np.tile(first.weights, n_second), np.tile(second.weights, n_first)
    types = np.tile(first.types, n_second), np.tile(second.types + first.n_types, n_first)
    return Edges(
        pairs=np.concatenate(pairs),
        weights=np.concatenate(weights),
        types=np.concatenate(types),
        n_types=first.n_types + second.n_types,
    )
