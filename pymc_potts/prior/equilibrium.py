"""Bring chains to equilibrium, and measure S on them.

One chain starts disordered (*hot*) and one ordered (*cold*). Their values of S approach equilibrium
from opposite sides, so both have forgotten their starts soon after those values cross. A *cycle* is
one cluster update and some Gibbs sweeps, and a *reading* is one value of S.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.states import site_colours
from pymc_potts.kernels.sweeps import MODE
from pymc_potts.kernels.tables import read_table
from pymc_potts.kernels.target import Target
from pymc_potts.parallel import thread_map
from pymc_potts.prior.interaction import IMPOSSIBLE

READINGS_PER_CYCLE = 4
_SWEEPS_PER_READING = 2
SWEEPS_PER_CYCLE = READINGS_PER_CYCLE * _SWEEPS_PER_READING
_TARGET_ERROR = 0.07  # the standard error of E[S] to aim for, in units of sd(S)
_THREADED_SITES = 100_000  # from this size on, the two chains run on separate threads


def cycle(chain: Chain, target: Target) -> None:
    """Do a cluster update, and Gibbs sweeps of about the same cost.

    Whichever of the two mixes faster at this β, the combination is at most twice as slow as it.
    """
    chain.update_clusters(target)
    chain.gibbs(target, SWEEPS_PER_CYCLE)


def _read_cycle(chain: Chain, target: Target) -> list[float]:
    """Do one cycle, and return the readings of S taken during its sweeps."""
    chain.update_clusters(target)
    readings = []
    for _ in range(READINGS_PER_CYCLE):
        chain.gibbs(target, _SWEEPS_PER_READING)
        readings.append(chain.statistic(target))
    return readings


def cycle_budget(target: Target) -> int:
    """Give the most cycles for one chain at one β: about half a minute's on a large graph."""
    return int(np.clip(1.5e9 / target.cycle_cost, 256, 16384))


