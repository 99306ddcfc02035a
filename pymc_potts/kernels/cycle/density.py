"""A density as the compiled moves see it: with log Z subtracted, and gaps in softplus units."""

import math
from typing import NamedTuple

from pymc_potts.aliases import Array
from pymc_potts.jit import inlined
from pymc_potts.kernels.calls import Call, routine, run
from pymc_potts.kernels.cycle.vectors import assign


class BoundDensity(NamedTuple):
    """The density of some parameters given all the other variables."""

    position: Array  # A move writes its proposal here, and must restore it after a rejection.
    values: Array  # the log density, and then its gradient, as last evaluated
    is_outside: Array  # whether that evaluation took a β beyond its window on log Z
    refresh: Call  # takes in the changes that other moves have made
    evaluate: Call  # fills ``values``, and gives the log density
    widen: Call  # widens the windows towards the last evaluation
    commit: Call  # passes ``position`` on to the other moves


class Spline(NamedTuple):
    """log Z as a quartic on each interval, and as the tangent beyond ``low`` and ``high``."""

    low: float
    high: float
    starts: Array  # of the intervals
    origins: Array  # the β at which each quartic's variable is 0
    quartics: Array  # highest power first


@routine
def subtract_log_z(values: Array, beta_values: Array, spline: Spline, is_outside: Array) -> None:
    """Subtract log Z(β) from a density. Both ``values`` hold a value and then its gradient."""
    beta = beta_values[0]
    if not math.isfinite(beta):
        values[0] = -math.inf
        return
    inside = spline.low if beta < spline.low else spline.high if beta > spline.high else beta
    is_outside[0] |= inside != beta
    interval = spline.starts.size - 1
    while interval > 0 and spline.starts[interval] > inside:
        interval -= 1
    log_z, slope = 0.0, 0.0
    for power in range(spline.quartics.shape[1]):
        slope = slope * (inside - spline.origins[interval]) + log_z
        log_z = log_z * (inside - spline.origins[interval]) + spline.quartics[interval, power]
    values[0] -= log_z + slope * (beta - inside)
    for index in range(1, values.size):
        values[index] -= slope * beta_values[index]


@routine
def log_density(terms: int, values: Array, is_outside: Array) -> float:
    """Run the call that fills ``values``. A log density that overflowed or is NaN becomes −inf."""
    is_outside[0] = False
    run(terms)
    if not values[0] < math.inf:
        values[0] = -math.inf
    return values[0]


class Gaps(NamedTuple):
    """Some positions of a vector, where exp(q) = scale × softplus(u). The rest of u is q."""

    indices: Array
    scales: Array


@inlined
def _softplus(value: float) -> float:
    return (value if value > 0 else 0.0) + math.log1p(math.exp(-abs(value)))


@routine
def to_gaps(u: Array, q: Array, gaps: Gaps) -> None:
    """Find u from q."""
    assign(u, q)
    for gap in range(gaps.indices.size):
        ratio = math.exp(q[gaps.indices[gap]]) / gaps.scales[gap]
        u[gaps.indices[gap]] = ratio + math.log(-math.expm1(-ratio))


@routine
def from_gaps(q: Array, u: Array, gaps: Gaps) -> None:
    """Find q from u."""
    assign(q, u)
    for gap in range(gaps.indices.size):
        q[gaps.indices[gap]] = math.log(gaps.scales[gap] * _softplus(u[gaps.indices[gap]]))


@routine
def density_in_gaps(values: Array, u: Array, gaps: Gaps) -> float:
    """Turn the log density of q, and its gradient, into those of u."""
    for gap in range(gaps.indices.size):
        index = gaps.indices[gap]
        softplus = _softplus(u[index])
        log_slope = u[index] - softplus - math.log(softplus)  # of q in u
        values[0] += log_slope
        values[1 + index] = (values[1 + index] - 1) * math.exp(log_slope) + math.exp(-softplus)
    if not values[0] < math.inf:
        values[0] = -math.inf
    return values[0]


@routine
def evaluate_current(density: BoundDensity, refuse: int, gradients: Array, count: Array) -> None:
    """Evaluate a density where the chain is, and add its gradient to a list of ``count`` rows."""
    run(density.refresh)
    run(density.evaluate)
    while density.is_outside[0]:  # Another step has moved β.
        run(density.widen)
        run(density.evaluate)
    for index in range(density.values.size):
        if not math.isfinite(density.values[index]):
            run(refuse)
    assign(gradients[count[0]], density.values[1:])
    count[0] += 1
