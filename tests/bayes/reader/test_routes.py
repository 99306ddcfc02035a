"""The sampler's general fast routes, against enumeration with quadrature."""

import numpy as np
import oracle
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.tensor.signal import convolve2d
from scipy import signal, special, stats

import pymc_potts as pp
from pymc_potts.bayes.density import Conditional
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Interpreted

QUIET = {"chains": 1, "random_seed": 0, "quiet": True, "progressbar": False}
GRAPH = pp.Graph.lattice((3, 4))
RNG = np.random.default_rng(1)
TRUTH = np.array([[0, 0, 1, 1], [0, 1, 1, 1], [0, 0, 0, 1]])
X, Y = RNG.normal(size=(3, 4)), RNG.normal(1.5 * TRUTH, 0.7)
COUNTS = RNG.poisson(2 + 5 * TRUTH[..., None], (3, 4, 2))
MANY = RNG.laplace(TRUTH, 4, (400, 3, 4))
KERNEL = np.array([[0.5, 0.3]])
W = np.array([[0.7, 0.3], [0.2, 0.8]])


def nbinom(y, mean, alpha):
    return stats.nbinom.logpmf(y, alpha, alpha / (alpha + mean))


def by_site(logs):
    """Turn log-likelihoods of a site's label into those of labellings, for each a."""
    return lambda z, a: sum(
        logs(k, a[:, None, None]).reshape(a.size, -1) @ (z == k).T for k in (0, 1)
    )


ROWS, PAIRS = np.arange(3)[:, None], np.array([[0.0, 1.0], [0.3, 0.5], [-0.2, 1.4]])
NEIGHBOURS = GRAPH.adjacency().toarray()
DEGREES = np.diag(NEIGHBOURS.sum(axis=0))


def correlated(precision):
    """Give the log-likelihoods of labellings for each a, if a sets the noise's precision."""

    def logs(z, a):
        residuals, matrices = Y.ravel() - 1.5 * z, np.array([precision(value) for value in a])
        products = (residuals[:, :, None] * residuals[:, None]).reshape(len(z), -1)
        squares = matrices.reshape(a.size, -1) @ products.T
        return (np.linalg.slogdet(matrices)[1][:, None] - squares) / 2

    return logs


def blurred(z, a):
    means = signal.convolve(z.reshape(-1, 3, 4), KERNEL[None], "valid", "direct")
    return np.array([stats.norm.logpdf(Y[:, 1:], each * means, 0.7).sum(axis=(1, 2)) for each in a])


