"""Zeros and ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.observations import Data
from pymc_potts.families.base import Traits
from pymc_potts.families.built_in import BuiltIn
from pymc_potts.families.effects import Link
from pymc_potts.families.linear import Functions, Linear
from pymc_potts.families.parameters import (
    PROBABILITY,
    Parameter,
    Parameters,
    Params,
    stack_estimates,
)
from pymc_potts.families.symbolic import PriorContext, Tensors


class Bernoulli(Linear, name="bernoulli"):
    """A one with probability ``p``."""

    traits = Traits(link=Link.LOGIT, can_be_component=True)

    def declare(self) -> Parameters:
        return {"p": Parameter(self.class_and_channel, PROBABILITY, role="mean")}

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

    def standardise(self, estimates: list[Params], reference: Params) -> Array:
        return 2 * np.sqrt(stack_estimates(estimates, "p"))

    def for_one_class(self, data: Data) -> BuiltIn:
        return _ShiftedOdds(data, 1, self.covariance)

    @classmethod
    def distributions(cls) -> dict[type, str]:
        from pytensor.tensor.random.basic import BernoulliRV

        return {BernoulliRV: "full"}

    def name_arguments(self, *arguments: Tensor) -> Tensors:
        return {"p": arguments[0]}

    def prior(self, name: str, context: PriorContext) -> Tensor:
        return self.mean_prior(np.zeros(self.data.n_channels), 2.5, context)

    def with_effect(self, arguments: Tensors, link: Link, effect: Tensor) -> Tensors:
        import pymc as pm

        return {"logit_p": pm.math.logit(arguments["p"]) + effect}

    def distribution(self, arguments: Tensors) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Bernoulli, dict(arguments)


class _ShiftedOdds(Bernoulli):
    """One class of a logistic regression. The data's exposure multiplies each site's odds."""

    def _log_odds(self, params: Params) -> Array:
        assert self.data.exposure is not None
        return Link.LOGIT.forward(params["p"].reshape(-1, 1)) + np.log(self.data.exposure)

    def log_likelihoods(self, params: Params) -> tuple[Array, float]:
        signed_log_odds = (2 * self.data.values - 1) * self._log_odds(params)
        with np.errstate(invalid="ignore"):  # of missing values
            return -np.nansum(np.logaddexp(0, -signed_log_odds), axis=0)[:, None], 0.0

    def scores(self, params: Params) -> tuple[Array, Array]:
        p = Link.LOGIT.backward(self._log_odds(params))
        return self.data.values - p, p * (1 - p)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Keep ``p``, which the regression's own step has already moved."""
        assert params is not None
        return params | fixed
