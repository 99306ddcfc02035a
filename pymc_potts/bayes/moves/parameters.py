"""Updates of the continuous parameters: NUTS, and a far cheaper reflection between trajectories."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.step_sizes import DualAverageAdaptation

from pymc_potts.aliases import Array
from pymc_potts.bayes.density import NOT_FINITE, Conditional, Density
from pymc_potts.bayes.gaps import in_gaps, log_gaps, narrow_gaps
from pymc_potts.bayes.gaussian import (
    LARGEST_DENSE,
    covariance_from,
    curvature,
    probed_variances,
    score_covariance,
)
from pymc_potts.bayes.hierarchy import conditional_root, lowest_level
from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.moves.weights import has_class_weights, has_emptied
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State
from pymc_potts.bayes.warmup import Clock
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call, Repeated, callback, in_order
from pymc_potts.kernels.cycle import nuts
from pymc_potts.kernels.cycle.density import Gaps, evaluate_current
from pymc_potts.kernels.cycle.metric import fit_metric
from pymc_potts.kernels.cycle.reflection import reflect

_SUFFICIENT_REACH = 1.3  # Reflections that reach this far mix well with only occasional NUTS.
_CYCLES_PER_TRAJECTORY = 5  # in a draw that has any
_EARLY_TRAJECTORIES = 200  # This many under each metric are kept to ``early_max_treedepth``.
_MOST_FITTED_IN_A_CYCLE = 40  # values, each of which costs a few gradients
_NO_GAPS = Gaps(np.empty(0, int), np.empty(0))
_STAT_TYPES = {
    "depth": np.int64,
    "step_size": np.float64,
    "step_size_bar": np.float64,
    "mean_tree_accept": np.float64,
    "tree_size": np.float64,
    "diverging": bool,
    "divergences": int,
    "max_energy_error": np.float64,
    "reached_max_treedepth": bool,
}
# A draw without NUTS repeats the statistics of the last one, except for these.
_NO_TRAJECTORY = {"tree_size": 0, "depth": 0, "diverging": False, "reached_max_treedepth": False}


@dataclass(frozen=True)
class NutsOptions:
    """The options of ``pymc.NUTS`` that apply here, under the same names."""

    target_accept: float = 0.8
    max_treedepth: int = 10
    early_max_treedepth: int = 8
    Emax: float = 1000.0
    step_scale: float = 0.5
    adapt_step_size: bool = True
    gamma: float = 0.05
    k: float = 0.75
    t0: int = 10

    def untuned(self, n_values: int) -> DualAverageAdaptation:
        """Start to adapt the step size."""
        first_step = self.step_scale / n_values**0.25
        return DualAverageAdaptation(first_step, self.target_accept, self.gamma, self.k, self.t0)


@dataclass
class _Tuning:
    """One chain's tuning."""

    step_size: DualAverageAdaptation
    gaps: Gaps = _NO_GAPS  # the gaps of ordered variables that get softplus coordinates
    reach: Array = field(default_factory=lambda: np.ones(1))  # of a reflection
    # This is the Cholesky factor of the metric, or one row of deviations if that is diagonal.
    root: Array = field(default_factory=lambda: np.empty((0, 0)))
    origin: Array | None = None  # from which a cycle may fit its own metric
    # These two serve the reflection of a hierarchy's lowest level.
    lowest_root: Array = field(default_factory=lambda: np.empty((0, 0)))
    lowest_reach: Array = field(default_factory=lambda: np.ones(1))
    n_trajectories: int = 0  # under the current metric
    gradients: list[Array] = field(default_factory=list)
    secants: list[Array] = field(default_factory=list)
    stats: dict[str, Any] = field(default_factory=lambda: dict.fromkeys(_STAT_TYPES, 0))


