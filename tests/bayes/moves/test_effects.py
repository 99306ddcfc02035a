"""Labels that carry an effect of their site, against enumeration with quadrature."""

import numpy as np
import oracle
import pymc as pm
import pytensor.tensor as pt
import pytest
from scenes import ONE_CHAIN
from scipy import special, stats

import pymc_potts as pp
from pymc_potts.bayes.reader.reading import Reading

GRAPH, BETA, FIELD = pp.Graph.lattice((2, 2)), 0.6, np.array([0.0, -0.3])
GRID = np.linspace(-7, 7, 1401)  # of an effect, in standard deviations of its prior
COUNTS = np.array([[2, 9], [4, 0]])
STIMULUS = np.array([1.0, -1, 2, 0.5, -2])
SCANS = np.random.default_rng(0).normal(np.array([[0, 0.3], [0.5, 0.9]])[..., None] * STIMULUS)


def exact_means(effects, logs, priors=(1.0,)):
    """Give P(z = 1) and the mean effect by site, and the posterior of a parameter on a grid.

    ``logs`` is the log-likelihood by that parameter, site, class and point of ``GRID``.
    """
    joint = np.exp(logs) * stats.norm.pdf(GRID)
    evidence = joint.sum(axis=-1)
    z, log_priors = oracle.log_weights(GRAPH, 2, BETA, FIELD)
    chosen = slice(None), np.arange(4), z
    weights = special.softmax(
        np.log(priors)[:, None] + log_priors + np.log(evidence)[chosen].sum(axis=-1)
    )
    means = ((joint * effects).sum(axis=-1) / evidence)[chosen]
    return weights.sum(axis=0) @ z, np.einsum("pl,pls->s", weights, means), weights.sum(axis=1)


def draws_of(model):
    posterior = pp.sample(2500, tune=200, model=model, **ONE_CHAIN).posterior.isel(chain=0)
    return {name: values.values.reshape(2500, -1) for name, values in posterior.items()}


def test_skewed_effects_that_pin_their_labels_match_quadrature():
    # The classes are too far apart for a label to change while its effect is held.
    means, spreads = np.array([-1.0, 2.0]), np.array([0.4, 0.02])
    exposure = np.array([[1.0, 3.0], [1.5, 0.3]])
    with pm.Model() as model:
        z = pp.Potts("z", BETA, 2, GRAPH, field=FIELD)
        effect = pm.Normal("effect", pt.constant(means)[z], pt.constant(spreads)[z])
        pm.Poisson("y", exposure * pt.exp(effect), observed=COUNTS)
    effects = means[:, None] + spreads[:, None] * GRID
    rates = exposure.reshape(4, 1, 1) * np.exp(effects)
    logs = stats.poisson.logpmf(COUNTS.reshape(4, 1, 1), rates)[None]
    (labels, effect_means, _), draws = exact_means(effects, logs), draws_of(model)
    oracle.assert_mean(draws["z"], labels)
    oracle.assert_mean(draws["effect"], effect_means)


@pytest.mark.thorough
def test_a_spike_and_slab_on_series_matches_quadrature():
    with pm.Model() as model:
        z = pp.Potts("z", BETA, 2, GRAPH, field=FIELD)
        response = z * (0.5 + 0.8 * pm.Normal("effect", shape=(2, 2)))
        pm.Normal("y", response[..., None] * STIMULUS, pm.Uniform("sigma", 0.5, 2), observed=SCANS)
    sigmas = np.linspace(0.5, 2, 121)[1::2]
    responses = np.arange(2)[:, None] * (0.5 + 0.8 * GRID)
    residuals = SCANS.reshape(4, 1, 1, -1) - responses[..., None] * STIMULUS
    logs = np.array([stats.norm.logpdf(residuals, 0, sigma).sum(axis=-1) for sigma in sigmas])
    labels, effect_means, by_sigma = exact_means(GRID, logs, np.ones(sigmas.size))
    draws = draws_of(model)
    oracle.assert_mean(draws["z"], labels)
    oracle.assert_mean(draws["effect"], effect_means)
    oracle.assert_mean(draws["sigma"], by_sigma @ sigmas)


MEANS = {
    "added": (lambda z, effect: z + effect, True),
    "of another site": (lambda z, effect: z + effect[::-1], False),
    "centred on their mean": (lambda z, effect: z + effect - effect.mean(), False),
    "picked by the label": (lambda z, effect: effect[z], False),
    "unrelated": (lambda z, effect: 1.0 * z, False),
}


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("name", MEANS)
def test_only_an_effect_of_single_sites_is_carried(name):
    mean, is_carried = MEANS[name]
    with pm.Model() as model:
        z = pp.Potts("z", BETA, 2, shape=4)
        pm.Normal("y", mean(z, pm.Normal("effect", shape=4)), observed=COUNTS.ravel())
    assert bool(Reading(model, model.value_vars, None, {}, {}).effects) == is_carried
