"""A first segmentation from the data alone. Starting values decide which mode is found."""

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.data.scales import bulk_range, noise_scale
from pymc_potts.graph import Graph
from pymc_potts.kernels.kmeans import move_centres, nearest
from pymc_potts.kernels.smoothing import local_means

_SAMPLE_PER_CLASS = 700


def cluster_sites(
    graph: Graph, features: Array, n_classes: int, rng: np.random.Generator, attempt: int = 0
) -> Array:
    """Label sites by k-means on (channels, n_sites) features, in order of the first channel.

    The features are also tried averaged with their neighbours', which separates noisy classes but
    blurs small regions. Attempt 0 keeps the clearest of several runs; each later one is a single
    run, for variety.
    """
    raw, smooth, known = _raw_and_smooth(graph, features)
    sample = rng.choice(known, min(known.size, _SAMPLE_PER_CLASS * n_classes), replace=False)
    candidates = [raw, smooth] * 3 if attempt == 0 else [(raw, smooth)[attempt % 2]]
    runs = [(*_kmeans(points.take(sample, 1), n_classes, rng), points) for points in candidates]
    _, centres, points = min(runs, key=lambda run: run[0])
    return nearest(points, centres[np.lexsort(centres.T[::-1])])[0]


def _raw_and_smooth(graph: Graph, features: Array) -> tuple[Array, Array, Array]:
    """Standardise, smooth, fill the gaps, and list the sites that have data."""
    low, high = bulk_range(features)
    scale = noise_scale(features)[:, None]
    standard = ((features - (low + high) / 2) / scale).astype(np.float32)
    limit = np.where(high > low, (high - low) / scale, 1e6).astype(np.float32)
    missing = np.isnan(standard)
    standard[missing] = 0
    raw = standard.clip(-limit, limit, out=standard)
    smooth = local_means(graph, raw, ~missing)
    np.copyto(raw, smooth, where=missing)
    return raw, smooth, np.flatnonzero(~missing.all(axis=0))


def _kmeans(points: Array, n_classes: int, rng: np.random.Generator) -> tuple[float, Array]:
    """Run Lloyd's algorithm from a k-means++ start; give the share of variance that is left."""
    centres = np.empty((n_classes, len(points)), np.float32)
    distance = np.ones(points.shape[1], np.float32)
    for k in range(n_classes):
        cumulative = distance.cumsum(dtype=float)
        centres[k] = points[:, cumulative.searchsorted(rng.random() * cumulative[-1])]
        distance = nearest(points, centres[: k + 1])[1]
    for _ in range(30):
        labels, distance = nearest(points, centres)
        if move_centres(points, labels, centres) < 0.01:
            break
    return float(distance.mean() / (points.var(axis=1).sum() or 1)), centres
