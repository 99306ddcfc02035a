"""``pm.sample()`` against enumeration of the labels, with quadrature over two parameters.

Every model has ``a ~ Uniform(0, 1.5)``, ``b ~ Normal(0.5, 0.6)`` and six labels ``z``, of two
classes or three.
"""

import logging

import numpy as np
import oracle
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import pymc_potts as pp
from pymc_potts.bayes.schedule import Schedule

GRAPH = pp.Graph.lattice((2, 3))
Y = np.array([[-0.3, 0.9, 1.4], [0.2, 0.1, 2.0]])


Y2 = np.stack([Y, Y[::-1] / 2], axis=-1)
COUNTS = np.array([[0, 3, 5], [1, 0, 7]])
X = np.array([[1.0, 2.0, 1.5], [0.5, 1.0, 2.5]])
GAPPY = np.where([[0, 1, 0], [0, 0, 0]], np.nan, Y)
VISITS = np.array([0, 0, 2, 5, 5, 5])
COV = np.array([[[0.5, 0.2], [0.2, 0.4]], [[0.8, -0.3], [-0.3, 0.6]]])
BLUR = (np.eye(6) + GRAPH.adjacency().toarray() / 2) / 2
QUIET = {"chains": 1, "cores": 1, "progressbar": False, "compute_convergence_checks": False}


# The oracle's arrays broadcast as (a, b, labelling, row, column).
_NODES, _A_WEIGHTS = np.polynomial.legendre.leggauss(24)
A = (0.75 * (_NODES + 1))[:, None, None, None, None]
B = np.linspace(-3, 4, 141)[:, None, None, None]
Z = oracle.labellings(6, 2).reshape(-1, 2, 3)


Z3 = oracle.labellings(6, 3).reshape(-1, 2, 3)


normal = stats.norm.logpdf


def total(logs):
    return np.nansum(logs, axis=(-2, -1))


def potts(beta, field=0.0, z=Z):
    """Give the log prior of each labelling, where ``field`` multiplies the label."""
    logs = total(beta * np.ones((1, 1))) * oracle.agreement(GRAPH, z.reshape(-1, 6)) + total(
        field * z
    )
    return logs - logsumexp(logs, axis=-1, keepdims=True)


def means(b):
    return pt.stack([0.0, 1 + b])


def check(build, log_density, draws=5000, step=None, k=2):
    labellings = oracle.labellings(6, k)
    with pm.Model() as model:
        build(pm.Uniform("a", 0, 1.5), pm.Normal("b", 0.5, 0.6))
        steps = step and step(model)
    idata = pm.sample(draws, tune=500, step=steps, model=model, random_seed=1, **QUIET)
    prior = np.log(_A_WEIGHTS)[:, None, None] + total(normal(B, 0.5, 0.6))
    p = softmax(np.broadcast_to(prior + log_density, (24, 141, k**6)))
    found = idata.posterior.isel(chain=0)
    for name, grid in ("a", total(A)), ("b", total(B)):
        for power in 1, 2:
            oracle.assert_mean(found[name] ** power, (p * grid**power).sum(), f"{name}^{power}")
    if "z" in found:
        z = found["z"].values.reshape(-1, 6)
        expected = p.sum(axis=(0, 1)) @ oracle.features(GRAPH, labellings, k)
        oracle.assert_mean(oracle.features(GRAPH, z, k), expected, "labels")
        expected = (p * total(A) * oracle.agreement(GRAPH, labellings)).sum()
        oracle.assert_mean(found["a"] * oracle.agreement(GRAPH, z), expected, "a S")
    return idata, p


def mv_normal(mean, cov):
    residual = Y2 - mean
    squares = np.einsum("...i,...ij,...j", residual, np.linalg.inv(cov), residual)
    return -squares / 2 - np.log(np.linalg.det(cov)) / 2


MEAN = (1 + B) * Z


