"""The two steps of k-means. SciPy's take three to five times as long on the samples used here."""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.jit import interruptible, kernel, unrolled_kernel, zeros


@interruptible()
@unrolled_kernel
def nearest(points: Array, centres: Array) -> tuple[Array, Array]:
    """Give the closest centre to each column of ``points``, and its squared distance."""
    labels = np.zeros(points.shape[1], np.uint8)
    best = np.full(points.shape[1], np.inf, np.float32)
    distance = np.empty(points.shape[1], np.float32)
    for k in range(len(centres)):
        distance.fill(0)
        for row in range(len(points)):
            centre = centres[k, row]
            for i in range(points.shape[1]):
                distance[i] += (points[row, i] - centre) * (points[row, i] - centre)
        for i in range(points.shape[1]):
            labels[i] = k if distance[i] < best[i] else labels[i]
            best[i] = min(distance[i], best[i])
    return labels, best


@kernel
def move_centres(points: Array, labels: Array, centres: Array) -> float:
    """Move each centre that has points to their mean, and give the largest move."""
    totals, sizes = zeros(centres.shape), zeros(len(centres))
    for i in range(labels.size):
        sizes[labels[i]] += 1
        for row in range(len(points)):
            totals[labels[i], row] += points[row, i]
    largest = 0.0
    for k in range(len(centres)):
        if sizes[k] == 0:
            continue
        for row in range(len(points)):
            largest = max(largest, abs(totals[k, row] / sizes[k] - centres[k, row]))
            centres[k, row] = totals[k, row] / sizes[k]
    return largest
