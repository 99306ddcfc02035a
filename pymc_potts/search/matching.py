"""Match the clusters of one segmentation to the classes of another."""

import numpy as np

from pymc_potts.aliases import Array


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


def match_costs(boundaries: Array, costs: Array) -> Array:
    """Give clusters the classes that make their (K, K) boundaries cheapest; ties keep the order."""
    from scipy.optimize import quadratic_assignment

    finite = np.where(np.isinf(costs), 10 * np.abs(costs[np.isfinite(costs)]).max() + 1, costs)
    same = np.arange(len(costs))
    options = {"partial_guess": np.column_stack([same, same]), "rng": np.random.default_rng(0)}
    best = quadratic_assignment(boundaries, finite, method="2opt", options=options)
    return (
        best.col_ind if best.fun < np.vdot(boundaries, finite) - 1e-9 * boundaries.sum() else same
    )