# name: (whether it is collapsed, the PyMC likelihood, its log density at each site)
LIKELIHOODS = {
    "normal": (
        True,
        lambda z, b: pm.Normal("y", means(b)[z], 0.7, observed=Y),
        lambda: normal(Y, MEAN, 0.7),
    ),
    "class sigma, pm.Data": (
        True,
        lambda z, b: pm.Normal("y", z, pt.exp(pt.stack([-b, b]))[z], observed=pm.Data("data", Y)),
        lambda: normal(Y, Z, np.exp(B * (2 * Z - 1))),
    ),
    "multivariate normal": (
        True,
        lambda z, b: pm.MvNormal(
            "y",
            (means(b)[:, None] * [1, 0.5])[z],
            chol=(pt.exp(b / 2) * np.linalg.cholesky(COV))[z],
            observed=Y2,
        ),
        lambda: mv_normal(MEAN[..., None] * [1, 0.5], np.exp(B)[..., None, None] * COV[Z]),
    ),
    "poisson offset": (
        True,
        lambda z, b: pm.Poisson("y", pt.exp(np.log(X) + means(b)[z]), observed=COUNTS),
        lambda: stats.poisson.logpmf(COUNTS, X * np.exp(MEAN)),
    ),
    "bernoulli and normal": (
        True,
        lambda z, b: (
            pm.Bernoulli("u", logit_p=means(b)[z], observed=COUNTS > 0),
            pm.Normal("y", z.T, 1, observed=Y.T),
        ),
        lambda: stats.bernoulli.logpmf(COUNTS > 0, expit(MEAN)) + normal(Y, Z),
    ),
    "student-t, gamma": (
        True,
        lambda z, b: (
            pm.StudentT("y", pt.exp(b), mu=means(b)[z], sigma=0.6, observed=Y),
            pm.Gamma("g", 1 + 2 * z, pt.exp(b), observed=X),
        ),
        lambda: (
            stats.t.logpdf(Y, np.exp(B), MEAN, 0.6)
            + stats.gamma.logpdf(X, 1 + 2 * Z, 0, np.exp(-B))
        ),
    ),
    "mixture": (
        True,
        lambda z, b: pm.NormalMixture(
            "y", [0.8, 0.2], means(b)[z][..., None], [0.4, 2], observed=Y
        ),
        lambda: np.logaddexp(np.log(0.8) + normal(Y, MEAN, 0.4), np.log(0.2) + normal(Y, MEAN, 2)),
    ),
    "censored, negative binomial": (
        True,
        lambda z, b: (
            pm.Censored("y", pm.Normal.dist(means(b)[z], 0.7), None, 1.0, observed=Y.clip(max=1)),
            pm.NegativeBinomial("n", mu=1 + 3 * z, alpha=2, observed=COUNTS),
        ),
        lambda: (
            np.where(Y < 1, normal(Y, MEAN, 0.7), stats.norm.logsf(1, MEAN, 0.7))
            + stats.nbinom.logpmf(COUNTS, 2, 2 / (3 + 3 * Z))
        ),
    ),
    "CustomDist, Potential": (
        False,
        lambda z, b: (
            pm.CustomDist("y", means(b)[z], logp=lambda y, m: -((y - m) ** 2), observed=Y),
            pm.Potential("p", -0.4 * (z * X).sum()),
        ),
        lambda: -((Y - MEAN) ** 2) - 0.4 * Z * X,
    ),
    "regression, bias field": (
        True,
        lambda z, b: pm.Normal(
            "y", pt.as_tensor([-0.2, 0.6])[z] * X + b * np.arange(3) / 2, 0.6, observed=Y
        ),
        lambda: normal(Y, np.array([-0.2, 0.6])[Z] * X + B * np.arange(3) / 2, 0.6),
    ),
    "one-hot, repeated visits": (
        False,
        lambda z, b: pm.Normal(
            "y", pt.eye(2)[z.ravel()[VISITS]] @ means(b), 0.7, observed=Y.ravel()
        ),
        lambda: normal(Y, (1 + B) * Z.reshape(-1, 6)[:, VISITS].reshape(-1, 2, 3), 0.7),
    ),
}


@pytest.mark.parametrize(
    "name", oracle.cases(LIKELIHOODS, "normal", "poisson offset", "CustomDist, Potential")
)
def test_likelihoods(name, caplog, monkeypatch):
    collapsed, likelihood, logs = LIKELIHOODS[name]
    built = []
    monkeypatch.setattr(
        "pymc_potts.bayes.step.Schedule", lambda r: built.append(Schedule(r)) or built[-1]
    )
    with caplog.at_level(logging.INFO, "pymc.potts"):
        check(lambda a, b: likelihood(pp.Potts("z", a, 2, GRAPH), b), potts(A) + total(logs()))
    assert "couples" not in caplog.text
    assert (built[0].reading.is_collapsed, len(built)) == (collapsed, 1)


