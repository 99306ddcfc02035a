import numpy as np
import oracle
import pymc as pm
import pytest
from oracle import noisy_image, stripes
from scenes import ONE_CHAIN, SHORT, STRIPED, STRIPES

import pymc_potts as pp

QUICK = {
    "draws": 40, "tune": 100, "chains": 2, "cores": 1, "random_seed": 0, "quiet": True,
    "progressbar": False,
}  # fmt: skip
HALVES = np.arange(20) // 10 + np.zeros((20, 1), int)
CHANNELS = np.stack(
    [1e6 + 1e3 * STRIPED, 1e-4 * (STRIPED.T - STRIPES.T - STRIPES + 0.5 * (STRIPED - STRIPES))],
    axis=-1,
)
GAPPY = np.where(np.random.default_rng(0).random(CHANNELS.shape) < 0.05, np.nan, CHANNELS)
EXPOSURE = np.linspace(1, 9, 900).reshape(30, 30)
CASES = {
    "normal": (1e-5 * STRIPED - 3, {}),
    "full": (GAPPY, {"channel_axis": -1}),
    "tied": (CHANNELS, {"channel_axis": -1, "covariance": "tied"}),
    "diagonal": (CHANNELS, {"channel_axis": -1, "covariance": "diagonal"}),
    "student-t": (
        STRIPES + np.random.default_rng(0).standard_t(3, STRIPED.shape) / 4,
        {"emission": "student-t"},
    ),
    "poisson": (
        np.random.default_rng(0).poisson(EXPOSURE * 3**STRIPES),
        {"emission": "poisson", "exposure": EXPOSURE},
    ),
    "gamma": (np.random.default_rng(0).gamma(9, 3**STRIPES), {"emission": "gamma"}),
    "bernoulli": (
        np.random.default_rng(0).random((30, 30, 8)) < 0.1 + 0.4 * STRIPES[..., None],
        {"emission": "bernoulli", "channel_axis": 2},
    ),
}


@pytest.mark.usefixtures("interpreted")
def test_a_held_beta_is_marked_and_obeys_do():
    model = pp.hidden_potts_model(stripes((60, 60), sigma=0.6)[1], 3)
    table = pp.summary(pp.sample(20, tune=20, model=model, **ONE_CHAIN), kind="stats")
    assert table["held"]["beta"] and not table["held"]["mu[0]"]
    free = pp.sample(20, tune=20, model=pm.do(model, {"beta": 0.0}), **ONE_CHAIN)
    assert free.sample_stats["z_agreement"].mean() < 0.7 * table["mean"]["z_agreement"]


@pytest.mark.usefixtures("interpreted")
def test_the_ready_made_priors_reach_a_rare_far_class(rng):
    truth = HALVES.repeat(5, 0).repeat(5, 1)
    truth[40:43, 20:23] = 2
    model = pp.hidden_potts_model(rng.normal(np.array([0, 1, 300])[truth], 0.2), 3, beta=1.2)
    idata = pp.sample(model=model, **QUICK)
    np.testing.assert_allclose(
        idata.posterior["mu"].median(("chain", "draw")), [0, 1, 300], atol=0.3
    )
    assert "energy" not in idata.sample_stats


@pytest.mark.usefixtures("interpreted")
@pytest.mark.thorough
def test_the_ready_made_model_holds_only_a_beta_that_predicts_poorly(rng, caplog):
    truth = np.pad(noisy_image((50, 60))[0] + 1, 25)
    y = rng.normal(np.array([0, 6, 7, 8])[truth], 0.5)
    with caplog.at_level("INFO", "pymc.potts"):
        idata = pp.sample(model=pp.hidden_potts_model(y, 4), **QUICK)
    assert "beta is held" in caplog.text and idata.posterior["beta"].std() < 1e-12
    assert pp.error_rate(pp.segmentation(idata), np.where(truth, truth, -1)) < 0.18
    assert not pp.summary(idata, kind="stats").index.str.contains("standard").any()
    for model in (
        pp.hidden_potts_model(y, 4, interaction="potts"),
        pp.hidden_potts_model(noisy_image((80, 80))[1], 3),
    ):
        assert model["beta"] in model.free_RVs


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("name", oracle.cases(CASES, "normal", "tied", "bernoulli"))
def test_ready_made_models_agree_with_em(name):
    y, options = CASES[name]
    options = {"beta": 1.2, **options}
    fit = pp.fit_em(y, 3, random_seed=0, **options)
    idata = pp.sample(
        model=pp.hidden_potts_model(y, 3, **options), **SHORT | {"draws": 200, "tune": 200}
    )
    table = pp.compare(fit, idata, STRIPES).iloc[0]
    assert table["agreement"] > 0.98
    assert (pp.segmentation(idata) == STRIPES).mean() > 0.95
    distances = table.filter(like="_z").astype(float)
    assert len(distances) >= 3
    assert distances.abs().max() < 1.5


@pytest.mark.usefixtures("interpreted")
def test_a_fit_starts_the_chains_of_a_masked_model_with_two_exact_levels():
    mask = np.add(*np.indices((30, 30))) > 5
    y, graph = np.where(STRIPES == 0, 0.0, 7.0), pp.Graph.lattice((30, 30), mask=mask)
    with pytest.warns(UserWarning, match="only zeros"):
        fit = pp.fit_em(y, 2, graph=graph, fixed={"mu": [7, 0]})
    model = pp.hidden_potts_model(y, 2, graph=graph, fixed={"mu": [7, 0]}, start=fit)
    np.testing.assert_array_equal(model.initial_point()["z"], fit.labels[mask])
    idata = pp.sample(model=model, **SHORT)
    np.testing.assert_array_equal(graph.unmask(pp.segmentation(idata)), fit.labels)
    assert 0 < idata.posterior["sigma"].max() < 0.01
