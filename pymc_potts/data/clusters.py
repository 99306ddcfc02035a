"""k-means on a sample of the sites."""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.kernels.kmeans import move_centres, nearest

_SAMPLE_PER_CLASS = 700


def cluster(
    views: list[Array], sites: Array, n_clusters: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Run k-means on a sample of the sites in each view, and keep the clearest run.

    Give every site's cluster, in order of the first channel, and its squared distance.
    """
    size = _SAMPLE_PER_CLASS * n_clusters
    sample = sites if sites.size <= size else rng.choice(sites, size, replace=False, shuffle=False)
    runs = [(*_kmeans(points.take(sample, 1), n_clusters, rng), points) for points in views]
    _, centres, points = min(runs, key=lambda run: run[0])
    return nearest(points, centres[np.lexsort(centres.T[::-1])])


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
