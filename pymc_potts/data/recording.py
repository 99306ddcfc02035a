"""How an instrument recorded its values: rounded to levels, and clipped at bounds."""

from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import CLEAR
from pymc_potts.data.scales import thinned


class Recording(NamedTuple):
    """Each field has a value for each channel.

    A rounded value stands for the interval of one ``step`` round it. While the noise spans most
    of a step, that interval's probability is within about 1% of the step times a normal density
    with step² / 12 more variance (Sheppard's correction). Other channels are coarse, and need the
    intervals themselves.

    A value at a bound stands for everything past that bound's cutoff, which is halfway to the next
    value that was recorded. A bound is NaN where nothing was clipped.
    """

    step: Array
    is_coarse: Array
    low_bound: Array
    low_cutoff: Array
    high_bound: Array
    high_cutoff: Array

    @property
    def rounding_variance(self) -> Array:
        """What rounding adds to the variance of the channels that are not coarse."""
        return np.where(self.is_coarse, 0, self.step**2 / 12)

    def margins(self, values: Array) -> Array | None:
        """Give how far below and above each of some (C, n) values its true value may lie.

        The result has shape (2, C, n). It is None if every value can be taken as exact.
        """
        at_low, at_high = values == self.low_bound[:, None], values == self.high_bound[:, None]
        if not (self.is_coarse.any() or at_low.any() or at_high.any()):
            return None
        margins = np.empty((2, *values.shape), np.float32)
        margins[:] = (self.is_coarse * self.step / 2)[:, None]
        below, above = margins
        gaps = np.array([self.high_bound - self.high_cutoff, self.low_cutoff - self.low_bound])
        np.copyto(margins, gaps.clip(max=np.finfo("f4").max)[..., None], where=[at_high, at_low])
        below[at_low] = above[at_high] = np.inf
        return margins

    def extended(self, other: "Recording") -> "Recording":
        """Take from another recording the rounding and the bounds that this one lacks."""
        lacks = [self.step == 0, np.isnan(self.low_bound), np.isnan(self.high_bound)]
        return Recording(*np.where(np.repeat(lacks, 2, axis=0), other, self))


def find_recording(values: Array, n_classes: int) -> Recording:
    """Read the rounding and the bounds off (C, n) values."""
    return Recording(*np.transpose([_of_channel(channel, n_classes) for channel in values]))


def _of_channel(channel: Array, n_classes: int) -> list[float]:
    sample = thinned(channel)
    levels, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
    if levels.size <= n_classes:  # then each level can be a class, with no noise to record
        return [0, False, *[np.nan] * 4]
    low, high = _clip(channel, np.fmin), _clip(channel, np.fmax)
    # Values are rounded if they repeat on average, apart from the commonest, such as a background.
    if 2 * (levels.size - 1) > counts.sum() - counts.max():
        return [0, False, *low, *high]
    gaps = np.diff(levels, prepend=-np.inf, append=np.inf)
    is_inside = ~np.isin(levels, [low[0], high[0]])
    step = np.median(np.minimum(gaps[1:], gaps[:-1])[is_inside].repeat(counts[is_inside]))
    # Two values are equal a third of the time if their noise spans 0.8 steps.
    first, second = thinned(channel[1:]), thinned(channel[:-1])
    changes = np.abs(first - second)[~np.isin(first, [low[0], high[0]])]
    return [step, 2 * np.sum(changes == 0) > np.sum(changes > 0), *low, *high]


def _clip(channel: Array, extreme: np.ufunc) -> tuple[float, float]:
    """Give an extreme and its cutoff, if more values share it than chance would explain.

    Censoring the extreme values of data that were never clipped is still a valid likelihood.
    """
    bound = extreme.reduce(channel)
    is_at_bound = channel == bound
    if np.count_nonzero(is_at_bound) > CLEAR**2:  # a Poisson count that is clearly above 0
        return bound, (bound + extreme.reduce(channel[~is_at_bound])) / 2
    return np.nan, np.nan