def plain(a, b, **options):
    pm.Normal("y", means(b)[pp.Potts("z", a, 2, GRAPH, **options)], 0.7, observed=Y)


PLAIN = total(normal(Y, MEAN, 0.7))


@pytest.mark.thorough
def test_stock_nuts_gives_the_same_posterior():
    check(plain, potts(A) + PLAIN, step=lambda m: [pp.PottsGibbs(), pm.NUTS([m["a"], m["b"]])])


SPREADS = np.array([0.5, 0.9, 0.7])
THREE_CLASSES = {
    "statistics, Monte Carlo table": (
        "mc",
        lambda z, b: pm.Normal("y", (b * np.arange(3))[z], pt.as_tensor(SPREADS)[z], observed=Y),
        lambda: normal(Y, B * Z3, SPREADS[Z3]),
    ),
    "general": (
        "auto",
        lambda z, b: pm.Logistic("y", b * z * X, pt.as_tensor(SPREADS)[z], observed=Y),
        lambda: stats.logistic.logpdf(Y, B * Z3 * X, SPREADS[Z3]),
    ),
}


@pytest.mark.parametrize("name", THREE_CLASSES)
def test_three_classes(name):
    normalizer, likelihood, logs = THREE_CLASSES[name]
    check(
        lambda a, b: likelihood(pp.Potts("z", a, 3, GRAPH, normalizer=normalizer), b),
        potts(A, z=Z3) + total(logs()),
        k=3,
    )


@pytest.mark.thorough
def test_gaussian_process_added_to_the_means():
    kernel = 0.4 * np.exp(-(np.subtract.outer(X.ravel(), X.ravel()) ** 2)) + 0.01 * np.eye(6)

    def build(a, b):
        smooth = np.linalg.cholesky(kernel) @ pm.Normal("f", shape=6)
        pm.Normal(
            "y", means(b)[pp.Potts("z", a, 2, GRAPH)] + smooth.reshape((2, 3)), 0.6, observed=Y
        )

    residuals = (Y - MEAN).reshape(141, 64, 6)
    check(
        build, potts(A) + stats.multivariate_normal(cov=kernel + 0.36 * np.eye(6)).logpdf(residuals)
    )


def test_imputed_values_do_not_pin_their_labels():
    def build(a, b):
        with pytest.warns(pm.exceptions.ImputationWarning):
            pm.Normal("y", means(b)[pp.Potts("z", a, 2, GRAPH)], 0.7, observed=GAPPY)

    idata, p = check(build, potts(A) + total(normal(GAPPY, MEAN, 0.7)))
    oracle.assert_mean(
        idata.posterior["y"][0, :, 0, 1] ** 2, (p * MEAN[..., 0, 1] ** 2).sum() + 0.49
    )


def test_blurred_likelihood_is_exact_and_named(caplog):
    def build(a, b):
        pm.Normal("y", BLUR @ (b * pp.Potts("z", a, 3, GRAPH).ravel()), 0.5, observed=Y.ravel())

    blurred = B * (Z3.reshape(-1, 6) @ BLUR).reshape(Z3.shape)
    with caplog.at_level(logging.INFO, "pymc.potts"):
        check(build, potts(A, z=Z3) + total(normal(Y, blurred, 0.5)), k=3)
    (line,) = [message for message in caplog.messages if "couples" in message]
    assert "Matmul" in line


@pytest.mark.thorough
def test_hierarchical_beta_with_an_observed_image():
    def build(a, b):
        pp.Potts("seen", a * pt.sigmoid(b), 2, observed=Z[7])
        plain(a, b)

    check(build, potts(A) + potts(A * expit(B))[..., 7:8] + PLAIN)


def test_two_hidden_images_in_one_likelihood():
    def build(a, b):
        z, other = (pp.Potts(name, a, 2, GRAPH) for name in ("z", "other"))
        pm.Normal("y", means(b)[z] + 0.5 * other, 0.6, observed=Y)

    by_other = [
        potts(A)[..., j : j + 1] + total(normal(Y, MEAN + 0.5 * Z[j], 0.6)) for j in range(64)
    ]
    check(build, potts(A) + logsumexp(by_other, axis=0))


