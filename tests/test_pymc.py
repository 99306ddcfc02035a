"""The distribution, and the rest of PyMC."""

import logging
import pickle
import re

import numpy as np
import oracle
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.exceptions import SamplingError
from pymc.model_graph import ModelGraph
from scipy import stats
from scipy.special import softmax

import pymc_potts as pp

pytestmark = pytest.mark.usefixtures("interpreted")
QUIET = {"progressbar": False, "compute_convergence_checks": False}
SHORT = {"draws": 30, "tune": 60, "chains": 1, "random_seed": 0, **QUIET}
TRUTH, IMAGE = oracle.stripes()


def design_model(y=IMAGE, **options):
    with pm.Model(coords={"row": np.arange(30) * 2.0, "column": range(30)}) as model:
        beta = pm.Uniform("beta", 0, 3)
        z = pp.Potts("z", beta=beta, n_classes=3, dims=("row", "column"), **options)
        mu = pm.Normal("mu", [0, 1, 2], 5, transform=pm.distributions.transforms.ordered)
        sigma = pm.HalfNormal("sigma", 2, shape=3)
        pm.Normal("y", mu[z], sigma[z], observed=pm.Data("data", y), dims=("row", "column"))
    return model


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


@pytest.mark.thorough
def test_a_seed_fixes_the_draws_in_every_kind_of_process(tmp_path, monkeypatch):
    monkeypatch.setenv("PYMC_POTTS_CACHE", str(tmp_path))  # cold for the first run only
    with pp.threads(2):  # forking must survive a pool that has run
        pp.simulate(pp.Graph.lattice((800, 800)), 2, 0.1, method="gibbs", sweeps=1)
    runs = [
        pm.sample(
            model=design_model(),
            **SHORT | {"chains": 2, "cores": 2 if context else 1},
            mp_ctx=context,
        )
        for context in ("fork", None, "spawn", "forkserver")
    ]
    for run in runs[1:]:
        for name in "z", "beta", "mu":
            np.testing.assert_array_equal(run.posterior[name], runs[0].posterior[name])
    assert (runs[0].posterior["beta"][0] != runs[0].posterior["beta"][1]).any()


def test_chains_start_from_the_data_under_an_off_centre_prior():
    idata = pm.sample(
        model=design_model(12 + 2 * IMAGE), **SHORT | {"chains": 4, "cores": 1}, target_accept=0.9
    )
    assert ((idata.posterior["z"] == TRUTH).mean(["draw", "row", "column"]) > 0.98).all()
    assert idata.posterior["row"][-1] == 58


def test_a_step_of_labels_alone_keeps_its_start_and_follows_new_data():
    with design_model(12 + 2 * IMAGE):
        step = pp.PottsGibbs()
        first = pm.sample(step=step, **SHORT)
        pm.set_data({"data": 12 + 2 * IMAGE.T})
        second = pm.sample(step=step, **SHORT)
    assert (pp.segmentation(first) == TRUTH).mean() > 0.98
    assert (pp.segmentation(second) == TRUTH.T).mean() > 0.98


def test_a_built_step_notices_two_arrays_being_swapped():
    with design_model() as model:
        pm.Normal("unrelated", observed=pm.Data("other", IMAGE.T))
        step = pp.PottsGibbs(model.free_RVs)
        pm.set_data({"data": IMAGE.T, "other": IMAGE})
        assert (pp.segmentation(pm.sample(step=step, **SHORT)) == TRUTH.T).mean() > 0.98


@pytest.mark.parametrize("normalizer", ["auto", "exchange"])
def test_sampling_state_restores_a_chain_in_another_step(normalizer):
    model = design_model(IMAGE[:, ::-1] + TRUTH.T, normalizer=normalizer)

    def run(step, point, draws):
        for draw in draws:
            step.tune = draw < 50
            point, _ = step.step(point)
        return point

    first, second = (pp.PottsGibbs(model.free_RVs, model=model) for _ in range(2))
    first.setup_chain(np.random.default_rng(0), 50, 10)
    point = run(first, model.initial_point(), range(30))
    saved = pickle.dumps(first.sampling_state)
    expected = run(first, point, range(30, 60))
    for step in first, second:
        step.sampling_state = pickle.loads(saved)
        np.testing.assert_equal(run(step, point, range(30, 60)), expected)


def test_a_printed_step_names_each_route_and_its_cause():
    with design_model() as model:
        z, mu = model["z"], model["mu"]
        pm.Normal("lit", mu[z] * pm.Data("light", IMAGE), observed=IMAGE)
        pm.Potential("total", -(z.sum() ** 2))
        text = str(pp.PottsGibbs(model.free_RVs, compile_kwargs={"mode": "FAST_COMPILE"}))
    for line in [
        r"z: site by site \(slow\), as Sum\(z\) couples them",
        "beta, mu, sigma: NUTS",
        "normaliser of z: a table",
        "y given z: the normal family",
        "lit given z: the sums of squares of a linear mean",
        r"total given z: the general route \(slow\), since",
    ]:
        assert re.search(line, text), text


