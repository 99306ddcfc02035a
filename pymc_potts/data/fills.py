"""Values that stand for missing data."""

from typing import Any

import numpy as np

from pymc_potts.checks import Array, as_floats
from pymc_potts.data.scales import bulk_range

_ATTRIBUTES = ("_FillValue", "missing_value", "nodata", "nodatavals")
_SMALL_FILLS = (-128, 127, 255, -99)
_LARGE_FILLS = (
    -999,
    999,
    -9999,
    9999,
    -99999,
    99999,
    -999999,
    -32768,
    -32767,
    32767,
    65535,
    -999.9,
    -9999.9,
)
_HUGE_FILLS = (
    2**31,
    2**32,
    2**63,
    2**64,
    1e20,
    1e30,
    1e35,
    9.96921e36,
    1e38,
    3.4e38,
    3.402823e38,
    np.finfo(float).max,
)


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


def undeclared_fills(values: Array) -> list[float]:
    """Find conventional fill values that lie far from the rest of (channels, sites) data."""
    found: list[float] = []
    for channel in values:
        for extreme in np.fmin, np.fmax:
            rest = channel
            while _is_conventional(end := float(extreme.reduce(rest))) and _is_far(
                end, others := rest[rest != end], extreme
            ):
                found += [] if end in found else [end]
                rest = others
    return found


def fills_beyond(values: Array, usual: Array) -> list[float]:
    """Do the same given each channel's usual (low, high), for a tile that may hold nothing else."""
    ends = [extreme.reduce(values, axis=1, keepdims=True) for extreme in (np.fmin, np.fmax)]
    return undeclared_fills(np.hstack([usual.repeat(10, axis=1), *ends], dtype=float))


def guess_note(fill: float) -> str:
    """Tell the user of a guess."""
    return (
        f"The value {fill:.7g} looks like a fill value, and was treated as missing. Pass "
        f"nodata={fill!r} to say so, or nodata=np.nan to keep it."
    )


def _is_conventional(value: float) -> bool:
    near = np.isclose(value, _SMALL_FILLS + _LARGE_FILLS, rtol=1e-7, atol=0)
    return bool(
        near.any()
        or np.isclose(abs(value) / np.array(_HUGE_FILLS, float), 1, rtol=1e-6, atol=0).any()
    )


def _is_far(value: float, others: Array, extreme: Any) -> bool:
    """Say whether a value lies further from the others than they spread.

    Levels may be all there is.
    """
    others = others[~np.isnan(others)]
    others = others[~np.isin(others, _LARGE_FILLS) & (np.abs(others) < 1e19)]
    if not others.size:
        return False
    low, high = (each.item() for each in bulk_range(others[None]))
    distance, gap = min(abs(value - low), abs(value - high)), abs(value - extreme.reduce(others))
    return bool(
        0 < (3 if value in _SMALL_FILLS else 1) * (high - low) < distance and gap > distance / 4
    )
