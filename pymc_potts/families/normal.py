"""Normal noise."""

from typing import Any

from pymc_potts.aliases import Array, Tensor
from pymc_potts.families.base import OutlierScale
from pymc_potts.families.elliptical import Elliptical
from pymc_potts.families.parameters import Params
from pymc_potts.families.symbolic import Tensors
from pymc_potts.kernels.cycle.sums import NormalKernels
from pymc_potts.kernels.elliptical import ClassDistributions, Moments


class Normal(Elliptical, name="normal"):
    """Mean ``mu``, with ``sigma`` or ``cov``."""

    def outlier_scale(self) -> OutlierScale:
        return OutlierScale(self.data)

    def first_tails(self) -> Params:
        return {}

    def next_tails(
        self, shapes: ClassDistributions, parts: list[tuple[int, Moments[Array]]]
    ) -> Params:
        return {}

    def statistics(self, state: Array, canonical: tuple[Array, ...]) -> tuple[Array, ...]:
        moments = self.moments(state, canonical)
        return moments.size, moments.first, moments.second, moments.centre

    def kernels(self) -> NormalKernels | None:
        return None if self._intervals or self._partial else NormalKernels(self.complete)

    def log_density(self, statistics: list[Tensor], canonical: tuple[Tensor, ...]) -> Tensor:
        size, first, second, centre = statistics
        moments = Moments(size, size, size, 0 * size, first, second, centre)
        return self.normal_log_density(moments, *canonical)

    @classmethod
    def distributions(cls) -> dict[type, str]:
        from pytensor.tensor.random.basic import MvNormalRV, NormalRV

        return {NormalRV: "diagonal", MvNormalRV: "full"}

    def from_arguments(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        mu, spread = arguments
        return self.by_class(mu), self.as_cov(spread)

    def arguments(self, parameters: Tensors) -> Tensors:
        if self.covariance == "diagonal" and "cov" in parameters:
            return {"mu": parameters["mu"], "sigma": parameters["cov"].diagonal(0, 1, 2).sqrt()}
        return parameters

    def distribution(self, arguments: Tensors) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Normal if "sigma" in arguments else pm.MvNormal, dict(arguments)
