"""Updates of the continuous parameters: PyMC's NUTS, and a far cheaper move between draws."""

import math
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiag, QuadPotentialFull

from pymc_potts.bayes.density import (
    NOT_FINITE,
    Density,
    acceptance,
    covariance_from,
    score_covariance,
)
from pymc_potts.bayes.symbolic import Point
from pymc_potts.checks import Array
from pymc_potts.jit import kernel

LARGEST_DENSE = 300
_LONGEST_REACH = 1.9


def adaptation_times(first: int, tune: int) -> set[int]:
    """List the draws at which to adapt: doubling, and leaving the last sixth of tuning alone."""
    last = tune - tune // 6
    times = {first + 12 * 2**power for power in range(30) if first + 18 * 2**power <= last}
    return times | {last} if last >= first + 12 else times


class ParameterMoves:
    """One chain's sampler of a density that changes with the labels.

    The metric is the inverse covariance of the gradient. That measures the spread given the
    labels, which these moves face, and not the much wider marginal one.
    """

    def __init__(
        self, density: Density, model: pm.Model, nuts: Mapping[str, Any], rng: np.random.Generator
    ) -> None:
        self._density, self._model, self._options, self._rng = density, model, nuts, rng
        self._gradients: list[Array] = []
        self._secants: list[tuple[Array, Array]] = []
        self._reach = 1.0
        self._nuts: Any = None
        self.tuning = True

    def optimise(self, values: Point, names: Collection[str]) -> None:
        """Move some variables to their mode, holding the rest."""
        from scipy.optimize import minimize

        density = self._density
        q = density.condition(values)
        chosen = np.zeros(q.size, bool)
        for name in density.slices.keys() & names:
            chosen[density.slices[name]] = True
        # Each round rescales by the curvature, since data may lie far from the prior's scale.
        for _ in range(4 if chosen.any() else 0):
            best = density(q)[0]
            scale = (
                np.sqrt(self._curvature_covariance(q).diagonal()[chosen])
                if q.size <= LARGEST_DENSE
                else 1.0
            )

            def cost(x: Array, origin: Array = q, scale: Any = scale) -> tuple[float, Array]:
                moved = origin.copy()
                moved[chosen] += scale * x
                logp, gradient = density(moved)
                finite = np.isfinite(logp) and np.isfinite(gradient).all()
                return (-logp, -gradient[chosen] * scale) if finite else (1e100, 0 * x)

            with np.errstate(all="ignore"):
                found = minimize(
                    cost,
                    np.zeros(chosen.sum()),
                    jac=True,
                    method="L-BFGS-B",
                    options={"maxiter": 60},
                )
            if not -found.fun > best + 0.5:
                break
            q = q.copy()
            q[chosen] += scale * found.x
        values.update(density.unravel(q))

    def _curvature_covariance(self, q: Array) -> Array:
        return covariance_from(self._density.curvature(q))

    def adapt(self, values: Point, from_curvature: bool) -> None:
        """Set the metric from the gradients so far or, while they still drift, the curvature."""
        q = self._density.condition(values)
        scores = np.array(self._gradients[len(self._gradients) // 4 :])
        secants: Array = np.array(self._secants[len(self._secants) // 4 :])
        self._gradients, self._secants = [], []
        if q.size > LARGEST_DENSE:
            information = scores.var(axis=0) if len(scores) > 4 else np.ones(q.size)
            variance = 1 / np.where(information > 0, information, 1)
            potential = QuadPotentialDiag(variance, dtype="float64", rng=self._rng)
        else:
            if from_curvature or len(scores) <= 4 or not scores.var(axis=0).all():
                covariance = self._curvature_covariance(q)
            elif len(secants) > 10 * q.size:
                covariance = covariance_from(_secant_curvature(secants))
            else:
                covariance = covariance_from(score_covariance(scores))
            self._root = np.linalg.cholesky(covariance)
            potential = QuadPotentialFull(covariance, dtype="float64", rng=self._rng)
        function = SimpleNamespace(
            _pytensor_function=self._density,
            _raveled_inputs=True,
            _extra_vars_shared={},
            dtype="float64",
        )
        self._nuts = pm.NUTS(
            self._density.variables,
            model=self._model,
            logp_dlogp_func=function,
            potential=potential,
            initial_point=values,
            rng=self._rng,
            **{"step_scale": 0.5, **self._options},
        )

    @property
    def is_nearly_normal(self) -> bool:
        """Whether tuning has shown that :meth:`reflect` mixes well by itself."""
        return not self.tuning and self._reach > 1.3

    def nuts(self, values: Point) -> dict[str, Any]:
        """Do one NUTS transition, and give its statistics."""
        density = self._density
        q = self._begin(values)[0]
        self._nuts.tune = self.tuning
        while True:
            divergences = self._nuts.divergences
            with np.errstate(all="ignore"):  # an overflow is a divergence, and is counted as one
                end, (stats,) = self._nuts.astep(density.raveled(q))
            density(end.data)
            if not density.widen():
                break
            self._nuts.divergences = divergences
        values.update(density.unravel(end.data))
        # The density lacks constants that vary with the labels, so its value would mislead.
        return {name: value for name, value in stats.items() if name != "model_logp"}

    def reflect(self, values: Point) -> None:
        """Propose a point across the mode of a normal approximation, for two gradients.

        Landing opposite the start undoes some of the drag between the labels and the parameters.
        Where the approximation is poor, tuning shortens this to a Langevin step.
        """
        q, old_logp, old_gradient = self._begin(values)
        noise = self._rng.standard_normal(q.size)
        proposal = _propose(q, old_gradient, noise, self._root, self._reach)
        new_logp, new_gradient = self._density(proposal)
        gain = (
            new_logp
            - old_logp
            + _reversal(old_gradient, new_gradient, noise, self._root, self._reach)
        )
        chance = acceptance(gain)
        if self.tuning:
            self._reach = min(self._reach * math.exp(0.03 * (chance - 0.78)), _LONGEST_REACH)
        if self._rng.random() < chance and not self._density.widen():
            values.update(self._density.unravel(proposal))
            if self.tuning:
                self._secants.append((proposal - q, old_gradient - new_gradient))

    def _begin(self, values: Point) -> tuple[Array, float, Array]:
        q = self._density.condition(values)
        logp, gradient = self._density(q)
        while self._density.widen():  # another step has moved β
            logp, gradient = self._density(q)
        if not (math.isfinite(logp) and np.isfinite(gradient).all()):
            state = {name: values[name] for name in self._density.slices}
            raise pm.exceptions.SamplingError(
                f"The model's density or its gradient is not finite at {state}. {NOT_FINITE}"
            )
        if self.tuning:
            self._gradients.append(gradient)
        return q, logp, gradient


def _secant_curvature(secants: Array) -> Array:
    """Regress the change in the gradient on the move. It is the same mean, with far less noise."""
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
