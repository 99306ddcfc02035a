"""Scales of (channels, n_sites) data that outliers do not sway."""

import numpy as np

from pymc_potts.aliases import Array

_SAMPLE = 20_000
_EXTREME = 0.05  # the share of the values at each end that may be outliers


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
    return np.array(
        [[np.median(channel_values) if channel_values.size else 0.0] for channel_values in known]
    )


def winsorised(values: Array) -> Array:
    """Pull in each channel's extremes, which may be outliers."""
    ends = np.nanquantile(thinned(values), [_EXTREME, 1 - _EXTREME], axis=1, keepdims=True)
    return values.clip(*ends.astype(values.dtype))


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
