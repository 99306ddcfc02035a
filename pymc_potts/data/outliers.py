"""Hot pixels: values far from the rest that their neighbours do not share."""

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.data.scales import thinned
from pymc_potts.graph import Graph
from pymc_potts.kernels.smoothing import local_means

_FENCE = 4.5  # upper quartiles of the steps between sites, which is about 7 deviations of noise
_COHERENT = 0.13  # of a site's surroundings, which three sites in a row or a 2×2 block reach


def scattered_outliers(graph: Graph, features: Array) -> Array:
    """List the far sites of (channels, n_sites) data that do not belong to a far region."""
    far = np.zeros(graph.n_sites, bool)
    for channel in features:
        steps = np.abs(thinned(channel[1:]) - thinned(channel[:-1]))
        steps = steps[steps > 0]
        if steps.size >= 20:
            low, high = np.nanquantile(thinned(channel), [0.1, 0.9])
            reach = _FENCE * np.quantile(steps, 0.75)
            far |= (channel < low - reach) | (channel > high + reach)
    if not far.any() or not graph.n_edges:
        return np.empty(0, int)
    everywhere = np.ones((1, graph.n_sites), bool)
    (density,) = local_means(graph, far[None], everywhere, [2])[0]
    own = 1 / (1 + 2 * graph.n_edges / graph.n_sites)  # a site's share of its own mean
    # Dense outliers form clumps by chance, so more is asked of a region among them.
    chance = np.mean(far & (density < own + _COHERENT))
    cores = far & (density > own + _COHERENT + 5 * chance)
    (nearby,) = local_means(graph, cores[None], everywhere, [2])[0]
    return np.flatnonzero(far & (nearby == 0))
