"""Estimate log Z of several natural parameters η, by reweighting stored draws of the prior.

With sufficient statistics T, Z(η) / Z(η₀) is the mean of exp((η − η₀)·T) over draws at η₀ (Geyer
and Thompson, 1992). The values of η at which there are draws are the *anchors*. The draws of all
anchors are pooled as one sample from their mixture, whose unknown normalisers solve a convex
problem (Geyer, 1994; Shirts and Chodera, 2008).
"""

from dataclasses import dataclass

import numpy as np

from pymc_potts.aliases import Array

_LOWEST_LOG_WEIGHT = -30  # lower ones are raised to this, which is negligible beside the largest


@dataclass(frozen=True)
class LabelPool:
    """Draws of T from a mixture of anchors, centred so that float32 suffices.

    ``kernels/cycle/exchange.py`` estimates log Z from them.
    """

    origin: Array  # the mean of the anchors, which is subtracted from η
    centre: Array  # the mean of the draws, which is subtracted from T
    statistics: Array  # the centred draws, of shape (len(η), draws)
    log_weights: Array  # the log importance weight of each draw, at the origin
    covariance: Array  # the covariance of the estimates of the anchors' log Z

    @classmethod
    def of(cls, etas: Array, draws: Array) -> "LabelPool":
        """LabelPool (anchors, n, len(η)) draws at (anchors, len(η)) parameters."""
        origin, centre, n = etas.mean(axis=0), draws.mean(axis=(0, 1)), draws.shape[1]
        etas, draws = etas - origin, draws - centre
        statistics = np.ascontiguousarray(draws.reshape(-1, centre.size).T, np.float32)
        energies = etas.astype(np.float32) @ statistics
        log_z = _by_trapezoids(etas, draws.mean(axis=1))
        # Newton's method adjusts log Z until each anchor's share of the pooled draws adds up to n.
        for _ in range(30):
            shares = energies - log_z.astype(np.float32)[:, None]
            top = shares.max(axis=0)
            shares -= top
            np.exp(shares.clip(_LOWEST_LOG_WEIGHT, out=shares), out=shares)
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
            # Without convergence, a huge variance makes every pair of anchors count as unlinked.
            inverse = np.diag(np.full(len(etas), 1e9))
        return cls(
            origin=origin,
            centre=centre,
            statistics=statistics,
            log_weights=-top - np.log(total),
            covariance=inverse - np.eye(len(etas)) / n,
        )


def _by_trapezoids(etas: Array, means: Array) -> Array:
    """Guess each anchor's log Z by the trapezoid rule, from the closest earlier anchor."""
    log_z = np.zeros(len(etas))
    for anchor in range(1, len(etas)):
        steps = etas[anchor] - etas[:anchor]
        near = np.abs((steps * (means[anchor] - means[:anchor])).sum(axis=1)).argmin()
        log_z[anchor] = log_z[near] + steps[near] @ (means[anchor] + means[near]) / 2
    return log_z
