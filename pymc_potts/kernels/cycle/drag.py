"""A step of all the parameters with the labels dragged along. See ``bayes/moves/drag.py``."""

import math

from pymc_potts.aliases import Array
from pymc_potts.jit import inlined
from pymc_potts.kernels.calls import routine, run
from pymc_potts.kernels.cycle.exchange import Proposal
from pymc_potts.kernels.cycle.scalars import uniform
from pymc_potts.kernels.cycle.vectors import add, assign

_LOG_SHORTEST = -1.5  # A difference is scaled by a factor whose log is between this and 0.


@inlined
def _past_draw(n_draws: int, seed: Array) -> int:
    """Choose a draw from the last three quarters of the history."""
    return n_draws // 4 + int(uniform(seed) * (n_draws - n_draws // 4))


@routine
def block_gain(position: Array, step: Array, refresh: int, evaluate: int) -> float:
    """Move one block of the parameters, and give the rise in its density."""
    run(refresh)
    before = run(evaluate)
    add(position, 1.0, step)
    return run(evaluate) - before


@routine
def in_random_order(first: int, second: int, seed: Array) -> float:
    """Add the gains of two blocks.

    A constraint that links the blocks may forbid the point halfway. The way back passes through
    that same point only if it takes the blocks in the other order, so the order is random.
    """
    if uniform(seed) < 0.5:
        first, second = second, first
    return run(first) + run(second)


@routine
def follow(
    tabulate_old: int, tabulate_new: int, allow_the_same: int, fork: int, work: int, rise: int
) -> float:
    """Drag a copy of the labels. Give the work, less the rise in energy had they stayed."""
    if not (run(tabulate_old) and run(tabulate_new)):
        return -math.inf
    run(fork)
    if not run(allow_the_same):
        return 0.0  # No linear bridge can change which labels are possible, so they stay.
    unmoved = run(rise)
    return run(work) - unmoved


@routine
def drag(
    proposal: Proposal,
    history: Array,
    step: Array,
    gain_given_labels: int,
    follow: int,
    keep_labels: int,
    seed: Array,
) -> None:
    """Add a multiple of the difference of two past positions (ter Braak and Vrugt, 2008)."""
    first, second = _past_draw(len(history), seed), _past_draw(len(history), seed)
    scale = math.exp(_LOG_SHORTEST * uniform(seed))
    for index in range(step.size):
        step[index] = scale * (history[first, index] - history[second, index])
    assign(proposal.old_position, proposal.position)
    gain = run(gain_given_labels)
    if math.isfinite(gain):
        run(proposal.locate)
        gain += run(follow)
    proposal.gain[0] = gain
    if math.isfinite(gain) and uniform(seed) < run(proposal.chance):
        run(proposal.keep_place)
        run(keep_labels)
    else:
        assign(proposal.position, proposal.old_position)
