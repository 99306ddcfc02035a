"""The phases of warm-up."""

import pytest

from pymc_potts.bayes.warmup import Clock, build_warm_up


@pytest.mark.parametrize(
    ("n_tune", "uses_exchange", "refits"),
    [
        (0, False, [0]),
        (10, False, [2]),
        (130, False, [20, 32, 44, 68, 109]),
        (1000, False, [20, 32, 44, 68, 116, 212, 404, 834]),
        (1000, True, [40, 52, 64, 88, 136, 232, 424, 834]),
    ],
)
def test_windows_double_and_leave_the_last_sixth_alone(n_tune, uses_exchange, refits):
    warm_up = build_warm_up(n_tune, uses_exchange)
    clocks = [Clock(warm_up, draw, tuning=draw < n_tune) for draw in range(n_tune + 100)]
    assert [clock.draw for clock in clocks if clock.refits] == refits
    assert sum(clock.is_approaching for clock in clocks) == refits[0]
    assert sum(clock.is_final_tuning for clock in clocks) == n_tune // 6
