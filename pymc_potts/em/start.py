"""A first segmentation from the data alone. Starting values decide which mode is found."""

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.em.data import bulk_range, noise_scale
from pymc_potts.graph import Graph
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.kmeans import move_centres, nearest, neighbour_sums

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
    return graph.layout.gather(nearest(points, centres[np.lexsort(centres.T[::-1])])[0])


def match_clusters(gain: Array) -> Array:
    """Give each cluster (row) its own class (column) for the most gain; ties keep the order."""
    from scipy.optimize import linear_sum_assignment

    finite = np.abs(gain[np.isfinite(gain)]).max(initial=1)
    bounded = np.nan_to_num(gain / finite, nan=-1e3, neginf=-1e3)
    return linear_sum_assignment(bounded + 1e-11 * np.eye(len(gain)), maximize=True)[1]


def sum_by_cluster(labels: Array, values: Array) -> Array:
    """Add up the rows of (n_sites, K) values within each cluster."""
    n_classes = values.shape[1]
    return np.stack([np.bincount(labels, column, n_classes) for column in values.T], axis=1)


def _raw_and_smooth(graph: Graph, features: Array) -> tuple[Array, Array, Array]:
    """Standardise in slot order, smooth, fill the gaps, and list the slots that have data."""
    layout = graph.layout
    low, high = bulk_range(features)
    scale = noise_scale(features)[:, None]
    standard = ((features - (low + high) / 2) / scale).astype(np.float32)
    limit = np.where(high > low, (high - low) / scale, 1e6).astype(np.float32)
    missing = np.isnan(standard)
    standard[missing] = 0
    raw = layout.scatter(standard.clip(-limit, limit, out=standard), np.float32)
    counts = layout.scatter(~missing if missing.any() else ~missing[:1], np.float32)
    own = np.float32(graph.total_weight / graph.n_edges if graph.n_edges else 1)
    smooth, totals = layout.zeros(len(raw)), layout.zeros(len(counts))
    for values, sums in (raw, smooth), (counts, totals):
        over_blocks(neighbour_sums, layout, values, sums)
        sums += own * values
    smooth /= np.maximum(totals, np.float32(1e-30), out=totals)
    np.copyto(raw, smooth, where=counts == 0)
    return raw, smooth, layout.slots[~missing.all(axis=0)]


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
