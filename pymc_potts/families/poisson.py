"""Poisson counts."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from pymc_potts.checks import Array, Tensor
from pymc_potts.data.observations import Data
from pymc_potts.families.base import Params
from pymc_potts.families.linear import Domain, Functions, Linear


class Poisson(Linear):
    """Counts with mean ``rate × exposure``."""

    name = "poisson"
    options = ("exposure",)
    domains: ClassVar = {"rate": Domain("at least 0", lambda rate: rate >= 0)}

    def __init__(self, data: Data, n_classes: int, covariance: str) -> None:
        super().__init__(data, n_classes, covariance)
        self.screens_outliers = data.exposure is None  # a small exposure makes any rate look far

    @property
    def _exposure(self) -> Array | float:
        return 1.0 if self.data.exposure is None else self.data.exposure

    @property
    def _overall_rate(self) -> Array:
        counts, exposure = self.totals
        return counts.clip(0.5) / exposure.clip(1e-12)

    def check_data(self, values: Array) -> None:
        wrong = (values < 0) | (values > np.floor(values))
        if wrong.any():
            raise ValueError(
                f"Poisson counts must be whole and not negative, got {values[wrong][0]:g}."
            )

    def terms(self) -> list[Array | float]:
        return [self.data.values, self._exposure]

    def coefficients(self, params: Mapping[str, Any], functions: Functions) -> list[Any]:
        return [functions.log(params["rate"]), -params["rate"]]

    def site_constants(self, sites: Array | slice) -> Array:
        from scipy.special import gammaln, xlogy

        y, exposure = (
            each[:, sites] for each in np.broadcast_arrays(self.data.values, self._exposure)
        )
        return np.nansum(xlogy(y, exposure) - gammaln(y + 1), axis=0)

    def sizes(self, sums: Array) -> Array:
        return sums[1]

    def estimate(self, sums: Array, fixed: Params, is_first: bool) -> Params:
        counts, exposure = sums
        if is_first:  # EM never leaves a rate of 0, so start half a count above it
            return {"rate": (counts + 0.5) / (exposure + 0.5 / self._overall_rate)}
        return {"rate": counts / exposure.clip(1e-300)}

    def features(self) -> Array:
        return np.sqrt(self.data.values / np.where(self._exposure, self._exposure, np.nan))

    def standardise(self, params: Params, reference: Params) -> Array:
        """Take square roots, which make the variance of a count constant."""
        exposure = self.totals[1] / self.data.graph.n_sites
        return 2 * np.sqrt(self.by_channel(params)["rate"] * exposure)

    @classmethod
    def distributions(cls) -> dict[type, str]:
        from pytensor.tensor.random.basic import PoissonRV

        return {PoissonRV: "full"}

    def name_arguments(self, *arguments: Tensor) -> dict[str, Tensor]:
        return {"rate": arguments[0]}

    def prior(self, name: str, ordered: bool, earlier: Mapping[str, Tensor]) -> Tensor:
        import pymc as pm

        counts, exposure = self.totals
        return self.location_prior(
            name, np.log((counts + 0.5) / exposure), 2.0, ordered, pm.math.exp
        )

    def observe(self, name: str, by_site: Mapping[str, Tensor], **options: Any) -> None:
        import pymc as pm

        rate = by_site["rate"]
        pm.Poisson(name, rate * by_site["exposure"] if "exposure" in by_site else rate, **options)
