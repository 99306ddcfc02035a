"""Exact sums over all labellings, by a transfer matrix that adds one site at a time.

The *frontier* has a fixed number of positions, each holding a site. A new site takes the position
of one that has no neighbour still to come. Each labelling of the frontier carries the log weight of
everything behind it, and the mean and variance of S, so that no β or field can overflow.
"""

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.jit import inlined, interruptible, kernel


@interruptible()
@kernel
def plan_frontier(
    indptr: Array, indices: Array, weights: Array, order: Array, widest: int
) -> tuple[int, Array, Array]:
    """Give the width, each step's position, and its edge weight to every position.

    The width is ``widest + 1`` if the frontier does not fit.
    """
    positions = np.empty(order.size, np.int64)
    couplings = np.zeros((order.size, widest))
    position_of = np.full(order.size, -1)
    to_come = np.zeros(widest, np.int64)
    width = 1
    for step, site in enumerate(order):
        later = 0
        for link in range(indptr[site], indptr[site + 1]):
            position = position_of[indices[link]]
            if position < 0:
                later += 1
            else:
                couplings[step, position] = weights[link]
                to_come[position] -= 1
        free = 0
        while free < widest and to_come[free]:
            free += 1
        width = max(width, free + 1)
        if width > widest:
            break
        positions[step] = position_of[site] = free
        to_come[free] = later
    return width, positions, couplings


@inlined
def _swap_site(frontier: Array, base: int, stride: int, beta: float, w: float, p: Array) -> None:
    """Sum out the leaving site's label, given each label of the site that it joins by ``w``."""
    best = base
    for k in range(1, p.size):
        best = base + k * stride if frontier[base + k * stride, 0] > frontier[best, 0] else best
    top, centre = frontier[best, 0], frontier[best, 1]
    if top == -np.inf:
        return
    total = first = second = 0.0
    for k in range(p.size):
        at = base + k * stride
        p[k] = np.exp(frontier[at, 0] - top)
        frontier[at, 1] -= centre
        total += p[k]
        first += p[k] * frontier[at, 1]
        second += p[k] * (frontier[at, 2] + frontier[at, 1] ** 2)
    penalty = np.exp(-beta * w)
    for k in range(p.size):
        # The result mixes two cases: the leaving site agrees, or it has another label.
        at = base + k * stride
        mean, variance = frontier[at, 1], frontier[at, 2]
        rest = max(total - p[k], 1e-300)
        rest_mean = (first - p[k] * mean) / rest if rest > 1e-15 else 0.0
        rest_square = (second - p[k] * (variance + mean**2)) / rest if rest > 1e-15 else 0.0
        weight = p[k] + penalty * rest
        if weight > 1e-280:
            log_weight, differs = np.log(weight), penalty * rest / weight
        else:
            log_rest = np.log(rest) - beta * w
            log_weight = np.logaddexp(frontier[at, 0] - top, log_rest)
            differs = np.exp(log_rest - log_weight)
        gap = mean + w - rest_mean
        frontier[at, 0] = top + log_weight
        frontier[at, 1] = centre + mean + w - differs * gap
        rest_variance = max(rest_square - rest_mean**2, 0.0)
        frontier[at, 2] = (1 - differs) * (variance + differs * gap**2) + differs * rest_variance


@kernel
def transfer(
    frontier: Array,
    steps: Array,
    positions: Array,
    couplings: Array,
    field: Array,
    beta: float,
    backward: bool,
    kept: Array,
    marginals: Array,
) -> None:
    """Take some steps. Weights are relative to exp(β × every edge).

    Going forward, ``kept`` stores the log weights after each step, if it has rows. Going backward,
    they are combined into ``marginals``. ``field`` has one row, or one for each step.
    """
    n_classes, width = field.shape[1], couplings.shape[1]
    p, matched = np.empty(n_classes), np.empty(n_classes)
    strides = n_classes ** np.arange(width)
    for step in steps:
        stride, own = strides[positions[step]], couplings[step, positions[step]]
        if backward:
            joint = kept[step] + frontier[:, 0]
            joint = np.exp(joint - joint.max())
            for state in range(joint.size):
                marginals[step, state // stride % n_classes] += joint[state]
        row = step if len(field) > 1 else 0
        for upper in range(0, len(frontier), stride * n_classes):
            for base in range(upper, upper + stride):
                others = 0.0
                for k in range(n_classes):
                    matched[k] = 0.0
                for position in range(width):
                    if couplings[step, position] and position != positions[step]:
                        label = (
                            np.uint32(base) // np.uint32(strides[position]) % np.uint32(n_classes)
                        )
                        matched[label] += couplings[step, position]
                        others += couplings[step, position]
                if not backward:
                    _swap_site(frontier, base, stride, beta, own, p)
                for k in range(n_classes):
                    frontier[base + k * stride, 0] += beta * (matched[k] - others) + field[row, k]
                    frontier[base + k * stride, 1] += matched[k]
                if backward:
                    _swap_site(frontier, base, stride, beta, own, p)
        if len(kept) and not backward:
            for state in range(len(frontier)):
                kept[step, state] = frontier[state, 0]
