"""Move some parameters to their mode given the labels."""

from collections.abc import Callable, Collection

import numpy as np

from pymc_potts.bayes.density import Conditional, Density
from pymc_potts.bayes.gaussian import covariance_from, curvature, probed_variances
from pymc_potts.bayes.state import State
from pymc_potts.checks import Array

_FEW = 30  # values, up to which the whole curvature is cheaper than probes of it


def at_mode(density: Density, state: State, names: Collection[str]) -> State:
    """Move some variables to their mode, holding the rest."""
    conditional, whole = Conditional(density, state), density.position(state)
    chosen = np.zeros(whole.size, bool)
    for name in names:
        chosen[density.slices[name]] = True

    def restricted(values: Array) -> tuple[float, Array]:
        whole[chosen] = values
        logp, gradient = conditional(whole)
        return logp, gradient[chosen]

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


def _climb(density: Callable[[Array], tuple[float, Array]], origin: Array, scale: Array) -> Array:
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
