"""Clipping, rounding, outliers and blurred boundaries, against SciPy and exact sums."""

import dask.array as da
import numpy as np
import oracle
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, ndimage, optimize, special, stats

import pymc_potts as pp
from pymc_potts.bayes.reader.joint import JointDensity
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State
from pymc_potts.families.blurred import mixtures
from pymc_potts.kernels import intervals
from pymc_potts.kernels.elliptical import Shapes
from pymc_potts.search.noise_range import noise_range
from pymc_potts.search.starts import Features

ONE = np.zeros(1, int)


def one_site(low, high, mu, cov, nu=()):
    shapes = Shapes(np.array([mu], float), np.array([cov], float), np.array(nu, float))
    limits = (np.array([each], float) for each in (low, high))
    logs, moments, _ = intervals.integrate(*limits, shapes, ONE, ONE, np.ones(1))
    return logs[0], moments


@given(st.floats(-60, 60), st.sampled_from([0.1, 1, 5, np.inf]), st.floats(0.2, 3))
def test_a_normal_interval_has_scipys_probability_and_moments(low, width, sigma):
    found, moments = one_site([low], [low + width], [0], [[sigma**2]])
    exact = stats.truncnorm(low / sigma, (low + width) / sigma, scale=sigma)
    inside = low + min(width, 1) / 2
    assert found == pytest.approx(stats.norm.logpdf(inside, 0, sigma) - exact.logpdf(inside))
    assert moments.first.item() == pytest.approx(exact.mean(), rel=1e-5, abs=1e-6)


@given(st.floats(-30, 30), st.sampled_from([0.5, 4, np.inf]), st.floats(1, 100))
def test_a_student_interval_has_scipys_probability(low, width, nu):
    found, _ = one_site([low], [low + width], [0], [[1]], [nu])
    near, far = (low, low + width) if low > 0 else (-low - width, -low)
    assert found == pytest.approx(np.log(stats.t.sf(near, nu) - stats.t.sf(far, nu)), abs=1e-4)


@pytest.mark.parametrize("nu", [(), (4,)])
def test_a_censored_channel_is_conditioned_on_an_exact_one(nu):
    mu, cov = [0.3, -0.2], [[1, 0.6], [0.6, 0.8]]
    density = stats.multivariate_t(mu, cov, *nu) if nu else stats.multivariate_normal(mu, cov)
    exact, _ = integrate.quad(lambda x: density.pdf([1.1, x]), 0.7, np.inf)
    found, _ = one_site([1.1, 0.7], [1.1, np.inf], mu, cov, nu)
    assert found == pytest.approx(np.log(exact), abs=1e-5)


def test_invalid_parameters_do_not_hang_the_quadrature():
    with np.errstate(all="ignore"):
        assert not np.isfinite(one_site([1], [np.inf], [0], [[0]], [0])[0])


TRUTH = np.arange(60)[:, None] // 10 % 2 + np.zeros(2, int)
NOISY = np.random.default_rng(3).normal(1.5 * TRUTH, 0.45)


def censored_logs(y, mu, sigma):
    cutoff = (y.max() + y[y < y.max()].max()) / 2
    at_bound, y = (y == y.max())[..., None], y[..., None]
    return np.where(at_bound, stats.norm.logsf(cutoff, mu, sigma), stats.norm.logpdf(y, mu, sigma))


def rounded_logs(y, mu, sigma):
    low, high = y[..., None] - 0.5, y[..., None] + 0.5
    for extreme, limit, beyond in (y.min(), low, -np.inf), (y.max(), high, np.inf):
        limit[(y == extreme) & (np.sum(y == extreme) > 6)] = beyond
    return np.log(stats.norm.cdf(high, mu, sigma) - stats.norm.cdf(low, mu, sigma))


RECORDINGS = {
    "clipped": (NOISY.clip(max=1.6), censored_logs),
    "rounded": ((NOISY * 0.8).round(), rounded_logs),
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_exact_em_maximises_the_likelihood_of_the_intervals(name):
    y, logs = RECORDINGS[name]
    prior = oracle.strip_log_z(y.shape, 0.9, np.zeros(2))

    def cost(x):
        return prior - oracle.strip_log_z(y.shape, 0.9, logs(y, x[:2], x[2]))

    best = optimize.minimize(cost, [0, 1.3, 0.45], method="Nelder-Mead", tol=1e-8)
    fit = pp.fit_em(y, 2, method="exact", beta=0.9, covariance="tied", tol=1e-7, random_seed=0)
    np.testing.assert_allclose([*fit.params["mu"], fit.params["sigma"][0]], best.x, atol=1e-3)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-3)


