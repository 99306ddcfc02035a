import numpy as np
import oracle
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from oracle import assert_mean
from pymc.model_graph import ModelGraph
from scenes import SHORT, STRIPED, STRIPES, design_model, halves_model
from scipy import stats
from scipy.special import softmax

import pymc_potts as pp

pytestmark = pytest.mark.usefixtures("interpreted")
GRID = pp.Graph.lattice((3, 4))
QUICK = {
    "draws": 40, "tune": 100, "chains": 2, "cores": 1, "random_seed": 0, "quiet": True,
    "progressbar": False,
}  # fmt: skip
HALVES = np.arange(20) // 10 + np.zeros((20, 1), int)


def test_density_and_prior_draws_match_enumeration(rng):
    graph = pp.Graph.lattice((2, 3), mask=[[1, 1, 0], [1, 1, 1]], spacing=(1, 2))
    field = rng.normal(size=(2, 3, 3))
    z, logs = oracle.log_weights(graph, 3, 0.8, field[graph.mask])
    rv, value = pp.Potts.dist(0.8, 3, graph, field), pt.lvector()
    logp = pm.compile([value], pm.logp(rv, value))
    np.testing.assert_allclose([logp(each) for each in z], np.log(softmax(logs)))
    assert logp([0, 0, 3, 0, 0]) == logp([0, 0, -1, 0, 0]) == -np.inf
    draws = pm.draw(rv, 1000, random_seed=0)
    oracle.assert_mean(
        oracle.features(graph, draws, 3), softmax(logs) @ oracle.features(graph, z, 3)
    )


def test_predictive_draws_log_likelihood_and_new_data():
    with design_model() as model:
        assert pm.sample_prior_predictive(3, random_seed=0).prior["z"].dims == (
            "chain",
            "draw",
            "row",
            "column",
        )
        idata = pm.sample(**SHORT)
        replicated = pm.sample_posterior_predictive(idata, progressbar=False).posterior_predictive[
            "y"
        ]
        pm.compute_log_likelihood(idata, progressbar=False)
        pm.set_data({"data": STRIPED.T})
        moved = pm.sample(**SHORT)
    assert np.abs(replicated.mean(["chain", "draw"]) - STRIPES).mean() < 0.1
    last = idata.posterior.isel(chain=0, draw=-1)
    expected = stats.norm.logpdf(
        STRIPED, last["mu"].values[last["z"]], last["sigma"].values[last["z"]]
    )
    np.testing.assert_allclose(idata.log_likelihood["y"][0, -1], expected)
    assert (pp.segmentation(moved) == STRIPES.T).mean() > 0.98
    assert ModelGraph(model).make_compute_graph()["z"] == {"beta"}
    assert "Potts" in model.str_repr()


@pytest.mark.thorough
def test_do_observe_and_arithmetic():
    model = design_model()
    for changed in pm.do(model, {"z": STRIPES}), pm.observe(model, {"z": STRIPES}):
        found = pm.sample(model=changed, **SHORT | {"tune": 200}).posterior
        np.testing.assert_allclose(found["mu"].mean(["chain", "draw"]), [0, 1, 2], atol=0.06)
    assert found["beta"].min() > 1
    flat = model["z"].ravel()
    assert (flat * 100 @ flat).eval({model["z"]: STRIPES}) == 100 * (STRIPES**2).sum()


def test_a_field_in_pm_data_gets_a_new_normalizer():
    graph = pp.Graph.lattice((2, 2))
    with pm.Model() as model:
        pp.Potts("z", 0.5, 2, graph, field=pm.Data("h", [0.0, 1.0]))
        logp = model.compile_logp()
        for field in [0.0, 1.0], [2.0, 0.0]:
            pm.set_data({"h": field})
            assert logp({"z": np.ones((2, 2), int)}) == pytest.approx(
                np.log(softmax(oracle.log_weights(graph, 2, 0.5, field)[1])[-1])
            )


