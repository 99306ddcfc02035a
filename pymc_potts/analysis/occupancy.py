"""The posterior of the number of classes that hold at least one site."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_potts.aliases import Array
from pymc_potts.analysis.draws import LabelDraws, group, size_names


def size_draws(idata: Any, var_name: str) -> Array:
    """Give the class sizes by chain and draw, from the labels or else the sampler's statistics."""
    names = size_names(idata, var_name)
    if var_name in group(idata, "posterior") or not names:
        return LabelDraws(idata, var_name).tally()[1]
    return np.stack([group(idata, "sample_stats")[name] for name in names], axis=-1)


def count_occupied(sizes: Array) -> Array:
    """Count the classes that hold a site, from sizes with the classes on the last axis."""
    return np.count_nonzero(sizes, axis=-1)


def occupancy(sizes: Array, var_name: str) -> dict[str, xr.DataArray]:
    """Give the number of occupied classes in each draw, and an indicator of each number drawn."""
    n_occupied = xr.DataArray(count_occupied(sizes), dims=("chain", "draw"))
    numbers, dim = np.unique(n_occupied), f"{var_name}_number"
    indicators = n_occupied == xr.DataArray(numbers, {dim: numbers})
    return {f"{var_name}_occupied": n_occupied, f"{var_name}_occupied_is": indicators.astype(float)}
