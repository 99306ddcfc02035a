"""A user's own likelihood for ``fit_em``."""

from inspect import signature
from typing import Protocol, runtime_checkable

import numpy as np

from pymc_potts.checks import Array, as_floats
from pymc_potts.data.observations import Data
from pymc_potts.families.base import Family, Params
from pymc_potts.families.effects import without_trend
from pymc_potts.kernels.states import memberships
from pymc_potts.kernels.tables import add_to_table, copy_table


@runtime_checkable
class Emission(Protocol):
    """A likelihood of your own for :func:`fit_em`.

    ``y`` has a row for each site that has data: shape (n,), or (n, channels). Parameters are a
    dict of arrays, each with the classes on its first axis. If ``fit_em`` is given ``exposure`` or
    ``covariates``, both methods get those sites' values as keywords: shapes (n,) and (n,
    covariates).
    """

    def log_prob(self, y: Array, params: Params) -> Array:
        """Give the (n, K) log-likelihood of each site under each class."""

    def fit(self, y: Array, weights: Array, fixed: Params) -> Params:
        """Maximise ``(weights * log_prob).sum()``, given the parameters in ``fixed``."""


class Custom(Family):
    """Runs an :class:`Emission`."""

    options = ("exposure", "covariates", "additive", "multiplicative")

    def __init__(self, data: Data, n_classes: int, emission: Emission) -> None:
        super().__init__(data, n_classes)
        self._emission = emission
        self._sites = np.flatnonzero(data.observed)
        rows = data.values.T[data.observed]
        self._y = rows if data.has_channels else rows[:, 0]
        self._extras = {}
        if data.exposure is not None:
            self._extras["exposure"] = np.broadcast_to(data.exposure, data.values.shape)[
                0, self._sites
            ]
        if data.covariates is not None:
            self._extras["covariates"] = data.covariates.T[self._sites]
        for method, n_given in (emission.log_prob, 2), (emission.fit, 3):
            try:
                signature(method).bind(*range(n_given), **self._extras)
            except TypeError as error:
                raise TypeError(
                    f"The emission's {method.__name__} cannot be called: {error}."
                ) from None

    def features(self) -> Array:
        """Allow for the exposure and the covariates, which are only a guess at how they act."""
        exposure = 1.0 if self.data.exposure is None else self.data.exposure
        return without_trend(self.data.values / np.where(exposure, exposure, np.nan), self.data)

    def canonical(self, params: Params) -> Params:
        """Keep the parameters as they are."""
        return params

    def tabulate(self, canonical: Params, base: Array, table: Array) -> float:
        """Call ``log_prob``."""
        logs = as_floats(
            self._emission.log_prob(self._y, canonical, **self._extras), "The result of log_prob"
        )
        if logs.shape != (expected := (len(self._y), self.n_classes)):
            raise ValueError(f"log_prob must return shape {expected}, got {logs.shape}.")
        copy_table(base, table)
        return add_to_table(self.data.graph, table, self._sites, logs.T)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Call ``fit``, with weights that leave no class wholly empty."""
        shares = memberships(self.data.graph, state, self._sites, self.n_classes)
        weights = shares.T.astype(float) + 1e-12 / len(self._y)
        fitted = self._emission.fit(self._y, weights, fixed, **self._extras)
        if "weights" in fitted.keys() - fixed.keys():
            raise ValueError("The name 'weights' means the classes' own; rename that parameter.")
        result = {name: as_floats(value, name) for name, value in fitted.items()} | fixed
        for name, value in result.items():
            if value.shape[:1] != (self.n_classes,) or not np.isfinite(value).all():
                raise ValueError(
                    f"fit must return finite arrays with {self.n_classes} classes on the first "
                    f"axis, got {name}={value!r}."
                )
        return result

    def class_order(self, params: Params, probabilities: Array) -> Array:
        """Sort the classes by the mean of their data's first channel."""
        first = self.data.values[0]
        weights = probabilities[:, ~np.isnan(first)] + 1e-30
        return np.argsort(weights @ first[~np.isnan(first)] / weights.sum(axis=1))
