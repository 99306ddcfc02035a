"""The option ``covariates``: a regression within each class, on the scale of the family's link."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.observations import Data, Group
from pymc_potts.data.sparse import refuse_sparse
from pymc_potts.families.base import EMPTY_CLASS, Family, Traits
from pymc_potts.families.built_in import BuiltIn, OneClass
from pymc_potts.families.effects import Link, standardised, without_effect, without_trend
from pymc_potts.families.parameters import Parameter, Parameters, Params
from pymc_potts.families.symbolic import PriorContext, Tensors
from pymc_potts.families.wrapper import Binder, Option, Wrapper
from pymc_potts.kernels.states import as_state, memberships
from pymc_potts.kernels.tables import add_to_table, copy_table

_FIRST_STEPS = 4
_WRITTEN_OUT = 2  # covariates, up to which the sampler can tabulate their terms
# The prior deviation of the effect of one deviation of a covariate, on the scale of the link, or in
# deviations of the data. EM uses it only for log-odds, whose slopes are otherwise infinite wherever
# a covariate separates a class's ones from its zeros.
_SLOPE_SCALE = 2


class Regression(Wrapper, Option, keyword="covariates"):
    """The family's mean is that at covariates of 0, and ``slopes`` move it.

    Given its slopes, a class is the inner family on data from which their effect is removed. The
    sums are done at the covariates' average, since 0 may lie far from the data, as for a year.
    """

    added = ("slopes",)
    layer = 1

    @classmethod
    def read_setting(cls, value: Any) -> int:
        """Note only that there are covariates. Their values are a part of the data."""
        return 1

    @classmethod
    def applies_to(cls, traits: Traits, setting: int) -> bool:
        return traits.link is not None or traits.reads_covariates

    @classmethod
    def check_against(cls, data: Data, traits: Traits, setting: int) -> None:
        refuse_sparse(data, cls.keyword)

    @classmethod
    def wrap(cls, bind: Binder, data: Data, n_classes: int, setting: int) -> Family:
        inner = bind(data, n_classes)
        return inner if inner.traits.reads_covariates else cls(cast(BuiltIn, inner))

    def __init__(self, inner: BuiltIn) -> None:
        super().__init__(inner)
        assert self.data.covariates is not None and inner.traits.link is not None
        self._family, self._link, self._covariates = inner, inner.traits.link, self.data.covariates
        self._design, self._centre, self._spread = standardised(
            self._covariates, self.data.observed
        )
        self._centred = self._covariates - self._centre[:, None]
        self._sites = np.arange(self.data.graph.n_sites)

    def declare(self) -> Parameters:
        sizes = self._family.class_and_channel | {"covariate": len(self._covariates)}
        return self.inner.parameters | {"slopes": Parameter(sizes)}

    def _slopes(self, params: Params) -> Array:
        """Give the slopes with shape (K, channels, covariates)."""
        return params["slopes"].reshape(self.n_classes, self.data.n_channels, -1)

    def _one_class(self, slopes: Array) -> tuple[BuiltIn, Array | float]:
        """Bind one class to the data less its slopes' effect, and give that change's Jacobian."""
        data, log_jacobian = without_effect(self.data, self._link, slopes @ self._centred)
        return self._family.for_one_class(replace(data, covariates=None)), log_jacobian

    def _of_class(self, params: Params, k: int) -> Params:
        return {name: value[k : k + 1] for name, value in self.inner_params(params).items()}

    def _shifted(self, params: Params, effect: Array) -> Params:
        """Move the mean, on the scale of the link."""
        if np.abs(effect).max() > self._link.largest_effect:
            raise ValueError(
                "The covariates lie so far from 0 that the mean there overflows. Subtract their "
                "means from them."
            )
        name = self._family.mean_name
        return params | {name: self._link.shifted(params[name], effect)}

    def _at_average(self, params: Params) -> Params:
        return self._shifted(params, params["slopes"] @ self._centre)

    def canonical(self, params: Params) -> tuple[Params]:
        return (self._at_average(params),)

    def site_constants(self, sites: Array | slice) -> float:
        """Leave nothing out of the tables, since the constants depend on each class's slopes."""
        return 0.0

    def tabulate(self, canonical: tuple[Params], base: Array, table: Array) -> float:
        (central,), logs = canonical, np.empty((self.n_classes, self._sites.size))
        for k, slopes in enumerate(self._slopes(central)):
            family, log_jacobian = self._one_class(slopes)
            class_logs, _ = family.log_likelihoods(self._of_class(central, k))
            logs[k] = class_logs[:, 0] + family.site_constants(slice(None)) + log_jacobian
        copy_table(base, table)
        return add_to_table(self.data.graph, table, self._sites, logs)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Take a step of reweighted least squares, and then the family's own."""
        if params is None:
            params = self.inner.update(state, None, {})
            params["slopes"] = np.zeros(self.parameters["slopes"].shape)
            for _ in range(_FIRST_STEPS):
                params = self.update(state, params, {})
            return params
        weights = memberships(self.data.graph, state, self._sites, self.n_classes)
        weights, central = weights * self.data.observed, self._at_average(params)
        classes = [self._update_class(k, weights[k], central, fixed) for k in range(self.n_classes)]
        joined = self._family.joined(classes, weights, central)
        return self._shifted(joined, -joined["slopes"] @ self._centre) | fixed

    def _update_class(self, k: int, weights: Array, central: Params, fixed: Params) -> OneClass:
        params, slopes = self._of_class(central, k), self._slopes(central)[k]
        family, mean_name = self._one_class(slopes)[0], self._family.mean_name
        if weights.sum() > EMPTY_CLASS:
            if "slopes" not in fixed:
                step, shift = self._step(family.scores(params), weights, slopes, mean_name in fixed)
                params = self._shifted(params, shift.reshape(params[mean_name].shape))
                slopes = slopes + step
                family = self._one_class(slopes)[0]
            held = self._of_class(fixed, k)
            if mean_name in held:  # it is held at covariates of 0, and this is at their average
                held[mean_name] = params[mean_name]
            params = family.update(as_state(self.data.graph, weights[None]), params, held)
        slopes = slopes.reshape(1, *central["slopes"].shape[1:])
        return OneClass(family, params | {"slopes": slopes})

    def _step(
        self, scores: tuple[Array, Array], weights: Array, slopes: Array, holds_mean: bool
    ) -> tuple[Array, Array]:
        """Give the change in each channel's slopes, and in its mean at the average covariates."""
        design, rows = self._design, []
        if holds_mean:
            design = np.vstack([0 * design[0], self._covariates / self._spread[:, None]])
        precision = np.append(0, np.ones(len(self._centre)))  # of the prior; the mean has none
        precision *= _SLOPE_SCALE**-2 if self._link is Link.LOGIT else 0
        standard_slopes = slopes * np.nan_to_num(self._spread, posinf=0)
        for score, curvature, current in zip(
            *np.broadcast_arrays(*scores), standard_slopes, strict=True
        ):
            is_known = ~np.isnan(score)
            information = (design * np.where(is_known, weights * curvature, 0)) @ design.T
            information += np.diag(1e-9 * information.trace() + 1e-300 + precision)
            gradient = design @ np.where(is_known, weights * score, 0)
            step = np.linalg.solve(information, gradient - precision * np.append(0, current))
            if self._link is not Link.IDENTITY:  # a scoring step from afar overshoots
                step /= max(1.0, np.sqrt(np.average((step @ design) ** 2, weights=weights)))
            rows.append(step)
        steps = np.array(rows)
        slope_steps = steps[:, 1:] / self._spread
        return slope_steps, slope_steps @ self._centre if holds_mean else steps[:, 0]

    def combined(self, estimates: list[Params], weights: Array) -> Params:
        """Combine the means on the scale of the link, where they make up for the slopes."""
        name = self._family.mean_name
        linked = [params | {name: self._link.forward(params[name])} for params in estimates]
        result = super().combined(linked, weights)
        return result | {name: self._link.backward(result[name])}

    def features(self) -> Array:
        return without_trend(self.inner.features(), self.data)

    def class_means(self, params: Params) -> Array | None:
        return self.inner.class_means(self._at_average(params))

    def standardise(self, estimates: list[Params], reference: Params) -> Array:
        """Measure the means at the average covariates, and at one deviation of each from there."""
        unit, centres = self._at_average(reference), list(map(self._at_average, estimates))
        columns = [self.inner.standardise(centres, unit)]
        for number, spread in enumerate(np.nan_to_num(self._spread, posinf=0)):
            moved = [self._shifted(p, p["slopes"][..., number] * spread) for p in centres]
            columns.append(self.inner.standardise(moved, unit)[..., : self.data.n_channels])
        return np.concatenate(columns, axis=2)

    def n_moved_far(self, old: Params, new: Params, sizes: Array) -> float:
        """Watch the slopes too."""
        return Family.n_moved_far(self, old, new, sizes)

    def priors(self, context: PriorContext) -> Tensors:
        slopes = self._slopes_prior(context)
        effect = (slopes * self._centre).sum(axis=-1)
        effect = effect.reshape((self.n_classes, self.data.n_channels))
        return self._family.priors(replace(context, mean_effect=effect)) | {"slopes": slopes}

    def _slopes_prior(self, context: PriorContext) -> Tensor:
        import pymc as pm
        import pytensor.tensor as pt

        if "slopes" in context.held:
            return pt.constant(context.held["slopes"])
        unit = np.ones((1, 1))
        if self._link is Link.IDENTITY:
            unit = np.nanstd(self.data.values, axis=1, keepdims=True)
        scale = _SLOPE_SCALE * unit / self._spread
        scale = pm.Data("slopes_scale", scale if self.data.has_channels else scale[0])
        standard = pm.Normal("slopes_standard", dims=context.dims["slopes"])
        return pm.Deterministic("slopes", standard * scale, dims=context.dims["slopes"])

    def starts(self, params: Params, scales: Mapping[str, Array]) -> Params:
        """Leave the start to the sampler, which climbs to the mode given the labels."""
        return {}

    def _effect(self, slopes: Tensor, z: Any, x: Array, group: Group) -> Tensor:
        """Multiply the slopes of some classes by covariates that broadcast against them."""
        if self.data.has_channels:
            slopes, x = slopes[:, group.channels], x[..., None, :]
        if x.shape[-1] > _WRITTEN_OUT:
            return (slopes[z] * x).sum(axis=-1)
        return cast(Tensor, sum(slopes[..., j][z] * x[..., j] for j in range(x.shape[-1])))

    def at_sites(self, parameters: Tensors, z: Tensor, group: Group) -> Tensors:
        effect = self._effect(parameters["slopes"], z, self._covariates.T[group.sites], group)
        return self.with_effect(super().at_sites(parameters, z, group), self._link, effect)

    def as_components(self, parameters: Tensors, group: Group) -> Tensors:
        x = self._covariates.T[group.sites][..., None, :]
        effect = self._effect(parameters["slopes"], slice(None), x, group)
        return self.with_effect(super().as_components(parameters, group), self._link, effect)
