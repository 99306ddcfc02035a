"""Move some parameters to their mode given the labels, or scatter them round it."""

from collections.abc import Collection

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.density import Conditional, Density
from pymc_potts.bayes.gaussian import LogDensity, covariance_from, curvature, probed_variances
from pymc_potts.bayes.state import State

_FEW = 30  # Up to this many values, the whole curvature is cheaper than random probes of it.
# The scatter is in standard deviations given the labels. Marginal ones are 2 or 3 times as wide.
_SCATTER = 4.0
# The longest step is relative to a value's size, since a far longer one would cost little density
# in the flat tail of a log-transformed variable.
_LONGEST = 0.5


def _restricted(
    density: Density, state: State, names: Collection[str]
) -> tuple[LogDensity, Array, Array]:
    """Give the density of some variables, the full position that it updates, and their mask."""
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
    q = whole[chosen]
    if not q.size:
        return state
    noise = _SCATTER * state.rng.standard_normal(q.size)
    if q.size <= _FEW:
        step = np.linalg.cholesky(covariance_from(curvature(restricted, q))) @ noise
    else:
        step = np.sqrt(probed_variances(restricted, q)) * noise
    longest = _LONGEST * (1 + abs(q))
    step = step.clip(-longest, longest)
    lowest = restricted(q)[0] - noise @ noise
    with np.errstate(all="ignore"):
        scales = 0.5 ** np.arange(8)
        acceptable = (scale for scale in scales if restricted(q + scale * step)[0] > lowest)
        whole[chosen] = q + next(acceptable, 0.0) * step
    return density.moved(state, whole)


def at_mode(density: Density, state: State, names: Collection[str]) -> State:
    """Move some variables to their mode, holding the others fixed."""
    restricted, whole, chosen = _restricted(density, state, names)
    q = whole[chosen]
    if not q.size:
        return density.moved(state, whole)
    # Each round rescales by the curvature, since data may lie far from the prior's scale.
    for _ in range(4):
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
    """Maximise a density by L-BFGS, in coordinates that are divided by ``scale``."""
    from scipy.optimize import minimize

    def cost(x: Array) -> tuple[float, Array]:
        logp, gradient = density(origin + scale * x)
        finite = np.isfinite(logp) and np.isfinite(gradient).all()
        return (-logp, -gradient * scale) if finite else (1e100, 0 * x)

    with np.errstate(all="ignore"):
        result = minimize(
            cost, 0 * origin, jac=True, method="L-BFGS-B", options={"maxiter": 60, "gtol": 0.02}
        )
    return origin + scale * result.x
