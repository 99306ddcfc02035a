"""``pp.sample`` and ``hidden_potts_model``."""

import pickle
import tracemalloc

import numpy as np
import oracle
import pymc as pm
import pytest
import xarray as xr
from test_pymc import IMAGE, SHORT, TRUTH, design_model

import pymc_potts as pp

pytestmark = pytest.mark.usefixtures("interpreted")


def test_same_result_as_pm_sample():
    model = design_model()
    ours, theirs = (
        sample(model=model, **SHORT | {"chains": 2, "cores": 2})
        for sample in (pp.sample, pm.sample)
    )
    assert ours.children.keys() == theirs.children.keys()
    xr.testing.assert_equal(ours.posterior.to_dataset(), theirs.posterior.to_dataset())
    xr.testing.assert_equal(pickle.loads(pickle.dumps(ours)).posterior, ours.posterior)
    z = theirs.posterior["z"].values
    np.testing.assert_array_equal(
        ours.posterior["z"][[1, 0], ::-3, 4, [2, 9]], z[::-1, ::-3, 4][..., [2, 9]]
    )
    np.testing.assert_array_equal(ours.sample_stats["z_size_1"], (z == 1).sum(axis=(2, 3)))
    graph = pp.Graph.lattice(IMAGE.shape)
    np.testing.assert_array_equal(
        ours.sample_stats["z_agreement"], oracle.agreement(graph, z.reshape(2, 30, -1))
    )


def test_predictions_use_posterior_labels_even_if_they_were_not_asked_for():
    with design_model():
        idata = pp.sample(var_names=["beta", "mu", "sigma"], **SHORT)
        replicated = pm.sample_posterior_predictive(idata, progressbar=False).posterior_predictive[
            "y"
        ]
    assert np.abs(replicated.mean(["chain", "draw"]) - TRUTH).mean() < 0.1


def test_memory_does_not_grow_with_the_draws():
    with pm.Model():
        pm.Deterministic("twice", 2 * pp.Potts("z", 0.3, 2, shape=(300, 300)))
        pp.sample(**SHORT)
        tracemalloc.start()
        idata = pp.sample(**SHORT | {"draws": 600, "compute_convergence_checks": True})
        probabilities = pp.class_probabilities(idata)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 600 * 300 * 300 / 2
    assert probabilities.std() == pytest.approx(0.5 / np.sqrt(600), rel=0.1)


@pytest.mark.parametrize("cores", [1, 2])
def test_an_interrupt_returns_the_draws_so_far(cores):
    def interrupt(trace, draw):
        if draw.chain == 0 and draw.draw_idx == 75:
            raise KeyboardInterrupt

    idata = pp.sample(
        model=design_model(),
        callback=interrupt,
        **SHORT | {"chains": 2, "cores": cores, "draws": 200},
    )
    z = idata.posterior["z"]
    assert 16 <= z.sizes["chain"] * z.sizes["draw"] < 400
    np.testing.assert_array_equal((z == 0).sum(["row", "column"]), idata.sample_stats["z_size_0"])


CHANNELS = np.stack(
    [1e6 + 1e3 * IMAGE, 1e-4 * (IMAGE.T - TRUTH.T - TRUTH + 0.5 * (IMAGE - TRUTH))], axis=-1
)
GAPPY = np.where(np.random.default_rng(0).random(CHANNELS.shape) < 0.05, np.nan, CHANNELS)
EXPOSURE = np.linspace(1, 9, 900).reshape(30, 30)
CASES = {
    "normal": (1e-5 * IMAGE - 3, {}),
    "full": (GAPPY, {"channel_axis": -1}),
    "tied": (CHANNELS, {"channel_axis": -1, "covariance": "tied"}),
    "diagonal": (CHANNELS, {"channel_axis": -1, "covariance": "diagonal"}),
    "student-t": (
        TRUTH + np.random.default_rng(0).standard_t(3, IMAGE.shape) / 4,
        {"emission": "student-t"},
    ),
    "poisson": (
        np.random.default_rng(0).poisson(EXPOSURE * 3**TRUTH),
        {"emission": "poisson", "exposure": EXPOSURE},
    ),
    "gamma": (np.random.default_rng(0).gamma(9, 3**TRUTH), {"emission": "gamma"}),
    "bernoulli": (
        np.random.default_rng(0).random((30, 30, 8)) < 0.1 + 0.4 * TRUTH[..., None],
        {"emission": "bernoulli", "channel_axis": 2},
    ),
}


@pytest.mark.parametrize("name", oracle.cases(CASES, "normal", "tied", "bernoulli"))
def test_ready_made_models_agree_with_em(name):
    y, options = CASES[name]
    options = {"beta": 1.2, **options}
    fit = pp.fit_em(y, 3, random_seed=0, **options)
    idata = pp.sample(
        model=pp.hidden_potts_model(y, 3, **options), **SHORT | {"draws": 200, "tune": 200}
    )
    table = pp.compare(fit, idata, TRUTH).iloc[0]
    assert table["agreement"] > 0.98
    assert (pp.segmentation(idata) == TRUTH).mean() > 0.95
    distances = table.filter(like="_z").astype(float)
    assert len(distances) >= 3
    assert distances.abs().max() < 1.5


def test_a_fit_starts_the_chains_of_a_masked_model_with_two_exact_levels():
    mask = np.add(*np.indices((30, 30))) > 5
    y, graph = np.where(TRUTH == 0, 0.0, 7.0), pp.Graph.lattice((30, 30), mask=mask)
    with pytest.warns(UserWarning, match="only zeros"):
        fit = pp.fit_em(y, 2, graph=graph, fixed={"mu": [7, 0]})
    model = pp.hidden_potts_model(y, 2, graph=graph, fixed={"mu": [7, 0]}, start=fit)
    np.testing.assert_array_equal(model.initial_point()["z"], fit.labels[mask])
    idata = pp.sample(model=model, **SHORT)
    np.testing.assert_array_equal(graph.unmask(pp.segmentation(idata)), fit.labels)
    assert 0 < idata.posterior["sigma"].max() < 0.01
