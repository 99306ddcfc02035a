"""Carry each site's effect from one class to another. See ``bayes/moves/effects.py``.

A vector with a value for each site and class is a flattened (n_sites, K) array.
"""

import math
from typing import NamedTuple

from pymc_potts.aliases import Array
from pymc_potts.jit import inlined
from pymc_potts.kernels.calls import Call, routine, run
from pymc_potts.kernels.cycle.vectors import add, assign

# These bound the effort of a fit. A poor fit slows the chain, and does not bias it.
_MOST_ROUNDS = 8
_LONGEST_STEP = 4.0  # in standard deviations of the prior


class ClassDensity(NamedTuple):
    """The log density of an effect and its site's data, for each site and class."""

    effects: Array  # at which it is evaluated
    logs: Array
    evaluate: Call  # fills ``logs``


class Normals(NamedTuple):
    """A normal distribution of the effect, for each site and class."""

    means: Array
    scales: Array


@routine
def pick_by_label(result: Array, by_class: Array, labels: Array) -> None:
    """Give each site the value of its class."""
    n_classes = by_class.size // labels.size
    for site in range(labels.size):
        result[site] = by_class[site * n_classes + labels[site]]


@inlined
def _evaluate_at(density: ClassDensity, normals: Normals, z_score: float) -> None:
    assign(density.effects, normals.means)
    add(density.effects, z_score, normals.scales)
    run(density.evaluate)


@routine
def fit_normals(fits: Normals, priors: Normals, density: ClassDensity, scratch: Array) -> None:
    """Approximate each effect's conditional, by parabolas through three points of its log.

    The first parabola is exact if the conditional is normal. The search starts from the prior,
    since the move is valid only if the fits ignore the current labels and effects.
    """
    below, middle, above = scratch[0], scratch[1], density.logs
    assign(fits.means, priors.means)
    assign(fits.scales, priors.scales)
    for _ in range(_MOST_ROUNDS):
        _evaluate_at(density, fits, -1.0)
        assign(below, density.logs)
        _evaluate_at(density, fits, 0.0)
        assign(middle, density.logs)
        _evaluate_at(density, fits, 1.0)
        is_settled = True
        for index in range(middle.size):
            curvature = 2 * middle[index] - below[index] - above[index]
            if not 0 < curvature < math.inf:
                continue
            scale, longest = fits.scales[index], _LONGEST_STEP * priors.scales[index]
            step = scale * (above[index] - below[index]) / (2 * curvature)
            fits.means[index] += step if abs(step) < longest else math.copysign(longest, step)
            fits.scales[index] = scale / math.sqrt(curvature)
            # A parabola is trusted if its three points were about as wide as it, round its peak.
            is_settled &= abs(step) < scale and 0.25 < curvature < 4
        if is_settled:
            return


@routine
def tabulate_at_z_scores(
    density: ClassDensity, fits: Normals, effects: Array, labels: Array
) -> None:
    """Give every class the effect that has the current z-score, and the log weight of the two."""
    n_classes = density.logs.size // labels.size
    for site in range(labels.size):
        current = site * n_classes + labels[site]
        z_score = (effects[site] - fits.means[current]) / fits.scales[current]
        for index in range(site * n_classes, (site + 1) * n_classes):
            density.effects[index] = fits.means[index] + z_score * fits.scales[index]
    run(density.evaluate)
    for index in range(density.logs.size):
        # The scale is the Jacobian of the map from the z-score to the effect.
        log_weight = density.logs[index] + math.log(fits.scales[index])
        density.logs[index] = log_weight if log_weight < math.inf else -math.inf


@routine
def if_true(condition: int, then: int) -> None:
    """Run a call, and then another if the first gives true."""
    if run(condition):
        run(then)
