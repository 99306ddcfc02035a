"""Exact sums over all labellings, by a transfer matrix that adds one site at a time.

The *frontier* has a fixed number of positions, each holding a site. A new site takes the position
of one that has no neighbour still to come. Each labelling of the frontier carries the log weight of
everything behind it, and the mean and variance of S, so that no β or field can overflow.
"""

from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.jit import inlined, interruptible, kernel


@interruptible()
@kernel
def plan_frontier(
    indptr: Array, indices: Array, weights: Array, order: Array, widest: int
) -> tuple[int, Array, Array]:
    """Assign each site a position in the frontier, when the sites are added in a given order.

    Return the frontier's width, the position of each step's site, and the weight of that site's
    edge to every position. The width is ``widest + 1`` if the frontier does not fit.
    """
    positions = np.empty(order.size, np.int64)
    couplings = np.zeros((order.size, widest))
    position_of = np.full(order.size, -1)
    to_come = np.zeros(widest, np.int64)  # by position, the neighbours not yet added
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


class FrontierSteps(NamedTuple):
    """For each step, the position of the site that it adds, and its edges to the frontier."""

    positions: Array
    weights: Array  # (steps, width)
    types: Array


@inlined
def _mixture(logs: Array, p: Array, factors: Array, energies: Array, shares: Array) -> float:
    """Fill ``shares`` in proportion to exp(logs + energies), and give the log of their total.

    ``p`` is exp(logs) and ``factors`` is exp(energies). Their product is used unless it underflows.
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
    steps: FrontierSteps,
    field: Array,
    energies: Array,
    scores: Array,
    backward: bool,
    forward_logs: Array,
    marginals: Array,
    pairs: Array,
) -> None:
    """Advance the frontier through the steps listed in ``order``.

    ``frontier`` has a row of (log weight, mean of S, variance of S) for each of its labellings.
    ``energies`` and ``scores`` have shape (T, K, K), and are for an edge of weight 1. ``field`` has
    one row, or one for each step.

    Going forward, the log weights before each step are stored in ``forward_logs``, if it has rows.
    Going backward, log Z must have been subtracted from those, and the expected labels and pair
    weights are added to ``marginals`` and ``pairs``.
    """
    n_classes, width = field.shape[1], steps.weights.shape[1]
    logs, means, variances, p, shares, site_energy, site_score = np.zeros((7, n_classes))
    strides, labels = n_classes ** np.arange(width), np.zeros(width, np.int64)
    for step in order:
        position, weights, types = steps.positions[step], steps.weights[step], steps.types[step]
        stride, row = strides[position], step if len(field) > 1 else 0
        # This is the energy of the edge, if any, to the site that leaves the frontier.
        if weights[position]:
            energy = weights[position] * energies[types[position]]
        else:
            energy = np.zeros(energies.shape[1:])
        highest = energy.max()
        energy -= highest
        factors, score = np.exp(energy), weights[position] * scores[types[position]]
        if len(forward_logs) and not backward:
            for state in range(len(frontier)):
                forward_logs[step, state] = frontier[state, 0]
        for upper in range(0, len(frontier), stride * n_classes):
            for base in range(upper, upper + stride):
                # Add up the new site's field and its edges to the sites that stay.
                for k in range(n_classes):
                    site_energy[k], site_score[k] = field[row, k], 0.0
                for other in range(width):
                    if weights[other] and other != position:
                        # A labelling's index has a base-K digit for each position.
                        digits = np.uint32(base) // np.uint32(strides[other])
                        labels[other] = digits % np.uint32(n_classes)
                        weight, edge_type, label = weights[other], types[other], labels[other]
                        for k in range(n_classes):
                            site_energy[k] += weight * energies[edge_type, k, label]
                            site_score[k] += weight * scores[edge_type, k, label]
                top = -np.inf
                for k in range(n_classes):
                    entry = base + k * stride
                    logs[k] = frontier[entry, 0] + (site_energy[k] if backward else 0.0)
                    means[k], variances[k] = frontier[entry, 1], frontier[entry, 2]
                    top = max(top, logs[k])
                for k in range(n_classes):
                    logs[k] = logs[k] - top if top > -np.inf else top
                    p[k] = np.exp(logs[k])
                # Sum out the label at this position, for each label that replaces it.
                for new in range(n_classes):
                    entry = base + new * stride
                    total = top + highest + _mixture(logs, p, factors[new], energy[new], shares)
                    frontier[entry, 0] = total if backward else total + site_energy[new]
                    if total == -np.inf:
                        continue
                    if backward:
                        chance = np.exp(forward_logs[step, entry] + total)
                        for k in range(n_classes):
                            marginals[step, k] += chance * shares[k]
                            for other in range(width):
                                label = new if other == position else labels[other]
                                pairs[types[other], k, label] += weights[other] * chance * shares[k]
                        continue
                    mean = variance = 0.0
                    for k in range(n_classes):
                        mean += shares[k] * (means[k] + score[new, k])
                    for k in range(n_classes):
                        deviation = means[k] + score[new, k] - mean
                        variance += shares[k] * (variances[k] + deviation**2)
                    frontier[entry, 1], frontier[entry, 2] = mean + site_score[new], variance
