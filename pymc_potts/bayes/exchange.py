"""The exchange algorithm (Murray, Ghahramani and MacKay, 2006), for an unknown normaliser.

A proposal θ' is judged against auxiliary labels drawn from the prior at θ', and the normalisers
cancel. The draw is a finite run that starts from the current labels, so tuning lengthens it until
doubling changes nothing.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm

from pymc_potts.bayes.density import (
    NOT_FINITE,
    Density,
    acceptance,
    covariance_from,
    score_covariance,
)
from pymc_potts.bayes.labels import Labels, membership
from pymc_potts.bayes.symbolic import Point
from pymc_potts.checks import Array
from pymc_potts.kernels.chain import Chain, Target
from pymc_potts.kernels.tables import make_table
from pymc_potts.normalizer.curve import critical_scale
from pymc_potts.normalizer.equilibrium import cycle
from pymc_potts.progress import progress

MAX_CYCLES = 4096
_REPLICATES = 32
_READINGS = 8  # in each half of a calibration run


@dataclass(frozen=True)
class _Local:
    """A normal approximation of the prior's score near one point. It only shapes proposals."""

    origin: Array
    mean_score: Array
    information: Array
    covariance: Array  # of θ given the labels
    root: Array


class Exchange:
    """One chain's sampler of the variables that β and the field depend on."""

    def __init__(
        self, rest: Density, energy: Density, labels: Sequence[Labels], rng: np.random.Generator
    ) -> None:
        self._rest, self._energy, self._labels, self._rng = rest, energy, labels, rng
        self._shortest = int(np.clip(2e4 / max(each.graph.n_sites for each in labels), 4, 16))
        self.n_cycles = self._shortest
        self._sizes = {True: 0.7, False: 0.7}  # of proposals with and without a drift
        self.accepted = 0.0
        self.tuning = True

    def _targets(self, values: Point) -> list[Target] | None:
        targets = []
        for each in self._labels:
            beta, field, _ = each.read(values)
            if not (0 <= beta < math.inf and np.isfinite(field.max(axis=1)).all()):
                return None
            targets.append(Target(each.graph, make_table(each.graph.layout, field), beta))
        return targets

    def _copies(self) -> list[Chain]:
        return [each.chain.fork(self._rng) for each in self._labels]

    def _advance(self, chains: list[Chain], targets: list[Target], n_cycles: int) -> None:
        for chain, target in zip(chains, targets, strict=True):
            for _ in range(n_cycles):
                cycle(chain, target)

    def _energy_of(
        self, chains: list[Chain], values: Point
    ) -> Callable[[Array], tuple[float, Array]]:
        """Make the energy β S + Σ field, and its gradient, a function of θ for these labels."""
        statistics = dict(values)
        for each, chain in zip(self._labels, chains, strict=True):
            statistics[each.prior.agreement.name] = np.array(chain.agreement())
            statistics[each.prior.membership.name] = membership(each.prior, chain)
        self._energy.condition(statistics)
        return self._energy

    def _scores(self, values: Point, n_runs: int, n_cycles: int) -> Array:
        """Record (runs, readings, θ) scores along auxiliary runs of twice ``n_cycles``."""
        q, targets = self._rest.condition(values), self._targets(values)
        own = self._energy_of([each.chain for each in self._labels], values)(q)[1]
        if targets is None or not np.isfinite(own).all():
            raise pm.exceptions.SamplingError(
                f"The Potts prior has no finite gradient. {NOT_FINITE}"
            )
        times = np.unique(np.linspace(0, 2 * n_cycles, 2 * _READINGS + 1).round().astype(int))
        scores = np.empty((n_runs, times.size - 1, q.size))
        with progress("Tuning the exchange step") as report:
            for number, run in enumerate(scores):
                report(f"run {number + 1} of {n_runs}, of {2 * n_cycles} cycles")
                chains = self._copies()
                for reading, gap in zip(run, np.diff(times), strict=True):
                    self._advance(chains, targets, gap)
                    reading[:] = self._energy_of(chains, values)(q)[1]
        return scores

    def _fit(self, values: Point, scores: Array) -> None:
        q = self._rest.condition(values)
        settled = scores[:, scores.shape[1] // 2 :].reshape(-1, q.size)
        information = score_covariance(settled)
        covariance = covariance_from(information + self._rest.curvature(q))
        self._local = _Local(
            q, settled.mean(axis=0), information, covariance, np.linalg.cholesky(covariance)
        )

    def _centre(self, q: Array, gradient: Array, score: Array, drift: float) -> Array:
        """Move part of the way to the approximate mode; ``gradient`` is that of the other terms."""
        local = self._local
        slope = gradient + score - local.mean_score - local.information @ (q - local.origin)
        return q + drift * (local.covariance @ slope)

    def approach(self, values: Point) -> None:
        """Take a bounded Newton step with no test, early in tuning: exchange crawls from afar."""
        self._fit(values, self._scores(values, 2, 8))
        q = self._rest.condition(values)
        score = self._energy_of([each.chain for each in self._labels], values)(q)[1]
        move = self._centre(q, self._rest(q)[1], score, 0.5) - q
        move += 0.5 * self._local.root @ self._rng.standard_normal(q.size)
        before = [each.read(values)[:2] for each in self._labels]
        for _ in range(40):
            moved = values | self._rest.unravel(q + move)
            if np.isfinite(self._rest(q + move)[0]) and all(
                _is_near(each, *old, moved) for each, old in zip(self._labels, before, strict=True)
            ):
                values.update(moved)
                return
            move /= 2

    def calibrate(self, values: Point, may_shorten: bool) -> None:
        """Lengthen the auxiliary run until doubling it changes nothing, and refit the proposal."""
        n_cycles = max(self.n_cycles // 2 if may_shorten else self.n_cycles, self._shortest)
        while True:
            scores = self._scores(values, _REPLICATES, n_cycles)
            self._fit(values, scores)
            if _has_forgotten(scores @ self._local.root):
                break
            if (n_cycles := 2 * n_cycles) > MAX_CYCLES:
                names = ", ".join(each.name for each in self._labels)
                raise pm.exceptions.SamplingError(
                    f"The exchange step for {names} cannot be made accurate: auxiliary runs of "
                    f"{MAX_CYCLES} cycles still depend on their start. Use a fixed field, which "
                    "has a tabulated normaliser, or accept the approximation normalizer='pseudo'."
                )
        self.n_cycles = n_cycles

    def move(self, values: Point) -> None:
        """Do one exchange update."""
        rest, rng, root = self._rest, self._rng, self._local.root
        guided = bool(rng.random() < 0.8)  # plain random-walk steps keep the tails reachable
        size = self._sizes[guided]
        drift = 1 - math.sqrt(1 - size**2) if guided else 0.0
        q = rest.condition(values)
        energy = self._energy_of([each.chain for each in self._labels], values)
        score = energy(self._local.origin)[1]
        old_logp, old_gradient = rest(q)
        noise = rng.standard_normal(q.size)
        proposal = self._centre(q, old_gradient, score, drift) + size * (root @ noise)
        new_logp, new_gradient = rest(proposal)
        moved = values | rest.unravel(proposal)
        chance = 0.0
        if math.isfinite(new_logp) and (targets := self._targets(moved)):
            back = (
                np.linalg.solve(root, q - self._centre(proposal, new_gradient, score, drift)) / size
            )
            gain = (
                new_logp
                - old_logp
                + energy(proposal)[0]
                - energy(q)[0]
                + (noise @ noise - back @ back) / 2
            )
            chains = self._copies()
            self._advance(chains, targets, self.n_cycles)
            energy = self._energy_of(chains, values)
            gain += energy(q)[0] - energy(proposal)[0]
            chance = acceptance(float(gain))
        self.accepted = chance
        if self.tuning:
            goal, largest = (0.45, 1.0) if guided else (0.3, 3.0)
            self._sizes[guided] = min(size * math.exp(0.1 * (chance - goal)), largest)
        if rng.random() < chance and not rest.widen():
            values.update(moved)


def _is_near(labels: Labels, beta: float, field: Array, values: Point) -> bool:
    new_beta, new_field, _ = labels.read(values)
    reach = 0.1 * critical_scale(labels.graph, labels.spec.n_classes)
    finite = np.isfinite(field)
    field_is_near = np.abs(new_field[finite] - field[finite]).max() <= 0.25
    return bool(new_beta >= 0 and abs(new_beta - beta) <= reach and field_is_near)


def _has_forgotten(scores: Array) -> bool:
    """Test (runs, readings, θ) scores, in units of the posterior's deviation.

    The second half of each run must have the mean of the end of the first half, and must forget
    its own values within half the length under test.
    """
    n_runs, half, size = len(scores), scores.shape[1] // 2, scores.shape[2]
    lag = max(half // 2, 1)
    margin = math.sqrt(2 * math.log(size)) + 2  # for the largest of ``size`` noisy tests
    shifts = scores[:, half - max(half // 4, 1) : half].mean(axis=1) - scores[:, -lag:].mean(axis=1)
    if (np.abs(shifts.mean(axis=0)) > 0.1 + margin * shifts.std(axis=0) / math.sqrt(n_runs)).any():
        return False
    centred = scores[:, half - 1 :] - scores[:, half - 1 :].mean(axis=(0, 1))
    memory = (centred[:, lag:] * centred[:, :-lag]).mean(axis=(0, 1))
    return bool((memory <= 0.1 + 0.1 * margin).all())