# What the schedule must say, the likelihood in PyMC, and the same in SciPy.
CASES = {
    "offset": (
        "normal family",
        lambda z, a: pm.Normal("y", a * z - 0.3 * X, 0.7, observed=Y),
        by_site(lambda k, a: stats.norm.logpdf(Y, a * k - 0.3 * X, 0.7)),
    ),
    "linear": (
        "linear mean",
        lambda z, a: pm.Normal(
            "y",
            (1 + z) * (a + np.stack([X, X**2], -1) @ pt.stack([a / 4, 0.1])) - 2,
            (0.6 + z / 4) * np.exp(X / 5),
            observed=Y,
        ),
        by_site(
            lambda k, a: stats.norm.logpdf(
                Y, (1 + k) * (a + X * a / 4 + 0.1 * X**2) - 2, (0.6 + k / 4) * np.exp(X / 5)
            )
        ),
    ),
    "shared slope": (
        "linear mean",
        lambda z, a: pm.Normal("y", 1.5 * z + (a - 1) * X, 0.7, observed=Y),
        by_site(lambda k, a: stats.norm.logpdf(Y, 1.5 * k + (a - 1) * X, 0.7)),
    ),
    "means by group": (
        "sums of squares",
        lambda z, a: pm.Normal("y", (a * PAIRS)[ROWS, z] + 0.2 * X, 0.7, observed=Y),
        by_site(lambda k, a: stats.norm.logpdf(Y, a * PAIRS[ROWS, k] + 0.2 * X, 0.7)),
    ),
    "rates by group": (
        "histogram",
        lambda z, a: pm.Poisson("y", (2 + 3 * a * PAIRS.T**2)[z, ROWS], observed=COUNTS[..., 0]),
        by_site(lambda k, a: stats.poisson.logpmf(COUNTS[..., 0], 2 + 3 * a * PAIRS[ROWS, k] ** 2)),
    ),
    "robust regression": (
        "one compiled pass",
        lambda z, a: pm.StudentT(
            "y", nu=0.5 + a + z, mu=a * z + (a - 1) * X / 3, sigma=0.2 + z / 4, observed=Y
        ),
        by_site(lambda k, a: stats.t.logpdf(Y, 0.5 + a + k, a * k + (a - 1) * X / 3, 0.2 + k / 4)),
    ),
    "gain": (
        "one compiled pass",
        lambda z, a: pm.Normal(
            "y", (0.3 + z) * pt.exp(a * X**2 / 5), 0.6 * pt.exp(a * X**2 / 5), observed=Y
        ),
        by_site(
            lambda k, a: stats.norm.logpdf(
                Y, (0.3 + k) * np.exp(a * X**2 / 5), 0.6 * np.exp(a * X**2 / 5)
            )
        ),
    ),
    "CAR": (
        "colours",
        lambda z, a: pm.CAR(
            "y", 1.5 * z.ravel(), NEIGHBOURS, a / 3.1, 0.5 + a / 5, observed=Y.ravel()
        ),
        correlated(lambda a: (0.5 + a / 5) * (DEGREES - a / 3.1 * NEIGHBOURS)),
    ),
    "sparse precision": (
        "colours",
        lambda z, a: pm.MvNormal(
            "y", 1.5 * z.ravel(), tau=np.eye(12) + a * (DEGREES - NEIGHBOURS), observed=Y.ravel()
        ),
        correlated(lambda a: np.eye(12) + a * (DEGREES - NEIGHBOURS)),
    ),
    "histogram": (
        "histogram",
        lambda z, a: pm.Binomial(
            "y", 20, pm.math.sigmoid(a * z - 2 + X / 5), observed=COUNTS[..., 0]
        ),
        by_site(
            lambda k, a: stats.binom.logpmf(COUNTS[..., 0], 20, special.expit(a * k - 2 + X / 5))
        ),
    ),
    "kink": (
        "quartics",
        lambda z, a: pm.Laplace("y", 0.2 + 0.3 * a * z, 4, observed=MANY),
        by_site(lambda k, a: sum(stats.laplace.logpdf(y, 0.2 + 0.3 * a * k, 4) for y in MANY)),
    ),
    "moving support": (
        "quartics",
        lambda z, a: pm.Uniform(
            "y", 0, 1.9 + a * z / 10, observed=np.abs(MANY) % (1.9 + 0.01 * TRUTH)
        ),
        by_site(
            lambda k, a: sum(
                stats.uniform.logpdf(y % (1.9 + 0.01 * TRUTH), 0, 1.9 + a * k / 10)
                for y in np.abs(MANY)
            ).clip(-1e6)
        ),
    ),
    "count channels": (
        "negative-binomial family",
        lambda z, a: pm.NegativeBinomial(
            "y",
            mu=(2 + 3 * a * z)[..., None] * np.exp(X / 5)[..., None],
            alpha=1 + a,
            observed=COUNTS,
        ),
        by_site(
            lambda k, a: sum(
                nbinom(COUNTS[..., c], (2 + 3 * a * k) * np.exp(X / 5), 1 + a) for c in (0, 1)
            )
        ),
    ),
    "mixture": (
        "mixture family",
        lambda z, a: pm.Mixture(
            "y",
            pt.constant(W)[z],
            pm.MvNormal.dist(pt.stack([[0.0, 0], [a, 0.5]]), np.eye(2)),
            observed=np.stack([Y, X], -1),
        ),
        by_site(
            lambda k, a: np.log(
                W[k, 0] * stats.norm.pdf(Y) * stats.norm.pdf(X)
                + W[k, 1] * stats.norm.pdf(Y, a) * stats.norm.pdf(X, 0.5)
            )
        ),
    ),
    "convolution": (
        "colours",
        lambda z, a: pm.Normal("y", convolve2d(a * z, KERNEL, "valid"), 0.7, observed=Y[:, 1:]),
        blurred,
    ),
}


