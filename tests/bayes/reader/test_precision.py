"""Sparse forms of normal densities, against PyMC's own."""

import numpy as np
import pymc as pm
import pytest
from scipy import sparse

import pymc_potts as pp
from pymc_potts.bayes.reader.precision import sparse_factors
from pymc_potts.bayes.symbolic import Interpreted

GRAPH = pp.Graph.lattice((4, 5), spacing=(1, 2))
W, Y = GRAPH.adjacency().toarray(), np.random.default_rng(0).normal(size=20)
D, EYE = np.diag(W.sum(axis=0)), np.eye(20)
SPARSE = {
    "CAR": lambda mu, a, b: pm.CAR("y", mu, W, a, b, observed=Y),
    "CAR with sparse weights": lambda mu, a, b: pm.CAR(
        "y", mu, sparse.csr_matrix(W), a, b, observed=Y
    ),
    "latent CAR": lambda mu, a, b: pm.CAR("y", mu, W, a, b, shape=20),
    "fixed": lambda mu, a, b: pm.MvNormal("y", a * mu, tau=D - W / 2, observed=Y),
    "scaled": lambda mu, a, b: pm.MvNormal("y", mu, tau=(D - W / 2) / b**2, observed=Y),
    "two matrices": lambda mu, a, b: pm.MvNormal("y", mu, tau=b * (D - a * W), observed=Y),
    "three": lambda mu, a, b: pm.MvNormal("y", mu, tau=b * EYE + D - a * W, observed=Y),
}
OTHERS = {
    "covariance": lambda mu, a, b: pm.MvNormal("y", mu, b * (D - a * W), observed=Y),
    "dense": lambda mu, a, b: pm.MvNormal("y", mu, tau=b * (EYE + 1), observed=Y),
    "not linear": lambda mu, a, b: pm.MvNormal("y", mu, tau=(D + a * W) ** b, observed=Y),
}


def point_at(a, b, rng):
    labels = rng.integers(2, size=GRAPH.shape)
    return {"z": labels, "a": np.array(a), "b": np.array(b), "y": rng.normal(size=20)}


def model_and_factors(observe, rng):
    with pm.Model() as model:
        z = pp.Potts("z", 0.5, 2, GRAPH)
        observe(1.5 * z.ravel(), pm.Normal("a"), pm.Normal("b"))
    return model, sparse_factors(model, {model.rvs_to_values[z]}, point_at(0.0, 1.0, rng))


@pytest.mark.parametrize("name", SPARSE)
def test_the_sparse_form_differs_by_a_constant(name, rng):
    model, factors = model_and_factors(SPARSE[name], rng)
    both = Interpreted([factors[model["y"]], model.logp([model["y"]])])
    points = [point_at(a, b, rng) for a, b in [(0.9, 2.0), (-0.5, 0.3), (0.2, 1.0)]]
    gaps = [np.subtract(*both(point.__getitem__)) for point in points]
    assert gaps == pytest.approx([gaps[0]] * 3)


@pytest.mark.filterwarnings("ignore:invalid value encountered in log")
@pytest.mark.parametrize("name", ["CAR", "two matrices", "three"])
@pytest.mark.parametrize(("a", "b"), [(3.0, 1.0), (0.5, -9.0)])
def test_a_precision_that_is_not_positive_definite_is_impossible(name, a, b, rng):
    model, factors = model_and_factors(SPARSE[name], rng)
    assert Interpreted([factors[model["y"]]])(point_at(a, b, rng).__getitem__)[0] == -np.inf


@pytest.mark.parametrize("name", OTHERS)
def test_other_matrices_keep_their_own_density(name, rng):
    assert not model_and_factors(OTHERS[name], rng)[1]
