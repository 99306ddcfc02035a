"""Ways out of a poor mode: merge two classes, and split a third.

Each is priced by normal densities of the features, so that only promising ones cost a run. The
price must not count a partition that was made from the very values that score it: either the
partition comes from other sites' values, or it pays for its own entropy.
"""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.clusters import cluster
from pymc_potts.kernels.smoothing import local_means, neighbour_sums
from pymc_potts.search.starts import Features

_LEAST_VARIANCE = 0.01  # in units of the noise
_APART = 4.0  # deviations between two means; cutting up uniform noise gives at most 3.5
_SIGNIFICANT = 4.0


class Change(NamedTuple):
    """New labels, with the predicted gain of their split and loss of their merge."""

    labels: Array
    gain: float
    loss: float


class _Split(NamedTuple):
    gain: float
    of: int
    leaving: Array  # the smaller side, which is the new one if its class is also merged


def _log_likelihood(points: Array) -> float:
    if not points.shape[1]:
        return 0.0
    return (
        -0.5
        * points.shape[1]
        * float(np.log(points.var(axis=1, dtype=float) + _LEAST_VARIANCE).sum())
    )


def _gain(points: Array, side: Array, pays_entropy: bool) -> float:
    """Give what describing the two sides separately gains."""
    n, m = side.size, int(side.sum())
    if min(m, n - m) < 2:
        return 0.0
    gain = (
        _log_likelihood(points[:, side])
        + _log_likelihood(points[:, ~side])
        - _log_likelihood(points)
    )
    return gain + pays_entropy * (m * math.log(m / n) + (n - m) * math.log(1 - m / n))


def class_moments(
    features: Features, labels: Array, n_classes: int, sites: Array | None = None
) -> tuple[Array, Array, Array]:
    """Give each class's size, and the (K, C) means and variances of its features, at some sites."""
    sites = features.sites if sites is None else sites
    classes, points = labels[sites], features.raw[:, sites].astype(float)
    sizes = np.bincount(classes, minlength=n_classes)
    means, squares = (
        np.transpose([np.bincount(classes, row, n_classes) for row in points**power])
        / sizes.clip(1)[:, None]
        for power in (1, 2)
    )
    return sizes, means, (squares - means**2).clip(0) + _LEAST_VARIANCE


def _splits(
    features: Features, labels: Array, n_classes: int, rng: np.random.Generator
) -> list[_Split]:
    """Split each class by its local mean, its local spread, its values, or its worst fit."""
    raw, known = features.raw, features.known.any(axis=0)
    _, means, variances = class_moments(features, labels, n_classes)
    residuals = ((raw - means.T[:, labels]) / np.sqrt(variances.T[:, labels])).astype(
        np.float32
    ) * known
    # Half the sites draw the partition, and the others score it.
    draws = known & (rng.random(known.size) < 0.5)
    spread = np.sqrt((residuals**2).mean(axis=0, keepdims=True))
    blurred = local_means(
        features.graph, np.concatenate([residuals, spread]) * draws, draws[None], [2, 10]
    )
    (near,) = local_means(features.graph, residuals, known[None], [1])
    splits = []
    for k in range(n_classes):
        sites = np.flatnonzero((labels == k) & known)
        if sites.size < 8:
            continue
        points, every, scores = raw[:, sites], np.arange(sites.size), ~draws[sites]
        candidates = []
        for view in blurred[0][:-1], blurred[1][:-1], blurred[1][-1:]:
            side = cluster([view.take(sites, 1)], every, 2, rng)[0] == 1
            candidates.append(
                (2 * _gain(points[:, scores], side[scores], pays_entropy=False), side)
            )
        local = near[:, sites]
        worst = local[:, [(local**2).sum(axis=0).argmax()]]
        for side in (
            cluster([points], every, 2, rng)[0] == 1,
            (local * worst).sum(axis=0) > (worst**2).sum() / 2,
        ):
            candidates.append((_gain(points, side, pays_entropy=True), side))
        splits += [
            _Split(gain, k, min(sites[side], sites[~side], key=len))
            for gain, side in sorted(candidates, key=lambda entry: -entry[0])[:2]
        ]
    return splits


def _closest_pairs(
    features: Features, labels: Array, n_classes: int
) -> list[tuple[float, int, int]]:
    """List the pairs of classes by the distance between their means, in pooled deviations."""
    sizes, means, variances = class_moments(features, labels, n_classes)

    def distance(pair: list[int]) -> float:
        if sizes[pair].min() < 2:
            return 0.0
        pooled = np.average(variances[pair], axis=0, weights=sizes[pair])
        return math.sqrt((np.diff(means[pair], axis=0) ** 2 / pooled).sum())

    return sorted((distance([a, b]), a, b) for a, b in combinations(range(n_classes), 2))


def _merges(features: Features, labels: Array, n_classes: int) -> list[tuple[float, int, int]]:
    """Price merging the closest pairs, by how well the neighbours' labels tell them apart."""
    support = neighbour_sums(features.graph, labels == np.arange(n_classes)[:, None])[
        :, features.sites
    ]
    classes, points = labels[features.sites], features.raw[:, features.sites]
    merges = []
    for _, a, b in _closest_pairs(features, labels, n_classes)[: 2 * n_classes]:
        both = np.flatnonzero((classes == a) | (classes == b))
        spatial = _gain(points[:, both], support[a, both] > support[b, both], pays_entropy=False)
        merges.append(
            (max(spatial, _gain(points[:, both], classes[both] == a, pays_entropy=True), 0), a, b)
        )
    return sorted(merges)


def changes(
    features: Features, labels: Array, n_classes: int, rng: np.random.Generator
) -> Iterator[Change]:
    """Yield merges, each with a split, the most promising first."""
    merges = _merges(features, labels, n_classes)[:3]
    splits = _splits(features, labels, n_classes, rng)
    pairings = [
        (split.gain - loss, loss, a, b, split)
        for loss, a, b in merges
        for split in splits
        if split.of not in (a, b) or split.gain > loss
    ]
    tried = set()
    for _, loss, a, b, split in sorted(pairings, key=lambda entry: -entry[0]):
        if (a, b, split.of) not in tried:
            tried.add((a, b, split.of))
            new = np.where(labels == b, a, labels)
            new[split.leaving] = b
            yield Change(new.astype(np.uint8), split.gain, loss)


def indistinct_pairs(features: Features, labels: Array, logs: Array) -> list[tuple[int, int]]:
    """List the pairs of classes that the data do not tell apart, by their log-likelihoods.

    Such classes overlap, and which of the two a site's own data favour is unrelated to which its
    neighbours' data do, by a test like Moran's. An empty class is indistinct from any other.
    """
    pairs, known, n_classes = [], features.known.any(axis=0), logs.shape[1]
    for distance, a, b in _closest_pairs(features, labels, n_classes)[: 2 * n_classes]:
        if distance > _APART:
            break
        both = ((labels == a) | (labels == b)) & known
        with np.errstate(invalid="ignore"):
            leaning = np.nan_to_num(np.tanh((logs[:, a] - logs[:, b]) / 2))
        leaning = np.where(both, leaning - leaning[both].sum() / max(both.sum(), 1), 0)
        around, squares = neighbour_sums(features.graph, np.stack([leaning, leaning**2]))
        unit = features.graph.total_weight / max(features.graph.n_edges, 1)
        if abs(leaning @ around) <= _SIGNIFICANT * math.sqrt(2 * unit * (leaning**2 @ squares)):
            pairs.append((a, b))
    return pairs