class _Updates:
    """The compiled updates, and what they record during a draw."""

    def __init__(
        self, density: Density, options: NutsOptions, workspace: Workspace, may_follow_labels: bool
    ) -> None:
        self.workspace, size = workspace, density.size
        self.density, self.gap_calls = in_gaps(density.bind(workspace), _NO_GAPS)
        self.gradients, self.n_gradients = np.zeros((1, size)), np.zeros(1, int)
        self.secants, self.n_secants = np.zeros((2, 2, size)), np.zeros(1, int)
        self.stats = np.zeros(nuts.N_STATS)

        def refuse() -> None:
            values = workspace.state().values(list(density.slices))
            raise pm.exceptions.SamplingError(
                f"The model's density or its gradient is not finite at {values}. {NOT_FINITE}"
            )

        self.evaluation = evaluate_current(
            self.density, callback(refuse), self.gradients, self.n_gradients
        )
        reflection = partial(
            reflect,
            density=self.density,
            root=np.ones((1, size)),
            reach=np.ones(1),
            is_tuning=False,
            secants=self.secants,
            n_secants=self.n_secants,
            seed=workspace.seed,
            scratch=np.zeros((5, 1 + size)),
        )
        self.reflection, self.lowest_reflection = reflection(), reflection()
        self.lowest_reflections = Repeated(self.lowest_reflection)
        self.trajectory = trajectory = nuts.transition(
            density=self.density,
            root=np.ones((1, size)),
            step_size=0.0,
            max_depth=0,
            max_error=float(options.Emax),
            tree=nuts.Tree.blank(size, max(options.max_treedepth, options.early_max_treedepth)),
            stats=self.stats,
            seed=workspace.seed,
        )
        if density.tables:
            trajectory = nuts.within_windows(self.density, trajectory, np.zeros(size))
        self.reflections, self.trajectories = Repeated(self.reflection), Repeated(trajectory)
        self.metric_fit, self.metric_fits = None, Repeated(in_order())
        if may_follow_labels:
            root, precision = np.zeros((2, size, size))
            origin, scratch = np.zeros(size), np.zeros((4, size))
            self.metric_fit = fit_metric(self.density, root, origin, precision, scratch)
            self.metric_fits = Repeated(self.metric_fit)
        self.cycle = in_order(
            self.evaluation,
            self.metric_fits.call,
            self.reflections.call,
            self.lowest_reflections.call,
            self.trajectories.call,
        )

    def use_gaps(self, gaps: Gaps) -> None:
        """Change the coordinates."""
        for call in self.gap_calls:
            call.update(gaps=gaps)

    def clear(self) -> None:
        """Forget the last draw's records, and make room for each cycle's."""
        self.n_gradients[0] = self.n_secants[0] = 0
        self.stats.fill(0)
        n_cycles, size = self.workspace.n_cycles, self.density.position.size
        if len(self.gradients) < n_cycles:
            self.gradients = np.zeros((n_cycles, size))
            self.secants = np.zeros((2 * n_cycles, 2, size))
            self.evaluation.update(gradients=self.gradients)
            self.reflection.update(secants=self.secants)
            self.lowest_reflection.update(secants=self.secants)

    def position_at(self, state: State) -> Array:
        """Hold everything else at a state for :meth:`evaluate`, and give that state's position."""
        self.workspace.load(state)
        self.density.refresh()
        return self.density.position.copy()

    def evaluate(self, position: Array) -> tuple[float, Array]:
        """Give the log density and its gradient, in the coordinates that the updates use."""
        self.density.position[:] = position
        return self.density.evaluate(), self.density.values[1:].copy()


