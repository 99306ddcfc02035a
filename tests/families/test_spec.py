import numpy as np
import oracle
import pytest
from scenes import (
    fit,
    nbinom,
)
from scipy import special, stats

import pymc_potts as pp

TINY = pp.Graph.lattice((2, 4))
STRIP, _ = oracle.stripes((4, 60), 2)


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
