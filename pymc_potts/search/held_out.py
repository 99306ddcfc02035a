"""How well a fit predicts the data of sites that it has not seen."""

import math
from collections.abc import Sequence

import numpy as np

from pymc_potts.checks import Array

_HELD_OUT = 0.1
_SITES_PER_FOLD = 500  # wanted, at least
_CLEAR = 2.5  # standard errors
_LEAST_PROBABILITY = 1e-4  # which a short run cannot tell from 0


def folds(sites: Array, n_wanted: int, rng: np.random.Generator) -> list[Array]:
    """Give disjoint tenths of the sites: enough for about ``n_wanted`` sites in all."""
    size = int(_HELD_OUT * sites.size)
    n_folds = min(round(n_wanted / max(size, _SITES_PER_FOLD)), 10) or 1
    return list(rng.choice(sites, (n_folds, size), replace=False))


def log_scores(probabilities: Array, logs: Array) -> Array:
    """Give log p(y_i | all other data), from (n, K) class probabilities and log-likelihoods."""
    top = logs.max(axis=1, keepdims=True)
    return top[:, 0] + np.log(
        ((probabilities + _LEAST_PROBABILITY) * np.exp(logs - top)).sum(axis=1)
    )


def is_clearly_better(scores: Array, than: Array, errors: float = _CLEAR) -> bool:
    """Compare two fits' scores on the same sites, allowing some standard errors."""
    gains = (scores - than).clip(-10, 10)
    return bool(gains.mean() > max(errors * gains.std() / math.sqrt(gains.size), 1e-3))


def best_strength(strengths: Sequence[float], scores: list[Array]) -> float:
    """Interpolate the peak of the scores, which are at evenly spaced log strengths."""
    means = np.array([each.mean() for each in scores])
    best = int(means.argmax())
    if best in (0, len(means) - 1):
        return strengths[best]
    before, peak, after = means[best - 1 : best + 2]
    steps = (after - before) / (2 * (2 * peak - before - after) or 1)
    return float(strengths[best] * (strengths[1] / strengths[0]) ** steps)


def misleading_share(logs: Array, labels: Array) -> float:
    """Give how often a site's own log-likelihoods favour another class than its label.

    Sites that they leave in no doubt, such as those of a distant background, do not count.
    """
    second, first = np.sort(logs, axis=1)[:, -2:].T
    contested = first < second + 7
    return float(
        np.sum(logs.argmax(axis=1)[contested] != labels[contested])
        / max(contested.sum(), 0.1 * labels.size)
    )
