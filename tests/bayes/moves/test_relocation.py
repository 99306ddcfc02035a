"""Classes that may be empty under an ordering, against enumeration and importance sampling."""

import numpy as np
import oracle
import pymc as pm
import pytensor.tensor as pt
import pytest
from scenes import ONE_CHAIN
from scipy import special, stats

import pymc_potts as pp
from pymc_potts.bayes.moves.swap import Swap

GRAPH = pp.Graph.lattice((2, 2))
Y = np.array([[-0.2, 0.1], [0.0, 1.2]])
Z = oracle.labellings(4, 3)
CENTRES, CONCENTRATIONS = np.array([-0.5, 0.0, 1.0]), np.array([1.0, 2.0, 3.0])


def model_with(transform=pm.distributions.transforms.ordered, normalizer="auto", field=None):
    with pm.Model() as model:
        if field is None:
            field = pt.log(pm.Dirichlet("w", CONCENTRATIONS))
        z = pp.Potts("z", 0.7, 3, GRAPH, field=field, normalizer=normalizer)
        mu = pm.Normal("mu", CENTRES, 1.5, transform=transform, initval=[0.1, 0.5, 1.0])
        pm.Normal("y", mu[z], 0.5, observed=Y)
    return model


def exact_means(is_positive, rng):
    """Weigh draws of the priors by the likelihood, summed over every labelling."""
    mu = rng.normal(CENTRES, 1.5, (1_500_000, 3))
    mu = mu[(np.diff(mu) > 0).all(axis=1) & (mu[:, 0] > (0 if is_positive else -np.inf))][:200_000]
    w, sizes = rng.dirichlet(CONCENTRATIONS, len(mu)), np.eye(3)[Z].sum(axis=1)
    logs = special.log_softmax(0.7 * oracle.agreement(GRAPH, Z) + np.log(w) @ sizes.T, axis=1)
    for site, y in enumerate(Y.ravel()):
        logs += stats.norm.logpdf(y, mu, 0.5)[:, Z[:, site]]
    weights = special.softmax(logs)
    by_draw, by_labelling = weights.sum(axis=1), weights.sum(axis=0)
    return by_draw @ mu, by_draw @ w, by_labelling @ (sizes == 0)


def relocation_of(model):
    step = pp.PottsGibbs(model.free_RVs, model=model)
    (swap,) = (move for move in step.schedule.moves if isinstance(move, Swap))
    return swap._relocation


@pytest.mark.parametrize("is_positive", [False, True], ids=["ordered", "positive"])
def test_ordered_classes_that_may_be_empty_match_enumeration(is_positive, rng):
    model = model_with(pm.distributions.transforms.Ordered(positive=is_positive), "exchange")
    assert relocation_of(model).is_positive == is_positive
    posterior = pp.sample(2000, tune=300, model=model, **ONE_CHAIN).posterior.isel(chain=0)
    is_empty = np.eye(3)[posterior["z"].values].sum(axis=(1, 2)) == 0
    draws = posterior["mu"], posterior["w"], is_empty
    for values, expected in zip(draws, exact_means(is_positive, rng), strict=True):
        oracle.assert_mean(values, expected)


@pytest.mark.usefixtures("interpreted")
def test_classes_are_not_renamed_where_the_density_would_miss_a_change():
    assert relocation_of(model_with(field=np.zeros(3))) is not None
    assert relocation_of(model_with(field=np.array([0.0, 0.0, 1.0]))) is None
    with model_with() as model:
        pm.Potential("prefers_low", -1.0 * model["z"])
    assert relocation_of(model) is None
