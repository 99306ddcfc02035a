"""The update of the parameters of a prior whose normaliser has no value.

A Metropolis step needs only Z(θ') / Z(θ). Where the draws stored during tuning cover both points,
they give it. Elsewhere the exchange algorithm does (Murray, Ghahramani and MacKay, 2006): auxiliary
labels are drawn from the prior at θ' and bridged back to θ, and the normalisers cancel.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm

from pymc_potts.bayes.density import NOT_FINITE, Conditional
from pymc_potts.bayes.gaussian import covariance_from, curvature, score_covariance
from pymc_potts.bayes.moves.anchors import SPACING, Anchor, Anchors, Place
from pymc_potts.bayes.moves.auxiliary import Priors
from pymc_potts.bayes.moves.base import Move, acceptance
from pymc_potts.bayes.moves.drag import DRAG_STEPS, Drag
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.checks import Array
from pymc_potts.kernels.target import Target, affinities
from pymc_potts.prior.interaction import critical_scale
from pymc_potts.prior.relaxation import run_length
from pymc_potts.progress import progress

_APPROACH_STEPS = 25  # with the labels at their start
_WEAKENING_STEPS = 12
_FIRST_RACES = 12
_DRAWS_BETWEEN_RACES = 10
_STORED = 48  # draws at each anchor
_FEWEST_ANCHORS, _MOST_ANCHORS = 64, 500
_CYCLES_PER_DRAW = 60
_DRAGS = 5  # in each cycle


@dataclass
class _Memory:
    """One chain's tuning."""

    anchors: Anchors
    meeting_times: list[int] = field(default_factory=list)
    n_cycles: int = 0
    reach: float = 0.5  # of a proposal, in distances to the mode
    place: Place | None = None  # of the chain, while the anchors stay the same
    accepted: float = 0.0
    history: list[Array] = field(default_factory=list)  # of all the parameters, while tuning


