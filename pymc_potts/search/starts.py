"""First segmentations from the data alone. No one kind of start is best on every image."""

from collections.abc import Iterator

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.clusters import cluster
from pymc_potts.data.scales import bulk_range, medians, noise_scale, winsorised
from pymc_potts.graph import Graph
from pymc_potts.kernels.smoothing import local_means
from pymc_potts.kernels.states import as_state
from pymc_potts.kernels.statistics import class_pairs

_WIDEST = 1e3  # in units of the noise, which float32 must still resolve
_MOST_CODES = 48
_RESTARTS, _MANY_RESTARTS = 3, 10  # of k-means, in which most starts miss a rare class
_WIDE = 8  # times that a site is averaged with its neighbours


class Features:
    """(channels, n_sites) data in units of their noise, with each gap filled from nearby."""

    def __init__(self, graph: Graph, values: Array) -> None:
        low, high = bulk_range(values)
        scale = noise_scale(values)[:, None]
        standard = (values - medians(values)) / scale
        # Values beyond the others' range keep their order, but not their distance.
        limit = np.where(high > low, (high - low) / scale, _WIDEST).clip(max=_WIDEST)
        rows, sites = np.nonzero(np.abs(standard) > limit)
        far, edge = standard[rows, sites], limit[rows, 0]
        standard[rows, sites] = np.sign(far) * edge * (1 + np.log(np.abs(far) / edge) / 20)
        standard = standard.astype(np.float32)
        self.graph, self.known = graph, ~np.isnan(standard)
        self.sites = np.flatnonzero(self.known.any(axis=0))  # that have data
        self._zeroed = np.nan_to_num(standard, copy=False)
        self.raw = self._zeroed
        if not self.known.all():
            self.raw = np.where(self.known, standard, self.smoothed([1])[0])

    def smoothed(self, steps: list[int]) -> list[Array]:
        """Average with the neighbours, which separates noisy classes but blurs small regions."""
        return local_means(self.graph, self._zeroed, self.known, steps)


def single_start(features: Features, n_classes: int, rng: np.random.Generator) -> Array:
    """Cluster the raw or the once-smoothed data, whichever separates better.

    Outliers would take a cluster, so this is also tried with the extremes pulled in. The clusters
    that are kept are those whose most scattered one holds together best.
    """
    graph, starts = features.graph, []
    for values in winsorised(features.raw), features.raw:
        views = [values, *local_means(graph, values * features.known, features.known, [1])]
        starts.append(cluster(views * _RESTARTS, features.sites, n_classes, rng)[0])
    return max(starts, key=lambda labels: _least_coherence(graph, labels, n_classes))


def _least_coherence(graph: Graph, labels: Array, n_classes: int) -> float:
    """Give the least excess, over chance, in the share of a class's neighbours that are its own."""
    pairs = class_pairs(graph, as_state(graph, labels), n_classes) + 1e-9
    totals = pairs.sum(axis=1)
    chance = totals / totals.sum()
    return float(((pairs.diagonal() / totals - chance) / (1 - chance + 1e-9)).min())


def by_composition(features: Features, n_classes: int, rng: np.random.Generator) -> Iterator[Array]:
    """Cluster the local shares of one-hot features. Square roots even out their noise."""
    one_hot = features.raw > features.raw.min(axis=1, keepdims=True)
    known = features.known.any(axis=0)
    for shares in local_means(features.graph, one_hot & known, known[None], [7, 10, 14]):
        yield cluster([np.sqrt(shares)] * _MANY_RESTARTS, features.sites, n_classes, rng)[0]


def varied_starts(features: Features, n_classes: int, rng: np.random.Generator) -> Iterator[Array]:
    """Cluster the raw and the smoothed data, and then the local composition of finer clusters.

    The last also finds classes that differ only in their spread or in what they are a mixture of.
    """
    for view in features.raw, *features.smoothed([_WIDE]):
        yield cluster([view] * _MANY_RESTARTS, features.sites, n_classes, rng)[0]
    n_codes = min(3 * n_classes, max(_MOST_CODES, n_classes))
    codes = cluster([features.raw], features.sites, n_codes, rng)[0]
    known = features.known.any(axis=0)
    one_hot = (codes == np.arange(n_codes)[:, None]) & known
    (shares,) = local_means(features.graph, one_hot, known[None], [_WIDE])
    yield cluster([np.sqrt(shares)] * _RESTARTS, features.sites, n_classes, rng)[0]
