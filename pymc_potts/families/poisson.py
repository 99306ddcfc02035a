"""Poisson counts."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from pymc_potts.checks import Array, Tensor
from pymc_potts.data.sparse import Counts, SparseData
from pymc_potts.families.base import Params
from pymc_potts.families.counts import Counted
from pymc_potts.families.linear import Domain, Functions, Linear
from pymc_potts.graph import Graph
from pymc_potts.kernels.states import memberships
from pymc_potts.kernels.tables import add_to_table, copy_table


class Poisson(Counted, Linear):
    """Counts with mean ``rate × exposure``."""

    name = "poisson"
    domains: ClassVar = {"rate": Domain("at least 0", lambda rate: rate >= 0)}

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
            each[:, sites] for each in np.broadcast_arrays(self.data.values, self.exposure)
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

    def name_arguments(self, *arguments: Tensor) -> dict[str, Tensor]:
        return {"rate": arguments[0]}

    def prior(self, name: str, ordered: bool, earlier: Mapping[str, Tensor]) -> Tensor:
        return self.rate_prior(name, ordered, earlier)

    def distribution(self, by_site: Mapping[str, Tensor]) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        rate = by_site["rate"]
        return pm.Poisson, {"mu": rate * by_site["exposure"] if "exposure" in by_site else rate}


class _SparseTerms:
    """Does what ``Terms`` does, in time that grows only with the nonzero counts."""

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
