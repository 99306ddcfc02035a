"""Scales of (channels, n_sites) data that outliers do not sway."""

from typing import NamedTuple

import numpy as np

from pymc_potts.checks import Array

_SAMPLE = 20_000


def thinned(values: Array) -> Array:
    """Take evenly spaced values along the last axis: enough to estimate a scale."""
    return values[..., :: 1 + values.shape[-1] // _SAMPLE]


def noise_scale(values: Array) -> Array:
    """Give each channel's typical step between consecutive sites, which outliers do not sway."""
    scales = []
    for channel in values:
        steps = np.abs(thinned(channel[1:]) - thinned(channel[:-1]))
        steps = steps[steps > 0]
        if steps.size > 2:
            scales.append(np.median(steps))
        else:
            low, high = np.nan_to_num([np.fmin.reduce(channel), np.fmax.reduce(channel)])
            scales.append(high - low or abs(high) or 1.0)
    return np.array(scales)


def medians(values: Array) -> Array:
    """Give each channel's median, as a column."""
    known = (channel[~np.isnan(channel)] for channel in thinned(values))
    return np.array([[np.median(each) if each.size else 0.0] for each in known])


def bulk_range(values: Array) -> tuple[Array, Array]:
    """Give each channel's range without the most extreme 0.1% of values, and at least one."""
    bounds = []
    for channel in values:
        known = thinned(channel)
        known = known if not np.isnan(known).any() else thinned(channel[~np.isnan(channel)])
        known = np.sort(known) if known.size else np.zeros(1)
        cut = 1 + known.size // 1000 if known.size >= 20 else 0
        bounds.append((known[cut], known[-1 - cut]))
    low, high = np.array(bounds).T
    return low[:, None], high[:, None]


class Clip(NamedTuple):
    """A bound at which a channel's values pile up."""

    channel: int
    bound: float
    noise: float  # of the values beside it


def rounding_step(values: Array, n_classes: int) -> Array:
    """Give each channel's gap between levels; 0 if it has few ties, or a level for each class."""
    steps = []
    for channel in values:
        known = thinned(channel)
        levels = np.unique(known := known[~np.isnan(known)])
        steps.append(
            np.median(np.diff(levels)) if n_classes < levels.size <= known.size / 2 else 0.0
        )
    return np.array(steps)


def find_clips(values: Array) -> list[Clip]:
    """Find where noise was cut off. A constant region that stands apart from the rest was not."""
    clips = []
    for number, (channel, scale) in enumerate(zip(values, noise_scale(values), strict=True)):
        first, second = thinned(channel[1:]), thinned(channel[:-1])
        for bound in np.fmin.reduce(channel), np.fmax.reduce(channel):
            piled = first == bound
            if piled.sum() < 10:
                continue
            gaps = np.abs(first - second)[piled != (second == bound)]
            gaps = gaps[~np.isnan(gaps)]
            if gaps.size < 10 or (noise := float(np.median(gaps))) > 3 * scale:
                continue
            if piled.sum() > 3 * np.count_nonzero(np.abs(first - bound) == gaps.min()):
                clips.append(Clip(number, float(bound), 1.3 * noise))
    return clips
