import numpy as np
import pytest
from oracle import noisy_image, strip_log_z, stripes
from scenes import Exponential
from scipy import optimize, stats
from scipy.special import logsumexp, softmax

import pymc_potts as pp
from pymc_potts import Graph

STRIP = (1500, 3)
START = {"beta": 0.5, "mu": [0.8, 2.3], "sigma": [0.7, 0.7]}


def strip_log_likelihood(y, beta, mu, sigma):
    logs = stats.norm.logpdf(y[..., None], mu, sigma)
    return strip_log_z(y.shape, beta, logs) - strip_log_z(y.shape, beta, np.zeros(len(mu)))


def vector(fit):
    return np.r_[fit.beta, fit.params["mu"], fit.params["sigma"]]


@pytest.fixture(scope="module")
def strip():
    y = noisy_image(STRIP, 2, 0.8)[1]
    methods = ("exact", "vem", "mc2em", "mcvem")
    return y, {m: pp.fit_em(y, 2, method=m, start=START, random_seed=0) for m in methods}


def test_exact_em_climbs_to_a_stationary_point(strip):
    y, fits = strip
    fit, theta = fits["exact"], vector(fits["exact"])
    assert np.diff(fit.history["objective"]).min() > -1e-7
    assert fit.history["objective"][0] == pytest.approx(strip_log_likelihood(y, **START), abs=1e-6)
    gradient = optimize.approx_fprime(
        theta, lambda t: strip_log_likelihood(y, t[0], t[1:3], t[3:]), 1e-6
    )
    assert np.abs(gradient).max() < 0.01 * np.sqrt(y.size)  # about a hundredth of a standard error


def test_vem_never_lowers_its_bound(strip):
    fit = strip[1]["vem"]
    assert np.diff(fit.history["objective"]).min() > -1e-7
    assert fit.history["objective"][-1] < fit.log_likelihood


def test_monte_carlo_methods_reach_their_ideals(strip):
    y, fits = strip
    np.testing.assert_allclose(
        vector(fits["mc2em"]), vector(fits["exact"]), atol=0.5 / np.sqrt(y.size)
    )
    np.testing.assert_allclose(vector(fits["mcvem"]), vector(fits["vem"]), atol=1e-3)
    assert np.abs(vector(fits["vem"]) - vector(fits["exact"])).max() > 0.03
    assert np.abs(fits["mc2em"].probabilities - fits["exact"].probabilities).mean() < 0.005


@pytest.mark.parametrize("estimated", [False, True])
def test_log_likelihood_matches_the_exact_value(strip, estimated, monkeypatch):
    if estimated:
        monkeypatch.setattr("pymc_potts.em.evidence._EXACT_WORK", 1)
    y = strip[0]
    fit = pp.fit_em(y, 2, method="mean-field", random_seed=0)
    assert (0 < fit.log_likelihood_error < 1) == estimated
    exact = strip_log_likelihood(y, fit.beta, **fit.params)
    assert abs(fit.log_likelihood - exact) <= 4 * fit.log_likelihood_error + 1e-6
    assert fit.bic == pytest.approx(-2 * fit.log_likelihood + 5 * np.log(y.size))


@pytest.mark.parametrize(
    ("method", "beta", "error"),
    [
        ("mean-field", 1.03, 14.03),
        ("simulated-field", 0.90, 15.67),
        ("mcvem", 0.85, 14.02),
        ("mc2em", 0.89, 13.77),
        ("gibbsian", 0.89, 13.77),
        ("independent", 0, 21.31),
    ],
)
def test_published_table_for_three_classes(method, beta, error):
    images = [noisy_image((100, 100), seed=seed) for seed in range(20)]
    fits = [pp.fit_em(y, 3, method=method, random_seed=0) for _, y in images]
    assert np.mean([fit.beta for fit in fits]) == pytest.approx(beta, abs=0.025)
    assert (
        100 * np.mean([fit.labels != z for fit, (z, _) in zip(fits, images, strict=True)])
        < error + 0.7
    )


@pytest.mark.parametrize("method", ["mean-field", "icm"])
def test_deterministic_methods_solve_their_own_equations(method):
    graph, y = Graph.lattice((40, 40), periodic=True), noisy_image((40, 40))[1].ravel()
    fit = pp.fit_em(y, 3, graph=graph, method=method, tol=1e-6, random_seed=0)
    q = fit.probabilities.reshape(-1, 3)
    state = np.eye(3)[q.argmax(axis=1)] if method == "icm" else q
    support = graph.adjacency() @ state
    logs = stats.norm.logpdf(y[:, None], fit.params["mu"], fit.params["sigma"])
    np.testing.assert_allclose(q, softmax(logs + fit.beta * support, axis=1), atol=1e-3)
    np.testing.assert_allclose(fit.params["mu"], y @ state / state.sum(axis=0), atol=1e-4)
    assert abs(((state - softmax(fit.beta * support, axis=1)) * support).sum()) < 0.02


