"""Values that stand for missing data."""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.scales import bulk_range

_ALPHA_NOTE = (
    "The last channel looks like an alpha channel, so transparent pixels were treated as missing. "
    "Pass nodata=np.nan to keep them."
)
_INTEGER_BOUNDS = 2.0 ** np.array([31, 32, 63, 64])
_HUGE = 1e19  # its square overflows float32


def blank_fills(values: Array, fills: Array, tolerance: float = 0.0) -> None:
    """Put NaN in place of the declared fill values, and refuse any infinity that is left."""
    for fill in fills:
        values[(values >= fill - tolerance) & (values <= fill + tolerance)] = np.nan
    if np.isinf(values).any():
        raise ValueError("y has infinite values; use NaN or nodata= for a value that is missing.")


def blank_guessed_gaps(values: Array) -> tuple[str, ...]:
    """Put NaN at undeclared fill values and transparent pixels, and describe each guess."""
    notes = tuple(map(guess_note, blank_undeclared_fills(values)))
    return (*notes, _ALPHA_NOTE) if _blank_transparent(values) else notes


def _blank_transparent(values: Array) -> bool:
    """Put NaN at the transparent sites of (C, n) values that are plainly RGBA, and say if any were.

    The fourth channel must be only 0 and an 8- or 16-bit maximum, with one colour where it is 0.
    """
    if len(values) != 4 or (opaque := np.fmax.reduce(values[3])) not in (255, 65535):
        return False
    is_clear = values[3] == 0
    if not is_clear.any() or not (is_clear | (values[3] == opaque)).all():
        return False
    colours = values[:3, is_clear]
    if (np.fmin.reduce(colours, axis=1) < np.fmax.reduce(colours, axis=1)).any():
        return False
    values[:, is_clear] = np.nan
    return True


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
    extremes: list[float] = []
    for extreme in np.fmin, np.fmin, np.fmax, np.fmax:
        extremes.append(float(extreme.reduce(channel[~np.isin(channel, extremes)], initial=np.nan)))
    return extremes


def _looks_like_a_fill(value: float) -> bool:
    is_nines = value <= -999 and set(f"{value:.7g}") <= set("-9.")
    return (
        is_nines
        or _HUGE <= abs(value) < np.inf
        or bool(np.any(abs(abs(value) - _INTEGER_BOUNDS) <= 1))
    )
