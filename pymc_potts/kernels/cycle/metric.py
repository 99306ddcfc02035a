"""Fit the parameters' metric to the current labels.

The data pin the parameters of a large class, and leave those of an empty class as wide as their
prior, so no one metric suits classes that fill and empty. The search here starts from a fixed
point. Its result thus depends only on the variables that NUTS holds, which keeps NUTS exact.
"""

import math

from pymc_potts.aliases import Array
from pymc_potts.jit import inlined
from pymc_potts.kernels.calls import routine, run
from pymc_potts.kernels.cycle.density import BoundDensity
from pymc_potts.kernels.cycle.vectors import add_step, assign, dot, whiten

# These bound the effort. A poor metric slows the chain, and does not bias it.
_NEWTON_STEPS = 4
_HALVINGS = 8
_NUDGE = 1e-5  # of a finite difference, relative to the value
_SMALLEST_PIVOT = 1e-6  # as a share of the diagonal


@inlined
def _fill_curvature(precision: Array, density: BoundDensity, gradient: Array) -> None:
    """Estimate minus the Hessian by differences of the gradient."""
    position = density.position
    for row in range(position.size):
        value = position[row]
        nudge = _NUDGE * (1 + abs(value))
        position[row] = value + nudge
        run(density.evaluate)
        position[row] = value
        for column in range(position.size):
            change = (gradient[column] - density.values[1 + column]) / nudge
            precision[row, column] = change if math.isfinite(change) else 0.0


@inlined
def _fill_root(root: Array, precision: Array) -> None:
    """Find the lower triangle whose columns are orthonormal under a precision, by Gram-Schmidt.

    That is the Cholesky factor of the covariance. A column along which the density is not concave
    keeps its own axis.
    """
    size = len(root)
    for column in range(size - 1, -1, -1):
        diagonal = abs(precision[column, column])
        pivot = diagonal
        for row in range(size):
            root[row, column] = row == column
        for later in range(column + 1, size):
            overlap = dot(precision[column], root[:, later])
            pivot -= overlap * overlap
            for row in range(later, size):
                root[row, column] -= overlap * root[row, later]
        if not pivot > _SMALLEST_PIVOT * diagonal:
            pivot = diagonal if diagonal > 0 else 1.0
            for row in range(column + 1, size):
                root[row, column] = 0.0
        for row in range(column, size):
            root[row, column] /= math.sqrt(pivot)


@inlined
def _climbs(density: BoundDensity, root: Array, slope: Array, logp: float, start: Array) -> bool:
    """Take a Newton step, which is halved until it raises the density, and say whether it did."""
    assign(start, density.position)
    for n_halvings in range(_HALVINGS):
        add_step(density.position, 0.5**n_halvings, root, slope)
        if run(density.evaluate) > logp:
            return True
        assign(density.position, start)
    return False


@routine
def fit_metric(
    density: BoundDensity, root: Array, origin: Array, precision: Array, scratch: Array
) -> None:
    """Fill ``root`` from the curvature near the mode. ``scratch`` has four rows."""
    current, gradient, slope = scratch[0], scratch[1], scratch[2]
    assign(current, density.position)
    assign(density.position, origin)
    run(density.evaluate)
    for _ in range(_NEWTON_STEPS):
        logp = density.values[0]
        assign(gradient, density.values[1:])
        _fill_curvature(precision, density, gradient)
        _fill_root(root, precision)
        whiten(slope, root, gradient)
        # A typical draw lies about this far from the mode.
        is_near = dot(slope, slope) < slope.size
        if is_near or not _climbs(density, root, slope, logp, scratch[3]):
            break
    assign(density.position, current)
    run(density.evaluate)
