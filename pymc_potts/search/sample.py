"""The part of a large image that is searched: patches that between them hold every class."""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.clusters import cluster
from pymc_potts.graph import Graph
from pymc_potts.kernels.kmeans import nearest
from pymc_potts.kernels.smoothing import local_means
from pymc_potts.search.starts import Features

_PATCHES = 16  # at least
_SITES_PER_EDGE = 8000  # that a site has on average
_SITES_PER_CLASS = 4000
WORSE = 1.5  # times the worst misfit in the patches, which suggests a class that they lack


def part_size(graph: Graph, n_classes: int) -> int:
    """Give how many sites to search. With more neighbours, more of a patch is its border."""
    return int(
        max(
            _SITES_PER_EDGE * graph.n_edges / graph.n_sites,
            _SITES_PER_CLASS * n_classes,
            _SITES_PER_EDGE,
        )
    )


def patch_centres(features: Features, n_classes: int, rng: np.random.Generator) -> Array:
    """Draw sites of every kind, and add those that are least like any kind."""
    (smooth,) = features.smoothed([2])
    n_kinds = 2 * n_classes
    kinds, distances = cluster([smooth], features.sites, n_kinds, rng)
    sample = rng.choice(features.sites, min(features.sites.size, 50_000))
    _, one_of_each = np.unique(kinds[sample], return_index=True)
    n_random = max(_PATCHES - n_kinds, n_classes)
    oddest = features.sites[distances[features.sites].argmax()]
    return np.concatenate([sample[one_of_each], sample[sample.size - n_random :], [oddest]])


def feature_misfit(features: Features, means: Array, variances: Array) -> Array:
    """Say how badly some classes explain each site's surroundings, by squared distances."""
    closest, distances = nearest(features.raw, means.astype(np.float32))
    misfit = distances / variances.sum(axis=1).astype(np.float32)[closest]
    return local_misfit(features.graph, misfit, features.known.any(axis=0), cap=100, n_steps=2)


def local_misfit(graph: Graph, misfit: Array, counted: Array, cap: float, n_steps: int) -> Array:
    """Average the misfit round each site. Capping it lets a region outweigh one wild value."""
    capped = np.fmin(misfit, cap) * counted
    return local_means(graph, capped[None], counted[None], [n_steps])[0][0]
