"""log Z of several natural parameters η, from stored draws of the prior at some anchors.

With statistics T, Z(η) / Z(η₀) is the mean of exp((η − η₀)·T) over draws at η₀ (Geyer and Thompson,
1992). The draws of all anchors are pooled as one sample from their mixture, whose unknown weights
come from a convex problem (Geyer, 1994; Shirts and Chodera, 2008).
"""

import math
from dataclasses import dataclass

import numpy as np

from pymc_potts.checks import Array

_FEWEST_EFFECTIVE = 50  # draws behind an estimate
_LARGEST_VARIANCE = 0.1  # of the log ratio of two anchors' normalisers


@dataclass(frozen=True)
class Pool:
    """Draws of T from a mixture of anchors, centred so that float32 suffices."""

    origin: Array  # of η
    centre: Array  # of T
    statistics: Array  # (len(η), draws)
    log_weights: Array  # of each draw at the origin
    covariance: Array  # of the anchors' log Z

    @classmethod
    def of(cls, etas: Array, draws: Array) -> "Pool":
        """Pool (anchors, n, len(η)) draws at (anchors, len(η)) parameters."""
        origin, centre, n = etas.mean(axis=0), draws.mean(axis=(0, 1)), draws.shape[1]
        etas, draws = etas - origin, draws - centre
        statistics = np.ascontiguousarray(draws.reshape(-1, centre.size).T, np.float32)
        energies = etas.astype(np.float32) @ statistics
        log_z = _by_trapezoids(etas, draws.mean(axis=1))
        for _ in range(30):
            shares = energies - log_z.astype(np.float32)[:, None]
            top = shares.max(axis=0)
            shares -= top
            np.exp(shares.clip(-30, out=shares), out=shares)
            total = shares.sum(axis=0)
            shares /= total
            counts = shares.sum(axis=1, dtype=float)
            overlap = (shares @ shares.T).astype(float)
            # The Hessian is a graph Laplacian. The ridge leaves unlinked anchors a huge variance.
            inverse = np.linalg.inv(np.diag(overlap.sum(axis=1) + 1e-3) - overlap)
            step = inverse @ (counts - n)
            step -= step.mean()
            if np.abs(counts / n - 1).max() < 1e-3:
                break
            log_z += step / max(np.abs(step).max(), 1)
        else:
            inverse = np.diag(np.full(len(etas), 1e9))  # vouches for nothing
        return cls(
            origin, centre, statistics, -top - np.log(total), inverse - np.eye(len(etas)) / n
        )

    def log_z(self, eta: Array) -> float | None:
        """Estimate log Z up to a constant, or give None if too few draws carry the estimate."""
        logs = (eta - self.origin).astype(np.float32) @ self.statistics
        logs += self.log_weights
        top = logs.max()
        logs -= top
        weights = np.exp(logs.clip(-30, out=logs), out=logs)
        total = float(weights.sum())
        if not total**2 >= _FEWEST_EFFECTIVE * float(weights @ weights):
            return None
        return float(top) + math.log(total) + float((eta - self.origin) @ self.centre)

    def links(self, first: int, second: int) -> bool:
        """Say whether the draws tie two anchors' normalisers together."""
        c = self.covariance
        if max(first, second) >= len(c):
            return False
        return bool(c[first, first] + c[second, second] - 2 * c[first, second] <= _LARGEST_VARIANCE)


def _by_trapezoids(etas: Array, means: Array) -> Array:
    """Integrate E[T] to each anchor from the closest earlier one, as a first guess."""
    log_z = np.zeros(len(etas))
    for anchor in range(1, len(etas)):
        steps = etas[anchor] - etas[:anchor]
        near = np.abs((steps * (means[anchor] - means[:anchor])).sum(axis=1)).argmin()
        log_z[anchor] = log_z[near] + steps[near] @ (means[anchor] + means[near]) / 2
    return log_z
