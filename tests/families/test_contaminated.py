import numpy as np
import oracle
import pytest
from scipy import optimize, stats

import pymc_potts as pp

TRUTH = np.arange(60)[:, None] // 10 % 2 + np.zeros(2, int)
NOISY = np.random.default_rng(3).normal(1.5 * TRUTH, 0.45)


def test_outliers_have_the_documented_density_and_its_maximum():
    y = NOISY.copy()
    y[[5, 15, 16, 44], 0] = 1e9, -6, 40, 12
    fit = pp.fit_em(y, 2, method="exact", beta=0.9, tol=1e-7, random_seed=0)
    share, centre, width = (
        fit.estimates.added_params[f"outlier_{name}"].ravel()
        for name in ("share", "centre", "width")
    )

    def log_likelihood(x):
        own = (1 - share) * stats.norm.pdf(y[..., None], x[:2], x[2:])
        logs = np.log(own + share * stats.cauchy.pdf(y[..., None], centre, width))
        return oracle.strip_log_z(y.shape, 0.9, logs) - oracle.strip_log_z(y.shape, 0.9, 0 * share)

    estimates = np.hstack(list(fit.params.values()))
    assert fit.log_likelihood == pytest.approx(log_likelihood(estimates), abs=1e-3)
    assert np.abs(optimize.approx_fprime(estimates, log_likelihood, 1e-6)).max() < 0.02


@pytest.mark.parametrize("options", [{}, {"bias": "additive"}, {"n_components": 3}], ids=str)
def test_outliers_of_every_size_take_no_class_and_are_not_deleted(options, rng):
    z, y = oracle.stripes((50, 50))
    y.flat[rng.choice(y.size, 10)] = np.logspace(2, 15, 10)
    fit = pp.fit_em(y, 3, random_seed=0, **options)
    assert pp.error_rate(fit.labels, z) < 0.02
    assert fit.segmentation.model.data.observed.all()
    assert 10 <= fit.volumes @ fit.outlier_shares < 20  # some Cauchy draws lie within their class
