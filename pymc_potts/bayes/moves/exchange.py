"""The exchange algorithm (Murray, Ghahramani and MacKay, 2006), for an unknown normaliser.

A proposal θ' is judged against auxiliary labels drawn from the prior at θ', and the normalisers
cancel. The draw is a finite run that starts from the current labels, so tuning lengthens it until
doubling changes nothing.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_potts.bayes.density import NOT_FINITE, Conditional
from pymc_potts.bayes.gaussian import covariance_from, curvature, score_covariance
from pymc_potts.bayes.moves.base import Move, acceptance
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.checks import Array
from pymc_potts.kernels.chain import Target
from pymc_potts.kernels.tables import make_table
from pymc_potts.prior.equilibrium import cycle
from pymc_potts.prior.interaction import critical_scale
from pymc_potts.progress import progress

MAX_CYCLES = 4096
_CYCLES_PER_DRAW = 40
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

    def centre(self, q: Array, gradient: Array, score: Array, drift: float) -> Array:
        """Move part of the way to the approximate mode; ``gradient`` is that of the other terms."""
        slope = gradient + score - self.mean_score - self.information @ (q - self.origin)
        return q + drift * (self.covariance @ slope)


@dataclass
class _Memory:
    """One chain's tuning."""

    n_cycles: int
    local: _Local
    # Of proposals with and without a drift.
    sizes: dict[bool, float] = field(default_factory=lambda: {True: 0.7, False: 0.7})
    accepted: float = 0.0


