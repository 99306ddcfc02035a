"""How far along each axis of a lattice the noise is correlated."""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.scales import thinned
from pymc_potts.search.starts import Features

_LONGEST = 4  # sites; at wider spacings too few neighbours share a region
# Differences grow by this factor from one lag to the next if the correlation falls from 0.2 to 0.
_LEVELLED = (1 - 0.2) ** -0.5


def noise_range(features: Features, labels: Array) -> Array | None:
    """Give the lag on each axis at which the variogram within classes has levelled off.

    The result is None for white noise, and for a graph that is no lattice.
    """
    if (grid := features.graph.grid) is None:
        return None
    lags = np.ones(grid.occupied.ndim, int)
    for axis in range(lags.size):
        level = _variogram(features, labels, grid.pairs(axis, 1))
        for lag in range(2, _LONGEST):
            earlier, level = level, _variogram(features, labels, grid.pairs(axis, lag))
            if not level > _LEVELLED * earlier:
                break
            lags[axis] = lag + 1  # the first lag that may add nothing
    return lags if lags.max() > 1 else None


def _variogram(features: Features, labels: Array, pairs: Array) -> float:
    """Give a typical difference within classes, by Cressie and Hawkins's robust estimator."""
    first, second = thinned(pairs[:, labels[pairs[0]] == labels[pairs[1]]])
    known = features.known[:, first] & features.known[:, second]
    differences = np.abs(features.raw[:, first] - features.raw[:, second])[known]
    return float(np.sqrt(differences).mean() ** 2) if differences.size else np.nan
