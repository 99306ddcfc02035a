"""Everything that defines a fit but its method."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pymc_potts.checks import Array
from pymc_potts.data.observations import Data
from pymc_potts.families.base import Family, Params
from pymc_potts.families.custom import Emission
from pymc_potts.families.registry import bind, check_options
from pymc_potts.graph import Graph
from pymc_potts.kernels.tables import blank_table, flat_table, make_table, read_table
from pymc_potts.prior.curve import LogNormalizer
from pymc_potts.prior.field import as_field


@dataclass(frozen=True, eq=False)
class HiddenPotts:
    """A hidden Potts model and its data."""

    data: Data
    n_classes: int
    emission: str | Emission
    covariance: str
    field: Array  # (1, K) or (n_sites, K), with 0 as each row's largest value

    @classmethod
    def checked(
        cls, data: Data, n_classes: int, emission: Any, covariance: Any, field: Any
    ) -> "HiddenPotts":
        """Check the user's options against each other."""
        covariance = "diagonal" if covariance == "diag" else covariance
        check_options(emission, covariance, data)
        field = as_field(data.graph, data.axes.aligned(field), n_classes)
        return cls(data, n_classes, emission, covariance, field - field.max(axis=1, keepdims=True))

    @property
    def graph(self) -> Graph:
        """The sites and their edges."""
        return self.data.graph

    @cached_property
    def family(self) -> Family:
        """The emission, bound to the data."""
        return bind(self.emission, self.data, self.n_classes, self.covariance)

    @cached_property
    def field_table(self) -> Array:
        """The field as a table."""
        return make_table(self.graph, self.field)

    def normalizer(self, method: str) -> LogNormalizer:
        """Build log Z of the prior."""
        from pymc_potts.prior.normalizer import log_normalizer

        return log_normalizer(self.graph, self.n_classes, field=self.field.squeeze(), method=method)

    def log_likelihoods(self, params: Params) -> tuple[Array, float]:
        """Give float64 (n_sites, K) log-likelihoods, and the sum of the shifts taken out."""
        table = blank_table(self.graph, self.n_classes, float)
        shift = self.family.tabulate(
            self.family.canonical(params), flat_table(self.n_classes), table
        )
        return read_table(self.graph, table), shift

    def without_buffers(self) -> "HiddenPotts":
        """Drop the arrays that can be rebuilt."""
        return replace(self)
