"""Student's t noise, whose heavy tails absorb outliers."""

from typing import Any

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.families.elliptical import Elliptical
from pymc_potts.families.parameters import POSITIVE, Parameter, Parameters, Params
from pymc_potts.families.symbolic import PriorContext, Tensors
from pymc_potts.kernels.elliptical import ClassDistributions, Moments

NU_RANGE = (1.0, 100.0)


class StudentT(Elliptical, name="student-t"):
    """Centre ``mu``, with ``sigma`` or ``cov``, and ``nu`` degrees of freedom."""

    is_sufficient = False

    def declare(self) -> Parameters:
        return super().declare() | {"nu": Parameter({"class": self.n_classes}, POSITIVE)}

    def first_tails(self) -> Params:
        return {"nu": np.full(self.n_classes, 5.0)}

    def next_tails(
        self, shapes: ClassDistributions, parts: list[tuple[int, Moments[Array]]]
    ) -> Params:
        """Take a bounded Newton step in 1/ν. The EM step for ν crawls when the tails are light."""
        from scipy.special import digamma, polygamma

        nu = shapes.nu
        slope, curve = np.zeros_like(nu), np.zeros_like(nu)
        for n, m in parts:
            both = nu + n
            slope += m.size * (digamma(both / 2) - digamma(nu / 2) + 1) - m.log_kernel - m.weight
            curve += m.size * ((polygamma(1, both / 2) - polygamma(1, nu / 2)) / 2 + 1 / nu)
            curve += (m.weight_squares - 2 * m.weight) / both
        information = np.maximum(-(curve * nu**4 + 2 * slope * nu**3), 1e-6)
        step = (-slope * nu**2 / information).clip(-0.2 / nu, 0.2 / nu)
        return {"nu": (1 / (1 / nu + step)).clip(*NU_RANGE)}

    def precision_factors(self, params: Params) -> Array:
        """Give (ν + C) / (ν + d²), in which a missing channel adds nothing to d²."""
        (mu,), (cov,), (nu,) = self.canonical(params)
        residuals = np.nan_to_num(self.data.values - mu[:, None])
        distances = (residuals * np.linalg.solve(cov, residuals)).sum(axis=0)
        return (nu + mu.size) / (nu + distances)

    def statistics(self, state: Array, canonical: tuple[Array, ...]) -> tuple[Array, ...]:
        return *self.moments(state, canonical), canonical[2]

    def log_density(self, statistics: list[Tensor], canonical: tuple[Tensor, ...]) -> Tensor:
        """Match the value and the gradient at the parameters that the moments were taken at.

        The weighted normal density has the right gradient in mu and cov. The last term cancels its
        −½ Σ u d², and supplies the derivative of Σ w log(1 + d²/ν) in ν.
        """
        import pytensor.tensor as pt

        (mu, cov, nu), n = canonical, self.data.n_channels
        moments, old_nu = Moments(*statistics[:-1]), statistics[-1]
        squares = moments.size * (old_nu + n) - old_nu * moments.weight  # Σ u d²
        constant = pt.gammaln((nu + n) / 2) - pt.gammaln(nu / 2) - n / 2 * pt.log(nu)
        tails = (
            moments.size * constant - (nu + n) / 2 * moments.log_kernel + squares * nu / old_nu / 2
        )
        return self.normal_log_density(moments, mu, cov) + tails.sum()

    @classmethod
    def distributions(cls) -> dict[type, str]:
        from pymc.distributions.multivariate import MvStudentTRV
        from pytensor.tensor.random.basic import StudentTRV

        return {StudentTRV: "diagonal", MvStudentTRV: "full"}

    def from_arguments(self, *arguments: Tensor) -> tuple[Tensor, ...] | None:
        nu, mu, spread = arguments
        if self.covariance == "diagonal" and self.data.n_channels > 1:
            return None  # independent t channels are not a multivariate t
        return self.by_class(mu), self.as_cov(spread), self.by_class(nu)[:, 0]

    def prior(self, name: str, context: PriorContext) -> Tensor:
        import pymc as pm

        if name == "nu":
            return pm.Gamma(name, 2, 0.1, dims=context.dims[name])
        return super().prior(name, context)

    def distribution(self, arguments: Tensors) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        if "cov" not in arguments:
            return pm.StudentT, dict(arguments)
        return pm.MvStudentT, {
            "nu": arguments["nu"],
            "mu": arguments["mu"],
            "scale": arguments["cov"],
        }
