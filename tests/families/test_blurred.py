import dask.array as da
import numpy as np
import oracle
import pytest
import xarray as xr
from scipy import ndimage

import pymc_potts as pp
from pymc_potts.bayes.reader.joint import JointDensity
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State
from pymc_potts.families.blurred import mixtures


def test_a_mixed_site_has_the_stated_moments(rng):
    mu, sigma = np.array([0.0, 3.0]), np.array([0.5, 2.0])
    share = rng.uniform(0, 0.5, 200_000)
    own, other = rng.normal(mu, sigma, (share.size, 2)).T
    values = (1 - share) * own + share * other
    mean, variance = (
        each[0, 1].item() for each in mixtures(mu[:, None], sigma[:, None, None] ** 2)
    )
    oracle.assert_mean(values, mean)
    oracle.assert_mean((values - mean) ** 2, variance)


def blurred_discs(rng, side=160):
    """Bright, rough discs on a smooth, dark ground."""
    centres = np.zeros((side, side), bool)
    centres.flat[rng.choice(centres.size, side**2 // 1000)] = True
    z = ndimage.distance_transform_edt(~centres) < 7
    return 1 * z, rng.normal(ndimage.gaussian_filter(z * rng.normal(10, 2, z.shape), 0.8), 0.2 + z)


def test_the_widest_class_does_not_swallow_blurred_boundaries(rng):
    z, y = blurred_discs(rng)
    fit, sharp = (pp.fit_em(y, 2, boundaries=each, random_seed=0) for each in ("auto", "sharp"))
    assert sharp.mixed_share == 0 and sharp.labels.sum() > 1.2 * z.sum()
    assert fit.mixed_share > 0.9 and fit.labels.sum() == pytest.approx(z.sum(), rel=0.05)


def test_a_posterior_keeps_the_fits_boundaries_for_new_images_too(rng):
    (z, y), (new_z, new_y) = blurred_discs(rng, 80), blurred_discs(rng, 70)
    idata = pp.sample(50, tune=100, chains=1, model=pp.hidden_potts_model(y, 2), random_seed=0)
    new = pp.sample_labels(idata, model=pp.hidden_potts_model(new_y, 2), random_seed=0)
    for result, truth in (idata, z), (new, new_z):
        assert pp.segmentation(result).sum() == pytest.approx(truth.sum(), rel=0.06)


@pytest.mark.usefixtures("interpreted")
def test_the_samplers_density_of_two_labellings_differs_as_pymcs_does(rng):
    z, y = blurred_discs(rng, 60)
    model = pp.hidden_potts_model(y, 2, beta=1.0)
    reading = Reading(model, model.value_vars, None, {}, {})
    assert "log_kept" in model and not reading.sampled[0].slow
    found, exact = [], []
    for labels in z, 1 - z:
        point = reading.point | {"z": labels}
        chains = {"z": reading.sampled[0].chain(point, rng)}
        found.append(JointDensity(reading).likelihoods(State.detached(point, chains, rng)).sum())
        exact.append(model.compile_logp([model["y"]])(point))
    assert np.diff(found) == pytest.approx(np.diff(exact), abs=0.05)


def test_clean_sharp_data_get_neither_part():
    fit = pp.fit_em(oracle.noisy_image((80, 80))[1], 3, random_seed=0)
    assert fit.mixed_share == 0 and not fit.outlier_shares.any()
    assert fit.n_parameters == 7


def test_every_part_holds_in_a_saved_fit_and_in_chunks(rng, tmp_path):
    def recorded(side):
        z, y = blurred_discs(rng, side)
        return z, np.where(rng.random(z.shape) < 0.002, -300, y.clip(max=10))

    fit = pp.fit_em(recorded(160)[1], 2, random_seed=0)
    assert (
        fit.mixed_share
        and fit.outlier_shares.any()
        and fit.segmentation.model.data.is_inexact.any()
    )
    fit.to_datatree().to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        restored = pp.EMFit.from_datatree(tree)
    z, y = recorded(1030)
    labels = fit.predict(y)
    np.testing.assert_array_equal(restored.predict(y), labels)
    chunked = da.from_array(y, 500)
    for found in labels, fit.predict(chunked), pp.fit_em(chunked, 2, random_seed=0).labels:
        assert np.mean(np.asarray(found) != z) < 0.005
