"""Move some parameters to their mode given the labels, or scatter them round it."""

from collections.abc import Collection

import numpy as np

from pymc_potts.bayes.density import Conditional, Density
from pymc_potts.bayes.gaussian import LogDensity, covariance_from, curvature, probed_variances
from pymc_potts.bayes.state import State
from pymc_potts.checks import Array

_FEW = 30  # values, up to which the whole curvature is cheaper than probes of it
_SCATTER = 4.0  # deviations given the labels; the posterior's own are two or three times as wide
# Of a value's own size. In a log's flat tail, a far longer step would cost little density.
_LONGEST = 0.5


def _restricted(
    density: Density, state: State, names: Collection[str]
) -> tuple[LogDensity, Array, Array]:
    """Give the density of some variables, the vector that it writes them into, and their places."""
    conditional, whole = Conditional(density, state), density.position(state)
    chosen = np.zeros(whole.size, bool)
    for name in names:
        chosen[density.slices[name]] = True

    def restricted(values: Array) -> tuple[float, Array]:
        whole[chosen] = values
        logp, gradient = conditional(whole)
        return logp, gradient[chosen]

    return restricted, whole, chosen


def scattered(density: Density, state: State, names: Collection[str]) -> State:
    """Draw some variables from a widened normal approximation, so that R-hat can see a slow chain.

    The step is halved for as long as it costs far more than that approximation says.
    """
    restricted, whole, chosen = _restricted(density, state, names)
    if not (q := whole[chosen]).size:
        return state
    noise = _SCATTER * state.rng.standard_normal(q.size)
    if q.size <= _FEW:
        step = np.linalg.cholesky(covariance_from(curvature(restricted, q))) @ noise
    else:
        step = np.sqrt(probed_variances(restricted, q)) * noise
    longest = _LONGEST * (1 + abs(q))
    step, lowest = step.clip(-longest, longest), restricted(q)[0] - noise @ noise
    with np.errstate(all="ignore"):
        fits = (each for each in 0.5 ** np.arange(8) if restricted(q + each * step)[0] > lowest)
        whole[chosen] = q + next(fits, 0.0) * step
    return density.moved(state, whole)


def at_mode(density: Density, state: State, names: Collection[str]) -> State:
    """Move some variables to their mode, holding the rest."""
    restricted, whole, chosen = _restricted(density, state, names)
    q = whole[chosen]
    # Each round rescales by the curvature, since data may lie far from the prior's scale.
    for _ in range(4 if q.size else 0):
        if q.size <= _FEW:
            variances = covariance_from(curvature(restricted, q)).diagonal()
        else:
            variances = probed_variances(restricted, q)
        better = _climb(restricted, q, np.sqrt(variances))
        if not restricted(better)[0] > restricted(q)[0] + 0.5:
            break
        q = better
    whole[chosen] = q
    return density.moved(state, whole)


def _climb(density: LogDensity, origin: Array, scale: Array) -> Array:
    from scipy.optimize import minimize

    def cost(x: Array) -> tuple[float, Array]:
        logp, gradient = density(origin + scale * x)
        finite = np.isfinite(logp) and np.isfinite(gradient).all()
        return (-logp, -gradient * scale) if finite else (1e100, 0 * x)

    with np.errstate(all="ignore"):
        found = minimize(
            cost, 0 * origin, jac=True, method="L-BFGS-B", options={"maxiter": 60, "gtol": 0.02}
        )
    return origin + scale * found.x
