"""Zeros and ones."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from pymc_potts.checks import Array, Tensor
from pymc_potts.families.base import Params
from pymc_potts.families.linear import Domain, Functions, Linear


class Bernoulli(Linear):
    """A one with probability ``p``."""

    name = "bernoulli"
    options = ("n_components",)
    domains: ClassVar = {"p": Domain("between 0 and 1", lambda p: (p >= 0) & (p <= 1))}

    def check_data(self, values: Array) -> None:
        wrong = (values != 0) & (values != 1) & ~np.isnan(values)
        if wrong.any():
            raise ValueError(f"Bernoulli data must be 0 or 1, got {values[wrong][0]:g}.")

    def terms(self) -> list[Array | float]:
        return [self.data.values, 1 - self.data.values]

    def coefficients(self, params: Mapping[str, Any], functions: Functions) -> list[Any]:
        return [functions.log(params["p"]), functions.log(1 - params["p"])]

    def sizes(self, sums: Array) -> Array:
        return sums.sum(axis=0)

    def estimate(self, sums: Array, fixed: Params, is_first: bool) -> Params:
        ones, trials = sums[0], self.sizes(sums)
        if is_first:  # EM never leaves a boundary, so start half an event inside it
            overall = self.totals[0].clip(0.5) / self.sizes(self.totals)
            return {"p": (ones + 0.5) / (trials + 0.5 / overall.clip(max=0.5))}
        return {"p": ones / trials}

    def standardise(self, params: Params, reference: Params) -> Array:
        return 2 * np.sqrt(self.by_channel(params)["p"])

    @classmethod
    def distributions(cls) -> dict[type, str]:
        from pytensor.tensor.random.basic import BernoulliRV

        return {BernoulliRV: "full"}

    def name_arguments(self, *arguments: Tensor) -> dict[str, Tensor]:
        return {"p": arguments[0]}

    def prior(self, name: str, ordered: bool, earlier: Mapping[str, Tensor]) -> Tensor:
        import pymc as pm

        return self.location_prior(
            name, np.zeros(self.data.n_channels), 2.5, ordered, earlier, pm.math.sigmoid
        )

    def distribution(self, by_site: Mapping[str, Tensor]) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Bernoulli, dict(by_site)
