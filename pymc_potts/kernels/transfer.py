"""Exact sums over all labellings, by a transfer matrix that adds one site at a time.

The *frontier* has a fixed number of positions, each holding a site. A new site takes the position
of one that has no neighbour still to come. Each labelling of the frontier carries the log weight of
everything behind it, and the mean and variance of S, so that no β or field can overflow.
"""

from typing import NamedTuple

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


class Steps(NamedTuple):
    """The site that each step adds, and its edges to the frontier."""

    positions: Array
    weights: Array  # (steps, width)
    types: Array


@inlined
def _mixture(logs: Array, p: Array, factors: Array, energies: Array, shares: Array) -> float:
    """Fill ``shares`` in proportion to exp(logs + energies), and give the log of their total.

    ``p`` and ``factors`` are the exponentials of the two, which serve unless they underflow.
    """
    total = 0.0
    for k in range(p.size):
        shares[k] = p[k] * factors[k]
        total += shares[k]
    top = 0.0
    if total < 1e-250:
        top, total = -np.inf, 0.0
        for k in range(p.size):
            top = max(top, logs[k] + energies[k])
        if top == -np.inf:
            return top
        for k in range(p.size):
            shares[k] = np.exp(logs[k] + energies[k] - top)
            total += shares[k]
    for k in range(p.size):
        shares[k] /= total
    return top + np.log(total)


@kernel
def transfer(
    frontier: Array,
    order: Array,
    steps: Steps,
    field: Array,
    energies: Array,
    scores: Array,
    backward: bool,
    kept: Array,
    marginals: Array,
    pairs: Array,
) -> None:
    """Take some steps, with (T, K, K) energies and scores for a unit of weight.

    Going forward, ``kept`` stores the log weights before each step, if it has rows. Going backward
    it must have had log Z subtracted, and the expected labels and pair weights are added up.
    ``field`` has one row, or one for each step.
    """
    n_classes, width = field.shape[1], steps.weights.shape[1]
    logs, means, variances, p, shares, extra, extra_score = np.zeros((7, n_classes))
    strides, labels = n_classes ** np.arange(width), np.zeros(width, np.int64)
    for step in order:
        own, weights, types = steps.positions[step], steps.weights[step], steps.types[step]
        stride, row = strides[own], step if len(field) > 1 else 0
        energy = (
            weights[own] * energies[types[own]] if weights[own] else np.zeros(energies.shape[1:])
        )
        highest = energy.max()
        energy -= highest
        factors, score = np.exp(energy), weights[own] * scores[types[own]]
        if len(kept) and not backward:
            for state in range(len(frontier)):
                kept[step, state] = frontier[state, 0]
        for upper in range(0, len(frontier), stride * n_classes):
            for base in range(upper, upper + stride):
                # What the new site gets from the field, and from the sites that stay.
                for k in range(n_classes):
                    extra[k], extra_score[k] = field[row, k], 0.0
                for at in range(width):
                    if weights[at] and at != own:
                        labels[at] = (
                            np.uint32(base) // np.uint32(strides[at]) % np.uint32(n_classes)
                        )
                        for k in range(n_classes):
                            extra[k] += weights[at] * energies[types[at], k, labels[at]]
                            extra_score[k] += weights[at] * scores[types[at], k, labels[at]]
                top = -np.inf
                for k in range(n_classes):
                    entry = base + k * stride
                    logs[k] = frontier[entry, 0] + (extra[k] if backward else 0.0)
                    means[k], variances[k] = frontier[entry, 1], frontier[entry, 2]
                    top = max(top, logs[k])
                for k in range(n_classes):
                    logs[k] = logs[k] - top if top > -np.inf else top
                    p[k] = np.exp(logs[k])
                # Sum out the label at this position, for each label that replaces it.
                for new in range(n_classes):
                    entry = base + new * stride
                    total = top + highest + _mixture(logs, p, factors[new], energy[new], shares)
                    frontier[entry, 0] = total if backward else total + extra[new]
                    if total == -np.inf:
                        continue
                    if backward:
                        chance = np.exp(kept[step, entry] + total)
                        for k in range(n_classes):
                            marginals[step, k] += chance * shares[k]
                            for at in range(width):
                                label = new if at == own else labels[at]
                                pairs[types[at], k, label] += weights[at] * chance * shares[k]
                        continue
                    mean = variance = 0.0
                    for k in range(n_classes):
                        mean += shares[k] * (means[k] + score[new, k])
                    for k in range(n_classes):
                        variance += shares[k] * (
                            variances[k] + (means[k] + score[new, k] - mean) ** 2
                        )
                    frontier[entry, 1], frontier[entry, 2] = mean + extra_score[new], variance