@pytest.mark.filterwarnings("ignore:Numba will use object mode")  # for PyTensor's convolution
@pytest.mark.parametrize(
    "name",
    oracle.cases(CASES, "offset", "linear", "histogram", "kink", "convolution", "CAR"),
)
def test_route_matches_enumeration_with_quadrature(name):
    route, build, exact = CASES[name]
    with pm.Model() as model:
        z = pp.Potts("z", 0.5, 2, GRAPH, initval=TRUTH)
        build(z, pm.Uniform("a", 0, 3))
        step = pp.PottsGibbs(model.free_RVs)
        assert route in str(step)
        posterior = pp.sample(1500, tune=200, step=step, **QUIET).posterior
    labellings, prior = oracle.log_weights(GRAPH, 2, 0.5)
    a = 3 * ((np.arange(1500) + 0.5) / 1500) ** 3
    p = special.softmax(exact(labellings, a) + prior + 2 / 3 * np.log(a)[:, None])
    oracle.assert_mean(posterior["a"][0], p.sum(axis=1) @ a, "a")
    oracle.assert_mean(posterior["z"].values[0].reshape(-1, 12), p.sum(axis=0) @ labellings, "z")


IMAGE, NOISY = oracle.noisy_image((60, 60))


@pytest.mark.parametrize(
    "build",
    [
        lambda mu: pm.Weibull("y", 2, pt.exp(mu), observed=np.exp(NOISY)),
        lambda mu: pm.Censored("y", pm.Normal.dist(mu, 0.5), 1, 3, observed=NOISY.clip(1, 3)),
        lambda mu: pm.NormalMixture("y", [0.9, 0.1], mu[..., None], [0.5, 2], observed=NOISY),
        lambda mu: pm.Potential(
            "y", pt.switch(pt.eq(NOISY, NOISY[7, 7]), 5 * mu, -((NOISY - mu) ** 2)).sum()
        ),
        lambda mu: pm.OrderedLogistic("y", mu, [1.5, 2.5], observed=IMAGE, compute_p=False),
    ],
    ids=["weibull", "censored", "outliers", "one special value", "ordinal"],
)
@pytest.mark.usefixtures("interpreted")
def test_a_fast_route_has_the_models_own_density(build):
    with pm.Model() as model:
        z = pp.Potts("z", 0.9, 3, shape=IMAGE.shape)
        build(pm.Normal("mu", [1, 2, 3], 1)[z])
        step = pp.PottsGibbs(model.free_RVs)
    assert "slow" not in str(step)
    reading, found, exact = step.schedule.reading, [], []
    variable = reading.sampled[0]
    for mu in [1.0, 2.0, 3.0], [1.2, 1.9, 3.3]:
        point, rng = {"z": IMAGE, "mu": np.array(mu)}, np.random.default_rng(0)
        state = State.detached({"mu": point["mu"]}, {"z": variable.chain(point, rng)}, rng)
        found.append(Conditional(reading.smooth_density, state)(point["mu"])[0])
        exact.append(Interpreted([model.logp([model["mu"], model["y"]])])(point.__getitem__)[0])
    assert found[1] - found[0] == pytest.approx(exact[1] - exact[0], abs=0.05)