@pytest.mark.parametrize("name", oracle.cases([*RECORDINGS, "outliers"], "clipped", "outliers"))
def test_the_ready_made_posterior_matches_an_exact_sum_with_quadrature(name):
    y = RECORDINGS[name][0] if name in RECORDINGS else NOISY.copy()
    if name == "outliers":
        y[[5, 15, 44], 0] = 1e9, -6, 3.2
    model = pp.hidden_potts_model(y, 2, beta=0.9, fixed={"sigma": 0.45})
    centre, scale = (model[each].get_value() for each in ("mu_centre", "mu_scale"))
    assert scale < 6

    def logs(mu):
        if name in RECORDINGS:
            return RECORDINGS[name][1](y, mu, 0.45)
        kept, other = (
            model[f"log_{each}"].get_value().reshape(60, 2, 2) for each in ("kept", "other")
        )
        return np.logaddexp(kept + stats.norm.logpdf(y[..., None], mu, 0.45), other)

    grid = np.stack(np.meshgrid(np.linspace(-0.4, 0.4, 17), np.linspace(0.8, 2, 25)), -1)
    grid = grid.reshape(-1, 2)
    density = [oracle.strip_log_z(y.shape, 0.9, logs(mu)) for mu in grid]
    p = special.softmax(density + stats.norm.logpdf(grid, centre, scale).sum(axis=1))
    idata = pp.sample(2000, tune=300, chains=1, model=model, random_seed=0, quiet=True)
    draws = idata.posterior["mu"].values[0]
    oracle.assert_mean(draws, p @ grid, "mu")
    oracle.assert_mean((draws - p @ grid) ** 2, p @ (grid - p @ grid) ** 2, "its variance")

    # PyMC's own density of the data is the same, and replicates are recorded as the data were.
    point = model.initial_point() | {"z": TRUTH}
    mu = model.compile_fn(
        model.replace_rvs_by_values([model["mu"]]),
        inputs=model.value_vars,
        on_unused_input="ignore",
    )(point)[0]
    (found,) = model.compile_logp([model["y"]], sum=False)(point)
    np.testing.assert_allclose(
        found, np.take_along_axis(logs(mu), TRUTH[..., None], 2)[..., 0], rtol=1e-5
    )
    if name == "clipped":
        few = idata.isel(draw=slice(5), missing_dims="ignore")
        replicates = pm.sample_posterior_predictive(few, model, progressbar=False)
        assert replicates.posterior_predictive["y"].max() == 1.6


def test_outliers_have_the_documented_density_and_its_maximum():
    y = NOISY.copy()
    y[[5, 15, 16, 44], 0] = 1e9, -6, 40, 12
    fit = pp.fit_em(y, 2, method="exact", beta=0.9, tol=1e-7, random_seed=0)
    share, centre, width = (
        fit.added_params[f"outlier_{name}"].ravel() for name in ("share", "centre", "width")
    )

    def log_likelihood(x):
        own = (1 - share) * stats.norm.pdf(y[..., None], x[:2], x[2:])
        logs = np.log(own + share * stats.cauchy.pdf(y[..., None], centre, width))
        return oracle.strip_log_z(y.shape, 0.9, logs) - oracle.strip_log_z(y.shape, 0.9, 0 * share)

    estimates = np.hstack(list(fit.params.values()))
    assert fit.log_likelihood == pytest.approx(log_likelihood(estimates), abs=1e-3)
    assert np.abs(optimize.approx_fprime(estimates, log_likelihood, 1e-6)).max() < 0.02


@pytest.mark.parametrize("options", [{}, {"bias": "additive"}, {"n_components": 3}], ids=str)
def test_outliers_of_every_size_take_no_class_and_are_not_deleted(options, rng):
    z, y = oracle.stripes((50, 50))
    y.flat[rng.choice(y.size, 10)] = np.logspace(2, 15, 10)
    fit = pp.fit_em(y, 3, random_seed=0, **options)
    assert pp.error_rate(fit.labels, z) < 0.02
    assert fit.model.data.observed.all()
    assert 10 <= fit.volumes @ fit.outlier_shares < 20  # some Cauchy draws lie within their class


def test_slopes_allow_for_censoring(rng):
    z, y = oracle.stripes((100, 100), 2)
    x = rng.normal(size=z.shape)
    fit = pp.fit_em((y + 0.5 * x).clip(0), 2, covariates=x, random_seed=0)
    np.testing.assert_allclose(fit.params["slopes"], 0.5, atol=0.025)
    np.testing.assert_allclose(fit.params["mu"], [0, 1], atol=0.025)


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
    assert fit.mixed_share and fit.outlier_shares.any() and fit.model.data.is_inexact.any()
    fit.to_datatree().to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        restored = pp.EMFit.from_datatree(tree)
    z, y = recorded(1030)
    labels = fit.predict(y)
    np.testing.assert_array_equal(restored.predict(y), labels)
    chunked = da.from_array(y, 500)
    for found in labels, fit.predict(chunked), pp.fit_em(chunked, 2, random_seed=0).labels:
        assert np.mean(np.asarray(found) != z) < 0.005


def test_the_range_of_the_noise_is_found_on_each_axis(rng):
    z, y = oracle.stripes((90, 90))
    graph = pp.Graph.lattice(z.shape)
    streaked = z + ndimage.gaussian_filter(y - z, (1.2, 0))
    white, found = (
        noise_range(Features(graph, each.reshape(1, -1)), z.ravel()) for each in (y, streaked)
    )
    assert white is None and found[0] > 2 and found[1] == 1


@pytest.mark.parametrize("noise", ["correlated", "rayleigh"])
def test_a_large_background_is_not_split_at_the_cost_of_small_classes(noise, rng):
    z = np.pad(1 + oracle.stripes((36, 48))[0], 45)
    first, second = rng.normal(size=(2, *z.shape))
    if noise == "correlated":
        first = ndimage.gaussian_filter(first, 1)
        y = 2.5 * z + first / first.std()
    else:
        y = np.hypot(np.array([0, 6, 8, 10])[z] + first, second)
    assert pp.dice(pp.fit_em(y, 4, random_seed=0).labels, z).min() > 0.8
