"""The update of the parameters of a prior whose normaliser is unknown.

A Metropolis step needs only Z(θ') / Z(θ). Where the draws stored during tuning cover both points,
they give it. Elsewhere the exchange algorithm does (Murray, Ghahramani and MacKay, 2006): auxiliary
labels are drawn from the prior at θ' and bridged back to θ, and the normalisers cancel.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm

from pymc_potts.aliases import Array
from pymc_potts.bayes.density import NOT_FINITE, Conditional, Density
from pymc_potts.bayes.gaussian import covariance_from, curvature, score_covariance
from pymc_potts.bayes.moves.anchors import SPACING, Anchor, Anchors
from pymc_potts.bayes.moves.auxiliary import ExchangePriors
from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.moves.drag import bind_drag, can_drag
from pymc_potts.bayes.moves.weights import bind_axis_step, find_axes, has_class_weights, has_emptied
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import name_of
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call, Repeated, callback, in_order
from pymc_potts.kernels.cycle import exchange
from pymc_potts.kernels.cycle.vectors import copy_values, if_changed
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
_CYCLES_PER_DRAW = 60  # of auxiliary runs, or their cost in bridges
_AXIS_STEPS = 4  # for each step of all the parameters that those cycles allow
_BRIDGE_STEPS_PER_CYCLE = 10  # These cost about as much as one such cycle.
_BRIDGE_STEPS_PER_VALUE, _LONGEST_BRIDGE = 8, 128


@dataclass
class _Tuning:
    """One chain's tuning."""

    anchors: Anchors = field(default_factory=Anchors)
    meeting_times: list[int] = field(default_factory=list)
    n_cycles: int = 0  # the length of an auxiliary run
    # This is the mean step of a proposal, as a multiple of the way to the mode.
    reach: Array = field(default_factory=lambda: np.full(1, 0.5))
    history: Array | None = None  # positions while tuning, from which drags are proposed
    axes: Array | None = None  # along which one β or one class weight changes