def mixture_log_likelihood(y, params, density):
    logs = np.zeros((len(y), len(params["mu"])))
    known = ~np.isnan(y)
    for pattern in np.unique(known[known.any(axis=1)], axis=0):
        rows = (known == pattern).all(axis=1)
        for k, (mu, cov) in enumerate(zip(params["mu"], params["cov"], strict=True)):
            extra = [params["nu"][k]] if "nu" in params else []
            logs[rows, k] = density(mu[pattern], cov[np.ix_(pattern, pattern)], *extra).logpdf(
                y[rows][:, pattern]
            )
    return logsumexp(logs + np.log(params["weights"]), axis=1).sum()


@pytest.mark.parametrize("covariance", ["full", "diagonal", "tied"])
@pytest.mark.parametrize("emission", ["normal", "student-t"])
def test_partly_missing_channels_maximise_the_observed_likelihood(emission, covariance, rng):
    density = stats.multivariate_normal if emission == "normal" else stats.multivariate_t
    tails = [] if emission == "normal" else [5]
    noise = density(np.zeros(3), 0.5 + 0.5 * np.eye(3), *tails).rvs(900, random_state=rng)
    y = noise + np.repeat([[0, 0, 0], [5, 3, -4]], 450, axis=0)
    y[rng.random(y.shape) < 0.2] = np.nan
    options = {"emission": emission, "covariance": covariance, "tol": 1e-6, "random_seed": 0}
    fit = pp.fit_em(y, 2, channel_axis=1, method="independent", **options)
    best = mixture_log_likelihood(y, fit.params, density)
    assert fit.log_likelihood == pytest.approx(best, abs=1e-3)
    for name in fit.params.keys() - {"weights"}:
        direction = rng.normal(size=fit.params[name].shape)
        if name == "cov":
            direction = direction[:1] if covariance == "tied" else direction
            direction = (direction + direction.mT) * (np.eye(3) if covariance == "diagonal" else 1)
        moved = (fit.params | {name: fit.params[name] + h * direction} for h in (-3e-4, 3e-4))
        below, above = (mixture_log_likelihood(y, params, density) for params in moved)
        assert max(below, above) < best
        assert abs(above - below) / 6e-4 < 0.05


@pytest.mark.parametrize("emission", ["poisson", "bernoulli", Exponential()])
def test_other_emissions_maximise_the_exact_likelihood(emission, rng):
    z, exposure = noisy_image((200, 4), 2, 1.0)[0], rng.uniform(0.5, 3, (200, 4))
    options = {"emission": emission, "method": "exact", "beta": 1.0, "random_seed": 0}
    if emission == "poisson":
        y, options["exposure"] = rng.poisson(exposure * (1 + 4 * z)).astype(float), exposure
    else:
        y = (
            1.0 * (rng.random(z.shape) < 0.15 + 0.7 * z)
            if emission == "bernoulli"
            else rng.exponential(1 + 9 * z)
        )
    y[::7, 1] = np.nan

    def exact(value):
        data = y[..., None]
        if emission == "poisson":
            logs = stats.poisson.logpmf(data, exposure[..., None] * value)
        else:
            logs = (
                stats.bernoulli.logpmf(data, value)
                if emission == "bernoulli"
                else stats.expon.logpdf(data, 0, value)
            )
        return strip_log_z(y.shape, 1, np.nan_to_num(logs)) - strip_log_z(y.shape, 1, np.zeros(2))

    fit = pp.fit_em(y, 2, **options)
    (value,) = fit.params.values()
    assert value[0] < value[1]
    assert fit.log_likelihood == pytest.approx(exact(value), abs=1e-6)
    assert np.abs(optimize.approx_fprime(value, exact, 1e-7)).max() < 0.2


def test_gamma_maximises_the_exact_likelihood(rng):
    z = noisy_image((200, 4), 2, 1.0)[0]
    y = rng.gamma(2 + 3 * z, 1 + z)

    def exact(theta):
        logs = stats.gamma.logpdf(y[..., None], theta[2:], 0, theta[:2] / theta[2:])
        return strip_log_z(y.shape, 1, logs) - strip_log_z(y.shape, 1, np.zeros(2))

    fit = pp.fit_em(y, 2, emission="gamma", method="exact", beta=1.0, random_seed=0)
    theta = np.r_[fit.params["mu"], fit.params["shape"]]
    assert fit.log_likelihood == pytest.approx(exact(theta), abs=1e-6)
    assert np.abs(optimize.approx_fprime(theta, exact, 1e-7)).max() < 0.05


@pytest.mark.parametrize("method", ["auto", "gibbsian", "mean-field"])
def test_running_out_of_iterations_is_not_convergence(method):
    with pytest.warns(pp.ConvergenceWarning, match="3 iterations"):
        assert not pp.fit_em(stripes()[1], 3, method=method, max_iter=3).converged
