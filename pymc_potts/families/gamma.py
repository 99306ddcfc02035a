"""Positive values with multiplicative noise, such as radar speckle."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.families.base import OutlierScale, Traits
from pymc_potts.families.effects import Link
from pymc_potts.families.linear import Functions, Linear
from pymc_potts.families.parameters import POSITIVE, Parameter, Parameters, Params, stack_estimates
from pymc_potts.families.symbolic import PriorContext, Tensors

_LARGEST_SHAPE = 1e6  # the likelihood of a class of equal values is unbounded


class Gamma(Linear, name="gamma"):
    """Mean ``mu``, and variance ``mu² / shape``."""

    traits = Traits(link=Link.LOG, bias_links=(Link.LOG,), can_be_component=True)

    def declare(self) -> Parameters:
        return {
            "mu": Parameter(self.class_and_channel, POSITIVE, role="mean"),
            "shape": Parameter(self.class_and_channel, POSITIVE, role="spread"),
        }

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

    def standardise(self, estimates: list[Params], reference: Params) -> Array:
        unit = self.by_channel(reference)
        means = np.log(stack_estimates(estimates, "mu") / unit["mu"]) * np.sqrt(unit["shape"])
        return np.concatenate([means, np.log(stack_estimates(estimates, "shape")) / 2], axis=2)

    def at_floor(self, params: Params) -> Array:
        return (self.by_channel(params)["shape"] > 0.99 * _LARGEST_SHAPE).any(axis=1)

    @classmethod
    def distributions(cls) -> dict[type, str]:
        from pytensor.tensor.random.basic import GammaRV

        return {GammaRV: "full"}

    def name_arguments(self, *arguments: Tensor) -> Tensors:
        shape, scale = arguments
        return {"mu": shape * scale, "shape": shape}

    def prior(self, name: str, context: PriorContext) -> Tensor:
        import pymc as pm

        if name == "shape":
            return pm.LogNormal(name, 1.5, 2, dims=context.dims[name])
        logs = self.features()
        low, high = np.nanmin(logs, axis=1), np.nanmax(logs, axis=1)
        return self.mean_prior((low + high) / 2, (high - low).clip(1), context)

    def distribution(self, arguments: Tensors) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Gamma, {"alpha": arguments["shape"], "beta": arguments["shape"] / arguments["mu"]}