class _Updates:
    """The compiled steps and drags."""

    def __init__(
        self,
        reading: Reading,
        priors: ExchangePriors,
        density: Density,
        add_anchor: Callable[[State], None],
        workspace: Workspace,
    ) -> None:
        self.workspace, self._priors = workspace, priors
        self._chances: list[Call] = []
        self._auxiliary_runs: list[Repeated] = []
        self._position = density.bind(workspace).position
        self._old_position, anchors = np.zeros(workspace.position.size), Anchors()
        self._place, self._new_place = np.zeros((2, exchange.NATURAL + priors.n_natural))
        natural, favourites = self._new_place[exchange.NATURAL :], np.zeros(len(priors.potts), int)
        self._find_natural = priors.bind_natural(workspace, natural, favourites)
        self._locate = exchange.locate(
            self._new_place,
            self._position,
            favourites,
            anchors.stacked,
            anchors.pool,
            priors.n_sites,
        )
        self._placed_at = np.full(density.size, np.nan)  # the position whose place is current
        self._keep_place = in_order(
            copy_values(self._place, self._new_place), copy_values(self._placed_at, self._position)
        )
        relocate = in_order(self._find_natural, self._locate, self._keep_place)
        find_place = if_changed(self._position, self._placed_at, relocate)
        adding = in_order(callback(lambda: add_anchor(workspace.state())), find_place)
        self._if_far = exchange.if_far(self._place, math.inf, math.inf, adding)
        settle = in_order(find_place, self._if_far)

        self.last_chance, self._scored = np.zeros(1), np.full(1, -1)
        self.step = exchange.step(
            density=density.bind(workspace),
            energy=priors.energy.bind(workspace),
            scored=self._scored,
            labels_change=any(potts.is_sampled for potts in priors.potts),
            proposal=self._proposal(_bridge_steps(density)),
            anchors=anchors.stacked,
            reach=np.zeros(1),
            is_tuning=False,
            last_chance=self.last_chance,
            seed=workspace.seed,
            scratch=np.zeros((4, density.size)),
        )
        self.drag = None
        if can_drag(reading):
            self.drag = bind_drag(reading, self._proposal(_bridge_steps(density)), workspace)
        self.axis_step, (potts, *others) = None, priors.potts
        if has_class_weights(potts) and not (others or reading.tables):
            proposal = self._proposal(_BRIDGE_STEPS_PER_VALUE)
            self.axis_step = bind_axis_step(potts, density, proposal, workspace)
        self.steps = Repeated(in_order(settle, self.step))
        self.axis_steps = Repeated(in_order(settle, self.axis_step))
        self.drags = Repeated(in_order(settle, self.drag))

    def _proposal(self, n_bridge_steps: int) -> exchange.Proposal:
        workspace, priors = self.workspace, self._priors
        by_exchange, runs = priors.bind_exchange(workspace, self._old_position, n_bridge_steps)
        statistics = np.zeros(priors.n_natural)
        count = priors.bind_statistics(workspace, statistics)
        gain, places = np.zeros(1), (self._place, self._new_place)
        chance = exchange.chance_with_prior(
            gain, *places, np.empty((0, 0)), count, statistics, by_exchange, workspace.seed
        )
        self._chances.append(chance)
        self._auxiliary_runs += runs
        return exchange.Proposal(
            position=workspace.position,
            old_position=self._old_position,
            place=self._place,
            new_place=self._new_place,
            locate=in_order(self._find_natural, self._locate),
            gain=gain,
            chance=chance,
            keep_place=self._keep_place,
        )

    def natural(self, state: State) -> Array:
        """Give the natural parameters at a state. The workspace moves to its point."""
        self.workspace.set_point(state.point)
        self._find_natural()
        return self._new_place[exchange.NATURAL :].copy()

    def use(self, memory: _Tuning, may_add_anchors: bool) -> None:
        """Take a chain's tuning."""
        anchors = memory.anchors
        self._locate.update(anchors=anchors.stacked, pool=anchors.pool)
        self.step.update(anchors=anchors.stacked, reach=memory.reach)
        self._placed_at.fill(np.nan)
        self._scored.fill(-1)
        for chance in self._chances:
            chance.update(covariance=anchors.pool.covariance)
        for run in self._auxiliary_runs:
            run.spread(memory.n_cycles)
        if self.drag:
            self.drag.update(history=memory.history)
        if self.axis_step:
            self.axis_step.update(axes=memory.axes)
        # A place at which the pool cannot estimate log Z needs closer anchors.
        spacing = SPACING if may_add_anchors and len(anchors.items) < _MOST_ANCHORS else math.inf
        uncovered_spacing = spacing / 2 if anchors.has_pool else spacing
        self._if_far.update(spacing=spacing, uncovered_spacing=uncovered_spacing)


