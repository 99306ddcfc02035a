"""Agreement between two segmentations, whatever the order of their classes."""

from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.containers.reading import is_list, lists_arrays, read
from pymc_potts.search.matching import match_clusters

_MOST_LABELS = 1000


def confusion(labels: Any, truth: Any) -> tuple[Array, int]:
    """Count sites by (label, true label) in a square, and give the number of true classes.

    Both are ranked among their distinct values. Sites that are negative or NaN are left out.
    """
    if type(truth) is type(labels) and not is_list(labels):
        labels = read(labels, "labels")
        truth = read(truth, "truth").aligned(labels.axes, "truth", "labels")
    first, second = _as_labels(labels, "labels"), _as_labels(truth, "truth")
    if first.shape != second.shape:
        raise ValueError(f"labels has shape {first.shape}, but truth has shape {second.shape}.")
    both = (first >= 0) & (second >= 0)
    if not both.any():
        raise ValueError("No site has both a label and a true label.")
    (rows, n_rows), (columns, n_columns) = _ranks(first[both]), _ranks(second[both])
    size = max(n_rows, n_columns)
    return np.bincount(rows * size + columns, minlength=size**2).reshape(size, size), n_columns


def _as_labels(labels: Any, name: str) -> Array:
    """Read a segmentation, or join a list of them, with NaN for a raster's value of no data."""
    if lists_arrays(labels) and len({image.shape for image in labels}) > 1:
        return np.concatenate([_as_labels(image, name) for image in labels], axis=None)
    return read(labels, name).without_fills().floats(name)


def _ranks(values: Array) -> tuple[Array, int]:
    import pandas as pd

    ranks, distinct = pd.factorize(values, sort=True)
    if distinct.size > _MOST_LABELS or (distinct != np.floor(distinct)).any():
        raise ValueError(
            f"Labels must be whole numbers, with at most {_MOST_LABELS} distinct ones."
        )
    return ranks, distinct.size


def _aligned(labels: Any, truth: Any) -> tuple[Array, int]:
    counts, n_true = confusion(labels, truth)
    return counts[np.argsort(match_clusters(counts))], n_true


def error_rate(labels: Any, truth: Any) -> float:
    """Give the share of sites that are wrong, under the best matching of classes.

    Parameters
    ----------
    labels, truth : array_like
        Two segmentations of the same shape. Sites that are negative or NaN in either are ignored.
    """
    counts, _ = _aligned(labels, truth)
    return float(1 - counts.trace() / counts.sum())


def dice(labels: Any, truth: Any) -> Array:
    """Give the Dice overlap of each class of ``truth``, matched as in :func:`error_rate`.

    Parameters
    ----------
    labels, truth : array_like
        Two segmentations of the same shape. Sites that are negative or NaN in either are ignored.
    """
    counts, n_true = _aligned(labels, truth)
    sizes = counts.sum(axis=0) + counts.sum(axis=1)
    return (2 * counts.diagonal() / sizes.clip(1))[:n_true]
