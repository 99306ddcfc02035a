"""The update of the parameters of a prior whose normaliser is unknown.

A Metropolis step needs only Z(θ') / Z(θ). Where the draws stored during tuning cover both points,
they give it. Elsewhere the exchange algorithm does (Murray, Ghahramani and MacKay, 2006): auxiliary
labels are drawn from the prior at θ' and bridged back to θ, and the normalisers cancel.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm

from pymc_potts.aliases import Array
from pymc_potts.bayes.density import NOT_FINITE, Conditional
from pymc_potts.bayes.gaussian import covariance_from, curvature, score_covariance
from pymc_potts.bayes.moves.anchors import SPACING, Anchor, Anchors, Place
from pymc_potts.bayes.moves.auxiliary import ExchangePriors
from pymc_potts.bayes.moves.base import Move, acceptance
from pymc_potts.bayes.moves.drag import DRAG_STEPS, Drag
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.kernels.target import Target, affinities
from pymc_potts.prior.interaction import critical_scale
from pymc_potts.prior.relaxation import run_length
from pymc_potts.progress import progress

_APPROACH_STEPS = 25  # on the first draw, with the labels at their start
_WEAKENING_STEPS = 12
_FIRST_RACES = 12  # A race times how soon auxiliary runs from different starts meet.
_DRAWS_BETWEEN_RACES = 10
_STORED = 48  # draws at each anchor
_FEWEST_ANCHORS, _MOST_ANCHORS = 64, 500
_CYCLES_PER_DRAW = 60
_DRAGS = 5  # in each cycle


@dataclass
class _Tuning:
    """One chain's tuning."""

    anchors: Anchors
    meeting_times: list[int] = field(default_factory=list)
    n_cycles: int = 0  # the length of an auxiliary run
    reach: float = 0.5  # the mean step of a proposal, as a multiple of the way to the mode
    place: Place | None = None  # the chain's place, cached until the anchors change
    accepted: float = 0.0
    history: list[Array] = field(default_factory=list)  # positions while tuning, for Drag


