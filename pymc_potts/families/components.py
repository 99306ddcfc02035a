"""Classes with their own proportions of shared components, as tissues are of cell types."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pymc_potts.checks import Array, Tensor
from pymc_potts.data.clusters import cluster
from pymc_potts.data.observations import Data
from pymc_potts.data.scales import medians, noise_scale, winsorised
from pymc_potts.families.base import Family, Params, check_shares
from pymc_potts.families.contaminated import Contaminated
from pymc_potts.families.mixture import Mixture
from pymc_potts.kernels.states import as_state

MAX_COMPONENTS = 128
_FIRST_STEPS = 20
_RAREST = 0.01  # of a site, so that a component that a class has not shown stays possible


class Components(Mixture):
    """``proportions``, and the emission's parameters for each component."""

    def split(self, params: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        return params["proportions"], {
            k: v for k, v in params.items() if k not in ("proportions", "weights")
        }

    @cached_property
    def _overall(self) -> Params:
        """An ordinary mixture of all the sites, as one class.

        A few sites that hold most of a channel's variance may be a rare component, or outliers.
        Then a start that leaves them out is tried too, and both are judged with outliers allowed.
        """
        features, sites = self.features(), np.flatnonzero(self.data.observed)
        # Channels of one kind, such as principal components, differ in spread for a reason. So
        # only those far from the usual spread are rescaled, as if they had other units.
        own = noise_scale(features)[:, None]
        scale = np.clip(np.median(own), own / 3, own * 3)
        points = np.nan_to_num((features - medians(features)) / scale).astype(np.float32)
        one_class, outlier_scale = Components(self.components, 1), self.outlier_scale()
        variances, usual = (each.var(axis=1, dtype=float) for each in (points, winsorised(points)))
        if outlier_scale is None or (variances <= 2 * usual).all():
            return self._settled(one_class, self._clustered(points, sites))
        robust, distances = Contaminated(one_class, outlier_scale), np.abs(points).max(axis=0)
        central = sites[distances[sites] <= winsorised(distances[None, sites]).max()]
        outliers = robust.first_outliers(np.zeros(distances.size, int))
        fits = [
            self._settled(robust, self._clustered(points, each) | outliers)
            for each in (sites, central)
        ]
        return robust.own(max(fits, key=lambda params: robust.log_likelihoods(params)[0].sum()))

    def _clustered(self, points: Array, sites: Array) -> Params:
        """Fit the components to the clusters of some sites."""
        n = self.components.n_classes
        n_starts = int(np.clip(400 // n, 3, 20))  # most starts merge a rare type with another
        codes = np.full(points.shape[1], n, np.uint8)  # which is no component's
        codes[sites] = cluster([points] * n_starts, sites, n, np.random.default_rng(0))[0][sites]
        sizes = np.bincount(codes[sites], minlength=n) + 1.0
        params = self.components.update(as_state(self.data.graph, codes), None, {})
        return self._shrunk(params, sizes) | {"proportions": sizes[None] / sizes.sum()}

    def _settled(self, one_class: Family, params: Params) -> Params:
        state = as_state(self.data.graph, np.zeros(self.data.graph.n_sites, np.uint8))
        for _ in range(_FIRST_STEPS):
            params = one_class.update(state, params, {})
        return params

    def _shrunk(self, params: Params, sizes: Array) -> Params:
        """Keep a component with fewer sites than channels from collapsing onto them."""
        return self.components.pooled(params, sizes, pull=self.data.n_channels + 1)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        if params is None:
            params = self._overall | {
                "proportions": self._overall["proportions"].repeat(self.n_classes, axis=0)
            }
            return self.update(state, params, self.split(params)[1])
        own, counts = self.update_components(
            state, params, {k: v for k, v in fixed.items() if k not in ("proportions", "weights")}
        )
        proportions = (counts + _RAREST) / (counts + _RAREST).sum(axis=1, keepdims=True)
        return {"proportions": proportions} | self._shrunk(own, counts.sum(axis=0)) | fixed

    def stand_in(self) -> tuple[Data, str, str]:
        """Give each site's likeliest component, as a category."""
        shares, _ = self.shares(
            self.canonical(self._overall), np.ones((1, self.data.graph.n_sites))
        )
        codes = np.where(self.data.observed, shares.argmax(axis=0), np.nan)[None]
        return (
            Data(self.data.graph, codes, None, None, levels=np.arange(len(shares))),
            "categorical",
            "full",
        )

    def dims_of(self, name: str, ndim: int) -> tuple[str, ...]:
        return (
            ("class", "component")[:ndim]
            if name in ("proportions", "weights")
            else self.components.dims_of(name, ndim)
        )

    def class_order(self, params: Params, probabilities: Array) -> Array:
        proportions, own = self.split(params)
        first = next(iter(own.values()))
        return np.argsort(proportions @ first.reshape(len(first), -1)[:, 0], kind="stable")

    def standardise(self, params: Params, reference: Params) -> Array:
        """Watch the proportions alone, since surplus components drift with no effect on a class."""
        return 2 * np.sqrt(params["proportions"])

    def n_parameters(self, params: Params, fixed: Collection[str]) -> int:
        proportions, own = self.split(params)
        shared = self.components.n_parameters(own, fixed) + self.n_classes * (
            "weights" in params.keys() - set(fixed)
        )
        return shared + (proportions.size - self.n_classes) * ("proportions" not in fixed)

    def check_parameter(self, name: str, value: Array) -> str | None:
        return (
            check_shares(value)
            if name == "proportions"
            else self.components.check_parameter(name, value)
        )

    def priors(
        self, like: Params, held: Params, ordered: bool, **given: Tensor
    ) -> dict[str, Tensor]:
        import pymc as pm
        import pytensor.tensor as pt

        if "proportions" in held:
            proportions = pt.constant(held["proportions"])
        else:
            proportions = pm.Dirichlet(
                "proportions", np.ones(self.components.n_classes), dims=("class", "component")
            )
        return {"proportions": proportions} | self.components.priors(
            self.split(like)[1], held, False
        )

    def starts(self, params: Params, scales: Mapping[str, Array]) -> Params:
        proportions, own = self.split(params)
        return {"proportions": proportions} | self.components.starts(own, scales)