def test_partly_observed_labels_with_a_fixed_field():
    seen = np.array([[1, np.nan, np.nan], [np.nan, np.nan, 0]])
    field = np.stack([0 * X, 1.5 - X], axis=-1)
    allowed = np.where((Z[:, 0, 0] == 1) & (Z[:, 1, 2] == 0), 0, -np.inf)
    check(lambda a, b: plain(a, b, observed=seen, field=field), potts(A, 1.5 - X) + PLAIN + allowed)


@pytest.mark.parametrize("normalizer", ["auto", "exchange"])
def test_random_weights_of_three_classes(normalizer):
    def build(a, b):
        z = pp.Potts("z", a, 3, GRAPH, field=[0, b, 2 * b], normalizer=normalizer)
        pm.Normal("y", z - 0.5, 0.7, observed=Y)

    draws = 5000 if normalizer == "auto" else 2000
    idata, _ = check(build, potts(A, B, Z3) + total(normal(Y, Z3 - 0.5, 0.7)), draws, k=3)
    assert ("exchange_cycles" in idata.sample_stats) == (normalizer == "exchange")


@pytest.mark.thorough
def test_exchange_with_a_covariate_beside_a_discrete_variable():
    def build(a, b):
        z = pp.Potts(
            "z", a, 2, GRAPH, field=pt.stack([0 * X, b * (X - 1)], axis=-1), normalizer="exchange"
        )
        pm.Normal("y", means(b)[z] + pm.Bernoulli("shift", 0.5), 0.7, observed=Y)

    check(build, potts(A, B * (X - 1)) + np.logaddexp(PLAIN, total(normal(Y, MEAN + 1, 0.7))))


def test_pseudo_likelihood_of_observed_labels():
    one_hot = np.eye(2)[Z[11].ravel()]
    logits = A * (GRAPH.adjacency() @ one_hot) + B * [0, 1]
    logs = total((logits - logsumexp(logits, axis=-1, keepdims=True)) * one_hot)
    check(
        lambda a, b: pp.Potts("seen", a, 2, field=[0, b], normalizer="pseudo", observed=Z[11]), logs
    )


def test_cluster_moves_unfreeze_weak_data():
    """At this β the image is one colour, and single-site updates would never change which."""
    y = np.full((20, 20), 0.5 + 1 / 400)
    with pm.Model():
        pm.Normal("y", pp.Potts("z", 6.0, 2, shape=y.shape), 1, observed=y)
        idata = pm.sample(2000, tune=50, random_seed=0, **QUIET)
    oracle.assert_mean(idata.posterior["z"][0, :, 9, 9], expit(1))


def over_the_grid(beta_and_costs):
    """Give the log prior of each labelling of three classes, at each a and b."""
    grid = [
        [oracle.log_weights(GRAPH, 3, *beta_and_costs(a, b))[1] for b in B.ravel()]
        for a in A.ravel()
    ]
    return grid - logsumexp(grid, axis=-1, keepdims=True)


def costs_with(first, second):
    return [[0.0, first, second], [first, 0.0, 1.0], [second, 1.0, 0.0]]


INTERACTIONS = {
    "vector beta, either sign": ("auto", lambda a, b: ([a, b], None, None)),
    "random cost": ("auto", lambda a, b: (a, None, costs_with(b, 2.0))),
    "both, by exchange": ("exchange", lambda a, b: ([a, b], None, costs_with(b, np.inf))),
    "negative beta, fixed costs, table": ("mc", lambda a, b: (b - a, None, costs_with(0.3, 2.0))),
}


@pytest.mark.parametrize("name", oracle.cases(INTERACTIONS, "vector beta, either sign"))
def test_interactions(name):
    normalizer, interaction = INTERACTIONS[name]

    def build(a, b):
        beta, _, costs = interaction(a, b)
        z = pp.Potts("z", beta, 3, GRAPH, costs=costs, normalizer=normalizer)
        pm.Normal("y", z, 0.5, observed=Y)

    check(
        build,
        over_the_grid(interaction) + total(normal(Y, Z3, 0.5)),
        k=3,
        draws=2000 if normalizer == "exchange" else 5000,
    )