class ChainPair:
    """A hot and a cold chain, and their readings of S."""

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        self.target = target
        self.hot = Chain.disordered(target, rng)
        self.cold = ordered_chain(target, rng)
        self._readings: list[list[float]] = [[], []]

    @property
    def readings(self) -> Array:
        """S of the hot and the cold chain, since the last call of :meth:`forget`."""
        return np.array(self._readings)

    @property
    def n_cycles(self) -> int:
        """The number of cycles that :attr:`readings` covers."""
        return len(self._readings[0]) // READINGS_PER_CYCLE

    def forget(self) -> None:
        """Discard the readings."""
        self._readings = [[], []]

    def run(self, n_cycles: int) -> None:
        """Advance both chains."""
        apply = thread_map if self.target.graph.n_sites >= _THREADED_SITES else map
        for _ in range(n_cycles):
            both = apply(lambda chain: _read_cycle(chain, self.target), (self.hot, self.cold))
            for series, new in zip(self._readings, both, strict=True):
                series.extend(new)

    def burn_in(self, report: Callable[[str], None] = lambda _: None) -> bool:
        """Run until the chains' values of S cross, and then as long again. Say if they crossed."""
        hot, cold = self._readings
        # At β = 0 with forbidden boundaries, neither start is known to lie above or below
        # equilibrium. A crossing then proves nothing, so a fixed run comes first.
        if self.target.forbids and not self.target.beta:
            self.run(cycle_budget(self.target) // 16)
        while self.n_cycles < cycle_budget(self.target):
            self.run(1)
            report(f"cycle {self.n_cycles}")
            if self.target.beta * (hot[-1] - cold[-1]) >= 0:
                self.run(self.n_cycles + 2)
                if not (self.hot.is_possible(self.target) and self.cold.is_possible(self.target)):
                    raise ValueError(IMPOSSIBLE)
                return True
            if self.n_cycles % 64 == 0 and self._in_two_phases():
                break
        return False

    def _in_two_phases(self) -> bool:
        """Detect a wide gap that is not closing: the hysteresis of a first-order transition."""
        recent = self.readings[:, -self.n_cycles * READINGS_PER_CYCLE // 2 :]
        # The second half of the readings is halved again, to compare the gap with an earlier one.
        earlier_gap, gap = np.abs((recent[1] - recent[0]).reshape(2, -1).mean(axis=1))
        # A wide gap is far beyond either chain's fluctuations, and is a visible share of the edges.
        wide = max(15 * recent.std(axis=1).max(), 0.02 * self.target.graph.total_weight)
        return bool(gap > wide and gap > 0.99 * earlier_gap)


def ordered_chain(target: Target, rng: np.random.Generator) -> Chain:
    """Start a chain near a ground state.

    If neighbours attract, that is the field's favourite class wherever it is allowed. Otherwise
    this competes with a pattern that gives each colour of sites a class, after both have been
    improved by iterated conditional modes.
    """
    graph, field = target.graph, read_table(target.graph, target.table).T
    favourite = field.clip(-1e9).sum(axis=1, dtype=float).argmax()
    uniform = np.where(field[favourite] > -np.inf, favourite, field.argmax(axis=0))
    chains = [Chain(graph, np.broadcast_to(uniform, graph.n_sites), rng)]
    energies = target.energies
    if (energies <= energies[:, :1, :1]).all():
        return chains[0]
    # The first two colours get the two different classes that attract each other most.
    between_classes = energies.sum(axis=0) - np.diag([np.inf] * len(field))
    pair = np.unravel_index(between_classes.argmax(), between_classes.shape)
    classes = np.array([*pair, *np.setdiff1d(range(len(field)), pair)])
    chains.append(Chain(graph, classes[site_colours(graph) % len(field)], rng))
    for chain in chains:
        for _ in range(10):
            chain.sweep(target, MODE)
    return max(chains, key=lambda chain: target.beta * chain.statistic(target))


def autocorrelation_time(series: Array) -> float:
    """Estimate the integrated autocorrelation time, by Geyer's initial positive sequence.

    The rows are chains. They are centred on one common mean, so that any disagreement between them
    lengthens the time.
    """
    n = series.shape[1]
    spectrum = np.abs(np.fft.rfft(series - series.mean(), 2 * n)) ** 2
    covariance = np.fft.irfft(spectrum.mean(axis=0))[: n - n % 2]
    if not covariance[0] > 0:
        return 1.0
    pairs = covariance.reshape(-1, 2).sum(axis=1) / covariance[0]
    initial_positive = pairs[np.logical_and.accumulate(pairs > 0)]
    return float(max(1.0, 2 * initial_positive.sum() - 1))


def standard_error(series: Array) -> float:
    """Estimate the error of the mean of correlated readings."""
    return math.sqrt(series.var() * autocorrelation_time(series) / series.size)


class Measurement(NamedTuple):
    """The mean and variance of S in each phase, which are equal unless the chains never met."""

    hot_mean: float
    hot_variance: float
    cold_mean: float
    cold_variance: float
    error: float


def measure(target: Target, rng: np.random.Generator, effort: int = 1) -> Measurement:
    """Estimate E[S] to within ``_TARGET_ERROR`` / √effort times sd(S), if the budget allows."""
    pair = ChainPair(target, rng)
    met = pair.burn_in()
    pair.forget()
    pair.run(int(np.clip(1e6 / target.cycle_cost, 40, 512)))  # small graphs can afford more
    # Chains that never met are in different phases, which are measured separately and briefly.
    budget = cycle_budget(target) if met else cycle_budget(target) // 16
    while True:
        readings = pair.readings
        phases = [readings] if met else [readings[:1], readings[1:]]
        squared_error = max(autocorrelation_time(phase) / phase.size for phase in phases)
        # This is the factor by which the run is too short.
        shortfall = squared_error * effort / _TARGET_ERROR**2
        cycles_left = budget - pair.n_cycles
        if shortfall <= 1 or cycles_left <= 0:
            break
        # The estimate is noisy, so aim 15% past it, but at most quadruple the run at a time.
        growth = min(1.15 * shortfall - 1, 3)
        pair.run(min(cycles_left, math.ceil(pair.n_cycles * growth)))
    hot, cold = phases[0], phases[-1]
    return Measurement(
        hot_mean=float(hot.mean()),
        hot_variance=float(hot.var()),
        cold_mean=float(cold.mean()),
        cold_variance=float(cold.var()),
        error=max(standard_error(phase) for phase in phases),
    )
