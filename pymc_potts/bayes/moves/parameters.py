"""Updates of the continuous parameters: PyMC's NUTS, and a far cheaper move between draws."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm

from pymc_potts.aliases import Array
from pymc_potts.bayes.compat import Nuts
from pymc_potts.bayes.density import NOT_FINITE, Conditional, Evaluation
from pymc_potts.bayes.gaps import Gaps, InGaps, log_gaps, narrow_gaps
from pymc_potts.bayes.gaussian import (
    LARGEST_DENSE,
    covariance_from,
    curvature,
    probed_variances,
    score_covariance,
)
from pymc_potts.bayes.moves.base import Move, acceptance
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State
from pymc_potts.bayes.warmup import Clock
from pymc_potts.jit import kernel

_SUFFICIENT_REACH = 1.3  # Reflections that reach this far mix well with only occasional NUTS.
_LONGEST_REACH = 1.9
# A draw without NUTS repeats the statistics of the last one, except for these.
_NO_TRAJECTORY = {
    "tree_size": 0,
    "depth": 0,
    "diverging": False,
    "reached_max_treedepth": False,
    "warning": None,
}


@dataclass
class _Tuning:
    """One chain's tuning."""

    gaps: Gaps | None = None  # the gaps of ordered variables that get softplus coordinates
    reach: float = 1.0  # the mean step of a reflection, as a multiple of the way to the mode
    # This is the Cholesky factor of the metric, or empty if the metric is diagonal.
    root: Array = field(default_factory=lambda: np.empty((0, 0)))
    nuts: dict[str, Any] = field(default_factory=dict)
    gradients: list[Array] = field(default_factory=list)
    secants: list[tuple[Array, Array]] = field(default_factory=list)
    stats: dict[str, Any] = field(default_factory=dict)


