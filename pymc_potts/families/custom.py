"""A user's own likelihood for ``fit_em``."""

from functools import cached_property
from inspect import signature
from typing import Protocol, runtime_checkable

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import as_floats
from pymc_potts.data.observations import Data
from pymc_potts.families.base import Family, Traits
from pymc_potts.families.effects import Link, without_trend
from pymc_potts.families.parameters import (
    Parameter,
    Parameters,
    Params,
    dims_of,
    reordered,
    stack_estimates,
)
from pymc_potts.kernels.states import as_state, memberships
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

    traits = Traits(
        takes_exposure=True,
        reads_covariates=True,
        bias_links=(Link.IDENTITY, Link.LOG),
        can_be_component=True,
        has_known_domains=False,
    )

    def __init__(self, data: Data, n_classes: int, emission: Emission) -> None:
        super().__init__(data, n_classes)
        self._emission = emission
        self._sites = np.flatnonzero(data.observed)
        rows = data.values.T[data.observed]
        self._y = rows if data.has_channels else rows[:, 0]
        self._latest: Params | None = None
        self._extras = {}
        if data.exposure is not None:
            exposure = np.broadcast_to(data.exposure, data.values.shape)
            self._extras["exposure"] = exposure[0, self._sites]
        if data.covariates is not None:
            self._extras["covariates"] = data.covariates.T[self._sites]
        for method, n_arguments in (emission.log_prob, 2), (emission.fit, 3):
            try:
                signature(method).bind(*range(n_arguments), **self._extras)
            except TypeError as error:
                raise TypeError(
                    f"The emission's {method.__name__} cannot be called: {error}."
                ) from None

    @cached_property
    def _example(self) -> Params:
        """An estimate whose classes differ, from slices of the data in order of their size."""
        ranks = self._y.reshape(len(self._y), -1)[:, 0].argsort().argsort()
        labels = np.zeros(self.data.graph.n_sites, int)
        labels[self._sites] = ranks * self.n_classes // ranks.size
        return self.update(as_state(self.data.graph, labels), None, {})

    @cached_property
    def names_classes(self) -> bool:
        """Try a swap and a rotation of the classes, which between them make every renaming."""
        params, dims = self._example, dims_of(self.parameters)
        logs, classes = self.log_likelihoods(params)[0], np.arange(self.n_classes)
        for order in np.roll(classes, 1), np.append([1, 0], classes[2:]):
            renamed_logs, _ = self.log_likelihoods(reordered(params, dims, order))
            if not np.allclose(renamed_logs, logs[:, order], equal_nan=True):
                return True
        return False

    def declare(self) -> Parameters:
        """Read the names and shapes off an estimate, since the user declares none."""
        params, parameters = self._example if self._latest is None else self._latest, {}
        for name, value in params.items():
            dims = ["class", *(f"{name}_dim_{axis}" for axis in range(1, value.ndim))]
            parameters[name] = Parameter(dict(zip(dims, value.shape, strict=True)))
        return parameters

    def features(self) -> Array:
        """Allow for the exposure and the covariates, by a guess at how they act."""
        return without_trend(self.data.rates, self.data)

    def canonical(self, params: Params) -> tuple[Params]:
        return (params,)

    def tabulate(self, canonical: tuple[Params], base: Array, table: Array) -> float:
        logs = self._emission.log_prob(self._y, canonical[0], **self._extras)
        logs, expected = as_floats(logs, "The result of log_prob"), (len(self._y), self.n_classes)
        if logs.shape != expected:
            raise ValueError(f"log_prob must return shape {expected}, got {logs.shape}.")
        copy_table(base, table)
        return add_to_table(self.data.graph, table, self._sites, logs.T)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Call ``fit``, with weights that leave no class wholly empty."""
        weights = memberships(self.data.graph, state, self._sites, self.n_classes)
        weights = weights.T.astype(float) + 1e-12 / len(self._y)
        fitted = self._emission.fit(self._y, weights, fixed, **self._extras) or {}
        if "weights" in fitted:
            raise ValueError("The name 'weights' means the classes' own; rename that parameter.")
        result = {name: as_floats(value, name) for name, value in fitted.items()} | fixed
        for name, value in result.items():
            if value.shape[:1] != (self.n_classes,) or not np.isfinite(value).all():
                raise ValueError(
                    f"fit must return finite arrays with {self.n_classes} classes on the first "
                    f"axis, got {name}={value!r}."
                )
        self._latest = result
        return result

    def standardise(self, estimates: list[Params], reference: Params) -> Array:
        """Measure each parameter relative to its average size."""
        columns = [
            stack_estimates(estimates, name) / (np.abs(value).mean() or 1)
            for name, value in reference.items()
        ]
        return np.concatenate([np.empty((len(estimates), self.n_classes, 0)), *columns], axis=2)
