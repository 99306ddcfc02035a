"""A regression within each class, on the scale of another family's link."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_potts.checks import Array, Tensor
from pymc_potts.data.observations import Group
from pymc_potts.families.base import EMPTY_CLASS, MEAN_EFFECT, Declarable, Params
from pymc_potts.families.built_in import BuiltIn
from pymc_potts.families.effects import standardised, without_effect, without_trend
from pymc_potts.kernels.states import as_state, memberships
from pymc_potts.kernels.tables import add_to_table, copy_table

_WRITTEN_OUT = 2  # covariates, up to which the sampler can tabulate their terms


class Regression(Declarable):
    """The family's first parameter is the mean where every covariate is 0, and ``slopes`` move it.

    Given its slopes, a class is that family on data from which their effect is removed.
    """

    def __init__(self, family: BuiltIn) -> None:
        super().__init__(family.data, family.n_classes)
        assert self.data.covariates is not None and family.link is not None
        self._family, self._link, self._covariates = family, family.link, self.data.covariates
        self._design, self._centre, self._spread = standardised(
            self._covariates, self.data.observed
        )
        self._sites = np.arange(self.data.graph.n_sites)
        self.screens_outliers = family.screens_outliers

    def _slopes(self, params: Params) -> Array:
        return params["slopes"].reshape(self.n_classes, self.data.n_channels, -1)

    def _one_class(self, slopes: Array) -> tuple[BuiltIn, Array | float]:
        data, jacobian = without_effect(
            self.data, self._link, slopes @ self._covariates, "exposure" in self._family.options
        )
        return self._family.for_one_class(replace(data, covariates=None)), jacobian

    def _own(self, params: Params, k: int) -> Params:
        return {
            name: value[k : k + 1]
            for name, value in params.items()
            if name not in ("slopes", "weights")
        }

    def canonical(self, params: Params) -> Params:
        return params

    def tabulate(self, canonical: Params, base: Array, table: Array) -> float:
        logs = np.empty((self.n_classes, self._sites.size))
        for k, slopes in enumerate(self._slopes(canonical)):
            family, jacobian = self._one_class(slopes)
            logs[k] = (
                family.log_likelihoods(self._own(canonical, k))[0][:, 0]
                + family.site_constants(slice(None))
                + jacobian
            )
        copy_table(base, table)
        return add_to_table(self.data.graph, table, self._sites, logs)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Take a step of reweighted least squares, and then the family's own."""
        if params is None:
            shape = (
                self.n_classes,
                *[self.data.n_channels][: self.data.has_channels],
                len(self._covariates),
            )
            params = self._family.update(state, None, {}) | {"slopes": np.zeros(shape)}
            for _ in range(4):
                params = self.update(state, params, {})
            return params
        weights = (
            memberships(self.data.graph, state, self._sites, self.n_classes) * self.data.observed
        )
        classes = [self._update_class(k, weights[k], params, fixed) for k in range(self.n_classes)]
        joined = {name: np.concatenate([each[name] for each in classes]) for name in classes[0]}
        return self._family.pooled(joined, weights.sum(axis=1, dtype=float)) | fixed

    def _update_class(self, k: int, weights: Array, params: Params, fixed: Params) -> Params:
        own, slopes, first = self._own(params, k), self._slopes(params)[k], next(iter(params))
        if weights.sum() > EMPTY_CLASS:
            if "slopes" not in fixed:
                step, shift = self._step(
                    self._one_class(slopes)[0].scores(own), weights, first in fixed
                )
                slopes, shift = slopes + step, shift.reshape(own[first].shape)
                own[first] = (
                    own[first] + shift if self._link == "identity" else own[first] * np.exp(shift)
                )
            state = as_state(self.data.graph, weights[None])
            own = self._one_class(slopes)[0].update(state, own, self._own(fixed, k))
        return own | {"slopes": slopes.reshape(1, *params["slopes"].shape[1:])}

    def _step(
        self, scores: tuple[Array, Array], weights: Array, holds_mean: bool
    ) -> tuple[Array, Array]:
        """Give the change in each channel's slopes, and in its intercept."""
        design, steps = self._design, []
        if holds_mean:
            design = np.vstack([0 * design[0], self._covariates / self._spread[:, None]])
        for slope, curvature in zip(*np.broadcast_arrays(*scores), strict=True):
            is_known = ~np.isnan(slope)
            information = (design * np.where(is_known, weights * curvature, 0)) @ design.T
            ridge = (1e-9 * information.trace() + 1e-300) * np.eye(len(design))
            step = np.linalg.solve(
                information + ridge, design @ np.where(is_known, weights * slope, 0)
            )
            if self._link == "log":  # whose scoring steps overshoot from afar
                step /= max(1.0, np.sqrt(np.average((step @ design) ** 2, weights=weights)))
            steps.append(step)
        slopes = np.array(steps)[:, 1:] / self._spread
        return slopes, (np.array(steps)[:, 0] - slopes @ self._centre) * (not holds_mean)

    def _at_average(self, params: Params) -> Params:
        first, value = next(iter(params.items()))
        shift = params["slopes"] @ self._centre
        return params | {
            first: value + shift if self._link == "identity" else value * np.exp(shift)
        }

    def features(self) -> Array:
        return without_trend(self._family.features(), self.data)

    def dims_of(self, name: str, ndim: int) -> tuple[str, ...]:
        return (
            (*self._family.dims, "covariate")
            if name == "slopes"
            else self._family.dims_of(name, ndim)
        )

    def class_order(self, params: Params, probabilities: Array) -> Array:
        return self._family.class_order(self._at_average(params), probabilities)

    def standardise(self, params: Params, reference: Params) -> Array:
        """Measure the means at the average covariates, and one spread of each away."""
        unit, centre = self._at_average(reference), self._at_average(params)
        columns, first = [self._family.standardise(centre, unit)], next(iter(params))
        for shift in np.moveaxis(params["slopes"] * np.nan_to_num(self._spread, posinf=0), -1, 0):
            moved = (
                centre[first] + shift if self._link == "identity" else centre[first] * np.exp(shift)
            )
            columns.append(
                self._family.standardise(centre | {first: moved}, unit)[:, : self.data.n_channels]
            )
        return np.hstack(columns)

    def n_parameters(self, params: Params, fixed: Collection[str]) -> int:
        own = {name: value for name, value in params.items() if name != "slopes"}
        return self._family.n_parameters(own, fixed) + params["slopes"].size * (
            "slopes" not in fixed
        )

    def at_floor(self, params: Params) -> Array:
        return self._family.at_floor(params)

    def check_parameter(self, name: str, value: Array) -> str | None:
        return self._family.check_parameter(name, value)

    def priors(
        self, like: Params, held: Params, ordered: bool, **given: Tensor
    ) -> dict[str, Tensor]:
        """Let a spread of a covariate move the mean by about the data's own spread."""
        import pymc as pm
        import pytensor.tensor as pt

        if "slopes" in held:
            slopes = pt.constant(held["slopes"])
        else:
            reach = (
                np.nanstd(self.data.values, axis=1, keepdims=True)
                if self._link == "identity"
                else np.ones((1, 1))
            )
            scale = pm.Data(
                "slopes_scale", (2 * reach / self._spread)[... if self.data.has_channels else 0]
            )
            standard = pm.Normal("slopes_standard", dims=self.dims_of("slopes", 0))
            slopes = pm.Deterministic("slopes", standard * scale, dims=self.dims_of("slopes", 0))
        effect = (
            (slopes * self._centre).sum(axis=-1).reshape((self.n_classes, self.data.n_channels))
        )
        own = {name: value for name, value in like.items() if name != "slopes"}
        return self._family.priors(own, held, ordered, **{MEAN_EFFECT: effect}) | {"slopes": slopes}

    def at_sites(self, parameters: dict[str, Tensor], z: Tensor, group: Group) -> dict[str, Tensor]:
        own = dict(parameters)
        slopes, x = own.pop("slopes"), self._covariates.T[group.sites]
        if self.data.has_channels:
            slopes, x = slopes[:, group.channels], x[..., None, :]
        effect: Any
        if x.shape[-1] <= _WRITTEN_OUT:
            effect = sum(slopes[..., each][z] * x[..., each] for each in range(x.shape[-1]))
        else:
            effect = (slopes[z] * x).sum(axis=-1)
        return self._family.with_effect(self._family.at_sites(own, z, group), self._link, effect)

    def with_effect(
        self, by_site: dict[str, Tensor], link: str, effect: Tensor
    ) -> dict[str, Tensor]:
        return self._family.with_effect(by_site, link, effect)

    def distribution(self, by_site: Mapping[str, Tensor]) -> tuple[Any, dict[str, Any]]:
        return self._family.distribution(by_site)
