"""What the families share whose log-likelihood is linear in a few features of each channel."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.observations import Data
from pymc_potts.families.base import EMPTY_CLASS
from pymc_potts.families.built_in import BuiltIn
from pymc_potts.families.parameters import Condition, Params
from pymc_potts.families.symbolic import NEVER, Tensors
from pymc_potts.kernels.cycle.sums import LinearKernels
from pymc_potts.kernels.linear import LinearTerms


class Functions(NamedTuple):
    """Lets one formula serve arrays and tensors."""

    log: Callable[[Any], Any]
    gammaln: Callable[[Any], Any]


class Linear(BuiltIn):
    """log p(y | class) = Σ coefficient × term, plus a constant. Channels are independent."""

    def __init__(self, data: Data, n_classes: int, covariance: str) -> None:
        super().__init__(data, n_classes, covariance)
        self._terms, self.totals = self.arranged_terms()

    def arranged_terms(self) -> tuple[Any, Array]:
        """Check the data. Give their terms for the kernels, and the total of each by channel."""
        data = self.data
        self.check_data(data.values)
        missing = np.isnan(data.values)
        terms = np.stack([np.where(missing, 0, term) for term in self.terms()])
        return LinearTerms(data.graph, terms.reshape(-1, data.graph.n_sites)), terms.sum(axis=2)

    @abstractmethod
    def check_data(self, values: Array) -> None:
        """Refuse values that the family cannot produce."""

    @abstractmethod
    def terms(self) -> list[Array | float]:
        """Give each term, to broadcast against the (C, n_sites) data."""

    @abstractmethod
    def coefficients(self, params: Mapping[str, Any], functions: Functions) -> list[Any]:
        """Give the (K, C) coefficient of each term, from (K, C) parameters."""

    @abstractmethod
    def estimate(self, sums: Array, fixed: Params, is_first: bool) -> Params:
        """Give (K, C) parameters from (terms, K, C) sums. An empty class may get any value."""

    @abstractmethod
    def sizes(self, sums: Array) -> Array:
        """Give what measures the amount of data, from sums with the terms on the first axis."""

    @abstractmethod
    def name_arguments(self, *arguments: Tensor) -> Tensors:
        """Convert the arguments of the PyMC operation to this family's parameters."""

    @cached_property
    def _constant(self) -> float:
        return float(np.sum(self.site_constants(slice(None))))

    def by_channel(self, params: Params) -> Params:
        """Give this family's parameters with shape (K, C)."""
        return {
            name: params[name].reshape(self.n_classes, -1)
            for name in self.parameters
            if name in params
        }

    def canonical(self, params: Params) -> tuple[Array]:
        """Give the coefficients. A log stays finite, so that no site is left without a class."""
        from scipy.special import gammaln

        functions = Functions(lambda x: np.log(np.maximum(x, 1e-300)), gammaln)
        return (np.hstack(self.coefficients(self.by_channel(params), functions)),)

    def from_arguments(self, *arguments: Tensor) -> tuple[Tensor]:
        """Give the coefficients. A class with no valid parameters may exist while it is empty."""
        import pytensor.tensor as pt

        def log(x: Tensor) -> Tensor:
            return pt.switch(x > 0, pt.log(pt.switch(x > 0, x, 1.0)), NEVER)

        params = self.name_arguments(*map(self.by_class, arguments))
        domains = {name: cast(Condition, self.parameters[name].domain) for name in params}
        valid = pt.all([domains[name].holds(value) for name, value in params.items()], axis=0)
        coefficients = self.coefficients(params, Functions(log, pt.gammaln))
        return (
            pt.concatenate(
                [pt.switch(valid, coefficient, NEVER) for coefficient in coefficients], axis=1
            ),
        )

    def tabulate(self, canonical: tuple[Array], base: Array, table: Array) -> float:
        """Multiply the terms by the coefficients."""
        return self._terms.tabulate(canonical[0], base, table) + self._constant

    def statistics(self, state: Array, canonical: Any) -> tuple[Array]:
        """Sum the terms."""
        return (self._terms.sums(state, self.n_classes),)

    def kernels(self) -> LinearKernels | None:
        """Leave sparse counts to Python."""
        return LinearKernels(self._terms) if isinstance(self._terms, LinearTerms) else None

    def log_density(self, statistics: list[Tensor], canonical: tuple[Tensor]) -> Tensor:
        """Multiply the sums by the coefficients."""
        import pytensor.tensor as pt

        total = (canonical[0] * statistics[0]).sum()
        return pt.switch(total > NEVER / 1e6, total, -np.inf)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Estimate from the sums. At the start, an empty class gets the overall estimate."""
        sums = np.stack(np.hsplit(self._terms.sums(state, self.n_classes), len(self.totals)))
        overall = self.totals[:, None] / self.data.graph.n_sites
        used = self.sizes(sums) > EMPTY_CLASS * self.sizes(overall)
        sums = np.where(used, sums, overall)
        estimates = self.estimate(sums, self.by_channel(fixed), is_first=params is None)
        if params is not None:
            for name, old in self.by_channel(params).items():
                estimates[name] = np.where(used, estimates[name], old)
        shapes = {name: parameter.shape for name, parameter in self.parameters.items()}
        return {name: value.reshape(shapes[name]) for name, value in estimates.items()} | fixed
