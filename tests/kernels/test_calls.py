"""Bound calls. A failure here may mean that numba's calling convention has changed."""

import gc
import pickle
import signal
from typing import NamedTuple

import numba
import numpy as np
import pytest

from pymc_potts.kernels.calls import Call, Repeated, callback, in_order, interruption


class Scaling(NamedTuple):
    values: np.ndarray
    factor: float
    is_negated: bool


@numba.njit
def scaled_sum(scaling, result, row):
    if row < 0:
        raise ValueError("no such row")
    total = scaling.values[row].sum() * scaling.factor
    result[()] = -total if scaling.is_negated else total
    return row


def bound_sum(row=1):
    result, values = np.zeros(()), np.arange(12, dtype=np.float32).reshape(3, 4)[:, ::2]
    return Call(scaled_sum, Scaling(values, 0.5, True), result, row=row), result


def test_a_call_passes_its_arguments_and_keeps_them_alive():
    call, result = bound_sum()
    joined = in_order(callback(lambda: None), call)
    del call
    gc.collect()
    assert (joined(), result) == (1, -5)


def test_arguments_can_be_replaced_only_by_others_of_their_type():
    call, result = bound_sum()
    call.update(row=2)
    assert (call(), result) == (2, -9)
    with pytest.raises(TypeError, match="result must be"):
        call.update(result=np.zeros(1))
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(call)


def test_exceptions_pass_through_compiled_code():
    call, result = bound_sum()
    with pytest.raises(ValueError, match="no such row"):
        in_order(bound_sum(row=-1)[0], call)()
    with pytest.raises(ZeroDivisionError):
        in_order(callback(lambda: 1 / 0), call)()
    assert result == 0


@pytest.mark.parametrize(("n_runs", "expected"), [(0, ""), (1, "0"), (2, "02"), (5, "00123")])
def test_runs_are_spread_over_turns(n_runs, expected):
    turns = []
    repeated = Repeated(callback(lambda: turns.append(turn)))
    repeated.spread(n_runs, n_turns=4)
    for turn in "0123":  # noqa: B007  (the callback reads it)
        repeated.call()
    assert "".join(turns) == expected


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
def test_ctrl_c_stops_an_endless_compiled_loop():
    endless = Repeated(interruption(), 2**62).call
    in_order()()
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            endless()
    finally:
        signal.signal(signal.SIGALRM, handler)