class Parameters(Move):
    """Samples a density that changes with the labels.

    The metric is the inverse covariance of the gradient. That measures the spread given the
    labels, which these moves face, and not the much wider marginal one.
    """

    bound: _Updates

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._density = reading.smooth_density
        self._is_dense = self._density.size <= LARGEST_DENSE
        self._log_gaps = log_gaps(reading) if self._is_dense else []
        self._lowest = lowest_level(reading) if self._is_dense else []
        self._options = NutsOptions(**reading.nuts_options)
        has_weights = any(map(has_class_weights, reading.sampled))
        is_plain = not (self._log_gaps or self._density.tables or self._density.moving)
        is_small = self._density.size <= _MOST_FITTED_IN_A_CYCLE
        self._may_follow_labels = has_weights and is_plain and is_small

    @staticmethod
    def applies(reading: Reading) -> bool:
        return bool(reading.smooth)

    def bind(self, workspace: Workspace) -> Call:
        self.bound = _Updates(self._density, self._options, workspace, self._may_follow_labels)
        return self.bound.cycle

    def prepare(self, state: State) -> State:
        clock, updates, options = state.clock, self.bound, self._options
        if clock.is_first_draw or clock.refits:
            self._refit(state)
        memory, n_cycles = state.memory[Parameters], updates.workspace.n_cycles
        has_trajectory = not self._is_dense or _needs_trajectory(clock, memory)
        # Tuning always tries a reflection, to learn whether reflections suffice.
        reflects = self._is_dense and (n_cycles > 1 or clock.tuning or not has_trajectory)
        updates.clear()
        if updates.metric_fit:
            updates.metric_fit.update(root=memory.root, origin=memory.origin)
            updates.metric_fits.spread(has_emptied(self.reading, state))
        updates.use_gaps(memory.gaps)
        updates.reflections.spread(reflects)
        updates.reflection.update(root=memory.root, reach=memory.reach, is_tuning=clock.tuning)
        if self._lowest:
            updates.lowest_reflections.spread(memory.reach[0] <= _SUFFICIENT_REACH)
            updates.lowest_reflection.update(
                root=memory.lowest_root, reach=memory.lowest_reach, is_tuning=clock.tuning
            )
        updates.trajectories.spread(has_trajectory * _trajectories_in(n_cycles), n_cycles)
        if has_trajectory:
            is_early = clock.tuning and memory.n_trajectories < _EARLY_TRAJECTORIES
            updates.trajectory.update(
                root=memory.root,
                step_size=float(memory.step_size.current(clock.tuning and options.adapt_step_size)),
                max_depth=options.early_max_treedepth if is_early else options.max_treedepth,
            )
        return state

    def _refit(self, state: State) -> None:
        """Set the metric from the gradients so far or, while they still drift, the curvature."""
        step_size = self._options.untuned(self._density.size)
        memory = state.memory.setdefault(Parameters, _Tuning(step_size))
        self._choose_gaps(state, memory)
        covariance = self._metric(state, memory, from_curvature=not state.clock.ends_window)
        root = np.linalg.cholesky(covariance) if self._is_dense else np.sqrt(covariance)[None]
        memory.root, memory.step_size = np.ascontiguousarray(root), step_size
        memory.origin = self._density.position(state)
        if self._lowest:
            memory.lowest_root = conditional_root(covariance, self._lowest)
        memory.n_trajectories, memory.gradients, memory.secants = 0, [], []

    def _choose_gaps(self, state: State, memory: _Tuning) -> None:
        """Change coordinates if another gap has come near 0. Earlier gradients are then useless."""
        q = self._density.position(state)
        gaps = narrow_gaps(Conditional(self._density, state), q, self._log_gaps)
        is_first_fit = state.clock.is_first_draw or state.clock.starts_adaptation
        if is_first_fit or set(gaps.indices) - set(memory.gaps.indices):
            memory.gaps, memory.gradients, memory.secants = gaps, [], []

    def _metric(self, state: State, memory: _Tuning, from_curvature: bool) -> Array:
        """Estimate the covariance given the labels, leaving out the window's first quarter."""
        self.bound.use_gaps(memory.gaps)
        density, position = self.bound.evaluate, self.bound.position_at(state)
        scores = np.array(memory.gradients[len(memory.gradients) // 4 :])
        secants: Array = np.array(memory.secants[len(memory.secants) // 4 :])
        if not self._is_dense:
            if from_curvature or len(scores) <= 4:
                return probed_variances(density, position)
            information = scores.var(axis=0)
            return 1 / np.where(information > 0, information, 1)
        # Few gradients show no correlations, and class statistics make the curvature cheap.
        from_curvature |= self.reading.is_collapsed and len(scores) < 8 * position.size
        if from_curvature or len(scores) <= 4 or not scores.var(axis=0).all():
            return covariance_from(curvature(density, position))
        if len(secants) > 10 * position.size:
            return covariance_from(_secant_curvature(secants))
        return covariance_from(score_covariance(scores))

    def finish(self, state: State) -> State:
        clock, updates, memory = state.clock, self.bound, state.memory[Parameters]
        if clock.is_exploring:
            memory.gradients += list(updates.gradients[: updates.n_gradients[0]].copy())
            memory.secants += list(updates.secants[: updates.n_secants[0]].copy())
        if not updates.stats[nuts.N_STEPS]:
            memory.stats = memory.stats | _NO_TRAJECTORY
            return state
        totals = updates.stats.tolist()
        mean_acceptance = totals[nuts.ACCEPTANCES] / totals[nuts.N_STEPS]
        if clock.tuning and self._options.adapt_step_size:
            memory.step_size.update(mean_acceptance, tune=True)
        memory.n_trajectories += 1
        diverging = totals[nuts.DIVERGENCES] > 0
        memory.stats = memory.step_size.stats() | {
            "depth": int(totals[nuts.DEPTH]),
            "mean_tree_accept": mean_acceptance,
            "tree_size": totals[nuts.N_STEPS],
            "diverging": diverging,
            "divergences": memory.stats["divergences"] + (diverging and not clock.tuning),
            "max_energy_error": totals[nuts.LARGEST_ERROR],
            "reached_max_treedepth": totals[nuts.UNFINISHED] > 0 and not clock.tuning,
        }
        return state

    def routes(self) -> list[str]:
        source = "class statistics" if self.reading.is_collapsed else "the model's own density"
        return [f"{self.reading.names(self.reading.smooth)}: NUTS, from {source}"]

    def stat_types(self) -> dict[str, tuple[Any, list[int]]]:
        return {name: (dtype, []) for name, dtype in _STAT_TYPES.items()}

    def stats(self, state: State) -> dict[str, Any]:
        return state.memory[Parameters].stats


def _needs_trajectory(clock: Clock, memory: _Tuning) -> bool:
    """Run NUTS on every draw while reflections mix poorly, and otherwise enough to tune it."""
    if memory.reach[0] <= _SUFFICIENT_REACH or clock.is_final_tuning:
        return True
    return clock.every(3 if clock.tuning else 12)


def _trajectories_in(n_cycles: int) -> int:
    return math.ceil(n_cycles / _CYCLES_PER_TRAJECTORY)


def _secant_curvature(secants: Array) -> Array:
    """Estimate the mean curvature by regressing changes in the gradient on the moves.

    The covariance of the gradients has the same expectation, but far more noise.
    """
    moves, changes = secants[:, 0], secants[:, 1]
    scale = moves.std(axis=0)
    slopes = np.linalg.lstsq(moves / scale, changes)[0] / scale[:, None]
    return (slopes + slopes.T) / 2
