"""Positive values with multiplicative noise, such as radar speckle."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from pymc_potts.checks import Array, Tensor
from pymc_potts.families.base import OutlierScale, Params
from pymc_potts.families.linear import Domain, Functions, Linear

_LARGEST_SHAPE = 1e6  # the likelihood of a class of equal values is unbounded
_POSITIVE = Domain("positive", lambda value: value > 0)


class Gamma(Linear):
    """Mean ``mu``, and variance ``mu² / shape``."""

    name = "gamma"
    options = ("covariates", "n_components", "multiplicative")
    link = "log"
    domains: ClassVar = {"mu": _POSITIVE, "shape": _POSITIVE}

    def check_data(self, values: Array) -> None:
        if (values <= 0).any():
            raise ValueError(f"Gamma data must be positive, got {values[values <= 0][0]:g}.")

    def terms(self) -> list[Array | float]:
        return [1.0, self.data.values, np.log(self.data.values)]

    def coefficients(self, params: Mapping[str, Any], functions: Functions) -> list[Any]:
        shape, rate = params["shape"], params["shape"] / params["mu"]
        return [shape * functions.log(rate) - functions.gammaln(shape), -rate, shape - 1]

    def sizes(self, sums: Array) -> Array:
        return sums[0]

    def estimate(self, sums: Array, fixed: Params, is_first: bool) -> Params:
        """Solve log(shape) − ψ(shape) = gap by Newton's method in 1 / shape (Minka, 2002)."""
        from scipy.special import digamma, polygamma

        mean, mean_log = sums[1:] / sums[0]
        mu = fixed.get("mu", mean)
        gap = (np.log(mu) - mean_log + mean / mu - 1).clip(0.5 / _LARGEST_SHAPE)
        shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        for _ in range(3):
            slope = shape - shape**2 * polygamma(1, shape)
            shape = 1 / (1 / shape + (np.log(shape) - digamma(shape) - gap) / slope)
        return {"mu": mu, "shape": shape}

    def variance(self, mean: Array, params: Params) -> Array:
        return mean**2 / params["shape"].reshape(-1, 1)

    def features(self) -> Array:
        return np.log(self.data.values)

    def outlier_scale(self) -> OutlierScale:
        logs = self.features()
        return OutlierScale(replace(self.data, values=logs), -np.nansum(logs, axis=0))

    def standardise(self, params: Params, reference: Params) -> Array:
        params, unit = self.by_channel(params), self.by_channel(reference)
        means = np.log(params["mu"] / unit["mu"]) * np.sqrt(unit["shape"])
        return np.hstack([means, np.log(params["shape"]) / 2])

    def at_floor(self, params: Params) -> Array:
        return (self.by_channel(params)["shape"] > 0.99 * _LARGEST_SHAPE).any(axis=1)

    @classmethod
    def distributions(cls) -> dict[type, str]:
        from pytensor.tensor.random.basic import GammaRV

        return {GammaRV: "full"}

    def name_arguments(self, *arguments: Tensor) -> dict[str, Tensor]:
        shape, scale = arguments
        return {"mu": shape * scale, "shape": shape}

    def prior(self, name: str, ordered: bool, earlier: Mapping[str, Tensor]) -> Tensor:
        import pymc as pm

        if name == "shape":
            return pm.LogNormal(name, 1.5, 2, dims=self.dims)
        logs = self.features()
        low, high = np.nanmin(logs, axis=1), np.nanmax(logs, axis=1)
        return self.location_prior(
            name, (low + high) / 2, (high - low).clip(1), ordered, earlier, pm.math.exp
        )

    def distribution(self, by_site: Mapping[str, Tensor]) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Gamma, {"alpha": by_site["shape"], "beta": by_site["shape"] / by_site["mu"]}
