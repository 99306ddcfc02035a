"""Everything that defines a fit but its method: data, emission, field and fixed values."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_potts.checks import Array, check_choice
from pymc_potts.em.counts import Bernoulli, Poisson
from pymc_potts.em.data import Data, bulk_range
from pymc_potts.em.elliptical import Elliptical
from pymc_potts.em.emission import Emission, Likelihood, Params, UserLikelihood
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES
from pymc_potts.kernels.tables import make_table
from pymc_potts.normalizer.curve import LogNormalizer

EMISSIONS = ("normal", "student-t", "poisson", "bernoulli")
_WILD = 100  # times the range of the other values


@dataclass(frozen=True, eq=False)
class Problem:
    """A hidden Potts model and its data."""

    data: Data
    n_classes: int
    emission: str | Emission
    covariance: str
    field: Array  # (1, K) or (n_sites, K), with 0 as each row's largest value

    @property
    def graph(self) -> Graph:
        """The sites and their edges."""
        return self.data.graph

    @cached_property
    def likelihood(self) -> Likelihood:
        """The emission, bound to the data."""
        if not isinstance(self.emission, str):
            return UserLikelihood(self.data, self.n_classes, self.emission)
        if self.emission in ("poisson", "bernoulli"):
            return (Poisson if self.emission == "poisson" else Bernoulli)(self.data, self.n_classes)
        return Elliptical(self.data, self.n_classes, self.covariance, self.emission == "student-t")

    @cached_property
    def field_table(self) -> Array:
        """The field as a table."""
        return make_table(self.graph.layout, self.field)

    def normalizer(self, method: str) -> LogNormalizer:
        """Build log Z of the prior."""
        from pymc_potts.normalizer.choose import log_normalizer

        return log_normalizer(self.graph, self.n_classes, field=self.field.squeeze(), method=method)

    def log_likelihoods(self, params: Params) -> tuple[Array, float]:
        """Give float64 (n_sites, K) log-likelihoods, and the sum of the shifts taken out."""
        layout = self.graph.layout
        table = layout.zeros(self.n_classes, dtype=float)
        shift = self.likelihood.tabulate(params, np.zeros((self.n_classes, LANES), "f4"), table)
        return layout.gather(table).T, shift

    def tamed(self) -> tuple["Problem", tuple[str, ...]]:
        """Treat as missing the few values that would take a normal class for themselves."""
        if self.emission != "normal":
            return self, ()
        values = self.data.values
        low, high = bulk_range(values)
        reach = np.where(high > low, _WILD * (high - low), np.inf)
        wild = (values < low - reach) | (values > high + reach)
        if not wild.any():
            return self, ()
        note = (
            f"{wild.sum()} outlier(s) lie over {_WILD} times the data's range from the rest, and "
            "were treated as missing; emission='student-t' keeps them."
        )
        warnings.warn(note, stacklevel=3)
        return replace(self, data=replace(self.data, values=np.where(wild, np.nan, values))), (
            note,
        )

    def without_buffers(self) -> "Problem":
        """Drop the arrays that can be rebuilt."""
        return replace(self)


def make_problem(data: Data, n_classes: int, emission: Any, covariance: Any, field: Any) -> Problem:
    """Check the options against each other."""
    if not isinstance(emission, Emission):
        check_choice(emission, "emission", EMISSIONS)
    covariance = "diagonal" if covariance == "diag" else covariance
    check_choice(covariance, "covariance", ("full", "diagonal", "tied"))
    if covariance != "full" and emission not in ("normal", "student-t"):
        raise ValueError("covariance applies only to the 'normal' and 'student-t' emissions.")
    if data.exposure is not None and emission != "poisson":
        raise ValueError("exposure applies only to emission='poisson'.")
    field = data.graph.as_field(data.axes.aligned(field), n_classes)
    return Problem(data, n_classes, emission, covariance, field - field.max(axis=1, keepdims=True))
