"""Values that stand for missing data."""

from typing import Any

import numpy as np

from pymc_potts.checks import Array, as_floats
from pymc_potts.data.scales import bulk_range

_ATTRIBUTES = ("_FillValue", "missing_value", "nodata", "nodatavals")
_INTEGER_BOUNDS = 2.0 ** np.array([31, 32, 63, 64])
_HUGE = 1e19  # its square overflows float32


def declared_fills(y: Any, nodata: Any) -> Array:
    """Collect ``nodata`` and the container's own attributes, rounded as its values are."""
    attrs = getattr(y, "attrs", {})
    given = [
        nodata,
        getattr(type(y), "nodata", None) and y.nodata,
        *(attrs.get(name) for name in _ATTRIBUTES),
    ]
    fills = np.concatenate(
        [[], *(as_floats(each, "nodata").ravel() for each in given if each is not None)]
    )
    if getattr(getattr(y, "dtype", None), "kind", "") != "f":
        return fills
    with np.errstate(over="ignore"):
        return fills.astype(y.dtype).astype(float)


def fill_tolerance(y: Any) -> float:
    """Give half the step of a NIfTI file's scaled integers, to which a fill was rounded too."""
    stored = getattr(y, "dataobj", None)
    is_scaled = hasattr(stored, "slope") and np.dtype(getattr(stored, "dtype", "f")).kind in "iu"
    return abs(float(getattr(stored, "slope", 0))) / 2 * is_scaled


def without_fills(values: Any) -> Any:
    """Put NaN in place of the fill values that a container, or each of a list, declares."""
    if isinstance(values, list | tuple):
        is_containers = values and hasattr(values[0], "shape") and np.ndim(values[0])
        return list(map(without_fills, values)) if is_containers else values
    if not (fills := declared_fills(values, None)).size:
        return values
    if hasattr(values, "isin"):  # xarray and pandas, which keep their labels, and stay lazy
        return values.where(~values.isin(fills))
    return np.where(np.isin(values, fills), np.nan, values)


def blank_undeclared_fills(values: Array, usual: Array | None = None) -> list[float]:
    """Put NaN in place of (C, n) values that cannot be measurements, and list them.

    Such a value is huge, a bound of 32- or 64-bit integers, or a negative row of nines. It is also
    about a deviation or more from all the other values of its own channel. A tile may hold nothing
    else, so it is compared with each channel's ``usual`` (low, high).
    """
    guessed = []
    for number, channel in enumerate(values):
        ends = (float(extreme.reduce(channel)) for extreme in (np.fmin, np.fmax))
        if not any(map(_looks_like_a_fill, ends)):
            continue
        suspects = list(filter(_looks_like_a_fill, _outermost(channel)))
        others = channel[~np.isnan(channel) & ~np.isin(channel, suspects)]
        others = others if usual is None else np.append(others, usual[number])
        if not others.size or np.abs(others).max() >= _HUGE:
            continue
        low, high = bulk_range(others[None]) if usual is None else usual[number]
        for suspect in suspects:
            if max(others.min() - suspect, suspect - others.max()) > (high - low) / 4 > 0:
                channel[channel == suspect] = np.nan
                guessed.append(suspect)
    return list(dict.fromkeys(guessed))


def guess_note(fill: float) -> str:
    """Tell the user of a guess."""
    return (
        f"The value {fill:.7g} looks like a fill value, and was treated as missing. Pass "
        f"nodata={fill!r} to say so, or nodata=np.nan to keep it."
    )


def _outermost(channel: Array) -> list[float]:
    """List the two lowest and the two highest values, since a merged file may have two fills."""
    found: list[float] = []
    for extreme in np.fmin, np.fmin, np.fmax, np.fmax:
        found.append(float(extreme.reduce(channel[~np.isin(channel, found)], initial=np.nan)))
    return found


def _looks_like_a_fill(value: float) -> bool:
    is_nines = value <= -999 and set(f"{value:.7g}") <= set("-9.")
    return (
        is_nines
        or _HUGE <= abs(value) < np.inf
        or bool(np.any(abs(abs(value) - _INTEGER_BOUNDS) <= 1))
    )
