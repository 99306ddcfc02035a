import pickle

import numpy as np
import oracle
import pytensor
import pytensor.tensor as pt
import pytest

import pymc_potts as pp
from benchmarks.reference import NARROW, SQUARE, TORUS
from pymc_potts import Graph
from pymc_potts.prior.window import Window


@pytest.mark.parametrize(("shape", "k", "beta", "log_z", "mean", "variance"), NARROW)
def test_exact_matches_the_reference(shape, k, beta, log_z, mean, variance):
    f = pp.log_normalizer(Graph.lattice(shape), k)
    assert f(beta) == pytest.approx(log_z, abs=1e-6)
    assert f.mean(beta) == pytest.approx(mean, abs=1e-3)
    assert f.var(beta) == pytest.approx(variance, rel=1e-4)
    assert f.mean_error(beta) == 0


@pytest.mark.parametrize("rows", [NARROW + SQUARE, pytest.param(TORUS, marks=pytest.mark.slow)])
def test_monte_carlo_is_as_accurate_as_it_says(rows):
    covered = []
    for shape, k, beta, _, mean, variance in rows:
        graph = Graph.lattice(shape, periodic=rows is TORUS)
        f = pp.log_normalizer(graph, k, method="mc", beta_range=(beta - 0.005, beta + 0.005))
        assert f.mean_error(beta) <= 0.1 * np.sqrt(variance)
        assert abs(f.mean(beta) - mean) <= 0.25 * np.sqrt(variance)
        assert f.var(beta) == pytest.approx(variance, rel=0.25)
        covered.append(abs(f.mean(beta) - mean) <= 2 * f.mean_error(beta))
    assert np.mean(covered) >= 0.88


def test_monte_carlo_log_z_is_absolute_smooth_and_unbounded():
    graph = Graph.lattice((100, 100))
    f = pp.log_normalizer(graph, 2)
    for _, _, beta, log_z, _, _ in SQUARE:
        assert abs(f(beta) - log_z) < 4 * f.error(beta)
    betas = np.linspace(0.01, 6, 300)
    assert (np.diff(f.mean(betas)) >= 0).all()
    np.testing.assert_allclose((f(betas + 1e-5) - f(betas - 1e-5)) / 2e-5, f.mean(betas), rtol=1e-6)
    for beta in 20, 1e6:
        assert abs(f(beta) - beta * graph.n_edges - np.log(2)) < 4 * f.error(beta)


@pytest.mark.parametrize("per_site", [False, True])
def test_monte_carlo_with_a_field(per_site, rng):
    graph = Graph.lattice((30, 4), spacing=(1, 1.5))
    field = rng.normal(size=(30, 4, 3) if per_site else 3)
    exact, f = (pp.log_normalizer(graph, 3, field=field, method=m) for m in ("exact", "mc"))
    for beta in 0, 0.4, 1.1, 2.0:
        assert abs(f.mean(beta) - exact.mean(beta)) <= 4 * f.mean_error(beta) + 1e-9
        assert abs(f(beta) - exact(beta)) <= 4 * f.error(beta) + 1e-9


@pytest.mark.thorough
def test_a_first_order_transition_is_in_the_right_place():
    """By duality it lies at log(1 + √K), where the two phases' S add up to (1 + 1/√K) × edges."""
    k, graph = 24, Graph.lattice((32, 32), periodic=True)
    critical, middle = np.log1p(np.sqrt(k)), (1 + 1 / np.sqrt(k)) / 2 * graph.n_edges
    f = pp.log_normalizer(graph, k)
    for beta, side in (0.995 * critical, -1), (1.005 * critical, 1):
        assert side * (f.mean(beta) - middle) > 0.25 * graph.n_edges
        z = pp.simulate(graph, k, beta, draws=5, random_seed=0).reshape(5, -1)
        assert (side * (oracle.agreement(graph, z) - middle) > 0).all()
    assert f(10) == pytest.approx(10 * graph.n_edges + np.log(k), abs=2)


def test_the_table_does_not_depend_on_what_was_asked_or_cached(tmp_path, monkeypatch):
    graph, betas = Graph.lattice((12, 12)), np.array([0.1, 0.55, 0.6])
    monkeypatch.setenv("PYMC_POTTS_CACHE", str(tmp_path / "first"))
    first = pp.log_normalizer(graph, 3, method="mc")(betas)
    warm = pp.log_normalizer(graph, 3, method="mc")(betas)
    monkeypatch.setenv("PYMC_POTTS_CACHE", str(tmp_path / "second"))
    other = pp.log_normalizer(graph, 3, method="mc", beta_range=(0.58, 0.7))
    assert (
        first.tolist()
        == warm.tolist()
        == pickle.loads(pickle.dumps(other))(betas[::-1])[::-1].tolist()
    )


def test_the_samplers_window_is_exact_inside_and_a_lower_bound_outside():
    f = pp.log_normalizer(Graph.lattice((8, 5)), 3)
    window = Window((f.piece(0.9),))
    assert window(2.0)[0] - window(0.9)[0] < f(2.0) - f(0.9)
    for beta in 2.0, 0.1:
        while (wider := window.towards(f, beta)) is not window:
            window = wider
    for beta in 0.1, 0.77, 2.0:
        assert window(beta)[0] - window(0.9)[0] == pytest.approx(f(beta) - f(0.9), abs=1e-3)
        assert f.solve(f.mean(beta), 1.3, 10) == pytest.approx(beta, abs=1e-4)


def test_differentiable_in_pytensor():
    f, beta = pp.log_normalizer(Graph.lattice((4, 4)), 3), pt.dscalar()
    slope = pytensor.grad(f(beta), beta)
    found = pytensor.function([beta], [f(beta), slope, pytensor.grad(slope, beta)])(0.7)
    np.testing.assert_allclose(found, [f(0.7), f.mean(0.7), f.var(0.7)])


def test_a_bushy_tree_is_exact():
    graph = Graph.from_edges([[child, (child - 1) // 3] for child in range(1, 1000)])
    f = pp.log_normalizer(graph, 3, method="exact")
    assert f(0.8) == pytest.approx(np.log(3) + 999 * np.log(np.exp(0.8) + 2))
