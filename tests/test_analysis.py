import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import oracle
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp

import pymc_potts as pp

TRUTH, IMAGE = oracle.noisy_image((100, 100))
QUIET = {"progressbar": False, "random_seed": 0}


@pytest.fixture(scope="module")
def model():
    with pp.hidden_potts_model(IMAGE, 3) as model:
        pm.Normal("unrelated", [0, 10, 20])
    return model


@pytest.fixture(scope="module")
def idata(model):
    return pp.sample(600, tune=400, chains=2, model=model, **QUIET)


@pytest.fixture(scope="module")
def fits():
    return {
        m: pp.fit_em(IMAGE, 3, method=m, random_seed=0) for m in ("mean-field", "mcvem", "mc2em")
    }


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def swapped(idata):
    """Rotate the classes of the second chain, and swap two for a stretch of the first."""
    result, posterior = idata.copy(), idata.posterior.to_dataset().compute().copy(deep=True)
    for chain, draws, new in (1, slice(None), [1, 2, 0]), (0, slice(100, 150), [1, 0, 2]):
        posterior["z"].values[chain, draws] = np.array(new)[posterior["z"].values[chain, draws]]
        for name in "mu", "sigma", "mu_standard":
            posterior[name].values[chain, draws] = posterior[name].values[chain, draws][
                :, np.argsort(new)
            ]
    result["posterior"] = posterior.rename({"class": "anything"})
    return result


def test_per_site_summaries(idata):
    z = idata.posterior["z"].values
    expected = np.stack([(z == k).mean(axis=(0, 1)) for k in range(3)], axis=-1)
    np.testing.assert_allclose(pp.class_probabilities(idata), expected)
    np.testing.assert_array_equal(pp.segmentation(idata), expected.argmax(axis=-1))
    np.testing.assert_allclose(pp.entropy(idata), stats.entropy(expected, axis=-1), atol=1e-12)
    sizes = pp.class_sizes(idata, ci_prob=0.9).loc[2, ["lower", "upper"]]
    np.testing.assert_allclose(sizes, np.quantile((z == 2).sum(axis=(2, 3)), [0.05, 0.95]))


def test_probabilities_are_calibrated(idata):
    confidence = pp.class_probabilities(idata).max("class").mean()
    assert 1 - pp.error_rate(pp.segmentation(idata), TRUTH) == pytest.approx(
        float(confidence), abs=0.015
    )


def test_metrics_ignore_the_order_of_labels_and_masked_sites():
    truth, labels = [0, 0, 0, 1, 1, 2, 2, 1], [5, 5, 1, 1, 1, 0, 0, -1]
    assert pp.error_rate(labels, truth) == pytest.approx(1 / 7)
    np.testing.assert_allclose(pp.dice(labels, truth), [0.8, 0.8, 1])
    np.testing.assert_allclose(pp.dice([0, 0, 0], [0, 1, 1]), [0, 0.8])


def test_summary_flags_swapped_labels_and_relabel_undoes_them(idata):
    clean = pp.summary(idata)
    assert {"beta", "mu[0]", "z_agreement", "z_size[2]"} <= set(clean.index)
    with pytest.warns(pp.ConvergenceWarning, match="Label switching"):
        assert pp.summary(swapped(idata))["r_hat"].max() > 1.5
    restored = pp.relabel(swapped(idata))
    assert pp.summary(restored)["r_hat"].max() < 1.01
    for name in "z", "mu", "sigma", "unrelated":
        np.testing.assert_array_equal(restored.posterior[name], idata.posterior[name])


def test_summary_flags_a_different_segmentation(idata):
    other, posterior = idata.copy(), idata.posterior.to_dataset().compute().copy(deep=True)
    posterior["z"].values[1, :, :30] = 0
    other["posterior"] = posterior
    with pytest.warns(pp.ConvergenceWarning, match="disagree on the segmentation"):
        pp.summary(other)


def test_relabel_leaves_identified_classes_alone():
    with pm.Model():
        pp.Potts("z", 3.0, 3, shape=(4, 4), field=[0.01, 0, 0])
        idata = pm.sample(200, tune=10, chains=1, compute_convergence_checks=False, **QUIET)
    before, after = pp.class_probabilities(idata), pp.class_probabilities(pp.relabel(idata))
    np.testing.assert_array_equal(before[..., 0], after[..., 0])
    assert before[..., 1:].min() > 0.2 > 0.05 > after[..., 1:].mean(["z_dim_0", "z_dim_1"]).min()


def test_relabel_moves_variables_that_share_classes_together():
    z = np.array([[[0, 0, 1], [1, 1, 0]]])
    posterior = {"a": (("chain", "draw", "site"), z), "b": (("chain", "draw", "site"), 1 - z)}
    recorded = {f"{name}_agreement": (("chain", "draw"), [[1, 1]]) for name in "ab"}
    tree = xr.DataTree.from_dict(
        {"posterior": xr.Dataset(posterior), "sample_stats": xr.Dataset(recorded)}
    )
    with pytest.raises(ValueError, match="var_names"):
        pp.relabel(tree, "a")
    assert pp.relabel(tree, "a", var_names=["b"]).posterior["b"].values.tolist() == [
        [[0, 0, 1]] * 2
    ]


