import numpy as np
import pytest
from scipy import stats

from pymc_potts.checks import CLEAR
from pymc_potts.search.paired import is_clearly_better


def test_equal_fits_differ_clearly_as_rarely_as_a_normal_tail_says(rng):
    shared = rng.normal(0, 30, 400)  # which pairing must cancel
    alarms = [is_clearly_better(shared + rng.normal(size=400), shared) for _ in range(8000)]
    expected = stats.norm.sf(CLEAR)
    assert np.mean(alarms) == pytest.approx(expected, abs=4 * np.sqrt(expected / 8000))


def test_a_small_steady_gain_is_clear_and_nothing_is_not(rng):
    shared = rng.normal(0, 30, 400)
    assert is_clearly_better(shared + rng.normal(0.3, 1, 400), shared)
    assert not is_clearly_better(shared, shared)
    assert not is_clearly_better(shared[:0], shared[:0])
