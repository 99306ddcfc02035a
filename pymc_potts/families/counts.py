"""What the Poisson and negative binomial families share."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.observations import Data, ValueKind
from pymc_potts.data.sparse import Counts, SparseData
from pymc_potts.families.base import OutlierScale, StandIn, Traits
from pymc_potts.families.built_in import BuiltIn
from pymc_potts.families.effects import Link
from pymc_potts.families.parameters import Params, stack_estimates
from pymc_potts.families.symbolic import PriorContext, Tensors


class Counted(BuiltIn):
    """Counts whose mean is a rate times the exposure."""

    traits = Traits(
        ValueKind.COUNTS,
        takes_exposure=True,
        link=Link.LOG,
        bias_links=(Link.LOG,),
        can_be_component=True,
    )
    totals: Array  # of each channel's counts, and of its exposure

    def outlier_scale(self) -> OutlierScale | None:
        """Take a count's probability to be the density of log(y + ½) times that log's slope.

        A small exposure makes any rate look far, and so does a rare gene, so those have none.
        """
        if self.data.exposure is not None or isinstance(self.data, SparseData):
            return None
        logs = np.log(self.data.values + 0.5)
        return OutlierScale(replace(self.data, values=logs), -np.nansum(logs, axis=0))

    @property
    def exposure(self) -> Array | float:
        """The factor that multiplies the rates."""
        return 1.0 if self.data.exposure is None else self.data.exposure

    @cached_property
    def counts(self) -> Counts:
        """The data as sparse matrices, checked."""
        counts = Counts.of(self.data)
        self.check_data(counts.known.data)
        return counts

    def sparse_totals(self) -> Array:
        """Give :attr:`totals` from the sparse matrices."""
        known, gaps, exposure = self.counts
        lost = np.bincount(gaps.indices, self.counts.exposure_of(gaps), gaps.shape[1])
        return np.array([known.sum(axis=0), (exposure.sum(axis=1) - lost).clip(1e-12)])

    def check_data(self, values: Array) -> None:
        """Refuse what is not a count."""
        wrong = (values < 0) | (values > np.floor(values))
        if wrong.any():
            raise ValueError(
                f"{self.name.capitalize()} counts must be whole and not negative, got "
                f"{values[wrong][0]:g}."
            )

    def first_rates(self, counts: Array, exposure: Array) -> Array:
        """Start half a count above 0, which EM never leaves."""
        overall = self.totals[0].clip(0.5) / self.totals[1].clip(1e-12)
        return (counts + 0.5) / (exposure + 0.5 / overall)

    def features(self) -> Array:
        if isinstance(self.data, SparseData):
            return self.data.principal_components
        return np.sqrt(self.data.rates)

    def stand_in(self) -> StandIn | None:
        """Use principal components, since thousands of rates only fit a start's own noise."""
        if not isinstance(self.data, SparseData):
            return None
        components = Data(self.data.graph, self.features(), channel_axis=-1)
        return StandIn(components, "normal", "diagonal")

    def standardise(self, estimates: list[Params], reference: Params) -> Array:
        """Take square roots, which make the variance of a count constant."""
        rates = stack_estimates(estimates, self.mean_name)
        return 2 * np.sqrt(rates * self.totals[1] / self.data.graph.n_sites)

    def rate_prior(self, context: PriorContext) -> Tensor:
        """Give a log-normal prior round each channel's overall rate."""
        counts, exposure = self.totals
        return self.mean_prior(np.log((counts + 0.5) / exposure), 2.0, context)

    def with_effect(self, arguments: Tensors, link: Link, effect: Tensor) -> Tensors:
        """Multiply the exposure."""
        import pytensor.tensor as pt

        gain = pt.exp(effect)
        exposure = gain * arguments["exposure"] if "exposure" in arguments else gain
        return arguments | {"exposure": exposure}
