"""Build edge lists from pairs of sites, matrices, other libraries' graphs, and points."""

from typing import Any

import numpy as np
from scipy import sparse, spatial

from pymc_potts.aliases import Array
from pymc_potts.checks import (
    MAX_EDGE_TYPES,
    MAX_EDGES,
    MAX_SITES,
    as_count,
    as_floats,
    as_indices,
    check_limit,
)
from pymc_potts.containers.axes import Axis, positions_of
from pymc_potts.containers.reading import read
from pymc_potts.graph.lattice import Edges, Places, refuse_random_weights

type EdgeList = tuple[int, Edges]  # the number of sites, and the edges

# Weights count as equal within this relative difference, which covers float32 rounding.
_ROUNDING = 1e-6


def from_pairs(edges: Any, n_sites: Any, weights: Any, types: Any = None) -> EdgeList:
    """Sort the pairs, and drop repeats, loops and edges of weight 0."""
    pairs = as_floats(edges, "edges")
    pairs = pairs if pairs.size else pairs.reshape(0, 2)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(f"edges must have shape (E, 2), got {pairs.shape}.")
    check_limit(len(pairs), MAX_EDGES, "edges")
    if n_sites is None and not pairs.size:
        raise ValueError("A graph with no edges needs n_sites.")
    size = MAX_SITES if n_sites is None else as_count(n_sites, "n_sites", 1, MAX_SITES)
    first, second = as_indices(pairs, "Edge indices", size).T
    size = int(pairs.max()) + 1 if n_sites is None else size
    weights = np.ones(len(pairs)) if weights is None else _as_weights(weights)
    if types is None:
        types = np.zeros(len(pairs), np.uint8)
    else:
        types = as_indices(types, "Edge types", MAX_EDGE_TYPES)
    for name, values in ("weights", weights), ("types", types):
        if values.shape != (len(pairs),):
            raise ValueError(f"{name} has shape {values.shape}, but there are {len(pairs)} edges.")

    # An edge has the same key in either direction, so sorting brings its repeats together.
    keys = np.minimum(first, second) * size + np.maximum(first, second)
    order = np.argsort(keys, kind="stable")
    keys, weights, types = keys[order], weights[order], types[order].astype(np.uint8)
    repeat = np.diff(keys, prepend=-1) == 0
    unequal = repeat & (np.abs(np.diff(weights, prepend=0)) > _ROUNDING * weights)
    if unequal.any():
        index = unequal.argmax()
        raise ValueError(
            f"Weights must be symmetric, but edge {divmod(int(keys[index]), size)} has both "
            f"{weights[index - 1]:g} and {weights[index]:g}."
        )
    retyped = repeat[1:] & (types[1:] != types[:-1])
    if retyped.any():
        raise ValueError(
            f"Edge {divmod(int(keys[retyped.argmax()]), size)} is listed with two types."
        )
    keep = ~repeat & (weights > 0) & (first != second)[order]
    pairs = np.stack(np.divmod(keys[keep], size), axis=1).astype(np.int32)
    return size, Edges(pairs, weights[keep], types[keep])


def from_matrix(container: Any) -> tuple[int, Edges, tuple[Axis, ...]]:
    """Read a symmetric matrix or another library's graph, with any ids of its sites."""
    refuse_random_weights(container)
    name = "The adjacency matrix"
    labelled = read(container, name)
    indexes = [axis.index for axis in labelled.axes if axis.index is not None]
    if len(indexes) == 2 and not labelled.is_sparse:  # Its columns may be in another order.
        positions = positions_of(*indexes)
        labelled = labelled if positions is None else labelled.taken(positions, 1)
    adjacency = labelled.values if labelled.is_sparse else labelled.floats(name)
    if adjacency.ndim != 2 or adjacency.shape[0] != adjacency.shape[1]:
        raise ValueError(f"The adjacency matrix must be square, got shape {adjacency.shape}.")
    check_limit(adjacency.shape[0], MAX_SITES, "sites")
    matrix = sparse.csr_array(adjacency, copy=True).astype(float)
    _as_weights(matrix.data)
    rows, columns = (abs(matrix - matrix.T) > _ROUNDING * matrix).nonzero()
    if rows.size:
        i, j = rows[0], columns[0]
        raise ValueError(
            f"The adjacency matrix must be symmetric, but entry ({i}, {j}) is {matrix[i, j]:g} and "
            f"({j}, {i}) is {matrix[j, i]:g}. Row-standardised weights and nearest-neighbour lists "
            "are not: use binary weights, or symmetrise them."
        )
    upper = sparse.triu(matrix, 1, format="coo")
    n_sites, edges = from_pairs(np.stack(upper.coords, axis=1), matrix.shape[0], upper.data)
    return n_sites, edges, labelled.axes[:1]


