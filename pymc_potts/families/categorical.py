"""One of a few categories at each site, such as a cell's type."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.observations import ValueKind
from pymc_potts.families.base import Traits
from pymc_potts.families.linear import Functions, Linear
from pymc_potts.families.parameters import Parameters, Params, declare_shares, stack_estimates
from pymc_potts.families.symbolic import PriorContext, Tensors

_RAREST = 1e-3  # of a site, so that a category that a class has not shown stays possible


class Categorical(Linear, name="categorical"):
    """Category l with probability ``p[class, l]``."""

    traits = Traits(
        ValueKind.CATEGORIES, needs_every_site="emission='categorical'", has_ordered_means=False
    )

    @property
    def n_levels(self) -> int:
        """The number of categories."""
        if self.data.levels is None:
            return int(np.nanmax(self.data.values)) + 1
        return len(self.data.levels)

    def declare(self) -> Parameters:
        n_free = self.n_classes * (int(np.count_nonzero(self.totals)) - 1)
        p = declare_shares(self.n_classes, "category", self.n_levels, n_free)
        return {"p": replace(p, role="mean")}

    def check_data(self, values: Array) -> None:
        if (values < 0).any():
            raise ValueError(f"Categories must not be negative, got {np.nanmin(values):g}.")

    def terms(self) -> list[Array | float]:
        return [self.data.values == level for level in range(self.n_levels)]

    def coefficients(self, params: Mapping[str, Any], functions: Functions) -> list[Any]:
        return [functions.log(params["p"])]

    def sizes(self, sums: Array) -> Array:
        return sums.sum(axis=0)

    def estimate(self, sums: Array, fixed: Params, is_first: bool) -> Params:
        counts = sums[..., 0].T + (0.5 if is_first else _RAREST)
        return {"p": counts / counts.sum(axis=1, keepdims=True)}

    def features(self) -> Array:
        return np.where(self.data.observed, np.vstack(self.terms()), np.nan)

    def class_means(self, params: Params) -> Array:
        """Give the mean number of each class's categories."""
        return params["p"] @ np.arange(self.n_levels)

    def standardise(self, estimates: list[Params], reference: Params) -> Array:
        return 2 * np.sqrt(stack_estimates(estimates, "p"))

    @classmethod
    def distributions(cls) -> dict[type, str]:
        from pytensor.tensor.random.basic import CategoricalRV

        return {CategoricalRV: "full"}

    def by_class(self, argument: Tensor, n_channel_axes: int = 1) -> Tensor:
        return argument[:, : self.n_levels].astype("float64")

    def name_arguments(self, *arguments: Tensor) -> Tensors:
        return {"p": arguments[0]}

    def from_arguments(self, *arguments: Tensor) -> tuple[Tensor] | None:  # type: ignore[override]
        import pytensor.tensor as pt

        (p,) = arguments
        if self.data.n_channels > 1 or p.ndim != 2:
            return None
        adds_up = pt.isclose(p.sum(axis=1, keepdims=True), 1)
        return super().from_arguments(pt.switch(adds_up, p, -1))

    def prior(self, name: str, context: PriorContext) -> Tensor:
        import pymc as pm

        return pm.Dirichlet(name, np.ones(self.n_levels), dims=context.dims[name])

    def distribution(self, arguments: Tensors) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Categorical, dict(arguments)
