"""Scales of (channels, n_sites) data that outliers do not sway."""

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
        spread = np.median(steps) if steps.size > 2 else np.nanmax(channel) - np.nanmin(channel)
        scales.append(spread or abs(np.nanmax(channel)) or 1.0)
    return np.array(scales)


def bulk_range(values: Array) -> tuple[Array, Array]:
    """Give each channel's range without the most extreme 0.1% of values, and at least one."""
    bounds = []
    for channel in values:
        known = np.sort(thinned(channel[~np.isnan(channel)]))
        cut = 1 + known.size // 1000 if known.size >= 20 else 0
        bounds.append((known[cut], known[-1 - cut]))
    low, high = np.array(bounds).T
    return low[:, None], high[:, None]
