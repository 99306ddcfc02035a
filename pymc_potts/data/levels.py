"""Categorical data, as the numbers of their levels."""

from typing import Any

import numpy as np

from pymc_potts.checks import Array, as_count

MAX_LEVELS = 256


def named_levels(y: Any, levels: Array | None) -> tuple[Any, Array | None]:
    """Replace names by the numbers of their levels, in the same container. Numbers stay."""
    import pandas as pd

    values = np.asarray(y)
    if values.dtype.kind in "biuf":
        return y, levels
    flat = pd.Series(values.ravel(), dtype=object)
    names = flat.dropna().astype(str)
    levels = np.unique(names.to_numpy(str)) if levels is None else levels
    codes = np.full(flat.size, np.nan)
    codes[names.index] = _numbers(names.to_numpy(str), levels)
    codes = codes.reshape(values.shape)
    if hasattr(y, "iloc"):
        return type(y)(codes, *y.axes), levels
    return y.copy(data=codes) if hasattr(y, "dims") else codes, levels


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
