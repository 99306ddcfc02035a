"""A β for each edge type, negative βs and costs, outside the sampler."""

import numpy as np
import oracle
import pytest
from scipy import optimize, special, stats

import pymc_potts as pp
from pymc_potts import Graph

COSTS = np.array([[0, 0.5, 2.0], [0.5, 0, 1.0], [2.0, 1.0, 0]])
LAYERS = np.where(COSTS == 2, np.inf, COSTS)
CASES = [([0.9, -0.5], None), (-1.2, None), (0.8, COSTS), (0.3, LAYERS)]


def test_edge_types_are_the_axes_in_order_and_then_the_diagonals():
    graph = Graph.lattice((3, 1, 4), connectivity=2, mask=np.arange(12).reshape(3, 1, 4) != 5)
    steps = np.diff(np.argwhere(graph.mask)[graph.edges], axis=1)[:, 0]
    found = {(int(t), *step) for t, step in zip(graph.edge_types, steps.tolist(), strict=True)}
    assert found == {(0, 1, 0, 0), (2, 0, 0, 1), (4, 1, 0, 1), (5, 1, 0, -1)}
    assert graph.n_edge_types == 9
    listed = Graph.from_edges([[2, 1], [0, 1], [1, 2]], types=[3, 1, 3])
    assert (listed.edge_types.tolist(), listed.n_edge_types) == ([1, 3], 4)
    with pytest.raises(ValueError, match="two types"):
        Graph.from_edges([[0, 1], [1, 0]], types=[0, 1])


@pytest.mark.parametrize(("beta", "costs"), CASES)
def test_prior_draws_match_enumeration(beta, costs):
    graph = Graph.lattice((3, 3))
    draws = pp.simulate(graph, 3, beta, costs=costs, draws=1500, random_seed=0).reshape(-1, 9)
    z, logs = oracle.log_weights(graph, 3, beta, costs=costs)
    oracle.assert_mean(
        oracle.features(graph, draws, 3), special.softmax(logs) @ oracle.features(graph, z, 3)
    )


def test_a_strong_negative_beta_orders_a_large_lattice_as_a_positive_one_does():
    graph = Graph.lattice((100, 100))
    disagreeing = graph.n_edges - oracle.agreement(
        graph, pp.simulate(graph, 2, -1.3, random_seed=0).ravel()
    )
    assert abs(disagreeing - 19482.063) < 4 * np.sqrt(1429.5)


@pytest.mark.parametrize("costs", [None, COSTS, LAYERS], ids=["potts", "costs", "layers"])
def test_tables_with_costs_and_either_sign(costs):
    graph = Graph.lattice((8, 3))
    exact, table = (pp.log_normalizer(graph, 3, costs=costs, method=m) for m in ("exact", "mc"))
    assert exact(0.7) == pytest.approx(oracle.strip_log_z((8, 3), 0.7, np.zeros(3), costs))
    for beta in -0.4, 0.4:
        assert abs(table.mean(beta) - exact.mean(beta)) <= 4 * table.mean_error(beta)
        assert abs(table(beta) - exact(beta)) <= 4 * table.error(beta)


def test_the_tables_stated_error_holds_between_its_knots():
    """Onsager's E[S], where the knots are farthest apart."""
    beta, table = (
        np.linspace(0.005, 0.65, 130),
        pp.log_normalizer(Graph.lattice((200, 200), periodic=True), 2),
    )
    elliptic = special.ellipk((2 * np.sinh(beta) / np.cosh(beta) ** 2) ** 2)
    exact = 200**2 * (
        1 + (1 + 2 / np.pi * (2 * np.tanh(beta) ** 2 - 1) * elliptic) / np.tanh(beta) / 2
    )
    assert np.abs((table.mean(beta) - exact) / table.mean_error(beta)).max() < 3.5


def test_a_field_and_costs_that_allow_nothing_are_refused():
    field = np.where(np.eye(3)[[0, 2] * 3], 0, -np.inf)
    with pytest.raises(ValueError, match="No labelling"):
        pp.simulate(Graph.lattice(6), 3, 1, field=field, costs=LAYERS)
    with pytest.raises(ValueError, match="No labelling"):
        pp.log_normalizer(Graph.lattice(6), 3, field=field, costs=LAYERS)(1)


