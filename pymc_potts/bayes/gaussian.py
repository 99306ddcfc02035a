"""Normal approximations, which shape proposals."""

import math
from collections.abc import Callable

import numpy as np

from pymc_potts.checks import Array

LARGEST_DENSE = 300  # values, past which a covariance is diagonal


def curvature(density: Callable[[Array], tuple[float, Array]], q: Array) -> Array:
    """Estimate minus the Hessian by differences, each over about a tenth of a deviation."""
    gradient = density(q)[1]
    rows = np.zeros((q.size, q.size))
    for index, row in enumerate(rows):
        step = 1e-5 * (1 + abs(q[index]))
        for _ in range(2):
            moved = q.copy()
            moved[index] += step
            with np.errstate(all="ignore"):
                row[:] = np.nan_to_num((gradient - density(moved)[1]) / step, posinf=0, neginf=0)
            step = (
                max(0.1 / math.sqrt(abs(row[index])), 1e-12 * abs(q[index]))
                if abs(row[index]) > 1
                else step * 10
            )
    return (rows + rows.T) / 2


def covariance_from(precision: Array) -> Array:
    """Invert a symmetric matrix, after making it safely positive definite."""
    diagonal = np.abs(precision.diagonal())
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    unit = precision * np.outer(scale, scale)
    np.fill_diagonal(unit, 1)
    values, vectors = np.linalg.eigh(unit)
    return (vectors / np.abs(values).clip(1e-6)) @ vectors.T * np.outer(scale, scale)


def score_covariance(scores: Array) -> Array:
    """Estimate the Fisher information, with correlations shrunk as far as the sample needs."""
    covariance = np.atleast_2d(np.cov(scores.T))
    shrinkage = min(1.0, (scores.shape[1] / len(scores)) ** 2 * 4)
    return (1 - shrinkage) * covariance + shrinkage * np.diag(covariance.diagonal())