class Exchange(Move):
    """Samples the variables that β, the costs and the field depend on."""

    bound: _Updates

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._priors = ExchangePriors(reading)
        self._density = reading.exchanged_density

    @staticmethod
    def applies(reading: Reading) -> bool:
        return bool(reading.exchanged)

    def bind(self, workspace: Workspace) -> Call:
        def add_anchor(state: State) -> None:
            memory = state.memory[Exchange]
            memory.anchors.add(self._anchor(state, memory.n_cycles, _STORED))
            self.bound.use(memory, may_add_anchors=True)

        self.bound = _Updates(self.reading, self._priors, self._density, add_anchor, workspace)
        return in_order(self.bound.steps.call, self.bound.axis_steps.call, self.bound.drags.call)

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
        return Conditional(self._priors.energy, state)(q)[1]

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
        return Anchor(
            origin=q,
            mean_score=scores.mean(axis=0),
            information=information,
            root=root,
            whitener=np.linalg.inv(root),
            log_scale=float(np.log(root.diagonal()).sum()),
            natural=self.bound.natural(state),
            draws=np.array(draws),
            leaders=np.array(priors.leaders(auxiliary), int),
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
        slope = (conditional(q)[1] + self._score(state, q) - anchor.mean_score) @ anchor.root
        move = 0.5 * anchor.root @ (slope + state.rng.standard_normal(q.size))
        for _ in range(40):
            moved = self._density.moved(state, q + move)
            is_possible = np.isfinite(conditional(q + move)[0])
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
        clock, updates = state.clock, self.bound
        if Exchange not in state.memory:
            state.memory[Exchange] = _Tuning()
        updates.last_chance[0] = 0.0
        if not clock.is_approaching:
            self._adapt(state, state.memory[Exchange])
            self._plan(state, state.memory[Exchange])
            return state
        updates.steps.spread(0)
        updates.axis_steps.spread(0)
        updates.drags.spread(0)
        if not clock.is_first_draw:
            return self._approach(state)
        state = self._weakened(state)
        for _ in range(_APPROACH_STEPS):
            state = self._approach(state)
        return state

    def _adapt(self, state: State, memory: _Tuning) -> None:
        """Keep the auxiliary runs long enough and, while tuning, place anchors."""
        clock, reading = state.clock, self.reading
        if self.bound.drag and (clock.tuning or memory.history is None):
            values = [state.point[name_of(value)] for value in reading.exchanged + reading.smooth]
            position = np.concatenate(values, axis=None, dtype=float)[None]
            memory.history = np.vstack(
                [position[:0] if memory.history is None else memory.history, position]
            )
        if self.bound.axis_step and clock.refits:
            memory.axes = find_axes(self._priors.potts[0], self._density, state)
        if clock.refits or clock.every(_DRAWS_BETWEEN_RACES):
            self._race(state, memory, clock.refits)
        if self._priors.can_store:
            has_few_anchors = len(memory.anchors.items) < _FEWEST_ANCHORS
            if clock.starts_adaptation or (clock.is_exploring and has_few_anchors):
                memory.anchors.add(self._anchor(state, memory.n_cycles, _STORED))
            if clock.ends_window:
                memory.anchors.build_pool()
        elif clock.refits:
            n_draws = min(64 + 24 * self._density.size, 1000)
            memory.anchors = Anchors()
            memory.anchors.add(self._anchor(state, memory.n_cycles, n_draws))

    def _plan(self, state: State, memory: _Tuning) -> None:
        """Choose how many steps and drags this draw gets."""
        clock, updates, can_store = state.clock, self.bound, self._priors.can_store
        n_turns = updates.workspace.n_cycles
        cycles_per_step = memory.n_cycles + _bridge_steps(self._density) // _BRIDGE_STEPS_PER_CYCLE
        n_steps = min(max(_CYCLES_PER_DRAW // cycles_per_step, 1), 5)
        if updates.axis_step:
            has_ordered = (memory.anchors.stacked.leaders >= 0).any()
            is_far_from_normal = has_emptied(self.reading, state) or has_ordered
            updates.axis_steps.spread(_AXIS_STEPS * n_steps if is_far_from_normal else 0, n_turns)
        if memory.anchors.has_pool and len(memory.anchors.items) >= _FEWEST_ANCHORS:
            n_steps = max(n_turns, n_steps)
        # Without stored draws, every drag needs an auxiliary run and a bridge.
        n_drags = n_turns if can_store else clock.every(2, offset=1)
        updates.steps.spread(n_steps, n_turns)
        updates.drags.spread(n_drags if updates.drag else 0, n_turns)
        updates.step.update(is_tuning=clock.tuning)
        updates.use(memory, may_add_anchors=can_store and clock.is_exploring)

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

    def routes(self) -> list[str]:
        way = "the exchange algorithm"
        if self._priors.can_store:
            way = "stored draws of the prior, or else exchange"
        return [f"{self.reading.names(self.reading.exchanged)}: Metropolis steps, by {way}"]

    def stat_types(self) -> dict[str, tuple[Any, list[int]]]:
        return {"exchange_acceptance": (np.float64, []), "exchange_cycles": (np.int64, [])}

    def stats(self, state: State) -> dict[str, Any]:
        chance, n_cycles = self.bound.last_chance[0], state.memory[Exchange].n_cycles
        return {"exchange_acceptance": chance, "exchange_cycles": n_cycles}


def _bridge_steps(density: Density) -> int:
    """Choose the length of a bridge, whose noise grows with the number of parameters."""
    return min(_BRIDGE_STEPS_PER_VALUE * (density.size - 1), _LONGEST_BRIDGE)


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
