import numpy as np
import oracle
import pytest
from scenes import (
    BLOBS,
    ONE_CHAIN,
    counts,
    fit,
    nbinom,
)
from scipy import optimize, special, stats

import pymc_potts as pp
from pymc_potts.data.inputs import DataForm, Inputs
from pymc_potts.data.reading import read_data
from pymc_potts.families.spec import EmissionSpec
from pymc_potts.kernels.states import as_state

STRIP, _ = oracle.stripes((4, 60), 2)


def converged_m_step(y, emission, **inputs):
    """Repeat the M-step for the strip's labels."""
    spec = EmissionSpec.checked(emission, "full", False, {"covariates": inputs.get("covariates")})
    data = read_data(Inputs(y, **inputs), DataForm(spec.traits.kind))
    family, state = spec.bind(data, 2), as_state(data.graph, STRIP.ravel())
    params = None
    for _ in range(60):
        params = family.update(state, params, {})
    return params


def test_the_negative_binomial_regression_reaches_the_maximum(rng):
    x, size = rng.normal(5, 1, STRIP.shape), rng.uniform(1, 5, STRIP.shape)
    y = counts(rng, size * np.exp(STRIP + (0.5 - STRIP) * (x - 5)), 3)
    found = converged_m_step(y, "negative-binomial", exposure=size)
    best = optimize.minimize(
        lambda q: -nbinom(y, np.exp(q[STRIP]) * size, np.exp(q[2])).sum(), np.zeros(3)
    ).x
    np.testing.assert_allclose([*found["mu"], found["alpha"][0]], np.exp(best), rtol=1e-3)
    found = converged_m_step(y, "negative-binomial", exposure=size, covariates=x)
    alpha = found["alpha"][0]
    best = optimize.minimize(
        lambda q: -nbinom(y, np.exp(q[STRIP] + q[2 + STRIP] * x) * size, alpha).sum(), np.zeros(4)
    ).x
    np.testing.assert_allclose([*np.log(found["mu"]), *found["slopes"][:, 0]], best, atol=2e-3)


def test_a_normal_regression_is_least_squares(rng):
    x = rng.normal(1000, 1, (*STRIP.shape, 2))
    y = rng.normal(x[..., 0] * (2 * STRIP - 1))
    found = converged_m_step(y, "normal", covariates=x)
    for k in 0, 1:
        best = np.linalg.lstsq(np.column_stack([np.ones(120), x[k == STRIP]]), y[k == STRIP])[0]
        np.testing.assert_allclose(
            [found["mu"][k], *found["slopes"][k]], best, rtol=1e-5, atol=1e-3
        )


@pytest.mark.parametrize("emission", ["normal", "student-t", "poisson"])
def test_classes_that_differ_only_in_slope_are_found(rng, emission):
    x, slopes = rng.normal(size=BLOBS.shape), np.array([-0.8, 0, 0.8])
    y = (
        rng.poisson(np.exp(2 + slopes[BLOBS] * x))
        if emission == "poisson"
        else rng.normal(slopes[BLOBS] * x, 0.4)
    )
    result = fit(y, covariates=x, emission=emission)
    np.testing.assert_allclose(np.sort(result.params["slopes"][:, 0]), slopes, atol=0.06)
    assert pp.error_rate(result.predict(y[:30], covariates=x[:30]), BLOBS[:30]) < 0.12


@pytest.mark.parametrize("emission", ["poisson", "negative-binomial", "gamma", "normal"])
def test_covariates_far_from_zero_give_the_same_fit(emission, rng):
    truth, _ = oracle.stripes((30, 30), 2)
    years = rng.uniform(2000, 2020, truth.shape)
    y = 1 + rng.poisson((10 + 30 * truth) * np.exp(0.15 * (years - 2010)))
    near, far = (
        pp.fit_em(y, 2, emission=emission, covariates=x, random_seed=0, search=False, beta=1)
        for x in (years - 2010, years)
    )
    np.testing.assert_allclose(far.params["slopes"], near.params["slopes"], rtol=0.02)
    assert far.log_likelihood == pytest.approx(near.log_likelihood, abs=2)
    if emission != "normal":
        with pytest.raises(ValueError, match="Subtract their means"):
            pp.fit_em(y, 2, emission=emission, covariates=years + 1e6)


def test_a_regressions_shared_alpha_is_at_its_maximum(rng):
    truth = np.broadcast_to(np.arange(50) >= 40, (40, 50)).astype(int)
    x = rng.normal(size=truth.shape)
    y = rng.negative_binomial(3, 3 / (3 + np.array([0.05, 30])[truth] * np.exp(0.2 * x)))
    field = np.where(np.eye(2)[truth], 0, -np.inf)
    params = pp.fit_em(
        y, 2, emission="negative-binomial", covariates=x, field=field, beta=0, method="mean-field"
    ).params
    mean = params["mu"][truth] * np.exp(params["slopes"][truth, 0] * x)
    alphas = params["alpha"][0] * np.array([0.99, 1, 1.01])
    assert np.argmax([stats.nbinom.logpmf(y, a, a / (a + mean)).sum() for a in alphas]) == 1


def test_a_logistic_regression_reaches_its_penalised_maximum(rng):
    x = rng.normal(3, 2, BLOBS.shape)
    truth = 1 * (BLOBS > 0)
    y = rng.binomial(1, special.expit(np.array([-4, 3])[truth] + np.array([0.8, -0.5])[truth] * x))
    known = np.where(np.eye(2)[truth], 0, -np.inf)
    options = {"field": known, "beta": 0, "method": "mean-field", "tol": 1e-7}
    params = fit(y, 2, emission="bernoulli", covariates=x, **options).params
    for k in range(2):

        def cost(line, sites=truth == k):
            logs = stats.bernoulli.logpmf(y[sites], special.expit(line[0] + line[1] * x[sites]))
            return -logs.sum() - stats.norm.logpdf(line[1] * x.std(), 0, 2)

        best = optimize.minimize(cost, [0, 0], method="Nelder-Mead", tol=1e-9).x
        fitted = [special.logit(params["p"][k]), params["slopes"][k, 0]]
        np.testing.assert_allclose(fitted, best, atol=1e-3)


def components_with_slopes(rng):
    truth, x = 1 * (BLOBS > 0), rng.normal(size=BLOBS.shape)
    component = rng.binomial(1, np.array([0.1, 0.8])[truth])
    return truth, x, rng.normal(6 * component + np.array([1, -0.5])[component] * x, 0.5)


def test_each_component_has_its_own_slopes(rng):
    truth, x, y = components_with_slopes(rng)
    result = fit(y, 2, n_components=2, covariates=x)
    np.testing.assert_allclose(result.params["slopes"][:, 0], [1, -0.5], atol=0.05)
    np.testing.assert_allclose(result.proportions[:, 1], [0.1, 0.8], atol=0.05)
    assert pp.error_rate(result.labels, truth) < 0.1


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["components", "bernoulli"])
def test_the_posterior_of_the_new_regressions_agrees_with_em(kind, rng):
    truth, x, y = components_with_slopes(rng)
    options = {"n_components": 2}
    if kind == "bernoulli":
        y, options = rng.binomial(1, special.expit(5 * truth - 2.5 + x)), {"emission": kind}
    options |= {"covariates": x, "beta": 1.2}
    idata = pp.sample(200, tune=200, model=pp.hidden_potts_model(y, 2, **options), **ONE_CHAIN)
    slopes = idata.posterior["slopes"].values[0]
    distances = (slopes.mean(axis=0) - fit(y, 2, **options).params["slopes"]) / slopes.std(axis=0)
    assert np.abs(distances).max() < 1.5
