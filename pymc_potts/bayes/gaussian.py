"""Normal approximations, which shape proposals."""

import math
from collections.abc import Callable

import numpy as np

from pymc_potts.aliases import Array

type LogDensity = Callable[[Array], tuple[float, Array]]  # with its gradient

LARGEST_DENSE = 300  # values, past which a covariance is diagonal


def curvature(density: LogDensity, q: Array) -> Array:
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


def probed_variances(density: LogDensity, q: Array) -> Array:
    """Find scales that give each row of the Hessian a norm of about 1, from a few random probes.

    This is the equilibration of Bradley and Murray (2011). Its cost does not grow with the values.
    """
    rng, gradient, scale = np.random.default_rng(0), density(q)[1], np.full(q.size, 0.01)
    for _ in range(6):
        signs = rng.choice([-1.0, 1.0], (4, q.size))
        with np.errstate(all="ignore"):
            changes = np.array(
                [
                    (density(q + 0.01 * scale * direction)[1] - gradient) * scale
                    for direction in signs
                ]
            )
            norms = np.nan_to_num(np.sqrt((changes**2).mean(axis=0)) / 0.01, nan=1e4)
        scale = scale / np.sqrt(np.where(norms > 0, norms, 1).clip(1e-4, 1e4))
    return scale**2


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
