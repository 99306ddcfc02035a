import pickle

import numpy as np
import oracle
import pandas as pd
import pymc as pm
import pytest
from scipy import sparse, special

import pymc_potts as pp

LINE = pp.Graph.lattice(4)
MASK = np.array([[1, 1, 0], [0, 1, 1], [1, 1, 1]], bool)
TRIANGLE = pp.Graph.from_edges([[0, 1], [1, 2], [2, 0]], weights=[1, 2, 0.5], types=[0, 1, 0])
# The two graphs, and whether their product is a lattice.
PAIRS = {
    "diagonals": (LINE, pp.Graph.lattice((3, 5), connectivity=2), True),
    "time last": (pp.Graph.lattice((3, 2), spacing=(1, 2)), LINE, True),
    "periodic": (pp.Graph.lattice(4, periodic=True), pp.Graph.lattice((1, 3)), True),
    "mask": (LINE, pp.Graph.lattice(MASK.shape, mask=MASK), True),
    "four axes": (LINE, pp.Graph.lattice((2, 3, 2)), False),
    "map": (LINE, TRIANGLE, False),
    "one date": (pp.Graph.lattice(1), TRIANGLE, False),
    "one place": (LINE, pp.Graph.lattice((1, 1)), False),
    "union": (pp.Graph.union([LINE, LINE]), LINE, False),
}


def weights_of_type(graph, edge_type):
    return graph.edge_matrix(graph.weights * (graph.edge_types == edge_type)).toarray()


@pytest.mark.parametrize("name", PAIRS)
def test_a_product_has_each_graphs_edges_at_every_site_of_the_other(name):
    a, b, is_lattice = PAIRS[name]
    graph = pickle.loads(pickle.dumps(pp.Graph.product(a, b)))
    assert graph.shape == a.shape + b.shape
    assert (graph.grid is not None) == is_lattice
    expected = [np.kron(weights_of_type(a, t), np.eye(b.n_sites)) for t in range(a.n_edge_types)]
    expected += [np.kron(np.eye(a.n_sites), weights_of_type(b, t)) for t in range(b.n_edge_types)]
    assert np.array_equal([weights_of_type(graph, t) for t in range(graph.n_edge_types)], expected)


def test_a_product_of_plain_lattices_is_the_lattice_of_all_their_axes():
    product, whole = pp.Graph.product(LINE, pp.Graph.lattice((3, 5))), pp.Graph.lattice((4, 3, 5))
    assert product.fingerprint == whole.fingerprint
    assert np.array_equal(product.edge_types, whole.edge_types)


@pytest.mark.parametrize("space", [pp.Graph.lattice((2, 3), connectivity=2), TRIANGLE])
def test_simulation_matches_enumeration(space):
    graph = pp.Graph.product(pp.Graph.lattice(2), space)
    beta = np.linspace(0.9, 0.1, graph.n_edge_types)
    draws = pp.simulate(graph, 2, beta, draws=2000, random_seed=0)
    assert draws.shape == (2000, *graph.shape)
    labellings, logs = oracle.log_weights(graph, 2, beta)
    expected = special.softmax(logs) @ oracle.features(graph, labellings, 2)
    oracle.assert_mean(oracle.features(graph, draws.reshape(2000, -1), 2), expected)


@pytest.mark.parametrize("name", ["diagonals", "mask", "four axes", "map"])
def test_a_fit_is_saved_with_its_product(name, rng):
    graph = pp.Graph.product(pp.Graph.lattice(30), PAIRS[name][1])
    truth = np.indices(graph.shape)[0] // 15
    y = rng.normal(truth, 0.2)
    fit = pp.fit_em(y, 2, graph=graph, method="mean-field", random_seed=0, progressbar=False)
    assert pp.error_rate(fit.labels, truth) < 0.05
    restored = pp.EMFit.from_datatree(fit.to_datatree())
    assert restored.graph.fingerprint == graph.fingerprint
    assert restored.graph.n_edge_types == graph.n_edge_types
    assert np.array_equal(restored.predict(y), fit.predict(y))


def test_tables_are_aligned_with_the_ids_of_places(rng):
    names = [f"area {number}" for number in range(12)]
    chain = sparse.eye_array(12, k=1) + sparse.eye_array(12, k=-1)
    areas = pp.Graph.from_adjacency(pd.DataFrame(chain.toarray(), names, names))
    graph = pp.Graph.product(pp.Graph.lattice(10), areas)
    y = pd.DataFrame(rng.normal(np.arange(12) // 6, 0.4, graph.shape), columns=names)
    shuffled = y[rng.permutation(names)]
    options = {"graph": graph, "method": "mean-field", "random_seed": 0, "progressbar": False}
    fit = pp.fit_em(shuffled, 2, **options)
    assert fit.beta == pp.fit_em(y, 2, **options).beta
    restored = pp.EMFit.from_datatree(fit.to_datatree())
    assert list(restored.graph.axes[1].index) == names
    with pytest.raises(ValueError, match="cannot be aligned"):
        pp.fit_em(y.rename(columns={"area 0": "elsewhere"}), 2, **options)


@pytest.mark.parametrize("name", ["mask", "four axes", "map"])
@pytest.mark.usefixtures("interpreted")
def test_a_potts_variable_has_the_shape_of_the_pairs(name):
    graph = pp.Graph.product(*PAIRS[name][:2])
    z = pp.Potts.dist(np.full(graph.n_edge_types, 0.3), 2, graph)
    assert pm.draw(z, random_seed=0).shape == graph.shape


def test_too_many_edge_types_are_refused():
    typed = pp.Graph.from_edges([[0, 1]], types=[40])
    with pytest.raises(ValueError, match="edge types"):
        pp.Graph.product(typed, typed)