def from_coordinates(
    xy: Any, n_neighbors: Any, radius: Any, groups: Any
) -> tuple[int, Edges, Places]:
    """Join the points of each group by triangulation, by nearest neighbours or within a radius."""
    points = as_floats(xy, "xy")
    points = points[:, None] if points.ndim == 1 else points
    if points.ndim != 2 or not points.size:
        raise ValueError(f"xy must have shape (points, coordinates), got {points.shape}.")
    if not np.isfinite(points).all():
        raise ValueError("xy has coordinates that are NaN or infinite.")
    if n_neighbors is not None:
        n_neighbors = as_count(n_neighbors, "n_neighbors")
        check_limit(len(points) * min(n_neighbors, len(points)), MAX_EDGES, "edges")
    if radius is not None and not (np.ndim(radius) == 0 and as_floats(radius, "radius") > 0):
        raise ValueError(f"radius must be one positive number, got {radius!r}.")
    slides = tuple(_group_members(groups, len(points)))
    pairs = [
        members[_neighbour_pairs(points[members], members, n_neighbors, radius)]
        for members in slides
    ]
    n_sites, edges = from_pairs(np.concatenate(pairs), n_sites=len(points), weights=None)
    return n_sites, edges, Places(points.copy(), slides)


def _as_weights(weights: Any) -> Array:
    refuse_random_weights(weights)
    values = as_floats(weights, "weights")
    wrong = ~(np.isfinite(values) & (values >= 0))
    if wrong.any():
        raise ValueError(f"Edge weights must be finite and not negative, got {values[wrong][0]:g}.")
    return values


def _group_members(groups: Any, n_points: int) -> list[Array]:
    """List the indices of the points in each group."""
    if groups is None:
        return [np.arange(n_points)]
    import pandas as pd

    if np.shape(groups) != (n_points,):
        raise ValueError(f"groups has shape {np.shape(groups)}, but there are {n_points} points.")
    codes = pd.factorize(np.asarray(groups, dtype=object))[0]
    if (codes < 0).any():
        raise ValueError(f"groups is missing for point {codes.argmin()}.")
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])


def _neighbour_pairs(
    points: Array, numbers: Array, n_neighbors: int | None, radius: float | None
) -> Array:
    """Find the edges within one group. ``numbers`` names its points in error messages."""
    order = np.lexsort(points.T)
    same = np.flatnonzero((np.diff(points[order], axis=0) == 0).all(axis=1))
    if same.size:
        first, second = numbers[order[same[0] : same[0] + 2]]
        raise ValueError(
            f"Points {first} and {second} are duplicates. Merge them, or pass groups if they "
            "belong to different slides or scenes."
        )
    if len(points) == 1:
        return np.empty((0, 2), int)
    if n_neighbors is None and radius is None:
        return _triangulate(points, numbers)
    tree = spatial.KDTree(points)
    if n_neighbors is None:
        check_limit(tree.count_neighbors(tree, radius) / 2, MAX_EDGES, "edges")
        return np.asarray(tree.query_pairs(radius, output_type="ndarray"))
    distances, others = tree.query(points, min(n_neighbors + 1, len(points)))
    near = distances <= (np.inf if radius is None else radius)
    return np.stack([near.nonzero()[0], others[near]], axis=1)


def _triangulate(points: Array, numbers: Array) -> Array:
    """Find the edges of the Delaunay triangulation, in the subspace that the points span."""
    # Qhull loses points far from the origin, and refuses ones that lie in a line or a plane.
    centred = points - points.mean(axis=0)
    _, extents, axes = np.linalg.svd(centred, full_matrices=False)
    # Rounding the coordinates can give a flat direction a singular value of about this size.
    noise = 4 * np.finfo(float).eps * np.abs(points).max() * np.sqrt(len(points))
    rank = int(np.count_nonzero(extents > 1e-9 * extents[0] + noise)) or 1
    if rank == 1:
        order = np.argsort(centred @ axes[0])
        return np.stack([order[:-1], order[1:]], axis=1)
    if rank > 3:
        raise ValueError(f"Triangulation needs 1 to 3 coordinates, got {rank}; pass n_neighbors.")
    mesh = spatial.Delaunay(centred if rank == points.shape[1] else centred @ axes[:rank].T)
    if len(mesh.coplanar):
        first, _, second = mesh.coplanar[0]
        raise ValueError(f"Points {numbers[first]} and {numbers[second]} are near duplicates.")
    indptr, others = mesh.vertex_neighbor_vertices
    pairs = np.stack([np.repeat(np.arange(len(points)), np.diff(indptr)), others], axis=1)
    return pairs[pairs[:, 0] < pairs[:, 1]]
