"""Rank short runs from varied starts, and improve the best by splits and merges."""

import math
from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.families.base import Params
from pymc_potts.search.matching import match_clusters
from pymc_potts.search.proposals import changes, class_moments
from pymc_potts.search.starts import Features

_TRIALS = 4  # in a row that may fail
_CHEAP = 0.025  # nats for each site
_PROMISING = 0.05  # a split's predicted gain, as a share of its merge's loss


class Mode(NamedTuple):
    """The end of a short run."""

    score: float  # Σ log p(y_i | neighbours), which needs no normaliser
    labels: Array
    params: Params
    theta: Array


type ShortRun = Callable[[Array], Mode]  # from labels


def find_modes(
    features: Features,
    n_classes: int,
    starts: Iterable[Array],
    run: ShortRun,
    rng: np.random.Generator,
) -> list[Mode]:
    """Give every mode that was visited, the best first."""
    modes = [run(labels) for labels in starts]
    best = max(modes, key=lambda mode: mode.score)
    noise = 0.1 * math.sqrt(features.sites.size)
    for _ in range(2 * n_classes):
        # A merge that costs little frees a class, so then any split is worth a run.
        promising = (
            each
            for each in changes(features, best.labels, n_classes, rng)
            if each.loss < max(noise, _CHEAP * features.sites.size)
            or each.gain > _PROMISING * each.loss + noise / 2
        )
        for change in islice(promising, _TRIALS):
            modes.append(run(change.labels))
            if modes[-1].score > best.score + noise:
                best = modes[-1]
                break
        else:
            break
    return sorted(modes, key=lambda mode: -mode.score)


def rivals(features: Features, n_classes: int, modes: list[Mode]) -> list[Mode]:
    """Pick the modes that score about as well as the first, and differ from it and each other."""
    kept = modes[:1]
    for mode in modes[1:]:
        if modes[0].score - mode.score > 2 * math.sqrt(features.sites.size):
            break
        if all(_differ(features, n_classes, mode.labels, other.labels) for other in kept):
            kept.append(mode)
    return kept[1:]


def _differ(features: Features, n_classes: int, first: Array, second: Array) -> bool:
    """Say whether any matched class has another mean or spread. Two draws of one mode do not."""
    overlap = np.bincount(first.astype(int) * n_classes + second, minlength=n_classes**2).reshape(
        n_classes, -1
    )
    (sizes, means, variances), (other_sizes, other_means, other_variances) = (
        class_moments(features, labels, n_classes)
        for labels in (match_clusters(overlap)[first], second)
    )
    shift = (2 * (means - other_means) ** 2 / (variances + other_variances)).sum(axis=1)
    stretch = np.log(variances / other_variances) ** 2 / 4
    return bool(
        ((shift + stretch.max(axis=1) > 0.6**2) & (np.maximum(sizes, other_sizes) >= 20)).any()
    )
