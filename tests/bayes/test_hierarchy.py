import numpy as np
import oracle
import pymc as pm
import pytest
from scipy import special, stats

import pymc_potts as pp
from pymc_potts.bayes.hierarchy import conditional_root, lowest_level

GRAPH = pp.Graph.lattice((2, 4))
Y, ROWS = np.array([[-0.3, 0.2, 1.4, 0.9], [0.6, -0.5, 0.4, 2.1]]), np.arange(2)[:, None]


def test_the_root_is_that_of_the_conditional_covariance(rng):
    factor = rng.normal(size=(4, 4))
    covariance, block = factor @ factor.T, np.ix_([1, 3], [1, 3])
    root = conditional_root(covariance, [1, 3])
    assert np.allclose((root @ root.T)[block], np.linalg.inv(np.linalg.inv(covariance)[block]))
    assert not root[[0, 2]].any()


@pytest.mark.thorough
def test_means_by_image_match_enumeration_with_quadrature():
    with pm.Model() as model:
        z = pp.Potts("z", 0.5, 2, GRAPH)
        means = pm.Normal("means", [0, 1], pm.Uniform("tau", 0.3, 1.5), shape=(2, 2))
        pm.Normal("y", means[ROWS, z], 0.4, observed=Y)
        step = pp.PottsGibbs(model.free_RVs)
        assert len(lowest_level(step.schedule.reading)) == 4
        options = {"chains": 1, "random_seed": 0, "quiet": True, "progressbar": False}
        posterior = pp.sample(1500, tune=300, step=step, **options).posterior
    # Given the labels and tau, the data are normal, since the means can be integrated out.
    labellings, prior = oracle.log_weights(GRAPH, 2, 0.5)
    taus, logs = 0.3 + 1.2 * (np.arange(20) + 0.5) / 20, []
    for labels in labellings:
        cells = 2 * ROWS.repeat(4) + labels
        covariances = taus[:, None, None] ** 2 * (cells[:, None] == cells) + 0.16 * np.eye(8)
        logs.append([stats.multivariate_normal.logpdf(Y.ravel(), labels, c) for c in covariances])
    p = special.softmax(np.array(logs) + prior[:, None])
    oracle.assert_mean(posterior["tau"][0], p.sum(axis=0) @ taus, "tau")
    oracle.assert_mean(posterior["z"].values[0].reshape(-1, 8), p.sum(axis=1) @ labellings, "z")