class Exchange(Move):
    """Samples the variables that β, the costs and the field depend on."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._priors = ExchangePriors(reading)
        self._density = reading.density(reading.exchanged)  # It lacks these priors' own terms.
        # The noise of a bridge grows with the number of parameters.
        self._bridge_steps = min(3 * (self._density.size - 1), 64)
        self._drag = Drag(reading) if Drag.applies(reading) else None

    @staticmethod
    def applies(reading: Reading) -> bool:
        return bool(reading.exchanged)

    def _targets(self, state: State) -> list[Target]:
        """Give the priors at a state, or raise if they or their gradient are not finite."""
        targets, q = self._priors.targets(state), self._density.position(state)
        if targets is None or not np.isfinite(self._score(state, q)).all():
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
        """Build an anchor from draws of the prior at the state's parameters."""
        priors, q, targets = self._priors, self._density.position(state), self._targets(state)
        auxiliary, scores, draws = priors.fork(state), np.empty((n_draws, q.size)), []
        priors.advance(auxiliary, targets, n_cycles)
        for score in scores:
            priors.advance(auxiliary, targets, math.ceil(n_cycles / 4))
            score[:] = self._score(auxiliary, q)
            draws.append(priors.statistics(auxiliary))
        information = score_covariance(scores) + damping
        precision = information + curvature(Conditional(self._density, state), q)
        root = np.linalg.cholesky(covariance_from(precision))
        natural, _ = priors.natural(state)
        return Anchor(
            origin=q,
            mean_score=scores.mean(axis=0),
            information=information,
            root=root,
            whitener=np.linalg.inv(root),
            log_scale=float(np.log(root.diagonal()).sum()),
            natural=natural,
            draws=np.array(draws),
            leaders=priors.leaders(auxiliary),
        )

    def _approach(self, state: State) -> State:
        """Take a bounded Newton step with no Metropolis test, since exchange is slow from afar.

        A prior in its ordered phase has almost no Fisher information, so at first the step is
        damped by the information of independent labels.
        """
        q, conditional = self._density.position(state), Conditional(self._density, state)
        self._targets(state)  # This raises if the prior is not finite.
        scores = np.array([self._score(self._priors.scrambled(state), q) for _ in range(8)])
        damping = state.clock.damping * score_covariance(scores)
        anchor = self._anchor(state, n_cycles=4, n_draws=12, damping=damping)
        slope = _white_slope(anchor, q, conditional.evaluate(q).gradient + self._score(state, q))
        move = 0.5 * anchor.root @ (slope + state.rng.standard_normal(q.size))
        for _ in range(40):
            moved = self._density.moved(state, q + move)
            is_possible = np.isfinite(conditional.evaluate(q + move).logp)
            if is_possible and all(_is_near(potts, state, moved) for potts in self._priors.potts):
                return moved
            move /= 2
        return state

    def _weakened(self, state: State) -> State:
        """Move the parameters towards those that fit independent labels.

        From a start in the ordered phase, short auxiliary runs would hardly pull them back.
        """
        for _ in range(_WEAKENING_STEPS):
            state = self._approach(self._priors.scrambled(state))._replace(chains=state.chains)
        return state

    def prepare(self, state: State) -> State:
        """Keep the auxiliary runs long enough and, while tuning, place anchors."""
        clock = state.clock
        memory = state.memory.setdefault(Exchange, _Tuning(Anchors(self._priors.n_sites)))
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
            n_draws = min(64 + 24 * self._density.size, 1000)
            memory.anchors.add(self._anchor(state, memory.n_cycles, n_draws))
        return state

    def _race(self, state: State, memory: _Tuning, refits: bool) -> None:
        """Set the length of auxiliary runs. This goes on after tuning, to catch trapped runs."""
        targets, times = self._targets(state), memory.meeting_times
        if refits:  # The earliest times were measured before the chain reached the posterior.
            del times[: max(len(times) // 2 - _FIRST_RACES // 2, 0)]
        with progress("Timing auxiliary runs") as report:
            for number in range(max(_FIRST_RACES - len(times), 1)):
                report(f"run {number + 1}")
                times.append(self._priors.race(state, targets))
        memory.n_cycles = run_length(times)

    def _add_anchor(self, state: State, memory: _Tuning) -> None:
        memory.anchors.add(self._anchor(state, memory.n_cycles, _STORED))
        memory.place = None

    def _place(self, state: State, memory: _Tuning, q: Array) -> Place:
        return memory.anchors.place(q, *self._priors.natural(state))

    def _current_place(self, state: State, memory: _Tuning) -> Place:
        """Give the chain's own place, after adding an anchor there if tuning has none near it."""
        q = self._density.position(state)
        if memory.place is None or not np.array_equal(memory.place.q, q):
            memory.place = self._place(state, memory, q)
        if not (self._priors.can_store and state.clock.is_exploring):
            return memory.place
        # A place at which the pool cannot estimate log Z needs closer anchors.
        is_uncovered = memory.anchors.pool and memory.place.log_z is None
        spacing = SPACING / 2 if is_uncovered else SPACING
        if memory.place.distance > spacing and len(memory.anchors.items) < _MOST_ANCHORS:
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
        cycles_per_move = memory.n_cycles + self._bridge_steps // 3
        n_moves = int(np.clip(_CYCLES_PER_DRAW // cycles_per_move, 1, 5))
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

    def _update_together(self, state: State, memory: _Tuning) -> State:
        """Move all the parameters and the labels at once."""
        assert self._drag is not None
        old, moved = self._current_place(state, memory), self._drag.propose(state, memory.history)
        gain = self._drag.gain_given_labels(state, moved, self._density)
        if not math.isfinite(gain):
            return state
        new = self._place(moved, memory, self._density.position(moved))
        gain += self._prior_gain(state, moved, old, new, DRAG_STEPS)
        moved, correction = self._drag.follow(state, moved)
        if state.rng.random() >= acceptance(gain + correction):
            return state
        memory.place = new
        return moved

    def _update(self, state: State, memory: _Tuning) -> State:
        """Do a Metropolis-Hastings step towards or across the nearest anchor's approximate mode."""
        rng, anchors, q = state.rng, memory.anchors, self._density.position(state)
        old = self._current_place(state, memory)
        if rng.random() < 0.9:
            drift = memory.reach
            spread = math.sqrt(drift * (2 - drift))
        else:  # Plain random-walk steps keep the tails reachable.
            drift = 0.0
            spread = 1 / math.sqrt(q.size)
        conditional = Conditional(self._density, state)
        energy = Conditional(self._priors.energy, state)

        current, old_anchor = conditional.evaluate(q), anchors.items[old.anchor]
        noise = rng.standard_normal(q.size)
        score = energy.evaluate(old_anchor.origin).gradient
        slope = _white_slope(old_anchor, q, current.gradient + score)
        proposal = q + old_anchor.root @ (drift * slope + spread * noise)
        proposed, moved = conditional.evaluate(proposal), self._density.moved(state, proposal)

        chance = 0.0
        if math.isfinite(proposed.logp):
            new = self._place(moved, memory, proposal)
            new_anchor = anchors.items[new.anchor]
            if new_anchor is not old_anchor:
                score = energy.evaluate(new_anchor.origin).gradient
            slope = _white_slope(new_anchor, proposal, proposed.gradient + score)
            back = new_anchor.whitener @ (q - proposal) - drift * slope
            gain = proposed.logp - current.logp + old_anchor.log_scale - new_anchor.log_scale
            gain += float(noise @ noise - back @ back / spread**2) / 2
            gain += self._prior_gain(state, moved, old, new, self._bridge_steps)
            chance = acceptance(gain)
        memory.accepted = chance
        if state.clock.tuning and drift:
            memory.reach = min(drift * math.exp(0.05 * (chance - 0.55)), 1.8)
        if rng.random() >= chance:
            return state
        memory.place = new
        return conditional.widened(proposed) or moved

    def routes(self) -> list[str]:
        way = "the exchange algorithm"
        if self._priors.can_store:
            way = "stored draws of the prior, or else exchange"
        return [f"{self.reading.names(self.reading.exchanged)}: Metropolis steps, by {way}"]

    def stat_types(self) -> dict[str, tuple[Any, list[int]]]:
        return {"exchange_acceptance": (np.float64, []), "exchange_cycles": (np.int64, [])}

    def stats(self, state: State) -> dict[str, Any]:
        memory = state.memory[Exchange]
        return {"exchange_acceptance": memory.accepted, "exchange_cycles": memory.n_cycles}


def _white_slope(anchor: Anchor, q: Array, gradient: Array) -> Array:
    """Give the whitened Newton step to the mode, from the gradient of everything but log Z."""
    return (gradient - anchor.mean_score - anchor.information @ (q - anchor.origin)) @ anchor.root


def _is_near(variable: PottsVariable, old: State, new: State) -> bool:
    """Say whether no coupling and no entry of the field has moved far."""
    k = variable.spec.n_classes
    before, field = variable.prior_at(old)
    after, new_field = variable.prior_at(new)
    old_couplings = np.multiply.outer(before.beta, 1 - affinities(before.costs, k))
    new_couplings = np.multiply.outer(after.beta, 1 - affinities(after.costs, k))
    finite = np.isfinite(field)
    field_is_near = np.abs(new_field[finite] - field[finite]).max() <= 0.25
    largest_change = np.abs(new_couplings - old_couplings).max()
    return bool(field_is_near and largest_change <= 0.1 * critical_scale(variable.graph, k))
