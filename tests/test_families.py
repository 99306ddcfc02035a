"""Counts, categories, regressions, mixtures and bias fields, against SciPy and known truths."""

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, optimize, sparse, special, stats

import pymc_potts as pp
from pymc_potts.data.reading import Form, read_data
from pymc_potts.families.registry import bind
from pymc_potts.kernels.states import as_state

TRUTH = np.digitize(
    ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(60, 60)), 4), [-0.03, 0.03]
)
TINY = pp.Graph.lattice((2, 4))
STRIP, _ = oracle.stripes((4, 60), 2)


def fit(y, n_classes=3, **options):
    return pp.fit_em(y, n_classes, random_seed=0, progressbar=False, **options)


def counts(rng, mean, alpha):
    return rng.negative_binomial(alpha, alpha / (alpha + mean))


def nbinom(y, mean, alpha):
    return stats.nbinom.logpmf(y, alpha, alpha / (alpha + mean))


def mixture_logs(y, params):
    each = stats.norm.logpdf(y[:, None, None], params["mu"], params["sigma"])
    return special.logsumexp(each, b=params["proportions"], axis=2)


def partial_logs(y, params):
    lesser, (mu, sigma) = (np.arange(4) + 0.5) / 8, (params["mu"], params["sigma"][0])
    mixed = stats.norm.pdf(
        y[:, None], (mu[:, None] + np.outer(mu[::-1] - mu, lesser))[:, None], sigma
    )
    return np.log(np.transpose([
        params["mixing"][k, k] * stats.norm.pdf(y, mu[k], sigma)
        + params["mixing"][k, 1 - k] * mixed[k].mean(axis=1)
        for k in (0, 1)
    ]))  # fmt: skip


X, SIZE = np.linspace(1, 3, 8), np.linspace(0.5, 4, 8)
REAL, WHOLE = (
    np.array([0.2, 1.1, 2.4, 2.0, np.nan, 0.4, 3.1, 2.7]),
    np.array([0, 1, 9, 4, np.nan, 0, 7, 2]),
)


def line(params, name):
    return params[name] + X[:, None] * params["slopes"][:, 0]


def growth(params, name):
    return params[name] * np.exp(X[:, None] * params["slopes"][:, 0])


@pytest.mark.filterwarnings("ignore")  # eight sites settle nothing
@pytest.mark.parametrize(
    ("y", "options", "logs", "n_parameters"),
    [
        (
            WHOLE,
            {"emission": "negative-binomial", "exposure": SIZE},
            lambda y, p: nbinom(y[:, None], p["mu"] * SIZE[:, None], p["alpha"]),
            3,
        ),
        (
            WHOLE % 3,
            {"emission": "categorical"},
            lambda y, p: np.log(p["p"].T[np.nan_to_num(y).astype(int)]),
            4,
        ),
        (REAL, {"n_components": 3, "covariance": "tied"}, mixture_logs, 8),
        (REAL, {"emission": "partial-volume"}, partial_logs, 5),
        (
            REAL,
            {"covariates": X},
            lambda y, p: stats.norm.logpdf(y[:, None], line(p, "mu"), p["sigma"]),
            6,
        ),
        (
            WHOLE,
            {"emission": "poisson", "covariates": X, "exposure": SIZE},
            lambda y, p: stats.poisson.logpmf(y[:, None], growth(p, "rate") * SIZE[:, None]),
            4,
        ),
        (
            REAL,
            {"emission": "gamma", "covariates": X},
            lambda y, p: stats.gamma.logpdf(
                y[:, None], p["shape"], scale=growth(p, "mu") / p["shape"]
            ),
            6,
        ),
    ],
)
def test_the_log_likelihood_matches_enumeration(y, options, logs, n_parameters):
    result = fit(y, 2, graph=TINY, beta=0.5, method="exact", max_iter=5, **options)
    table = np.where(np.isnan(y)[:, None], 0, logs(y, result.params))
    exact = oracle.moments(TINY, 2, 0.5, table)[0] - oracle.moments(TINY, 2, 0.5)[0]
    assert result.log_likelihood == pytest.approx(exact, abs=1e-4)
    assert result.n_parameters == n_parameters
    assert np.diff(result.history["objective"]).min() > -0.05


