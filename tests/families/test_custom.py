import numpy as np
import oracle
import pytest
from scenes import (
    BLOBS,
    fit,
)
from scipy import stats
from scipy.special import softmax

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


class Votes:
    def __init__(self, params):
        self.params = params

    def log_prob(self, y, params):
        return np.log(y)

    def fit(self, y, weights, fixed):
        return self.params


@pytest.mark.parametrize("params", [{}, {"unused": np.arange(3.0)}])
@pytest.mark.parametrize("method", ["auto", "mean-field"])
def test_an_emission_that_names_its_classes_is_not_reordered(params, method, rng):
    votes = softmax(rng.normal(2 * np.eye(3)[BLOBS]), axis=-1)
    result = fit(votes, emission=Votes(params), channel_axis=-1, method=method)
    assert np.mean(result.labels == BLOBS) > 0.93
