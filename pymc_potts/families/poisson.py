"""Poisson counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.sparse import Counts, SparseData
from pymc_potts.families.counts import Counted
from pymc_potts.families.linear import Functions, Linear
from pymc_potts.families.parameters import NOT_NEGATIVE, Parameter, Parameters, Params
from pymc_potts.families.symbolic import PriorContext, Tensors
from pymc_potts.graph import Graph
from pymc_potts.kernels.states import memberships
from pymc_potts.kernels.tables import add_to_table, copy_table


class Poisson(Counted, Linear, name="poisson"):
    """Counts with mean ``rate × exposure``."""

    def declare(self) -> Parameters:
        return {"rate": Parameter(self.class_and_channel, NOT_NEGATIVE, role="mean")}

    def arranged_terms(self) -> tuple[Any, Array]:
        if isinstance(self.data, SparseData):
            return _SparseTerms(self.data.graph, self.counts), self.sparse_totals()
        return super().arranged_terms()

    def terms(self) -> list[Array | float]:
        return [self.data.values, self.exposure]

    def coefficients(self, params: Mapping[str, Any], functions: Functions) -> list[Any]:
        return [functions.log(params["rate"]), -params["rate"]]

    def site_constants(self, sites: Array | slice) -> Array:
        from scipy.special import gammaln, xlogy

        if isinstance(self.data, SparseData):
            y, exposure = self.counts.known.data, self.counts.exposure_of(self.counts.known)
            return self.counts.by_site(xlogy(y, exposure) - gammaln(y + 1))[sites]
        y, exposure = (
            rows[:, sites] for rows in np.broadcast_arrays(self.data.values, self.exposure)
        )
        return np.nansum(xlogy(y, exposure) - gammaln(y + 1), axis=0)

    def sizes(self, sums: Array) -> Array:
        return sums[1]

    def estimate(self, sums: Array, fixed: Params, is_first: bool) -> Params:
        counts, exposure = sums
        return {
            "rate": self.first_rates(counts, exposure)
            if is_first
            else counts / exposure.clip(1e-300)
        }

    def variance(self, mean: Array, params: Params) -> Array:
        return mean

    @classmethod
    def distributions(cls) -> dict[type, str]:
        from pytensor.tensor.random.basic import PoissonRV

        return {PoissonRV: "full"}

    def name_arguments(self, *arguments: Tensor) -> Tensors:
        return {"rate": arguments[0]}

    def prior(self, name: str, context: PriorContext) -> Tensor:
        return self.rate_prior(context)

    def distribution(self, arguments: Tensors) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        rate = arguments["rate"]
        return pm.Poisson, {"mu": rate * arguments["exposure"] if "exposure" in arguments else rate}


class _SparseTerms:
    """Does what ``LinearTerms`` does, in time that grows only with the nonzero counts."""

    def __init__(self, graph: Graph, counts: Counts) -> None:
        self._graph, self._counts, self._sites = graph, counts, np.arange(graph.n_sites)

    def tabulate(self, coefficients: Array, base: Array, table: Array) -> float:
        known, gaps, (exposure,) = self._counts
        by_count, by_exposure = np.split(np.ascontiguousarray(coefficients.T), 2)
        logs = known @ by_count + exposure[:, None] * (by_exposure.sum(axis=0) - gaps @ by_exposure)
        copy_table(base, table)
        return add_to_table(self._graph, table, self._sites, logs.T)

    def sums(self, state: Array, n_classes: int) -> Array:
        known, gaps, exposure = self._counts
        weights = memberships(self._graph, state, self._sites, n_classes).astype(float)
        exposed = weights * exposure
        return np.hstack(
            [weights @ known, (exposed.sum(axis=1, keepdims=True) - exposed @ gaps).clip(0)]
        )
