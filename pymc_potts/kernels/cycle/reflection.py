"""A proposal across the mode of a normal approximation, at the cost of one more gradient.

This overrelaxation undoes some of the correlation between the labels and the parameters. Its
*reach* is its mean step, as a multiple of the way to the mode. Where the approximation is poor,
tuning shortens the move to a Langevin step.
"""

import math

from pymc_potts.aliases import Array
from pymc_potts.kernels.calls import routine, run
from pymc_potts.kernels.cycle.density import BoundDensity
from pymc_potts.kernels.cycle.scalars import acceptance, fill_normal, uniform
from pymc_potts.kernels.cycle.vectors import add, add_step, assign, dot, whiten

_LONGEST_REACH = 1.9
_TARGET_ACCEPTANCE, _LEARNING_RATE = 0.78, 0.03


@routine
def reflect(
    density: BoundDensity,
    root: Array,
    reach: Array,
    is_tuning: bool,
    secants: Array,
    n_secants: Array,
    seed: Array,
    scratch: Array,
) -> None:
    """Do one Metropolis-Hastings step, from a position at which the density has been evaluated.

    An accepted step, and the fall in the gradient along it, are added to ``secants``. ``scratch``
    has five rows, as long as ``density.values``.
    """
    position, gradient = density.position, density.values[1:]
    old_values, old_position = scratch[0], scratch[1, 1:]
    noise, old_slope, new_slope = scratch[2, 1:], scratch[3, 1:], scratch[4, 1:]
    assign(old_values, density.values)
    assign(old_position, position)

    spread = math.sqrt(reach[0] * (2 - reach[0]))  # This keeps the approximation invariant.
    fill_normal(seed, noise)
    whiten(old_slope, root, gradient)
    add_step(position, reach[0], root, old_slope)
    add_step(position, spread, root, noise)
    gain = run(density.evaluate) - old_values[0] + dot(noise, noise) / 2
    whiten(new_slope, root, gradient)
    add(noise, reach[0] / spread, old_slope)
    add(noise, reach[0] / spread, new_slope)  # It is now the noise that would lead back, negated.
    chance = acceptance(gain - dot(noise, noise) / 2)

    if is_tuning:
        reach[0] *= math.exp(_LEARNING_RATE * (chance - _TARGET_ACCEPTANCE))
        reach[0] = reach[0] if reach[0] < _LONGEST_REACH else _LONGEST_REACH
    is_accepted = uniform(seed) < chance
    if is_accepted and not density.is_outside[0]:
        for index in range(position.size):
            secants[n_secants[0], 0, index] = position[index] - old_position[index]
            secants[n_secants[0], 1, index] = old_values[1 + index] - gradient[index]
        n_secants[0] += 1
        return
    assign(position, old_position)
    if is_accepted:
        run(density.widen)
        run(density.evaluate)  # A wider window may change log Z by a constant.
    else:
        assign(density.values, old_values)
        run(density.commit)