@pytest.mark.parametrize(("beta", "costs"), CASES)
def test_marginals_and_log_likelihood_match_enumeration(beta, costs, rng, monkeypatch):
    graph, y, fixed = (
        Graph.lattice((3, 3)),
        rng.normal(1, 1, (3, 3)),
        {"mu": [0, 1, 2], "sigma": 0.8},
    )
    z, logs = oracle.log_weights(
        graph, 3, beta, stats.norm.logpdf(y[..., None], [0, 1, 2], 0.8), costs
    )
    expected = np.tensordot(special.softmax(logs), np.eye(3)[z], 1).reshape(3, 3, 3)
    exact, drawn = (
        pp.fit_em(y, 3, beta=beta, costs=costs, fixed=fixed, method=m, random_seed=0)
        for m in ("exact", "gibbsian")
    )
    np.testing.assert_allclose(exact.probabilities, expected, atol=1e-6)
    oracle.assert_mean([drawn.predict_proba(y, random_seed=seed) for seed in range(50)], expected)
    evidence = special.logsumexp(logs) - special.logsumexp(
        oracle.log_weights(graph, 3, beta, None, costs)[1]
    )
    assert exact.log_likelihood == pytest.approx(evidence, abs=1e-6)
    monkeypatch.setattr("pymc_potts.em.evidence._EXACT_WORK", 1)
    assert abs(drawn.log_likelihood - evidence) < 4 * drawn.log_likelihood_error < 1


@pytest.mark.parametrize("interaction", ["directions", "pairs"])
def test_likelihood_methods_reach_the_exact_maximum(interaction, rng, monkeypatch):
    shape, options = (
        (300, 3),
        {"interaction": interaction, "fixed": {"mu": [0, 1, 2], "sigma": 0.3}},
    )
    y = rng.normal(
        pp.simulate(Graph.lattice(shape), 3, [0.8, 0.4], costs=COSTS, random_seed=0), 0.3
    )
    logs = stats.norm.logpdf(y[..., None], [0, 1, 2], 0.3)

    def theta(fit):
        return (
            fit.beta
            if interaction == "directions"
            else (fit.beta * fit.costs)[[0, 0, 1], [1, 2, 2]]
        )

    def log_likelihood(t):
        beta, costs = (
            (t, None)
            if interaction == "directions"
            else (1, np.r_[0, t][[[0, 1, 2], [1, 0, 3], [2, 3, 0]]])
        )
        return oracle.strip_log_z(shape, beta, logs, costs) - oracle.strip_log_z(
            shape, beta, np.zeros(3), costs
        )

    exact = theta(pp.fit_em(y, 3, method="exact", **options))
    assert np.abs(optimize.approx_fprime(exact, log_likelihood, 1e-6)).max() < 0.05
    monkeypatch.setattr("pymc_potts.em.prior_steps._EXACT_WORK", 1)
    np.testing.assert_allclose(
        theta(pp.fit_em(y, 3, method="mc2em", random_seed=0, **options)), exact, atol=0.06
    )


def test_three_directions_are_recovered_and_used(rng):
    graph, beta = Graph.lattice((40, 40, 40)), [0.15, 0.6, -0.3]
    z = pp.simulate(graph, 3, beta, random_seed=0)
    fit = pp.fit_em(rng.normal(z, 0.4), 3, graph=graph, interaction="directions", random_seed=0)
    np.testing.assert_allclose(fit.beta, beta, atol=0.05)
    assert (fit.predict(rng.normal(z, 0.4)[:20]) == z[:20]).mean() > 0.85
    assert fit.to_datatree()["posterior"]["beta"].dims[-1] == "edge_type"
    assert len(pp.plot_history(fit)[0].lines) == 3


def test_pair_costs_are_recovered_and_average_one_over_the_boundaries(rng):
    graph = Graph.lattice((200, 200))
    z = pp.simulate(graph, 3, 0.5, costs=COSTS, random_seed=0)
    fit = pp.fit_em(rng.normal(z, 0.35), 3, interaction="pairs", random_seed=0)
    np.testing.assert_allclose(fit.beta * fit.costs, 0.5 * COSTS, atol=0.06)
    first, second = fit.labels.ravel()[graph.edges.T]
    assert fit.costs[first, second][first != second].mean() == pytest.approx(1)
    assert fit.n_parameters == 9


@pytest.mark.parametrize("method", ["gibbsian", "mean-field", "icm"])
def test_held_costs_name_the_classes_and_forbid_their_boundary(method):
    z, y = oracle.stripes(sigma=0.25)
    order = np.array([0, 2, 1])  # class 2 lies between the other two
    fit = pp.fit_em(y, 3, costs=LAYERS[np.ix_(order, order)], method=method, random_seed=0)
    assert (fit.labels == order[z]).mean() > 0.98 or (fit.labels == order[2 - z]).mean() > 0.98
    assert np.isfinite(oracle.edge_energy(fit.graph, fit.labels.ravel(), 1, fit.costs))
