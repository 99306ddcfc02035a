"""Rank short runs from varied starts, and improve the best by splits and merges."""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import CLEAR
from pymc_potts.families.parameters import Params
from pymc_potts.search.matching import match_clusters
from pymc_potts.search.paired import is_clearly_better
from pymc_potts.search.proposals import changes, class_moments
from pymc_potts.search.starts import Features

_TRIALS = 4  # in a row that may fail
_PROMISING = 0.05  # a split's predicted gain, as a share of its merge's loss
_DIFFERENT = 0.6  # deviations between two modes' means of a class, or as much in its spread


class Mode(NamedTuple):
    """The end of a short run."""

    scores: Array  # of the held-out sites
    labels: Array
    params: Params
    theta: Array
    weights: Array  # of the classes, in the prior


type ShortRun = Callable[[Array], Mode]  # from labels


def ranked(modes: list[Mode]) -> list[Mode]:
    """Put the best mode first."""
    return sorted(modes, key=lambda mode: -mode.scores.sum())


def find_modes(
    features: Features,
    n_classes: int,
    modes: list[Mode],
    run: ShortRun,
    rng: np.random.Generator,
) -> list[Mode]:
    """Improve the best of some modes for as long as that clearly helps, and give all of them."""
    modes = ranked(modes)
    for _ in range(2 * n_classes):
        best = modes[0]
        promising = (
            proposal
            for proposal in changes(features, best.labels, n_classes, rng)
            if max(proposal.gain, 0) >= _PROMISING * proposal.loss
        )
        for change in islice(promising, _TRIALS):
            modes = ranked([*modes, run(change.labels)])
            if is_clearly_better(modes[0].scores, best.scores):
                break
        else:
            break
    return modes


def with_rivals(features: Features, n_classes: int, modes: list[Mode]) -> list[Mode]:
    """Give the best mode, and those that are not clearly worse and differ from all before them."""
    best, *others = ranked(modes)
    kept = [best]
    for mode in others:
        if _is_as_good(mode.scores, best.scores) and all(
            _differ(features, n_classes, mode.labels, other.labels) for other in kept
        ):
            kept.append(mode)
    return kept


def _is_as_good(scores: Array, best: Array) -> bool:
    """Judge chance by the sites that favour the rival, too.

    A mode that lacks a rare class loses much at a few sites, which inflates the usual error.
    """
    losses = best - scores
    chance = np.sqrt(2 * np.sum(losses.clip(max=0) ** 2))
    return bool(losses.sum() <= CLEAR * chance) and not is_clearly_better(best, scores)


def _differ(features: Features, n_classes: int, first: Array, second: Array) -> bool:
    """Say whether any matched class has another mean or spread. Two draws of one mode do not."""
    overlap = np.bincount(first.astype(int) * n_classes + second, minlength=n_classes**2)
    renamed = match_clusters(overlap.reshape(n_classes, -1))[first]
    sizes, means, variances = class_moments(features, renamed, n_classes)
    other_sizes, other_means, other_variances = class_moments(features, second, n_classes)
    shift = (2 * (means - other_means) ** 2 / (variances + other_variances)).sum(axis=1)
    stretch = (np.log(variances / other_variances) ** 2 / 4).max(axis=1)
    chance = CLEAR**2 * means.shape[1] / np.maximum(sizes, other_sizes).clip(1)
    return bool((shift + stretch > _DIFFERENT**2 + chance).any())
