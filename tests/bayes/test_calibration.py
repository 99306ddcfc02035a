import numpy as np
import pytest

from benchmarks import calibration


def test_the_check_fails_a_posterior_that_is_off_by_half_a_deviation(rng):
    draws = rng.normal(size=(calibration.N_RANKS - 1, 200, 8))
    truth = rng.normal(size=draws.shape[1:])
    assert len(calibration.p_values((draws < truth).sum(axis=0))) == 8
    with pytest.raises(AssertionError, match="not uniform"):
        calibration.p_values((draws + 0.5 * np.eye(8)[0] < truth).sum(axis=0))


@pytest.mark.slow
@pytest.mark.parametrize("route", calibration.ROUTES)
def test_ranks_are_uniform(route):
    assert calibration.p_values(calibration.all_ranks(route)).size >= 7
