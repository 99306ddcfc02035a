"""A step of one β or one class weight of a prior. See ``bayes/moves/weights.py``."""

import math

from pymc_potts.aliases import Array
from pymc_potts.kernels.calls import routine, run
from pymc_potts.kernels.cycle.density import BoundDensity
from pymc_potts.kernels.cycle.exchange import Proposal
from pymc_potts.kernels.cycle.scalars import uniform
from pymc_potts.kernels.cycle.vectors import add, assign

_WIDTH = 3.0  # A uniform step of up to this many standard deviations is accepted half the time.


@routine
def step_along_an_axis(
    density: BoundDensity,
    proposal: Proposal,
    axes: Array,
    n_betas: int,
    count: int,
    sizes: Array,
    seed: Array,
) -> None:
    """Do a Metropolis step along one of ``axes``. Those of β come first, and get half."""
    first, stop = (0, n_betas) if n_betas and uniform(seed) < 0.5 else (n_betas, len(axes))
    axis = first + int(uniform(seed) * (stop - first))
    run(count)
    # A log weight is known to 1 / √size if the sites are independent, and 1 / size if they agree.
    power = 0.5 if axis < n_betas else 0.5 + uniform(seed) / 2
    # The log of a Gamma(a) weight has an sd of about 1 / a, and sparse priors have a near 1/3.
    length = _WIDTH * (2 * uniform(seed) - 1) / (sizes[axis] + 1 / 3) ** power
    assign(proposal.old_position, proposal.position)
    run(density.refresh)
    before = run(density.evaluate)
    add(density.position, length, axes[axis])
    proposal.gain[0] = run(density.evaluate) - before
    if math.isfinite(proposal.gain[0]):
        run(proposal.locate)
        if uniform(seed) < run(proposal.chance):
            run(proposal.keep_place)
            return
    assign(proposal.position, proposal.old_position)
