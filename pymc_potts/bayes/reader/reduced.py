"""A likelihood that neither the labels' update nor the parameters' needs to evaluate in full."""

from abc import abstractmethod

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.density import Statistics
from pymc_potts.bayes.packed import Packed
from pymc_potts.bayes.state import State
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call

_MOST_REPLICATES = 32


class Reduced(Statistics):
    """A table for the labels, and statistics for the parameters.

    To save calls, one compiled function computes the ``canonical`` parameters of all the
    likelihoods of a Potts variable.
    """

    route: str  # what ``print(step)`` calls it
    logp: Tensor  # a function of the statistics, up to a constant
    canonical: tuple[Tensor, ...] = ()
    has_costly_gradient = False  # whether the gradients are most of a cycle's work
    n_terms = 0  # the terms of the model's own density that a table evaluates

    def attach(self, function: Packed, outputs: slice) -> None:
        """Take the shared function, and the range of its outputs that are these parameters."""
        self._function, self._outputs = function, outputs

    def parameters(self, state: State) -> list[Array]:
        """Evaluate the canonical parameters."""
        return state.evaluate(self._function)[self._outputs]

    @abstractmethod
    def tabulate(self, state: State, base: Array, table: Array) -> None:
        """Fill ``table`` with ``base`` plus the log-likelihood."""

    def bind_parameters(self, workspace: Workspace) -> tuple[Call, list[Array]]:
        """Bind :meth:`parameters`, and give the arrays that it fills."""
        evaluate, outputs = workspace.evaluated(self._function)
        return evaluate, outputs[self._outputs]

    def bind_table(self, workspace: Workspace, base: Array, table: Array) -> Call:
        """Bind :meth:`tabulate`, to follow :meth:`bind_parameters`. An override avoids Python."""
        return workspace.in_python(lambda state: self.tabulate(state, base, table))

    @abstractmethod
    def features(self) -> list[Array]:
        """Arrange the data as (channels, n_sites), for the search."""


def features_by_site(y: Array, sites: Array, n_sites: int) -> list[Array]:
    """Group data by the site that each reads, where that can be done. A negative site is none."""
    used = sites.ravel() >= 0
    if y.shape[: sites.ndim] != sites.shape or not used.any():
        return []
    sites, rows = sites.ravel()[used], y.reshape(sites.size, -1)[used]
    counts = np.bincount(sites, minlength=n_sites)
    if counts.min() == counts.max() <= _MOST_REPLICATES:
        return [rows[np.argsort(sites, kind="stable")].reshape(n_sites, -1).T]
    sums = [np.bincount(sites, column, n_sites) for column in rows.T]
    return [sums / np.where(counts, counts, np.nan)]