def test_a_scaled_infinite_field_is_refused_by_name():
    with pm.Model():
        field = pm.HalfNormal("scale") * np.where(np.eye(3)[TRUTH], 0.5, -np.inf)
        pp.Potts("z", 0.5, 3, shape=TRUTH.shape, field=field)
        with pytest.raises(SamplingError, match="added as a constant"), np.errstate(all="ignore"):
            pm.sample(**SHORT)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning", "ignore:invalid value")
def test_which_missing_values_are_summed_out():
    y = np.array([0, 1, np.nan])
    with pm.Model() as model:
        z = pp.Potts("z", 0.5, 2, shape=3)
        pm.Bernoulli("binary", 0.2 + 0.6 * z, observed=y)
        pm.CustomDist("custom", z, logp=lambda y, z: -((y - z) ** 2), observed=y)
    assert list(pm.sampling.mcmc.assign_step_methods(model)[1]) == [pp.PottsGibbs]
    assert "  binary_unobserved: summed out" in str(pp.PottsGibbs(model.value_vars, model=model))


def test_a_start_that_fits_is_kept():
    with pm.Model():
        z = pp.Potts("z", 1.0, 3, shape=IMAGE.shape)
        pm.Normal("y", pm.Normal("mu", 0, 5, shape=3)[z], 0.3, observed=IMAGE)
        by_mean = pm.sample(initvals={"mu": [2, 0, 1]}, **SHORT)
        by_label = pm.sample(initvals={"z": 2 - TRUTH}, **SHORT)
    np.testing.assert_allclose(by_mean.posterior["mu"].mean(["chain", "draw"]), [2, 0, 1], atol=0.1)
    np.testing.assert_allclose(
        by_label.posterior["mu"].mean(["chain", "draw"]), [2, 1, 0], atol=0.1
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
        pm.set_data({"data": IMAGE.T})
        moved = pm.sample(**SHORT)
    assert np.abs(replicated.mean(["chain", "draw"]) - TRUTH).mean() < 0.1
    last = idata.posterior.isel(chain=0, draw=-1)
    expected = stats.norm.logpdf(
        IMAGE, last["mu"].values[last["z"]], last["sigma"].values[last["z"]]
    )
    np.testing.assert_allclose(idata.log_likelihood["y"][0, -1], expected)
    assert (pp.segmentation(moved) == TRUTH.T).mean() > 0.98
    assert ModelGraph(model).make_compute_graph()["z"] == {"beta"}
    assert "Potts" in model.str_repr()


def test_do_observe_and_arithmetic():
    model = design_model()
    for changed in pm.do(model, {"z": TRUTH}), pm.observe(model, {"z": TRUTH}):
        found = pm.sample(model=changed, **SHORT | {"tune": 200}).posterior
        np.testing.assert_allclose(found["mu"].mean(["chain", "draw"]), [0, 1, 2], atol=0.06)
    assert found["beta"].min() > 1
    flat = model["z"].ravel()
    assert (flat * 100 @ flat).eval({model["z"]: TRUTH}) == 100 * (TRUTH**2).sum()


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
        lambda m: pm.logp(m["z"], TRUTH).eval(),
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
        pp.Potts("z", 0.5, 3, field=pm.Normal("h", shape=3), observed=TRUTH)
        with pytest.raises(Exception, match="normaliser of this Potts variable"):
            route(model)


def test_exchange_agrees_with_the_table_on_an_image():
    labels = oracle.noisy_image((32, 32), beta=1.0)[0]
    found = {}
    for normalizer in "mc", "exchange":
        with pm.Model():
            pp.Potts("z", pm.HalfNormal("beta", 2), 3, observed=labels, normalizer=normalizer)
            found[normalizer] = pm.sample(
                1500, tune=300, chains=1, random_seed=0, **QUIET
            ).posterior["beta"]
    # The table itself may be off by 0.07 standard deviations.
    assert abs(found["exchange"].mean() - found["mc"].mean()) < 0.3 * found["mc"].std()
    assert found["exchange"].std() == pytest.approx(float(found["mc"].std()), rel=0.15)


def test_exchange_stops_if_its_runs_cannot_be_long_enough(monkeypatch):
    monkeypatch.setattr("pymc_potts.bayes.moves.auxiliary.MAX_CYCLES", 16)
    with pm.Model():
        pp.Potts(
            "z",
            pm.Uniform("beta", 0, 3),
            6,
            observed=oracle.noisy_image((60, 60), 6, 1.27)[0],
            normalizer="exchange",
        )
        with pytest.raises(SamplingError, match="cannot be made accurate"):
            pm.sample(**SHORT)


def test_a_large_plain_run_names_pp_sample(caplog, monkeypatch):
    monkeypatch.setattr("pymc_potts.bayes.step._MANY_LABELS", 1000)
    for sample, lines in (pm.sample, 1), (pp.sample, 0):
        caplog.clear()
        with caplog.at_level(logging.INFO, "pymc.potts"):
            sample(model=design_model(), **SHORT)
        assert caplog.text.count("pp.sample") == lines


GRID = pp.Graph.lattice((3, 4))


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
