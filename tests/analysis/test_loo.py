"""Leave-one-out: the stored terms, the estimate, and its diagnostic."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from oracle import noisy_image, strip_log_z
from scipy import special, stats

import pymc_potts as pp
from benchmarks.common import plain_model

QUIET = {"chains": 2, "cores": 1, "random_seed": 0, "quiet": True, "progressbar": False}
Y = noisy_image((8, 5), 2, 0.8)[1]


@pytest.fixture(scope="module")
def small():
    with pm.Model() as model:
        z = pp.Potts("z", 0.8, 2, shape=Y.shape)
        pm.Normal("y", z + pm.Normal("level", 1, 0.3), 0.5, observed=Y)
        return model, pp.compute_log_likelihood(pp.sample(2000, tune=200, **QUIET))


def test_the_stored_terms_are_the_true_ones_draw_for_draw(small):
    posterior = small[1].posterior.isel(chain=0)
    z, adjacency = posterior["z"].values.reshape(-1, 40), pp.Graph.lattice(Y.shape).adjacency()
    prior = special.softmax(0.8 * np.stack([(z == k) @ adjacency for k in (0, 1)], -1), -1)
    means = posterior["level"].values[:, None, None] + [0, 1]
    exact = np.log((prior * stats.norm.pdf(Y.reshape(-1, 1), means, 0.5)).sum(axis=-1))
    np.testing.assert_allclose(
        small[1].log_likelihood["y"][0].values.reshape(-1, 40), exact, atol=1e-5
    )


def test_loo_matches_exact_leave_one_out(small):
    levels = np.linspace(0, 2, 41)

    def log_evidence(left_out):
        logs = stats.norm.logpdf(Y[..., None], levels[:, None, None, None] + [0, 1], 0.5)
        logs[:, left_out] = 0
        sums = [strip_log_z(Y.shape, 0.8, each) for each in logs]
        return special.logsumexp(sums + stats.norm.logpdf(levels, 1, 0.3))

    result, sites = pp.loo(small[1]), np.eye(40, dtype=bool).reshape(40, *Y.shape)
    exact = log_evidence(np.zeros(Y.shape, bool)) - np.array(list(map(log_evidence, sites)))
    weights = np.exp(-small[1].log_likelihood["y"]).values.reshape(40, -1, 40)
    batches = weights.mean(axis=1)
    errors = batches.std(axis=0, ddof=1) / batches.mean(axis=0) / np.sqrt(40)
    assert (np.abs(result.elpd_i.values.ravel() - exact) < 4.5 * errors).all()
    assert not result.warning and 500 < result.n_eff_i.min() < 4000


def test_loo_computes_its_own_terms_and_can_be_compared(small):
    model, idata = small
    thin = idata.isel(draw=slice(None, None, 10), missing_dims="ignore")
    bare = thin.drop_nodes([name for name in thin.children if name.startswith("log_lik")])
    results = {"stored": pp.loo(thin), "computed": pp.loo(bare, model)}
    assert "log_likelihood" not in bare.children
    assert np.ptp(az.compare(results)["elpd"].astype(float)) < 0.2


def test_constant_terms_have_no_tail():
    with pm.Model():
        pm.Normal("y", pp.Potts("z", 0.8, 2, shape=Y.shape) + 1, 0.5, observed=Y)
        assert (pp.loo(pp.sample(100, tune=10, **QUIET)).pareto_k == -np.inf).all()


@pytest.mark.thorough
def test_loo_is_quiet_on_the_readmes_model_and_loud_with_an_effect_for_each_site():
    y = noisy_image((20, 20))[1]
    with plain_model(y):
        assert pp.loo(pp.sample(500, tune=300, **QUIET)).pareto_k.max() < 0.5
    with pm.Model():
        mean = pp.Potts("z", 0.9, 3, shape=y.shape) + 1 + pm.Normal("own", 0, 0.45, shape=y.shape)
        pm.Normal("y", mean, 0.2, observed=y)
        idata = pp.sample(500, tune=300, **QUIET)
        with pytest.warns(UserWarning, match="Pareto"):
            result = pp.loo(idata)
    assert (result.pareto_k > result.good_k).mean() > 0.2