@pytest.mark.parametrize(
    ("graph", "smear"),
    [
        (pp.Graph.lattice((11, 11)), lambda x: x + pt.roll(x, 1, 0) + pt.roll(x, -1, 1)),
        (pp.Graph.from_points(RNG.random((150, 2))), None),
    ],
    ids=["wrapped", "neighbours"],
)
@pytest.mark.usefixtures("interpreted")
def test_near_couplings_are_coloured(graph, smear):
    with pm.Model():
        z = pp.Potts("z", 0.3, 2, graph)
        mean = smear(z) if smear else graph.adjacency().toarray() @ z
        pm.Normal("y", mean, 1, observed=np.ones(graph.shape))
        assert "colours" in str(pp.PottsGibbs())


DOMAINS, _ = oracle.stripes((20, 20), 2)
COVARIATE, RAMP = RNG.normal(3, 1, DOMAINS.shape), np.linspace(-0.3, 0.3, 20)[:, None]
TYPES = np.where(RNG.random(DOMAINS.shape) < 0.7, DOMAINS, 2)


@pytest.mark.parametrize(
    ("y", "options", "name", "truth"),
    [
        (
            RNG.negative_binomial(5, 1 / (1 + (1 + 3 * DOMAINS) * COVARIATE.clip(1))),
            {"emission": "negative-binomial", "exposure": COVARIATE.clip(1)},
            "mu",
            [5, 20],
        ),
        (TYPES, {"emission": "categorical"}, "p", [[0.7, 0, 0.3], [0, 0.7, 0.3]]),
        (
            RNG.normal(DOMAINS + (1 + DOMAINS) * COVARIATE, 0.3),
            {"covariates": COVARIATE},
            "slopes",
            [[1], [2]],
        ),
        (
            RNG.normal(2 + 2 * DOMAINS, 0.3) * np.exp(RAMP),
            {"bias": "multiplicative"},
            "bias",
            np.exp(RAMP) + 0 * DOMAINS,
        ),
        (
            RNG.normal(np.linspace(-3, 4, 20).clip(0, 1) + 0 * DOMAINS, 0.05),
            {"emission": "partial-volume"},
            "volumes",
            [200, 200],
        ),
        (
            RNG.normal(np.array([[0, 0], [4, 0], [8, 4]])[TYPES]),
            {"n_components": 3, "channel_axis": -1, "covariance": "tied"},
            "proportions",
            [[0.7, 0, 0.3], [0, 0.7, 0.3]],
        ),
    ],
    ids=["negative-binomial", "categorical", "covariates", "bias", "partial-volume", "components"],
)
@pytest.mark.usefixtures("interpreted")
@pytest.mark.thorough
def test_the_ready_made_model_recovers_each_kind_of_truth(y, options, name, truth):
    y = y.astype(float)
    y[3, 4] = np.nan
    idata = pp.sample(
        100, tune=100, model=pp.hidden_potts_model(y, 2, beta=1.2, **options), **QUIET
    )
    draws = idata.posterior[name].values[0]
    assert (np.abs(draws.mean(axis=0) - truth) < 4.5 * draws.std(axis=0)).all()
    assert draws.std(axis=0).max() < 0.1 * np.max(truth)
    assert pp.error_rate(pp.segmentation(idata), DOMAINS) < 0.05


@pytest.mark.usefixtures("interpreted")
def test_pieces_are_checked_when_another_step_has_the_labels():
    with pm.Model() as model:
        z = pp.Potts("z", 0.9, 3, shape=IMAGE.shape)
        pm.Laplace("y", pm.Normal("mu", [1, 2, 3], 1)[z], 0.05, observed=NOISY)
        reading = pp.PottsGibbs([model["mu"]]).schedule.reading
    rng, exact = np.random.default_rng(0), Interpreted([model.logp([model["mu"], model["y"]])])
    state, gaps = State.detached({}, {"z": reading.potts[0].chain({"z": IMAGE}, rng)}, rng), []
    for draw, mu in enumerate(np.array([[-9.0, 2, 9], [1.2, 1.9, 3.3]])):
        state = state.moved({"mu": mu}).at(state.clock._replace(draw=draw))
        gaps.append(Conditional(reading.smooth_density, state)(mu)[0] - exact(state.value)[0])
    assert gaps[1] == pytest.approx(gaps[0], abs=0.3)