class Exchange(Move):
    """Samples the variables that β, the costs and the field depend on."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._priors, self._rest = Priors(reading), reading.density(reading.exchanged)
        self._bridge_steps = min(
            3 * (self._rest.size - 1), 64
        )  # its noise grows with the parameters
        self._drag = Drag(reading) if Drag.applies(reading) else None

    @staticmethod
    def applies(reading: Reading) -> bool:
        return bool(reading.exchanged)

    def _targets(self, state: State) -> list[Target]:
        targets = self._priors.targets(state)
        if targets is None or not np.isfinite(self._score(state, self._rest.position(state))).all():
            raise pm.exceptions.SamplingError(
                f"The Potts prior has no finite gradient. {NOT_FINITE}"
            )
        return targets

    def _score(self, state: State, q: Array) -> Array:
        """Give the gradient in θ of the energy of a state's labels."""
        return Conditional(self._priors.energy, state).evaluate(q).gradient

    def _anchor(
        self, state: State, n_cycles: int, n_draws: int, damping: Array | float = 0.0
    ) -> Anchor:
        """Draw from the prior at the state's own parameters."""
        priors, q, targets = self._priors, self._rest.position(state), self._targets(state)
        auxiliary, scores, draws = priors.fork(state), np.empty((n_draws, q.size)), []
        priors.advance(auxiliary, targets, n_cycles)
        for score in scores:
            priors.advance(auxiliary, targets, -(-n_cycles // 4))
            score[:] = self._score(auxiliary, q)
            draws.append(priors.statistics(auxiliary))
        information = score_covariance(scores) + damping
        root = np.linalg.cholesky(
            covariance_from(information + curvature(Conditional(self._rest, state), q))
        )
        log_scale = float(np.log(root.diagonal()).sum())
        natural, leaders = priors.natural(state)[0], priors.leaders(auxiliary)
        return Anchor(
            q,
            scores.mean(axis=0),
            information,
            root,
            np.linalg.inv(root),
            log_scale,
            natural,
            np.array(draws),
            leaders,
        )

    def _approach(self, state: State) -> State:
        """Take a bounded Newton step with no test, early in tuning: exchange crawls from afar.

        An ordered prior has almost no information, so at first that of independent labels is added.
        """
        q, rest = self._rest.position(state), Conditional(self._rest, state)
        self._targets(state)
        scores = np.array([self._score(self._priors.scrambled(state), q) for _ in range(8)])
        anchor = self._anchor(state, 4, 12, damping=state.clock.damping * score_covariance(scores))
        slope = _white_slope(anchor, q, rest.evaluate(q).gradient + self._score(state, q))
        move = 0.5 * anchor.root @ (slope + state.rng.standard_normal(q.size))
        for _ in range(40):
            moved = self._rest.moved(state, q + move)
            if np.isfinite(rest.evaluate(q + move).logp) and all(
                _is_near(each, state, moved) for each in self._priors.potts
            ):
                return moved
            move /= 2
        return state

    def _weakened(self, state: State) -> State:
        """Step towards independent labels. From the ordered side, short runs hardly pull back."""
        for _ in range(_WEAKENING_STEPS):
            state = self._approach(self._priors.scrambled(state))._replace(chains=state.chains)
        return state

    def prepare(self, state: State) -> State:
        """Keep the auxiliary runs long enough and, while tuning, place anchors."""
        clock = state.clock
        memory = state.memory.setdefault(Exchange, _Memory(Anchors(self._priors.n_sites)))
        if clock.is_approaching:
            if not clock.is_first_draw:
                return self._approach(state)
            state = self._weakened(state)
            for _ in range(_APPROACH_STEPS):
                state = self._approach(state)
            return state
        if self._drag and (clock.tuning or not memory.history):
            memory.history.append(self._drag.position(state))
        if clock.refits or clock.every(_DRAWS_BETWEEN_RACES):
            self._race(state, memory, clock.refits)
        if self._priors.can_store:
            has_few_anchors = len(memory.anchors.items) < _FEWEST_ANCHORS
            if clock.starts_adaptation or (clock.is_exploring and has_few_anchors):
                self._add_anchor(state, memory)
            if clock.ends_window:
                memory.anchors.build_pool()
                memory.place = None
        elif clock.refits:
            memory.anchors, memory.place = Anchors(self._priors.n_sites), None
            n_draws = min(64 + 24 * self._rest.size, 1000)
            memory.anchors.add(self._anchor(state, memory.n_cycles, n_draws))
        return state

    def _race(self, state: State, memory: _Memory, refits: bool) -> None:
        """Check at the chain's own parameters, for as long as it lasts, that no run is trapped."""
        targets, times = self._targets(state), memory.meeting_times
        if refits:  # the earliest times came from before the posterior
            del times[: max(len(times) // 2 - _FIRST_RACES // 2, 0)]
        with progress("Timing auxiliary runs") as report:
            for number in range(max(_FIRST_RACES - len(times), 1)):
                report(f"run {number + 1}")
                times.append(self._priors.race(state, targets))
        memory.n_cycles = run_length(times)

    def _add_anchor(self, state: State, memory: _Memory) -> None:
        memory.anchors.add(self._anchor(state, memory.n_cycles, _STORED))
        memory.place = None

    def _place(self, state: State, memory: _Memory, q: Array) -> Place:
        return memory.anchors.place(q, *self._priors.natural(state))

    def _settle(self, state: State, memory: _Memory) -> Place:
        """Give the chain's own place, after adding an anchor there if tuning has none near it."""
        q = self._rest.position(state)
        if memory.place is None or not np.array_equal(memory.place.q, q):
            memory.place = self._place(state, memory, q)
        explores = self._priors.can_store and state.clock.is_exploring
        # A place that the pool cannot vouch for needs closer anchors.
        spacing = (
            SPACING if memory.place.log_z is not None or not memory.anchors.pool else SPACING / 2
        )
        if (
            explores
            and memory.place.distance > spacing
            and len(memory.anchors.items) < _MOST_ANCHORS
        ):
            self._add_anchor(state, memory)
            memory.place = self._place(state, memory, q)
        return memory.place

    def _prior_gain(
        self, state: State, moved: State, old: Place, new: Place, n_steps: int
    ) -> float:
        """Give the rise in the log prior of the state's labels, or exchange's stand-in for it."""
        memory = state.memory[Exchange]
        if (log_ratio := memory.anchors.log_ratio(old, new)) is None:
            return self._priors.exchange(state, moved, memory.n_cycles, n_steps)
        return float((new.natural - old.natural) @ self._priors.statistics(state)) - log_ratio

    def __call__(self, state: State) -> State:
        clock, memory = state.clock, state.memory[Exchange]
        if clock.is_approaching:
            return state
        n_moves = int(
            np.clip(_CYCLES_PER_DRAW // (memory.n_cycles + self._bridge_steps // 3), 1, 5)
        )
        if memory.anchors.pool and len(memory.anchors.items) >= _FEWEST_ANCHORS:
            n_moves = max(clock.n_cycles, n_moves)
        for _ in range(clock.share_of(n_moves)):
            state = self._update(state, memory)
        if not self._drag:
            return state
        if self._priors.can_store:
            for _ in range(_DRAGS):
                state = self._update_together(state, memory)
        elif clock.is_last_cycle and clock.every(2, offset=1):
            # Without stored draws, every drag needs an auxiliary run and a bridge.
            state = self._update_together(state, memory)
        return state

    def _update_together(self, state: State, memory: _Memory) -> State:
        """Move all the parameters and the labels at once."""
        assert self._drag is not None
        old, moved = self._settle(state, memory), self._drag.propose(state, memory.history)
        gain = self._drag.gain_given_labels(state, moved, self._rest)
        if not math.isfinite(gain):
            return state
        new = self._place(moved, memory, self._rest.position(moved))
        gain += self._prior_gain(state, moved, old, new, DRAG_STEPS)
        moved, correction = self._drag.follow(state, moved)
        if state.rng.random() >= acceptance(gain + correction):
            return state
        memory.place = new
        return moved

    def _update(self, state: State, memory: _Memory) -> State:
        """Propose across the mode of the nearest anchor's approximation."""
        rng, anchors, q = state.rng, memory.anchors, self._rest.position(state)
        old = self._settle(state, memory)
        # Plain random-walk steps keep the tails reachable.
        drift = memory.reach if rng.random() < 0.9 else 0.0
        spread = math.sqrt(drift * (2 - drift)) or 1 / math.sqrt(q.size)
        rest, energy = Conditional(self._rest, state), Conditional(self._priors.energy, state)
        here = rest.evaluate(q)
        first = anchors.items[old.anchor]
        noise = rng.standard_normal(q.size)
        score = energy.evaluate(first.origin).gradient
        proposal = q + first.root @ (
            drift * _white_slope(first, q, here.gradient + score) + spread * noise
        )
        there, moved, chance = rest.evaluate(proposal), self._rest.moved(state, proposal), 0.0
        if math.isfinite(there.logp):
            new = self._place(moved, memory, proposal)
            second = anchors.items[new.anchor]
            if second is not first:
                score = energy.evaluate(second.origin).gradient
            back = second.whitener @ (q - proposal) - drift * _white_slope(
                second, proposal, there.gradient + score
            )
            gain = there.logp - here.logp + first.log_scale - second.log_scale
            gain += float(noise @ noise - back @ back / spread**2) / 2
            gain += self._prior_gain(state, moved, old, new, self._bridge_steps)
            chance = acceptance(gain)
        memory.accepted = chance
        if state.clock.tuning and drift:
            memory.reach = min(drift * math.exp(0.05 * (chance - 0.55)), 1.8)
        if rng.random() >= chance:
            return state
        memory.place = new
        return rest.widened(there) or moved

    def routes(self) -> list[str]:
        way = (
            "stored draws of the prior, or else exchange"
            if self._priors.can_store
            else "the exchange algorithm"
        )
        return [f"{self.reading.names(self.reading.exchanged)}: Metropolis steps, by {way}"]

    def stat_types(self) -> dict[str, tuple[Any, list[int]]]:
        return {"exchange_acceptance": (np.float64, []), "exchange_cycles": (np.int64, [])}

    def stats(self, state: State) -> dict[str, Any]:
        memory = state.memory[Exchange]
        return {"exchange_acceptance": memory.accepted, "exchange_cycles": memory.n_cycles}


def _white_slope(anchor: Anchor, q: Array, gradient: Array) -> Array:
    """Give the way to the approximate mode, from the gradient of everything but log Z."""
    return (gradient - anchor.mean_score - anchor.information @ (q - anchor.origin)) @ anchor.root


def _is_near(variable: PottsVariable, old: State, new: State) -> bool:
    """Say whether no coupling and no entry of the field has moved far."""
    k = variable.spec.n_classes
    (before, field) = variable.prior_at(old)
    (after, new_field) = variable.prior_at(new)
    couplings = [
        np.multiply.outer(each.beta, 1 - affinities(each.costs, k)) for each in (before, after)
    ]
    finite = np.isfinite(field)
    field_is_near = np.abs(new_field[finite] - field[finite]).max() <= 0.25
    return bool(
        field_is_near
        and np.abs(np.subtract(*couplings)).max() <= 0.1 * critical_scale(variable.graph, k)
    )