def converged_m_step(y, emission, **inputs):
    """Repeat the M-step for the strip's labels."""
    data = read_data(y, None, Form("counts" if "binomial" in emission else "numbers"), **inputs)
    family, state = bind(emission, data, 2, "full", None), as_state(data.graph, STRIP.ravel())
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


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 5, 70]),
    st.sampled_from(["poisson", "negative-binomial"]),
)
def test_counts_with_gaps_match_scipy_however_many_channels(seed, n_channels, emission):
    rng = np.random.default_rng(seed)
    size, mean, alpha = (
        rng.lognormal(0, 2, 8),
        rng.lognormal(-1, 1, (2, n_channels)),
        rng.lognormal(1, 1, n_channels),
    )
    y = np.where(rng.random((8, n_channels)) < 0.1, np.nan, rng.poisson(1, (8, n_channels)))
    y[0], y[1] = np.nan, 1
    family = bind(
        emission, read_data(sparse.csr_array(y), TINY, Form("counts"), size), 2, "full", None
    )
    means = mean * size[:, None, None]
    exact = (
        stats.poisson.logpmf(y[:, None], means)
        if emission == "poisson"
        else nbinom(y[:, None], means, alpha)
    )
    logs, _ = family.log_likelihoods({"rate": mean, "mu": mean, "alpha": np.tile(alpha, (2, 1))})
    logs = logs + np.reshape(family.site_constants(slice(None)), (-1, 1))
    np.testing.assert_allclose(logs, np.nansum(exact, axis=2), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("emission", ["poisson", "negative-binomial"])
def test_sparse_counts_give_what_dense_ones_do(rng, emission):
    graph, truth = pp.Graph.lattice((30, 30)), TRUTH[::2, ::2].ravel()
    size = rng.lognormal(0, 0.5, 900)
    y = counts(
        rng, (rng.lognormal(-3, 1, 400) * rng.lognormal(0, 0.4, (3, 400)))[truth] * size[:, None], 2
    )
    first, second = (
        fit(each, graph=graph, emission=emission, exposure=size)
        for each in (sparse.coo_matrix(y), y)
    )
    np.testing.assert_array_equal(first.labels, second.labels)
    best = fit(y, graph=graph, emission=emission, exposure=size, start=truth).labels.ravel()
    assert pp.error_rate(first.labels.ravel(), truth) < pp.error_rate(best, truth) + 0.01
    assert pp.error_rate(first.predict(sparse.csr_array(y), exposure=size), first.labels) < 0.01


def test_categories_may_be_names(rng):
    names = np.array(["astrocyte", "neuron", "oligodendrocyte", "other"])
    codes = np.where(rng.random(TRUTH.shape) < 0.5, TRUTH, rng.integers(4, size=TRUTH.shape))
    graph = pp.Graph.from_adjacency(pp.Graph.lattice(TRUTH.shape).adjacency())
    named = pd.Series(names[codes.ravel()], dtype="category").where(np.arange(3600) > 5)
    result = fit(named, graph=graph, emission="categorical")
    assert result.categories.tolist() == names.tolist()
    assert pp.error_rate(result.labels.to_numpy(), TRUTH.ravel()) < 0.15
    np.testing.assert_allclose(result.params["p"].diagonal(), 0.625, atol=0.06)
    with pytest.raises(ValueError, match="glia"):
        result.predict(np.full(3600, "glia"))


@pytest.mark.parametrize("emission", ["normal", "student-t", "poisson"])
def test_classes_that_differ_only_in_slope_are_found(rng, emission):
    x, slopes = rng.normal(size=TRUTH.shape), np.array([-0.8, 0, 0.8])
    y = (
        rng.poisson(np.exp(2 + slopes[TRUTH] * x))
        if emission == "poisson"
        else rng.normal(slopes[TRUTH] * x, 0.4)
    )
    result = fit(y, covariates=x, emission=emission)
    np.testing.assert_allclose(np.sort(result.params["slopes"][:, 0]), slopes, atol=0.06)
    assert pp.error_rate(result.predict(y[:30], covariates=x[:30]), TRUTH[:30]) < 0.12


def test_domains_are_found_from_the_cell_types_that_they_share(rng):
    proportions = np.array([[6, 3, 1, 0], [1, 6, 0, 3], [3, 0, 6, 1]]) / 10
    types = (rng.random((*TRUTH.shape, 1)) > proportions.cumsum(axis=1)[TRUTH]).sum(axis=-1)
    result = fit(rng.normal(4 * np.eye(4)[types]), channel_axis=-1, n_components=4)
    assert pp.error_rate(result.labels, TRUTH) < 0.15
    assert pp.error_rate(result.components, types) < 0.01
    np.testing.assert_allclose(np.sort(result.proportions), np.sort(proportions), atol=0.06)


def test_partial_volumes_are_closer_than_labels(rng):
    fractions = ndimage.gaussian_filter(np.eye(3)[TRUTH], 1, axes=(0, 1))
    result = fit(rng.normal(fractions @ [40, 100, 140], 4), emission="partial-volume")
    assert np.sqrt(np.mean((result.fractions - fractions) ** 2)) < 0.6 * np.sqrt(
        np.mean((np.eye(3)[TRUTH] - fractions) ** 2)
    )
    np.testing.assert_allclose(result.volumes, fractions.sum(axis=(0, 1)), rtol=0.1)


ROWS, COLUMNS = np.indices(TRUTH.shape) / 30 - 1
DRIFT = np.sin(1.5 * COLUMNS + 0.4) + 0.7 * ROWS**2


@pytest.mark.parametrize("truth", [TRUTH, oracle.stripes((60, 60))[0]], ids=["blobs", "stripes"])
@pytest.mark.parametrize(
    ("options", "draw", "strength"),
    [
        ({"bias": "additive"}, lambda rng, z, b: rng.normal(z + b, 0.3), 1.0),
        ({"bias": "multiplicative"}, lambda rng, z, b: rng.normal(2 + z, 0.25) * np.exp(b), 0.3),
        (
            {"bias": "multiplicative", "emission": "poisson"},
            lambda rng, z, b: rng.poisson(20 * 2.0**z * np.exp(b)),
            0.5,
        ),
    ],
    ids=["additive", "multiplicative", "counts"],
)
def test_a_bias_field_is_recovered(rng, truth, options, draw, strength):
    mask = ROWS**2 + COLUMNS**2 < 1.3
    y = np.where(rng.random(mask.shape) < 0.03, np.nan, draw(rng, truth, -strength * DRIFT))
    result = fit(y, graph=pp.Graph.lattice(y.shape, mask=mask), **options)
    found = result.bias if options["bias"] == "additive" else np.log(result.bias)
    assert pp.error_rate(result.labels, truth) < 0.05
    assert np.std((found / strength + DRIFT)[mask]) < 0.08 and np.isnan(found[~mask]).all()
    other = draw(rng, truth, strength * (DRIFT.T - 0.5))
    assert np.mean((result.predict(other) != truth)[mask]) < 0.06


def test_bic_takes_a_bias_field_only_where_there_is_one(rng):
    for strength in 0, 0.1:
        y = rng.normal(20 + 10 * STRIP, 2) * np.exp(strength * np.sin(np.arange(60) / 12))
        plain, biased = (fit(y, 2, beta=1.0, bias=bias) for bias in (None, "multiplicative"))
        assert (biased.bic < plain.bic) == bool(strength)


def test_your_own_emission_gets_the_exposure_and_covariates(rng):
    class Scaled:
        def log_prob(self, y, params, exposure, covariates):
            return stats.poisson.logpmf(y[:, None], params["rate"] * exposure[:, None] * covariates)

        def fit(self, y, weights, fixed, exposure, covariates):
            return {"rate": y @ weights / ((exposure * covariates[:, 0]) @ weights)}

    size, x = rng.uniform(1, 3, (2, *STRIP.shape))
    y = rng.poisson((2 + 6 * STRIP) * size * x)
    np.testing.assert_allclose(
        fit(y, 2, emission=Scaled(), exposure=size, covariates=x).params["rate"], [2, 8], rtol=0.1
    )
    with pytest.raises(TypeError, match="covariates"):
        fit(y, 2, emission=Scaled(), exposure=size)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"emission": "poisson", "bias": "additive"}, "bias='additive' applies only"),
        ({"emission": "categorical", "covariates": STRIP}, "covariates applies only"),
        ({"covariates": np.where(STRIP, np.nan, 0)}, "covariates must be finite"),
        ({"n_components": 1000}, "n_components"),
        ({"bias": "additive", "graph": pp.Graph.from_edges([[0, 239]])}, "positions"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        fit(STRIP.ravel() + np.arange(240) % 3 if "graph" in options else STRIP, 2, **options)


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


def test_a_bias_field_follows_an_atlas_in_any_order(rng):
    truth, _ = oracle.noisy_image((60, 60))
    ramp = np.linspace(-1, 1, 60) + 0 * truth
    y, field = rng.normal(np.array([1, 2, 0])[truth] + ramp, 0.3), 2 * np.eye(3)[truth]
    fit = pp.fit_em(y, 3, field=field, bias="additive", random_seed=0)
    assert np.mean(fit.labels != truth) < 0.03 and np.abs(fit.bias - ramp).mean() < 0.05
