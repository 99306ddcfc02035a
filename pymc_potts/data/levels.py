"""Categorical data, as the numbers of their levels."""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import as_count

MAX_LEVELS = 256


def named_levels(values: Array, levels: Array | None) -> tuple[Array, Array | None]:
    """Replace names by the numbers of their levels. Numbers stay, and have no levels yet."""
    import pandas as pd

    if values.dtype.kind in "biuf" or not any(isinstance(v, str | bytes) for v in values.flat):
        return values, None
    names = pd.Series(np.ravel(values), dtype=object).dropna().astype(str)
    levels = np.unique(names.to_numpy(str)) if levels is None else levels
    codes = np.full(values.size, np.nan)
    codes[names.index] = _numbers(names.to_numpy(str), levels)
    return codes.reshape(values.shape), levels


def numbered_levels(values: Array, levels: Array | None) -> tuple[Array, Array]:
    """Give numeric levels their numbers. Small ones keep their own, and so index ``p``."""
    known = values[~np.isnan(values)]
    if (wrong := (known < 0) | (known != np.floor(known))).any():
        raise ValueError(
            f"Categorical data must be names, or whole numbers that are not negative, got "
            f"{known[wrong][0]:g}. If that means missing, pass it as nodata."
        )
    if levels is None:
        levels = np.arange(known.max() + 1) if known.max() < MAX_LEVELS else np.unique(known)
    codes = values.copy()
    codes[~np.isnan(values)] = _numbers(known, levels)
    return codes, levels


def _numbers(values: Array, levels: Array) -> Array:
    as_count(levels.size, "The number of categories", 1, MAX_LEVELS)
    if (unknown := ~np.isin(values, levels)).any():
        raise ValueError(
            f"y has the category {values[unknown][0]}, which is none of the known ones."
        )
    return np.searchsorted(levels, values)
