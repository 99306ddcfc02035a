import numpy as np
import oracle
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats
from scipy.special import logsumexp

import pymc_potts as pp

QUIET = {"progressbar": False, "random_seed": 0}
QUICK = {
    "draws": 40, "tune": 100, "chains": 2, "cores": 1, "random_seed": 0, "quiet": True,
    "progressbar": False,
}  # fmt: skip


def test_pointwise_log_likelihood_gives_the_exact_leave_one_out_density():
    graph, y = pp.Graph.lattice((2, 3)), np.array([[-0.3, 0.9, 1.4], [0.2, 0.1, 1.0]])
    with pm.Model():
        pm.Normal("y", pp.Potts("z", 0.8, 2, graph), 0.25, observed=y)
        idata = pp.compute_log_likelihood(pm.sample(4000, tune=10, chains=1, **QUIET))
    z, prior = oracle.log_weights(graph, 2, 0.8)
    logs = stats.norm.logpdf(y.ravel(), z, 0.25)
    joint = prior + logs.sum(axis=1)
    oracle.assert_mean(
        np.exp(-idata.log_likelihood["y"][0]),
        np.exp(logsumexp(joint[:, None] - logs, 0) - logsumexp(joint)).reshape(2, 3),
    )


@pytest.mark.usefixtures("interpreted")
def test_pointwise_likelihood_counts_a_potential_and_a_channel_without_labels(rng):
    y, atlas = rng.normal(size=(5, 2)), rng.normal(size=(5, 2))
    with pm.Model():
        z = pp.Potts("z", 0.0, 2, shape=5)
        pm.Potential("atlas", pt.as_tensor(atlas)[np.arange(5), z])
        pm.Normal("y", pt.stack([1.0 * z, pt.zeros(5)], -1), 1, observed=y)
        idata = pp.compute_log_likelihood(pp.sample(**QUICK))
    mixture = (special.softmax(atlas, 1) * stats.norm.pdf(y[:, :1], [0, 1])).sum(axis=1)
    exact = np.log(mixture) + stats.norm.logpdf(y[:, 1])
    np.testing.assert_allclose(idata.log_likelihood["y"][0, 0], exact, rtol=1e-5)
