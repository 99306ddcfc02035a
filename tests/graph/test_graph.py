import pickle

import libpysal
import networkx as nx
import numpy as np
import pytest
from scipy import ndimage, sparse, spatial

from pymc_potts import Graph


def pairs(graph):
    return {
        tuple(edge): weight
        for edge, weight in zip(graph.edges.tolist(), graph.weights, strict=True)
    }


@pytest.mark.parametrize(
    ("shape", "connectivity", "degree"),
    [
        ((9,), 1, 2),
        ((5, 6), 1, 4),
        ((5, 6), 2, 8),
        ((3, 4, 5), 1, 6),
        ((3, 4, 5), 2, 18),
        ((3, 4, 5), 3, 26),
    ],
)
def test_neighbours_are_those_of_ndimage(shape, connectivity, degree, rng):
    mask = rng.random(shape) < 0.8
    structure = ndimage.generate_binary_structure(len(shape), connectivity).astype(int)
    for periodic, mode in (False, "constant"), (True, "wrap"):
        graph = Graph.lattice(shape, connectivity=connectivity, mask=mask, periodic=periodic)
        expected = ndimage.convolve(mask.astype(int), structure, mode=mode)[mask] - 1
        np.testing.assert_array_equal(graph.adjacency().sum(axis=1), expected)
        assert graph.n_edges == len(pairs(graph)) == expected.sum() // 2
    assert (
        Graph.lattice(shape, connectivity=connectivity, periodic=True).n_edges
        == np.prod(shape) * degree // 2
    )


def test_spacing_weights_edges_by_inverse_distance():
    graph = Graph.lattice((2, 2), connectivity=2, spacing=(3, 4))
    expected = {
        (0, 1): 1 / 4,
        (2, 3): 1 / 4,
        (0, 2): 1 / 3,
        (1, 3): 1 / 3,
        (0, 3): 0.2,
        (1, 2): 0.2,
    }
    assert pairs(graph) == pytest.approx(expected)


def test_short_periodic_sides_gain_no_edge():
    assert pairs(Graph.lattice((1, 2), periodic=True)) == {(0, 1): 1}


def test_every_spelling_of_a_graph_is_the_same():
    edges = [[0, 1], [1, 2], [0, 3]]
    dense = np.zeros((4, 4))
    dense[tuple(np.transpose(edges))] = 1
    dense += dense.T
    spellings = [
        Graph.from_edges(edges + [edge[::-1] for edge in edges] + [[2, 2]]),
        Graph.from_edges(np.array(edges, float)),
        Graph.from_adjacency(dense),
        Graph.from_adjacency(dense.astype(bool) | np.eye(4, dtype=bool)),
        Graph.from_adjacency(sparse.coo_matrix(dense.astype(np.uint8))),
        Graph.from_adjacency(nx.Graph(edges[::-1])),
        Graph.from_adjacency(libpysal.weights.full2W(dense)),
        Graph.from_adjacency(libpysal.graph.Graph.from_sparse(sparse.csr_array(dense))),
    ]
    assert {graph.fingerprint for graph in spellings} == {Graph.from_edges(edges).fingerprint}


def test_masks_may_be_0_and_255(rng):
    mask = rng.random((6, 7)) < 0.6
    assert pairs(Graph.lattice((6, 7), mask=mask.astype(np.uint8) * 255)) == pairs(
        Graph.lattice((6, 7), mask=mask)
    )


def test_points_by_radius_rank_and_group(rng):
    xy, groups = rng.random((60, 2)), rng.choice(["a", "b"], 60)
    distances = spatial.distance.cdist(xy, xy) + np.diag(np.full(60, np.inf))
    within = Graph.from_points(xy, radius=0.2, groups=groups).adjacency().toarray()
    np.testing.assert_array_equal(within, (distances <= 0.2) & (groups[:, None] == groups))
    near = distances <= np.sort(distances, axis=1)[:, 2:3]
    np.testing.assert_array_equal(
        Graph.from_points(xy, n_neighbors=3).adjacency().toarray(), near | near.T
    )


def test_triangulation(rng):
    xy = rng.random((80, 2))
    graph = Graph.from_points(xy)
    assert graph.n_edges == 3 * 80 - 3 - len(spatial.ConvexHull(xy).vertices)
    assert pairs(Graph.from_points(xy + 1e7)) == pairs(graph)
    assert set(pairs(Graph.from_points([[0, 0], [2, 2], [1, 1]]))) == {(0, 2), (1, 2)}
    assert (
        Graph.from_points(np.tile(xy, (2, 1)), groups=np.repeat([0, 1], 80)).n_edges
        == 2 * graph.n_edges
    )


def test_unmask_and_pickle(rng):
    mask = rng.random((5, 4)) < 0.6
    graph = pickle.loads(pickle.dumps(Graph.lattice(mask.shape, mask=mask)))
    numbers = np.arange(20).reshape(5, 4)
    np.testing.assert_array_equal(
        graph.unmask(numbers[mask].astype(np.uint8)), np.where(mask, numbers, -1)
    )
    assert np.isnan(graph.unmask(np.ones((graph.n_sites, 3)))[~mask]).all()
    assert graph.unmask(np.ones((50, graph.n_sites))).shape == (50, 5, 4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Graph.from_adjacency([[0, 1], [0.5, 0]]), "symmetric"),
        (lambda: Graph.from_adjacency(nx.DiGraph([(0, 1)])), "symmetric"),
        (lambda: Graph.from_adjacency([[0, -1], [-1, 0]]), "negative"),
        (lambda: Graph.from_adjacency(np.ones((2, 3))), "square"),
        (lambda: Graph.from_edges([[0, 1], [1, 0]], weights=[1, 2]), "symmetric"),
        (lambda: Graph.from_edges([[0, 1]], weights=[np.nan]), "finite"),
        (lambda: Graph.from_edges([[0, 3]], n_sites=3), "from 0 to 2"),
        (lambda: Graph.from_edges([[0, -1]]), "Edge indices"),
        (lambda: Graph.from_edges([[0, 1.5]]), "whole numbers"),
        (lambda: Graph.from_edges([0, 1, 2]), r"\(E, 2\)"),
        (lambda: Graph.from_points([[0, 0], [1, 0], [0, 1], [1, 0]]), "1 and 3 are duplicates"),
        (lambda: Graph.from_points([[0, np.nan], [1, 0]]), "NaN"),
        (lambda: Graph.lattice((3, 3), connectivity=8), "connectivity"),
        (lambda: Graph.lattice((3, 3), mask=np.ones((3, 4))), "mask has shape"),
        (lambda: Graph.lattice((3,), mask=[0, 0.4, 1]), "several values"),
        (lambda: Graph.lattice((3,), mask=[0, 0, 0]), "no site"),
        (lambda: Graph.lattice((3, 3), spacing=(1, 0)), "spacing"),
        (lambda: Graph.lattice((2, 2, 2, 2)), "1 to 3 axes"),
        (lambda: Graph.lattice((10**6, 10**6)), "limit"),
        (lambda: Graph.from_edges([[0, 10**12]]), "Edge indices"),
    ],
)
def test_bad_graphs_are_refused_by_name(build, message):
    with pytest.raises(ValueError, match=message):
        build()
