"""What the EM loop needs from a likelihood, and the adaptor for a user's own."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from pymc_potts.checks import Array, as_floats, check_choice
from pymc_potts.em.data import Data
from pymc_potts.graph.layout import LANES

type Params = dict[str, Array]  # every array has the classes on its first axis

EMPTY_CLASS = 1e-6  # a class with less weight than this keeps its parameters


@runtime_checkable
class Emission(Protocol):
    """A likelihood of your own for :func:`fit_em`.

    ``y`` has a row for each site that has data: shape (n,), or (n, channels). Parameters are a
    dict of arrays, each with the classes on its first axis.
    """

    def log_prob(self, y: Array, params: Params) -> Array:
        """Give the (n, K) log-likelihood of each site under each class."""

    def fit(self, y: Array, weights: Array, fixed: Params) -> Params:
        """Maximise ``(weights * log_prob).sum()``, given the parameters in ``fixed``."""


class Likelihood(ABC):
    """An emission bound to its data. It meets the label steps only at a table."""

    def __init__(self, data: Data, n_classes: int) -> None:
        self.data = data
        self.n_classes = n_classes
        self.layout = data.graph.layout

    @abstractmethod
    def tabulate(self, params: Params, base: Array, table: Array) -> float:
        """Fill ``table`` with ``base`` plus the log-likelihood, and give the shift taken out."""

    @abstractmethod
    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Do the M-step for labels or class probabilities. ``params`` is None at the start."""

    def features(self) -> Array:
        """Give the data on a scale that suits k-means."""
        return self.data.values

    def standardise(self, params: Params, reference: Params) -> Array:
        """Give (K, P) parameters in units in which one site's estimate errs by about 1."""
        scaled = (params[name] / (np.abs(value).mean() or 1) for name, value in reference.items())
        return np.hstack([value.reshape(self.n_classes, -1) for value in scaled])

    def n_parameters(self, params: Params, fixed: Collection[str]) -> int:
        """Count the free parameters."""
        return sum(value.size for name, value in params.items() if name not in fixed)

    def at_floor(self, params: Params) -> Array:
        """Say which classes have a spread at its lower bound."""
        return np.zeros(self.n_classes, bool)

    def check_parameter(self, name: str, value: Array) -> str | None:
        """Say what a finite value of the right shape must be, if it is not."""
        return None

    def as_params(self, given: Mapping[str, Any], like: Params, argument: str) -> Params:
        """Check a user's values against the names and shapes of the parameters."""
        result = {}
        for name, value in given.items():
            check_choice(name, f"parameter in {argument}", like)
            label, shape = f"{argument}[{name!r}]", like[name].shape
            array = as_floats(value, label)
            if array.shape not in ((), shape, shape[1:]):
                raise ValueError(f"{label} must have shape {shape}, got {array.shape}.")
            result[name] = array = np.broadcast_to(array, shape).copy()
            problem = self.check_parameter(name, array) if np.isfinite(array).all() else "finite"
            if problem:
                raise ValueError(f"{label} must be {problem}, got {value!r}.")
        return result

    def weights_at(self, state: Array, slots: Array) -> Array:
        """Give the (K, len(slots)) memberships of some sites."""
        if state.ndim == 2:
            return state[:, slots]
        return (state[slots] == np.arange(self.n_classes)[:, None]).astype(np.float32)


def add_at_slots(logs: Array, slots: Array, table: Array) -> float:
    """Add (K, len(slots)) log-likelihoods to a table, and give the shift taken out."""
    logs = np.where(np.isnan(logs), -np.inf, logs) + table[:, slots]
    top = logs.max(axis=0)
    if not np.isfinite(top).all():
        raise ValueError("Some data have no class with a finite, positive likelihood.")
    with np.errstate(over="ignore"):
        table[:, slots] = logs - top
    return float(top.sum())


def copy_table(base: Array, table: Array) -> None:
    """Start a full table from one that may be the same at every site."""
    table[:] = base if base.shape[1] > LANES else base[:, :1]


class UserLikelihood(Likelihood):
    """Runs an :class:`Emission`."""

    def __init__(self, data: Data, n_classes: int, emission: Emission) -> None:
        super().__init__(data, n_classes)
        self._emission = emission
        self._slots = self.layout.slots[data.observed]
        rows = data.values.T[data.observed]
        self._y = rows if data.has_channels else rows[:, 0]

    def tabulate(self, params: Params, base: Array, table: Array) -> float:
        """Call ``log_prob``."""
        logs = as_floats(self._emission.log_prob(self._y, params), "The result of log_prob")
        if logs.shape != (expected := (len(self._y), self.n_classes)):
            raise ValueError(f"log_prob must return shape {expected}, got {logs.shape}.")
        copy_table(base, table)
        return add_at_slots(logs.T, self._slots, table)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Call ``fit``, with weights that leave no class wholly empty."""
        weights = self.weights_at(state, self._slots).T.astype(float) + 1e-12 / len(self._y)
        fitted = self._emission.fit(self._y, weights, fixed)
        result = {name: as_floats(value, name) for name, value in fitted.items()} | fixed
        for name, value in result.items():
            if value.shape[:1] != (self.n_classes,) or not np.isfinite(value).all():
                raise ValueError(
                    f"fit must return finite arrays with {self.n_classes} classes on the first "
                    f"axis, got {name}={value!r}."
                )
        return result
