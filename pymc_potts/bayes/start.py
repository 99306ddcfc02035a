"""Starting labels for a chain, from the data."""

from collections.abc import Collection

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_expression

from pymc_potts.bayes.labels import Labels
from pymc_potts.bayes.symbolic import Point, Tensor, evaluate
from pymc_potts.bayes.tags import FREE, Coupled
from pymc_potts.checks import Array
from pymc_potts.em.start import cluster_sites, match_clusters, sum_by_cluster
from pymc_potts.graph.layout import LANES

_MOST_REPLICATES = 32


def default_point(model: pm.Model) -> Point:
    """Give the start that PyMC uses when the user gives none."""
    values = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies={},
        return_transformed=True,
    )
    names = (model.rvs_to_values[rv].name for rv in model.free_RVs)
    return dict(zip(names, evaluate(values), strict=True))


def starting_labels(
    labels: Labels,
    features: list[Array],
    values: Point,
    parents: Collection[str],
    chosen: Collection[str],
    rng: np.random.Generator,
) -> Array:
    """Label the sites by k-means, unless the likelihood's parameters already fit the data.

    ``parents`` are the variables that the likelihood reads, and ``chosen`` those that the user
    gave a start. A start that leaves a class empty is taken as a placeholder.
    """
    graph, n_classes = labels.graph, labels.spec.n_classes
    table = labels.target(values).table
    logs = (
        graph.layout.gather(table)
        if table.shape[1] > LANES
        else table[:, :1].repeat(graph.n_sites, 1)
    ).T
    best = logs.argmax(axis=1)
    fits = np.bincount(best, minlength=n_classes).min() > 1e-3 * graph.n_sites
    coupled = labels.general is not None and labels.general.coupled is not None
    if not features or not (parents or coupled) or (fits and set(parents) & set(chosen)):
        return best
    clusters = cluster_sites(graph, np.concatenate(features), n_classes, rng)
    # Matching by the mean, not the sum, keeps the clusters in the order of the class means.
    sizes = np.bincount(clusters, minlength=n_classes).clip(1)[:, None]
    start = match_clusters(sum_by_cluster(clusters, logs.clip(-1e30)) / sizes)[clusters]
    return np.where(logs[np.arange(graph.n_sites), start] > -np.inf, start, best)


def observed_features(
    model: pm.Model, rvs: list[Tensor], tags: list[Array | Coupled], n_sites: int
) -> list[Array]:
    """Arrange the data of general likelihoods as (channels, n_sites), for k-means."""
    found = []
    for rv, sites in zip(rvs, tags, strict=True):
        if rv not in model.observed_RVs:
            continue
        y = np.asarray(evaluate([model.rvs_to_values[rv]])[0], float)
        if isinstance(sites, Coupled):
            found += [y.reshape(1, -1)] if y.size == n_sites else []
        elif y.shape[: sites.ndim] == sites.shape and (used := sites.ravel() != FREE).any():
            sites, rows = sites.ravel()[used], y.reshape(sites.size, -1)[used]
            counts = np.bincount(sites, minlength=n_sites)
            if counts.min() == counts.max() <= _MOST_REPLICATES:
                found.append(rows[np.argsort(sites, kind="stable")].reshape(n_sites, -1).T)
            else:
                sums = [np.bincount(sites, column, n_sites) for column in rows.T]
                found.append(sums / np.where(counts, counts, np.nan))
    return found