class Parameters(Move):
    """Samples a density that changes with the labels.

    The metric is the inverse covariance of the gradient. That measures the spread given the
    labels, which these moves face, and not the much wider marginal one.
    """

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._density = reading.smooth_density
        self._log_gaps = log_gaps(reading) if self._density.size <= LARGEST_DENSE else []
        self._nuts = Nuts(reading.model, reading.smooth, reading.nuts_options)

    @staticmethod
    def applies(reading: Reading) -> bool:
        return bool(reading.smooth)

    def prepare(self, state: State) -> State:
        """Set the metric from the gradients so far or, while they still drift, the curvature."""
        clock = state.clock
        if clock.is_first_draw or clock.refits:
            memory = state.memory.setdefault(Parameters, _Tuning())
            self._choose_gaps(state, memory)
            covariance = self._metric(state, memory, from_curvature=not clock.ends_window)
            if covariance.ndim == 2:
                memory.root = np.linalg.cholesky(covariance)
            memory.nuts = self._nuts.fresh(state.point, covariance)
            memory.gradients, memory.secants = [], []
        return state

    def _conditional(self, state: State) -> Conditional:
        gaps = state.memory[Parameters].gaps
        return InGaps(self._density, state, gaps) if gaps else Conditional(self._density, state)

    def _position(self, state: State) -> Array:
        gaps, q = state.memory[Parameters].gaps, self._density.position(state)
        return gaps.coordinates(q) if gaps else q

    def _moved(self, state: State, q: Array) -> State:
        gaps = state.memory[Parameters].gaps
        return self._density.moved(state, gaps.position(q) if gaps else q)

    def _choose_gaps(self, state: State, memory: _Tuning) -> None:
        """Change coordinates if another gap has come near 0. Earlier gradients are then useless."""
        q = self._density.position(state)
        gaps = narrow_gaps(Conditional(self._density, state), q, self._log_gaps)
        known = set(memory.gaps.indices if memory.gaps else ())
        is_first_fit = state.clock.is_first_draw or state.clock.starts_adaptation
        if is_first_fit or set(gaps.indices) - known:
            memory.gaps = gaps if gaps.indices.size else None
            memory.gradients, memory.secants = [], []

    def _metric(self, state: State, memory: _Tuning, from_curvature: bool) -> Array:
        """Estimate the covariance given the labels, leaving out the window's first quarter."""
        q = self._position(state)
        scores = np.array(memory.gradients[len(memory.gradients) // 4 :])
        secants: Array = np.array(memory.secants[len(memory.secants) // 4 :])
        if q.size > LARGEST_DENSE:
            if from_curvature or len(scores) <= 4:
                return probed_variances(self._conditional(state), q)
            information = scores.var(axis=0)
            return 1 / np.where(information > 0, information, 1)
        # Few gradients show no correlations, and class statistics make the curvature cheap.
        from_curvature |= self.reading.is_collapsed and len(scores) < 8 * q.size
        if from_curvature or len(scores) <= 4 or not scores.var(axis=0).all():
            return covariance_from(curvature(self._conditional(state), q))
        if len(secants) > 10 * q.size:
            return covariance_from(_secant_curvature(secants))
        return covariance_from(score_covariance(scores))

    def __call__(self, state: State) -> State:
        clock, memory = state.clock, state.memory[Parameters]
        q = self._position(state)
        conditional = self._conditional(state)
        current = conditional.evaluate(q)
        if wider := conditional.widened(current):  # Another step has moved β.
            return self(wider)
        if not (math.isfinite(current.logp) and np.isfinite(current.gradient).all()):
            values = state.values(list(self._density.slices))
            raise pm.exceptions.SamplingError(
                f"The model's density or its gradient is not finite at {values}. {NOT_FINITE}"
            )
        if clock.tuning:
            memory.gradients.append(current.gradient)
        can_reflect = memory.root.size > 0
        if can_reflect and not (clock.is_last_cycle and _needs_trajectory(clock, memory)):
            return self._reflection(state, conditional, q, current)
        if can_reflect and clock.tuning and clock.is_only_cycle:
            # A reflection is tried as well, so that tuning learns whether reflections suffice.
            state = self._reflection(state, conditional, q, current)
            conditional, q = self._conditional(state), self._position(state)
        return self._trajectory(state, conditional, q)

    def _trajectory(self, state: State, conditional: Conditional, q: Array) -> State:
        """Do one NUTS transition. One that lands outside a window is done again in a wider one."""
        memory, map_info = state.memory[Parameters], self._density.map_info
        end, tuning, stats = self._nuts.transition(
            memory.nuts, conditional, q, map_info, state.clock.tuning, state.rng
        )
        if self._density.tables and (wider := conditional.widened(conditional.evaluate(end))):
            return self._trajectory(wider, self._conditional(wider), q)
        memory.nuts, memory.stats = tuning, stats
        return self._moved(state, end)

    def _reflection(
        self, state: State, conditional: Conditional, q: Array, current: Evaluation
    ) -> State:
        """Propose a point across the mode of a normal approximation, at a cost of two gradients.

        This overrelaxation undoes some of the correlation between the labels and the parameters.
        Where the approximation is poor, tuning shortens the move to a Langevin step.
        """
        memory, tuning = state.memory[Parameters], state.clock.tuning
        memory.stats = memory.stats | _NO_TRAJECTORY
        noise = state.rng.standard_normal(q.size)
        proposal = _propose(q, current.gradient, noise, memory.root, memory.reach)
        proposed = conditional.evaluate(proposal)
        reversal = _reversal(current.gradient, proposed.gradient, noise, memory.root, memory.reach)
        chance = acceptance(proposed.logp - current.logp + reversal)
        if tuning:
            memory.reach = min(memory.reach * math.exp(0.03 * (chance - 0.78)), _LONGEST_REACH)
        if state.rng.random() >= chance:
            return state
        if wider := conditional.widened(proposed):
            return wider
        if tuning:
            memory.secants.append((proposal - q, current.gradient - proposed.gradient))
        return self._moved(state, proposal)

    def routes(self) -> list[str]:
        source = "class statistics" if self.reading.is_collapsed else "the model's own density"
        return [f"{self.reading.names(self.reading.smooth)}: NUTS, from {source}"]

    def stat_types(self) -> dict[str, tuple[Any, list[int]]]:
        return Nuts.stats

    def stats(self, state: State) -> dict[str, Any]:
        return state.memory[Parameters].stats


def _needs_trajectory(clock: Clock, memory: _Tuning) -> bool:
    """Run NUTS on every draw while reflections mix poorly, and otherwise enough to tune it."""
    if memory.reach <= _SUFFICIENT_REACH or clock.is_final_tuning:
        return True
    return clock.every(3 if clock.tuning else 12)


def _secant_curvature(secants: Array) -> Array:
    """Estimate the mean curvature by regressing changes in the gradient on the moves.

    The covariance of the gradients has the same expectation, but far more noise.
    """
    moves, changes = secants[:, 0], secants[:, 1]
    scale = moves.std(axis=0)
    slopes = np.linalg.lstsq(moves / scale, changes)[0] / scale[:, None]
    return (slopes + slopes.T) / 2


@kernel
def _propose(q: Array, gradient: Array, noise: Array, root: Array, reach: float) -> Array:
    """Move ``reach`` times the way to the mode, with the noise that keeps a normal invariant."""
    white = reach * _whitened(gradient, root) + math.sqrt(reach * (2 - reach)) * noise
    result = q.copy()
    for row in range(q.size):
        for column in range(row + 1):
            result[row] += root[row, column] * white[column]
    return result


@kernel
def _reversal(old: Array, new: Array, noise: Array, root: Array, reach: float) -> float:
    """Give the log ratio of the backward to the forward proposal density."""
    back = noise + math.sqrt(reach / (2 - reach)) * _whitened(old + new, root)
    return (noise * noise - back * back).sum() / 2


@kernel
def _whitened(gradient: Array, root: Array) -> Array:
    result = np.zeros(gradient.size)
    for row in range(gradient.size):
        for column in range(row + 1):
            result[column] += root[row, column] * gradient[row]
    return result
