import numpy as np
import oracle
import pytest
from scenes import (
    fit,
)
from scipy import stats

STRIP, _ = oracle.stripes((4, 60), 2)


def test_your_own_emission_gets_the_exposure_and_covariates(rng):
    class Scaled:
        def log_prob(self, y, params, exposure, covariates):
            return stats.poisson.logpmf(y[:, None], params["rate"] * exposure[:, None] * covariates)

        def fit(self, y, weights, fixed, exposure, covariates):
            return {"rate": y @ weights / ((exposure * covariates[:, 0]) @ weights)}

    size, x = rng.uniform(1, 3, (2, *STRIP.shape))
    y = rng.poisson((2 + 6 * STRIP) * size * x)
    np.testing.assert_allclose(
        fit(y, 2, emission=Scaled(), exposure=size, covariates=x).params["rate"], [2, 8], rtol=0.1
    )
    with pytest.raises(TypeError, match="covariates"):
        fit(y, 2, emission=Scaled(), exposure=size)
