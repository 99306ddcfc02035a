"""One of a few categories at each site, such as a cell's type."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np

from pymc_potts.checks import Array, Tensor
from pymc_potts.families.base import Params, check_shares
from pymc_potts.families.linear import Domain, Functions, Linear

_RAREST = 1e-3  # of a site, so that a category that a class has not shown stays possible


class Categorical(Linear):
    """Category l with probability ``p[class, l]``."""

    name = "categorical"
    kind = "categories"
    domains: ClassVar = {"p": Domain("at least 0", lambda p: p >= 0)}

    @property
    def n_levels(self) -> int:
        """The number of categories."""
        return (
            int(np.nanmax(self.data.values)) + 1
            if self.data.levels is None
            else len(self.data.levels)
        )

    @property
    def dims(self) -> tuple[str, ...]:
        return self.axis, "category"

    def dims_of(self, name: str, ndim: int) -> tuple[str, ...]:
        return self.dims[:ndim]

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

    def class_order(self, params: Params, probabilities: Array) -> Array:
        """Sort the classes by the mean number of their categories."""
        return np.argsort(params["p"] @ np.arange(self.n_levels), kind="stable")

    def standardise(self, params: Params, reference: Params) -> Array:
        return 2 * np.sqrt(params["p"])

    def n_parameters(self, params: Params, fixed: Collection[str]) -> int:
        return 0 if "p" in fixed else self.n_classes * (int(np.count_nonzero(self.totals)) - 1)

    def check_parameter(self, name: str, value: Array) -> str | None:
        return check_shares(value) if name == "p" else None

    @classmethod
    def distributions(cls) -> dict[type, str]:
        from pytensor.tensor.random.basic import CategoricalRV

        return {CategoricalRV: "full"}

    def by_class(self, argument: Tensor, n_channel_axes: int = 1) -> Tensor:
        return argument[:, : self.n_levels].astype("float64")

    def name_arguments(self, *arguments: Tensor) -> dict[str, Tensor]:
        return {"p": arguments[0]}

    def from_arguments(self, *arguments: Tensor) -> tuple[Tensor] | None:  # type: ignore[override]
        import pytensor.tensor as pt

        (p,) = arguments
        if self.data.n_channels > 1 or p.ndim != 2:
            return None
        return super().from_arguments(pt.switch(pt.isclose(p.sum(axis=1, keepdims=True), 1), p, -1))

    def prior(self, name: str, ordered: bool, earlier: Mapping[str, Tensor]) -> Tensor:
        import pymc as pm

        return pm.Dirichlet(name, np.ones(self.n_levels), dims=self.dims)

    def distribution(self, by_site: Mapping[str, Tensor]) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Categorical, dict(by_site)