class Exchange(Move):
    """Samples the variables that β and the field depend on."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._potts = [each for each in reading.potts if each.prior.needs_exchange]
        self._shortest = int(np.clip(2e4 / max(each.graph.n_sites for each in self._potts), 4, 16))
        energy = pt.zeros(())
        for each in self._potts:
            (agreement,), (membership,) = each.agreement.inputs, each.membership.inputs
            field = pt.switch(membership > 0, each.prior.field, 0.0)  # a forbidden class is empty
            energy += each.prior.beta * agreement + (membership * field).sum()
        self._rest = reading.density(reading.exchanged)
        self._energy = reading.density(reading.exchanged, energy)

    @staticmethod
    def applies(reading: Reading) -> bool:
        return bool(reading.exchanged)

    def _targets(self, state: State) -> list[Target] | None:
        targets = []
        for each in self._potts:
            interaction, field = each.prior_at(state)
            if not (0 <= interaction.beta < math.inf and np.isfinite(field.max(axis=1)).all()):
                return None
            targets.append(interaction.target(each.graph, make_table(each.graph, field)))
        return targets

    def _auxiliary(self, state: State) -> State:
        copies = {each.name: state.chains[each.name].fork(state.rng) for each in self._potts}
        return state._replace(chains=state.chains | copies)

    def _advance(self, auxiliary: State, targets: list[Target], n_cycles: int) -> None:
        for each, target in zip(self._potts, targets, strict=True):
            for _ in range(n_cycles):
                cycle(auxiliary.chains[each.name], target)

    def _score(self, state: State, q: Array) -> Array:
        """Give the gradient in θ of the energy of a state's labels."""
        return Conditional(self._energy, state).evaluate(q).gradient

    def _scores(self, state: State, n_runs: int, n_cycles: int) -> Array:
        """Record (runs, readings, θ) scores along auxiliary runs of twice ``n_cycles``."""
        q, targets = self._rest.position(state), self._targets(state)
        if targets is None or not np.isfinite(self._score(state, q)).all():
            raise pm.exceptions.SamplingError(
                f"The Potts prior has no finite gradient. {NOT_FINITE}"
            )
        times = np.unique(np.linspace(0, 2 * n_cycles, 2 * _READINGS + 1).round().astype(int))
        scores = np.empty((n_runs, times.size - 1, q.size))
        with progress("Tuning the exchange step") as report:
            for number, run in enumerate(scores):
                report(f"run {number + 1} of {n_runs}, of {2 * n_cycles} cycles")
                auxiliary = self._auxiliary(state)
                for reading, gap in zip(run, np.diff(times), strict=True):
                    self._advance(auxiliary, targets, gap)
                    reading[:] = self._score(auxiliary, q)
        return scores

    def _fit(self, state: State, scores: Array) -> _Local:
        q = self._rest.position(state)
        settled = scores[:, scores.shape[1] // 2 :].reshape(-1, q.size)
        information = score_covariance(settled)
        covariance = covariance_from(information + curvature(Conditional(self._rest, state), q))
        return _Local(
            q, settled.mean(axis=0), information, covariance, np.linalg.cholesky(covariance)
        )

    def _approach(self, state: State) -> State:
        """Take a bounded Newton step with no test, early in tuning: exchange crawls from afar."""
        local, rest = self._fit(state, self._scores(state, 2, 8)), Conditional(self._rest, state)
        q = local.origin
        move = local.centre(q, rest(q)[1], self._score(state, q), 0.5) - q
        move += 0.5 * local.root @ state.rng.standard_normal(q.size)
        for _ in range(40):
            moved = self._rest.moved(state, q + move)
            if np.isfinite(rest(q + move)[0]) and all(
                _is_near(each, state, moved) for each in self._potts
            ):
                return moved
            move /= 2
        return state

    def prepare(self, state: State) -> State:
        """Lengthen the auxiliary run until doubling it changes nothing, and refit the proposal."""
        clock, memory = state.clock, state.memory.get(Exchange)
        if not (clock.draw == clock.settled or clock.adapts):
            return state
        n_cycles = memory.n_cycles if memory else 0
        n_cycles = max(
            n_cycles // 2 if clock.draw < clock.n_tune // 3 else n_cycles, self._shortest
        )
        while True:
            scores = self._scores(state, _REPLICATES, n_cycles)
            local = self._fit(state, scores)
            if _has_forgotten(scores @ local.root):
                break
            if (n_cycles := 2 * n_cycles) > MAX_CYCLES:
                names = ", ".join(each.name for each in self._potts)
                raise pm.exceptions.SamplingError(
                    f"The exchange step for {names} cannot be made accurate: auxiliary runs of "
                    f"{MAX_CYCLES} cycles still depend on their start. Use a fixed field, which "
                    "has a tabulated normaliser, or accept the approximation normalizer='pseudo'."
                )
        memory = state.memory.setdefault(Exchange, _Memory(n_cycles, local))
        memory.n_cycles, memory.local = n_cycles, local
        return state

    def __call__(self, state: State) -> State:
        clock = state.clock
        if clock.draw < clock.settled:
            return self._approach(state) if clock.cycle == 0 else state
        n_moves = int(np.clip(_CYCLES_PER_DRAW // state.memory[Exchange].n_cycles, 1, 5))
        for _ in range(clock.cycle, n_moves, clock.n_cycles):
            state = self._exchange(state, state.memory[Exchange])
        return state

    def _exchange(self, state: State, memory: _Memory) -> State:
        rng, local = state.rng, memory.local
        guided = bool(rng.random() < 0.8)  # plain random-walk steps keep the tails reachable
        size = memory.sizes[guided]
        drift = 1 - math.sqrt(1 - size**2) if guided else 0.0
        rest, energy = Conditional(self._rest, state), Conditional(self._energy, state)
        q, score = self._rest.position(state), energy.evaluate(local.origin).gradient
        here, noise = rest.evaluate(q), rng.standard_normal(q.size)
        proposal = local.centre(q, here.gradient, score, drift) + size * (local.root @ noise)
        there, moved, chance = rest.evaluate(proposal), self._rest.moved(state, proposal), 0.0
        if math.isfinite(there.logp) and (targets := self._targets(moved)):
            back = (
                np.linalg.solve(
                    local.root, q - local.centre(proposal, there.gradient, score, drift)
                )
                / size
            )
            auxiliary = self._auxiliary(state)
            self._advance(auxiliary, targets, memory.n_cycles)
            cancelling = Conditional(self._energy, auxiliary)
            gain = there.logp - here.logp + (noise @ noise - back @ back) / 2
            gain += energy(proposal)[0] - energy(q)[0] + cancelling(q)[0] - cancelling(proposal)[0]
            chance = acceptance(float(gain))
        memory.accepted = chance
        if state.clock.tuning:
            goal, largest = (0.45, 1.0) if guided else (0.3, 3.0)
            memory.sizes[guided] = min(size * math.exp(0.1 * (chance - goal)), largest)
        return (rest.widened(there) or moved) if rng.random() < chance else state

    def routes(self) -> list[str]:
        return [f"{self.reading.names(self.reading.exchanged)}: the exchange algorithm"]

    def stat_types(self) -> dict[str, tuple[Any, list[int]]]:
        return {"exchange_acceptance": (np.float64, []), "exchange_cycles": (np.int64, [])}

    def stats(self, state: State) -> dict[str, Any]:
        memory = state.memory.get(Exchange)
        return {
            "exchange_acceptance": memory.accepted if memory else 0.0,
            "exchange_cycles": memory.n_cycles if memory else self._shortest,
        }


def _is_near(variable: PottsVariable, old: State, new: State) -> bool:
    (before, field), (after, new_field) = variable.prior_at(old), variable.prior_at(new)
    reach = 0.1 * critical_scale(variable.graph, variable.spec.n_classes)
    finite = np.isfinite(field)
    field_is_near = np.abs(new_field[finite] - field[finite]).max() <= 0.25
    return bool(after.beta >= 0 and abs(after.beta - before.beta) <= reach and field_is_near)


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
