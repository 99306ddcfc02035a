import numpy as np
import oracle
import pymc as pm
import pytest
from scipy import optimize, special, stats

import pymc_potts as pp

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


def test_slopes_allow_for_censoring(rng):
    z, y = oracle.stripes((100, 100), 2)
    x = rng.normal(size=z.shape)
    fit = pp.fit_em((y + 0.5 * x).clip(0), 2, covariates=x, random_seed=0)
    np.testing.assert_allclose(fit.params["slopes"], 0.5, atol=0.025)
    np.testing.assert_allclose(fit.params["mu"], [0, 1], atol=0.025)
