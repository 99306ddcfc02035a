"""The option ``n_components``: classes with their own proportions of shared components."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.checks import as_count
from pymc_potts.data.clusters import cluster
from pymc_potts.data.observations import Data
from pymc_potts.data.scales import medians, noise_scale, winsorised
from pymc_potts.families.base import Family, StandIn, Traits
from pymc_potts.families.contaminated import Contaminated, first_outliers
from pymc_potts.families.mixture import Mixture
from pymc_potts.families.parameters import (
    Parameters,
    Params,
    declare_shares,
    stack_estimates,
    without,
)
from pymc_potts.families.symbolic import ObservedGroup, PriorContext, Tensors
from pymc_potts.families.wrapper import Binder, Option
from pymc_potts.kernels.states import as_state

MAX_COMPONENTS = 128
_FIRST_STEPS = 20
_RAREST = 0.01  # of a site, so that a component that a class has not shown stays possible


class Components(Mixture, Option, keyword="n_components"):
    """``proportions``, and the emission's parameters for each component, such as a cell type."""

    name = "mixture"
    layer = 2

    @classmethod
    def read_setting(cls, value: Any) -> int:
        return as_count(value, cls.keyword, 2, MAX_COMPONENTS)

    @classmethod
    def applies_to(cls, traits: Traits, setting: int) -> bool:
        return traits.can_be_component

    @classmethod
    def check_against(cls, data: Data, traits: Traits, setting: int) -> None:
        as_count(setting, cls.keyword, 2, max(int(data.observed.sum()), 2))

    @classmethod
    def wrapped_traits(cls, traits: Traits, setting: int) -> Traits:
        return replace(
            super().wrapped_traits(traits, setting),
            classes_are_mixtures=True,
            expects_zeros=True,
            maps={**traits.maps, "components": ""},
            has_ordered_means=False,
            needs_first_fit=True,
        )

    @classmethod
    def wrap(cls, bind: Binder, data: Data, n_classes: int, setting: int) -> Family:
        return cls(bind(data, setting), n_classes)

    def declare(self) -> Parameters:
        parameters = {"proportions": declare_shares(self.n_classes, "component", self.n_components)}
        for name, parameter in self.components.parameters.items():
            sizes = {"component": self.n_components} | without(parameter.sizes, "class")
            parameters[name] = replace(parameter, sizes=sizes)
        return parameters

    def split(self, params: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        return params["proportions"], without(params, "proportions")

    @cached_property
    def _overall(self) -> Params:
        """The estimates of an ordinary mixture of all the sites, as one class.

        A few sites that hold most of a channel's variance may be a rare component, or outliers.
        Then a start that leaves them out is tried too, and both are judged with outliers allowed.
        """
        features, sites = self.features(), np.flatnonzero(self.data.observed)
        # Channels of one kind, such as principal components, differ in spread for a reason. So
        # only those far from the usual spread are rescaled, as if they had other units.
        noise = noise_scale(features)[:, None]
        scale = np.clip(np.median(noise), noise / 3, noise * 3)
        points = np.nan_to_num((features - medians(features)) / scale).astype(np.float32)

        one_class, outlier_scale = Components(self.components, 1), self.outlier_scale()
        variances = points.var(axis=1, dtype=float)
        usual_variances = winsorised(points).var(axis=1, dtype=float)
        if outlier_scale is None or (variances <= 2 * usual_variances).all():
            return self._settled(one_class, self._clustered(points, sites))

        robust, distances = Contaminated(one_class, outlier_scale), np.abs(points).max(axis=0)
        central = sites[distances[sites] <= winsorised(distances[None, sites]).max()]
        outliers = first_outliers(outlier_scale, np.zeros(distances.size, int), 1)
        fits = [
            self._settled(robust, self._clustered(points, clustered_sites) | outliers)
            for clustered_sites in (sites, central)
        ]
        best = max(fits, key=lambda params: robust.log_likelihoods(params)[0].sum())
        return robust.inner_params(best)

    def _clustered(self, points: Array, sites: Array) -> Params:
        """Fit the components to the clusters of some sites."""
        n = self.n_components
        n_starts = int(np.clip(400 // n, 3, 20))  # most starts merge a rare type with another
        codes = np.full(points.shape[1], n, np.uint8)  # n is no component's number
        codes[sites] = cluster([points] * n_starts, sites, n, np.random.default_rng(0))[0][sites]
        sizes = np.bincount(codes[sites], minlength=n) + 1.0
        params = self.components.update(as_state(self.data.graph, codes), None, {})
        return self._shrunk(params, sizes) | {"proportions": sizes[None] / sizes.sum()}

    def _settled(self, one_class: Family, params: Params) -> Params:
        """Run a few steps of EM for a mixture that has every site in its one class."""
        state = as_state(self.data.graph, np.zeros(self.data.graph.n_sites, np.uint8))
        for _ in range(_FIRST_STEPS):
            params = one_class.update(state, params, {})
        return params

    def _shrunk(self, params: Params, sizes: Array) -> Params:
        """Keep a component with fewer sites than channels from collapsing onto them."""
        return self.components.pooled(params, sizes, pull=self.data.n_channels + 1)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        if params is None:
            proportions, components = self.split(self._overall)
            params = components | {"proportions": proportions.repeat(self.n_classes, axis=0)}
            return self.update(state, params, fixed=components)
        components, counts = self.update_components(state, params, without(fixed, "proportions"))
        proportions = (counts + _RAREST) / (counts + _RAREST).sum(axis=1, keepdims=True)
        return {"proportions": proportions} | self._shrunk(components, counts.sum(axis=0)) | fixed

    def combined(self, estimates: list[Params], weights: Array) -> Params:
        """Let the components combine their own parameters, on whatever scale suits them."""
        components = self.components.combined([self.split(p)[1] for p in estimates], weights)
        return super().combined(estimates, weights) | components

    def stand_in(self) -> StandIn:
        """Give each site's likeliest component, as a category."""
        graph = self.data.graph
        site_shares, _ = self.shares(self.canonical(self._overall), np.ones((1, graph.n_sites)))
        codes = np.where(self.data.observed, site_shares.argmax(axis=0), np.nan)[None]
        return StandIn(Data(graph, codes, levels=np.arange(self.n_components)), "categorical")

    def class_means(self, params: Params) -> Array | None:
        proportions, components = self.split(params)
        means = self.components.class_means(components)
        return None if means is None else proportions @ means

    def standardise(self, estimates: list[Params], reference: Params) -> Array:
        """Watch the proportions alone, since surplus components drift with no effect on a class."""
        return 2 * np.sqrt(stack_estimates(estimates, "proportions"))

    def n_moved_far(self, old: Params, new: Params, sizes: Array) -> float:
        """Watch the components alone, since their proportions may well differ between images."""
        proportions, components = self.split(new)
        return self.components.n_moved_far(self.split(old)[1], components, sizes @ proportions)

    def site_map(self, name: str, params: Params, probabilities: Array) -> Array:
        return self.component_probabilities(params, probabilities).argmax(axis=1)

    def priors(self, context: PriorContext) -> Tensors:
        import pymc as pm
        import pytensor.tensor as pt

        if "proportions" in context.held:
            proportions = pt.constant(context.held["proportions"])
        else:
            flat = np.ones(self.n_components)
            proportions = pm.Dirichlet("proportions", flat, dims=context.dims["proportions"])
        components = self.components.priors(replace(context, ordered=False))
        return {"proportions": proportions} | components

    def starts(self, params: Params, scales: Mapping[str, Array]) -> Params:
        proportions, components = self.split(params)
        return {"proportions": proportions} | self.components.starts(components, scales)

    def report_maps(
        self, parameters: Tensors, z: Tensor, groups: list[ObservedGroup], dims: tuple[str, ...]
    ) -> None:
        import pymc as pm

        likeliest = self.posterior_shares(parameters, z, groups).argmax(axis=1)
        pm.Deterministic("components", likeliest.reshape(self.data.graph.shape), dims=dims)
