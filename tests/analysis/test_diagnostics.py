import arviz as az
import numpy as np
import oracle
import pymc as pm
import pytest

import pymc_potts as pp

TRUTH, IMAGE = oracle.noisy_image((100, 100))
QUIET = {"progressbar": False, "random_seed": 0}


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


def test_summary_flags_swapped_labels_and_relabel_undoes_them(idata):
    clean = pp.summary(idata)
    assert {"beta", "mu[0]", "z_agreement", "z_size[2]"} <= set(clean.index)
    with pytest.warns(pp.ConvergenceWarning, match="Label switching"):
        assert pp.summary(swapped(idata))["r_hat"].max() > 1.5
    restored = pp.relabel(swapped(idata))
    # Every draw comes back, so R-hat is exactly what it was, whatever its own Monte Carlo error.
    np.testing.assert_allclose(pp.summary(restored)["r_hat"], clean["r_hat"], rtol=1e-9)
    assert clean["r_hat"].filter(regex="^(beta|mu|sigma|z_)").max() < 1.01
    for name in "z", "mu", "sigma", "unrelated":
        np.testing.assert_array_equal(restored.posterior[name], idata.posterior[name])


def test_summary_flags_a_different_segmentation(idata):
    other, posterior = idata.copy(), idata.posterior.to_dataset().compute().copy(deep=True)
    posterior["z"].values[1, :, :30] = 0
    other["posterior"] = posterior
    with pytest.warns(pp.ConvergenceWarning, match="disagree on the segmentation"):
        pp.summary(other)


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
