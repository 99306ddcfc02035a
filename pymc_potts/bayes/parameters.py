"""Updates of the continuous parameters: PyMC's NUTS, and a far cheaper move between draws."""

import math
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiag, QuadPotentialFull

from pymc_potts.bayes.density import Density, covariance_from, score_covariance
from pymc_potts.bayes.symbolic import Point
from pymc_potts.checks import Array

_LARGEST_DENSE = 300
_LEAPFROGS = 3
# Three such steps go most of the way across a unit normal. Landing opposite the start undoes
# some of the drag between the labels and the parameters.
_LONGEST_STEP = 0.85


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
        self._step = 0.5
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
                if q.size <= _LARGEST_DENSE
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
        self._gradients = []
        if q.size > _LARGEST_DENSE:
            variance = scores.var(axis=0) if len(scores) > 4 else np.ones(q.size)
            self._root = 1 / np.sqrt(np.where(variance > 0, variance, 1))
            potential = QuadPotentialDiag(self._root**2, dtype="float64", rng=self._rng)
        else:
            enough = not from_curvature and len(scores) > 4 and scores.var(axis=0).all()
            covariance = (
                covariance_from(score_covariance(scores))
                if enough
                else self._curvature_covariance(q)
            )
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

    def nuts(self, values: Point) -> dict[str, Any]:
        """Do one NUTS transition, and give its statistics."""
        density = self._density
        q = self._begin(values)[0]
        self._nuts.tune = self.tuning
        while True:
            divergences = self._nuts.divergences
            end, (stats,) = self._nuts.astep(density.raveled(q))
            density(end.data)
            if not density.widen():
                break
            self._nuts.divergences = divergences
        values.update(density.unravel(end.data))
        # The density lacks constants that vary with the labels, so its value would mislead.
        return {name: value for name, value in stats.items() if name != "model_logp"}

    def leapfrog(self, values: Point) -> None:
        """Do one short Hamiltonian trajectory, at a tenth of the overhead of NUTS."""
        density, root = self._density, self._root
        q, start_logp, gradient = self._begin(values)
        times = np.dot if root.ndim == 2 else np.multiply
        step = self._step * (0.85 + 0.15 * self._rng.random())
        momentum = self._rng.standard_normal(q.size)
        start_energy = momentum @ momentum / 2 - start_logp
        with np.errstate(all="ignore"):
            for leap in range(_LEAPFROGS):
                momentum += times(gradient, root) * (step if leap else step / 2)
                q = q + times(root, momentum) * step
                logp, gradient = density(q)
            momentum += times(gradient, root) * (step / 2)
            gain = float(start_energy - momentum @ momentum / 2 + logp)
        chance = math.exp(min(gain, 0.0)) if gain < math.inf else 0.0
        if self.tuning:
            self._step = min(self._step * math.exp(0.1 * (chance - 0.8)), _LONGEST_STEP)
        if self._rng.random() < chance and not density.widen():
            values.update(density.unravel(q))

    def _begin(self, values: Point) -> tuple[Array, float, Array]:
        q = self._density.condition(values)
        logp, gradient = self._density(q)
        while self._density.widen():  # another step has moved β
            logp, gradient = self._density(q)
        if not (math.isfinite(logp) and np.isfinite(gradient).all()):
            state = {name: values[name] for name in self._density.slices}
            raise pm.exceptions.SamplingError(
                f"The model's density or its gradient is not finite at {state}. Check that beta is "
                "not negative, and that the data are finite and possible under the likelihood."
            )
        if self.tuning:
            self._gradients.append(gradient)
        return q, logp, gradient
