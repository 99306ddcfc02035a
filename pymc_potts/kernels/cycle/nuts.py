"""The No-U-Turn sampler (Hoffman and Gelman, 2014), with multinomial sampling (Betancourt, 2017).

It makes the same checks for a U-turn as Stan and PyMC. Momenta are whitened by the root of the
metric. A *span* summarises consecutive points of a trajectory by three momenta. A subtree is built
one point at a time, by merging spans of equal length as a binary counter carries its digits.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.jit import inlined
from pymc_potts.kernels.calls import routine, run
from pymc_potts.kernels.cycle.density import BoundDensity
from pymc_potts.kernels.cycle.scalars import acceptance, fill_normal, uniform
from pymc_potts.kernels.cycle.vectors import add, add_step, assign, dot, swap, whiten

_POSITION, _MOMENTUM, _SLOPE = range(3)  # the rows of an end; the slope is the whitened gradient
_FIRST, _LAST, _TOTAL = range(3)  # the rows of a span, whose last point is at the growing end
_CHOSEN, _CANDIDATE = range(2)
# These index the statistics. Each transition adds to them, or raises the largest so far.
N_STATS = 6
N_STEPS, ACCEPTANCES, DEPTH, DIVERGENCES, LARGEST_ERROR, UNFINISHED = range(N_STATS)


class Tree(NamedTuple):
    """The working arrays of a trajectory."""

    ends: Array  # the backward end, and the forward one
    spans: Array  # the whole trajectory so far, and then the unmerged parts of a new subtree
    positions: Array  # the draw so far, and the draw from the new subtree

    @classmethod
    def blank(cls, size: int, max_depth: int) -> "Tree":
        """Allocate them."""
        return cls(np.empty((2, 3, size)), np.empty((max_depth + 2, 3, size)), np.empty((2, size)))


@inlined
def _leapfrog(density: BoundDensity, root: Array, end: Array, step: float) -> float:
    """Move one end of the trajectory, and give its energy."""
    add(end[_MOMENTUM], step / 2, end[_SLOPE])
    add_step(end[_POSITION], step, root, end[_MOMENTUM])
    assign(density.position, end[_POSITION])
    logp = run(density.evaluate)
    whiten(end[_SLOPE], root, density.values[1:])
    add(end[_MOMENTUM], step / 2, end[_SLOPE])
    return dot(end[_MOMENTUM], end[_MOMENTUM]) / 2 - logp


@inlined
def _turns(first: Array, last: Array, total: Array, rest: Array) -> bool:
    """Say whether either end's momentum opposes their sum, which is given in two parts."""
    along_first, along_last = 0.0, 0.0
    for index in range(total.size):
        along_first += first[index] * (total[index] + rest[index])
        along_last += last[index] * (total[index] + rest[index])
    return along_first <= 0 or along_last <= 0


@inlined
def _merge(span: Array, later: Array) -> bool:
    """Extend a span by the next. Say whether the two turn, or either with the other's near end."""
    turns = _turns(span[_FIRST], later[_LAST], span[_TOTAL], later[_TOTAL])
    turns |= _turns(span[_FIRST], later[_FIRST], span[_TOTAL], later[_FIRST])
    turns |= _turns(span[_LAST], later[_LAST], span[_LAST], later[_TOTAL])
    assign(span[_LAST], later[_LAST])
    add(span[_TOTAL], 1.0, later[_TOTAL])
    return turns


@inlined
def _push(spans: Array, top: int, momentum: Array) -> None:
    """Start a span of one point."""
    for row in range(3):
        assign(spans[top, row], momentum)


@inlined
def _log_sum(first: float, second: float) -> float:
    larger = first if first > second else second
    return larger + math.log1p(math.exp(-abs(first - second)))


@inlined
def _subtree(
    density: BoundDensity,
    root: Array,
    tree: Tree,
    end: Array,
    step: float,
    n_steps: int,
    first_energy: float,
    max_error: float,
    stats: Array,
    seed: Array,
) -> float:
    """Build ``spans[1]`` and draw a candidate. Give its log weight, or −inf if it is invalid."""
    log_weight, top = -math.inf, 0
    for n_done in range(1, n_steps + 1):
        error = _leapfrog(density, root, end, step) - first_energy
        stats[N_STEPS] += 1
        stats[ACCEPTANCES] += acceptance(-error)
        if not abs(error) <= abs(stats[LARGEST_ERROR]):
            stats[LARGEST_ERROR] = math.inf if math.isnan(error) else error
        if not error < max_error:
            stats[DIVERGENCES] += 1
            return -math.inf
        log_weight = _log_sum(log_weight, -error)
        if uniform(seed) < math.exp(-error - log_weight):
            assign(tree.positions[_CANDIDATE], end[_POSITION])
        top += 1
        _push(tree.spans, top, end[_MOMENTUM])
        carries = n_done
        while carries % 2 == 0:
            if _merge(tree.spans[top - 1], tree.spans[top]):
                return -math.inf
            top, carries = top - 1, carries // 2
    return log_weight


@routine
def transition(
    density: BoundDensity,
    root: Array,
    step_size: float,
    max_depth: int,
    max_error: float,
    tree: Tree,
    stats: Array,
    seed: Array,
) -> None:
    """Do one transition, from a position at which the density has been evaluated."""
    ends, spans, positions = tree
    fill_normal(seed, ends[0, _MOMENTUM])
    for side in range(2):
        assign(ends[side, _POSITION], density.position)
        assign(ends[side, _MOMENTUM], ends[0, _MOMENTUM])
        whiten(ends[side, _SLOPE], root, density.values[1:])
    _push(spans, 0, ends[0, _MOMENTUM])
    assign(positions[_CHOSEN], density.position)
    energy = dot(ends[0, _MOMENTUM], ends[0, _MOMENTUM]) / 2 - density.values[0]

    log_weight, side = 0.0, 0
    for depth in range(max_depth):
        if uniform(seed) < 0.5:
            side = 1 - side
            swap(spans[0, _FIRST], spans[0, _LAST])
        step = step_size if side else -step_size
        new_weight = _subtree(
            density, root, tree, ends[side], step, 1 << depth, energy, max_error, stats, seed
        )
        stats[DEPTH] = depth + 1 if depth >= stats[DEPTH] else stats[DEPTH]
        if new_weight == -math.inf:
            break
        if uniform(seed) < acceptance(new_weight - log_weight):
            assign(positions[_CHOSEN], positions[_CANDIDATE])
        log_weight = _log_sum(log_weight, new_weight)
        if _merge(spans[0], spans[1]):
            break
    else:
        stats[UNFINISHED] += 1
    assign(density.position, positions[_CHOSEN])
    run(density.commit)


@routine
def within_windows(density: BoundDensity, move: int, start: Array) -> None:
    """Run a move. If it lands beyond a window on log Z, widen that and run it again."""
    assign(start, density.position)
    while True:
        run(move)
        run(density.evaluate)
        if not density.is_outside[0]:
            return
        run(density.widen)
        assign(density.position, start)
        run(density.evaluate)