def test_compare_places_the_methods_around_the_posterior(idata, fits):
    backwards = pp.fit_em(IMAGE, 3, method="mc2em", start={"mu": [3, 2, 1]}, random_seed=0)
    table = pp.compare(fits | {"backwards": backwards}, idata, TRUTH)
    assert table["beta_in_ci"].tolist() == [False, False, True, True]
    assert table["beta_z"]["mean-field"] > 2 > -2 > table["beta_z"]["mcvem"]
    assert abs(table["mu[0]_z"]["backwards"]) < 1
    assert table["error"]["mc2em"] == pytest.approx((fits["mc2em"].labels != TRUTH).mean())
    assert table["agreement"].min() > 0.95


@pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore:.*[Cc]onsolidated metadata")
@pytest.mark.parametrize("form", ["netcdf", "zarr"])
def test_round_trips(idata, fits, form, tmp_path):
    for number, tree in enumerate(
        [idata.isel(draw=slice(20), missing_dims="ignore"), fits["mcvem"].to_datatree()]
    ):
        getattr(tree, f"to_{form}")(path := tmp_path / f"{number}.{form}")
        with xr.open_datatree(path, engine="zarr" if form == "zarr" else "h5netcdf") as stored:
            xr.testing.assert_equal(stored, tree)
            np.testing.assert_allclose(pp.entropy(stored), pp.entropy(tree))


def test_pointwise_log_likelihood_gives_the_exact_leave_one_out_density():
    graph, y = pp.Graph.lattice((2, 3)), np.array([[-0.3, 0.9, 1.4], [0.2, 0.1, 1.0]])
    with pm.Model():
        pm.Normal("y", pp.Potts("z", 0.8, 2, graph), 0.25, observed=y)
        idata = pp.compute_log_likelihood(pm.sample(4000, tune=10, chains=1, **QUIET))
    z, prior = oracle.log_weights(graph, 2, 0.8)
    logs = stats.norm.logpdf(y.ravel(), z, 0.25)
    joint = prior + logs.sum(axis=1)
    oracle.assert_mean(
        np.exp(-idata.log_likelihood["y"][0]),
        np.exp(logsumexp(joint[:, None] - logs, 0) - logsumexp(joint)).reshape(2, 3),
    )


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz")
def test_arviz_and_the_spatial_check(model, idata):
    thin = idata.isel(draw=slice(None, None, 12), missing_dims="ignore")
    pm.sample_posterior_predictive(thin, model, extend_inferencedata=True, **QUIET)
    graph = pp.Graph.lattice(IMAGE.shape)
    assert 0.02 < pp.spatial_check(thin, graph)["p_value"] < 0.98
    assert az.plot_trace(thin, var_names=["beta"]).viz
    assert az.plot_rank(thin, var_names=["mu"]).viz
    assert az.plot_ppc_dist(thin, num_samples=3).viz
    thin["observed_data"] = thin.observed_data.to_dataset().rolling(z_dim_0=2, min_periods=1).mean()
    assert pp.spatial_check(thin, graph)["p_value"] == 0


def test_maps_draw_what_they_are_given(idata, fits, rng):
    _, ax = plt.subplots()
    assert pp.plot_segmentation(idata, ax=ax) is ax
    np.testing.assert_array_equal(ax.images[0].get_array(), pp.segmentation(idata))
    np.testing.assert_array_equal(
        pp.plot_probabilities(fits["mcvem"])[2].images[0].get_array(),
        fits["mcvem"].probabilities[..., 2],
    )
    mask = rng.random((4, 5, 6)) < 0.7
    graph, halves = pp.Graph.lattice(mask.shape, mask=mask), np.full((mask.sum(), 2), 0.5)
    drawn = pp.plot_uncertainty(halves, graph=graph, axis=0, index=1).images[0].get_array()
    np.testing.assert_allclose(drawn.filled(0), np.log(2) * mask[1])
    assert pp.plot_segmentation([0, 1, 1], xy=np.eye(3)[:, :2]).collections[
        0
    ].get_array().tolist() == [0, 1, 1]
    with pytest.raises(ValueError, match="xy="):
        pp.plot_segmentation([0, 1, 1])


def test_curves_draw_what_they_are_given(idata, fits):
    fit, f = fits["mcvem"], pp.log_normalizer(pp.Graph.lattice((3, 3)), 2)
    np.testing.assert_array_equal(pp.plot_history(fit)[0].lines[0].get_ydata(), fit.history["beta"])
    assert pp.plot_normalizer(f)[0].lines[0].get_ydata()[0] == pytest.approx(6)
    axes = pp.plot_comparison({r"_$\bad$": fit}, idata)
    axes[0].figure.canvas.draw()
    assert axes[0].lines[1].get_xdata()[0] == fit.beta
    assert len(axes[0].get_legend().texts) == 1
    table = pp.select_n_classes(IMAGE[:, :3], [2, 3], method="icm", random_seed=0)
    assert (
        pp.plot_selection(table).lines[0].get_ydata().tolist() == table["bic"].sort_index().tolist()
    )