@pytest.mark.parametrize(
    "route",
    [
        lambda m: m.compile_logp()(m.initial_point()),
        lambda m: pm.logp(m["z"], STRIPES).eval(),
        lambda m: pm.find_MAP(progressbar=False),
        lambda m: pm.fit(3, progressbar=False),
        lambda m: pm.sample_smc(10, chains=1, cores=1, progressbar=False),
        lambda m: pm.sample(step=pm.Metropolis(), **SHORT),
        lambda m: pm.sample(step=pm.NUTS(), **SHORT),
    ],
    ids=["compile_logp", "logp", "find_MAP", "fit", "sample_smc", "Metropolis", "NUTS"],
)
@pytest.mark.filterwarnings("ignore")
def test_no_route_uses_a_density_without_its_normalizer(route):
    with pm.Model() as model:
        pp.Potts("z", 0.5, 3, field=pm.Normal("h", shape=3), observed=STRIPES)
        with pytest.raises(Exception, match="normaliser of this Potts variable"):
            route(model)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pp.Potts("z", 1, 3, GRID, size=2), "batch"),
        (lambda: pp.Potts("z", 1, 3, GRID, shape=(2, 3, 4)), "batch"),
        (lambda: pp.Potts("z", pm.HalfNormal("b", shape=3), 3, GRID), "2 edge types"),
        (lambda: pp.Potts("z", 1, 3), "needs a graph"),
        (lambda: pp.Potts("z", 1, 3, GRID, shape=(4, 3)), "graph has shape"),
        (lambda: pp.Potts("z", 1, 3, GRID, observed=np.zeros((4, 3))), "observed has shape"),
        (lambda: pp.Potts("z", 1, 3, observed=[0, 3]), "from 0 to 2"),
        (lambda: pp.Potts("z", 1, 3, observed=[0, 256]), "from 0 to 2"),
        (lambda: pp.Potts("z", 1, 3, observed=[0, 0.5]), "whole numbers"),
        (lambda: pp.Potts("z", 1, 3, shape=2, initval=[0, -1]), "Starting labels"),
        (
            lambda: (pp.Potts("z", 1, 3, shape=2), pm.sample(initvals={"z": [0, 7]}, **SHORT)),
            "from 0 to 2",
        ),
        (
            lambda: pp.Potts(
                "z", 1, 3, GRID, costs=pm.HalfNormal("c", shape=(3, 3)) * (1 - np.eye(3))
            ),
            "symmetric",
        ),
        (
            lambda: pp.Potts("z", pm.HalfNormal("b", shape=2), 3, GRID, normalizer="mc"),
            "random vector beta",
        ),
        (lambda: pp.Graph.from_edges([[0, 1]], weights=pm.HalfNormal("w", shape=1)), "types="),
        (lambda: pp.Graph.lattice((3, 3), spacing=(1, pm.HalfNormal("w"))), "types="),
        (lambda: pp.Potts("z", np.nan, 3, GRID), "finite"),
        (lambda: pp.Potts("z", 1, 65, GRID), "2 to 64"),
        (lambda: pp.Potts("z", 1, 2, GRID, field=[-np.inf] * 2), "forbids every class"),
        (
            lambda: pp.Potts("z", 1, 2, GRID, field=pm.Normal("h", shape=(4, 3, 2))),
            "sites have shape",
        ),
        (lambda: pp.Potts("z", 1, 2, GRID, normalizer="bethe"), "'pseudo', 'exchange'"),
        (
            lambda: pp.Potts("z", 1, 2, GRID, normalizer=pp.log_normalizer(GRID, 3)),
            "different graph",
        ),
        (lambda: pp.Potts("z", 1, 2, GRID, [0, 1], pp.log_normalizer(GRID, 2)), "different field"),
        (lambda: pp.Potts("z", 1, 2, GRID, pm.Normal("h", shape=2), "mc"), "random field"),
        (lambda: pp.Potts("z", 1, 2, shape=(99, 99), normalizer="exact"), "limit"),
        (
            lambda: pp.Potts("z", pm.HalfNormal("b"), 2, pp.Graph.from_edges([], n_sites=3)),
            "no edges",
        ),
        (
            lambda: (
                pm.Normal(
                    "y", pm.Normal("m", shape=2)[pp.Potts("z", 1, 3, shape=2)], observed=[0, 1]
                ),
                pm.sample(**SHORT),
            ),
            "shorter",
        ),
        (
            lambda: (
                pp.Potts("z", 1, 2, shape=(50, 50), field=[0, pm.Bernoulli("d", 0.5)]),
                pm.sample(**SHORT),
            ),
            "discrete variable d",
        ),
    ],
)
def test_bad_models_are_refused_by_name(build, message):
    with pm.Model(), pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        build()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_find_map_points_to_fit_em():
    with halves_model(1.0 * HALVES), pytest.raises(NotImplementedError, match="fit_em"):
        pm.find_MAP(progressbar=False)


def test_variables_with_named_dimensions_give_the_exact_posterior(rng):
    y = rng.normal(5 * HALVES, 0.3)
    with pm.Model(coords={"row": range(20), "column": range(20), "k": range(2)}):
        z = pmd.as_xtensor(pp.Potts("z", 1.0, 2, dims=("row", "column")), dims=("row", "column"))
        mu = pmd.Normal("mu", 0, 100, dims="k")
        pmd.Normal("y", mu.isel(k=z), 0.3, observed=pmd.as_xtensor(y, dims=("row", "column")))
        draws = pp.sample(**QUICK | {"draws": 500, "chains": 1}).posterior["mu"][0]
    assert_mean(np.sort(draws), [y[:, :10].mean(), y[:, 10:].mean()])


def test_a_random_number_of_classes_is_refused_with_the_recipe():
    with pm.Model(), pytest.raises(TypeError, match="sparse class weights"):
        pp.Potts("z", 0.5, pm.DiscreteUniform("k", 2, 6), shape=(3, 3))
