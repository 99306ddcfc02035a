"""Poisson and Bernoulli emissions, whose log-likelihoods are linear in two features a channel."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.em.data import Data
from pymc_potts.em.emission import EMPTY_CLASS, Likelihood, Params
from pymc_potts.graph.layout import Layout
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.emissions import linear_sums, linear_table

_TINY = 1e-12  # keeps a rate or probability off the value at which its log is infinite


class Features:
    """Per-site features, with the kernels that EM and the posterior sampler share."""

    def __init__(self, layout: Layout, values: Array) -> None:
        self.layout = layout
        self.values = layout.scatter(values, float)
        self.values[:, layout.ghost_slot] = 0

    def tabulate(self, coefficients: Array, base: Array, table: Array) -> float:
        """Fill a table with the products of (K, F) coefficients and the features."""
        shifts = np.empty(self.layout.n_blocks)
        coefficients = np.ascontiguousarray(coefficients)
        over_blocks(linear_table, self.layout, self.values, coefficients, base, table, shifts)
        return float(shifts.sum())

    def sums(self, state: Array, n_classes: int) -> Array:
        """Sum the features by class, into shape (K, F)."""
        blocks = np.empty((self.layout.n_blocks, n_classes, len(self.values)))
        over_blocks(linear_sums, self.layout, self.values, state, blocks)
        return blocks.sum(axis=0)


def events_and_chances(events: Array, chances: Array | float) -> Array:
    """Stack (C, n_sites) events over their exposures or trials, with 0 where they are missing."""
    missing = np.isnan(events)
    return np.concatenate([np.where(missing, 0, events), np.where(missing, 0, chances)])


def root_rates(counts: Array, exposure: Array | float) -> Array:
    """Put counts on a scale that suits k-means."""
    return np.sqrt(counts / np.where(exposure, exposure, np.nan))


class _Ratio(Likelihood):
    """A parameter whose estimate is a class's events divided by its chances."""

    name: str
    _start_cap = np.inf  # on the value that a start is shrunk towards

    def __init__(self, data: Data, n_classes: int) -> None:
        super().__init__(data, n_classes)
        self._chances = 1.0 if data.exposure is None else data.exposure
        stacked = events_and_chances(data.values, self._chances)
        self._features = Features(self.layout, stacked)
        events, chances = np.split(stacked.sum(axis=1), 2)
        self._overall = events.clip(0.5) / chances.clip(_TINY)
        self._chances_per_site = chances / data.graph.n_sites

    @abstractmethod
    def _coefficients(self, value: Array) -> Array: ...

    def tabulate(self, params: Params, base: Array, table: Array) -> float:
        """Tabulate from the natural parameters."""
        value = params[self.name].reshape(self.n_classes, -1)
        return self._features.tabulate(self._coefficients(value), base, table)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Divide events by chances."""
        events, chances = np.hsplit(self._features.sums(state, self.n_classes), 2)
        used = chances > EMPTY_CLASS * self._chances_per_site
        old = self._overall if params is None else params[self.name].reshape(self.n_classes, -1)
        value = np.where(used, events / np.where(used, chances, 1), old)
        if params is None:  # EM never leaves a boundary, so start half an event inside it
            value = (events + 0.5) / (chances + 0.5 / self._overall.clip(max=self._start_cap))
        return {self.name: value if self.data.has_channels else value[:, 0]} | fixed

    def standardise(self, params: Params, reference: Params) -> Array:
        """Take square roots, which make the variance of a count constant."""
        value = params[self.name].reshape(self.n_classes, -1)
        return 2 * np.sqrt(value * self._chances_per_site)


class Poisson(_Ratio):
    """Counts with mean ``rate × exposure``."""

    name = "rate"

    def __init__(self, data: Data, n_classes: int) -> None:
        check_counts(data.values)
        super().__init__(data, n_classes)

    @cached_property
    def _constant(self) -> float:
        from scipy.special import gammaln, xlogy

        y = self.data.values
        return float(np.nansum(xlogy(y, self._chances) - gammaln(y + 1)))

    def _coefficients(self, value: Array) -> Array:
        return np.hstack([np.log(np.maximum(value, _TINY * self._overall)), -value])

    def tabulate(self, params: Params, base: Array, table: Array) -> float:
        """Add the terms that no parameter changes."""
        return super().tabulate(params, base, table) + self._constant

    def features(self) -> Array:
        """Use the root of each site's rate."""
        return root_rates(self.data.values, self._chances)

    def check_parameter(self, name: str, value: Array) -> str | None:
        """Require rates of at least 0."""
        return "at least 0" if (value < 0).any() else None


class Bernoulli(_Ratio):
    """Zeros and ones, with probability ``p`` of a one."""

    name = "p"
    _start_cap = 0.5

    def __init__(self, data: Data, n_classes: int) -> None:
        check_binary(data.values)
        super().__init__(data, n_classes)

    def _coefficients(self, value: Array) -> Array:
        p = value.clip(_TINY, 1 - _TINY)
        return np.hstack([np.log(p) - np.log1p(-p), np.log1p(-p)])

    def check_parameter(self, name: str, value: Array) -> str | None:
        """Require probabilities."""
        return "between 0 and 1" if ((value < 0) | (value > 1)).any() else None


def check_counts(values: Array) -> None:
    """Refuse negative or fractional counts."""
    wrong = (values < 0) | (values > np.floor(values))
    if wrong.any():
        raise ValueError(
            f"Poisson counts must be whole and not negative, got {values[wrong][0]:g}."
        )


def check_binary(values: Array) -> None:
    """Refuse anything but 0, 1 and NaN."""
    wrong = (values != 0) & (values != 1) & ~np.isnan(values)
    if wrong.any():
        raise ValueError(f"Bernoulli data must be 0 or 1, got {values[wrong][0]:g}.")
