"""A regression within each class, on the scale of another family's link."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_potts.checks import Array, Tensor
from pymc_potts.data.observations import Group
from pymc_potts.families.base import EMPTY_CLASS, MEAN_EFFECT, Declarable, OutlierScale, Params
from pymc_potts.families.built_in import BuiltIn, OneClass
from pymc_potts.families.effects import standardised, without_effect, without_trend
from pymc_potts.kernels.states import as_state, memberships
from pymc_potts.kernels.tables import add_to_table, copy_table

_FARTHEST = 600  # in the log, which float64 must hold
_WRITTEN_OUT = 2  # covariates, up to which the sampler can tabulate their terms


class Regression(Declarable):
    """The family's first parameter is the mean where every covariate is 0, and ``slopes`` move it.

    Given its slopes, a class is that family on data from which their effect is removed. The sums
    are done at the covariates' average, since 0 may lie far from the data, as it does for a year.
    """

    def __init__(self, family: BuiltIn) -> None:
        super().__init__(family.data, family.n_classes)
        assert self.data.covariates is not None and family.link is not None
        self._family, self._link, self._covariates = family, family.link, self.data.covariates
        self._design, self._centre, self._spread = standardised(
            self._covariates, self.data.observed
        )
        self._centred = self._covariates - self._centre[:, None]
        self._sites = np.arange(self.data.graph.n_sites)

    def _slopes(self, params: Params) -> Array:
        return params["slopes"].reshape(self.n_classes, self.data.n_channels, -1)

    def _one_class(self, slopes: Array) -> tuple[BuiltIn, Array | float]:
        data, jacobian = without_effect(
            self.data, self._link, slopes @ self._centred, "exposure" in self._family.options
        )
        return self._family.for_one_class(replace(data, covariates=None)), jacobian

    def _own(self, params: Params, k: int) -> Params:
        return {
            name: value[k : k + 1]
            for name, value in params.items()
            if name not in ("slopes", "weights")
        }

    def canonical(self, params: Params) -> Params:
        return self._at_average(params)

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
            params = self._family.update(state, None, {})
            params["slopes"] = np.zeros((*_first(params)[1].shape, len(self._covariates)))
            for _ in range(4):
                params = self.update(state, params, {})
            return params
        weights = (
            memberships(self.data.graph, state, self._sites, self.n_classes) * self.data.observed
        )
        central = self._at_average(params)
        classes = [self._update_class(k, weights[k], central, fixed) for k in range(self.n_classes)]
        joined = self._family.joined(classes, weights, central)
        return self._shifted(joined, -joined["slopes"] @ self._centre) | fixed

    def _update_class(self, k: int, weights: Array, central: Params, fixed: Params) -> OneClass:
        own, slopes = self._own(central, k), self._slopes(central)[k]
        first, mean = _first(own)
        family = self._one_class(slopes)[0]
        if weights.sum() > EMPTY_CLASS:
            if "slopes" not in fixed:
                step, shift = self._step(family.scores(own), weights, first in fixed)
                slopes, own = slopes + step, self._shifted(own, shift.reshape(mean.shape))
                family = self._one_class(slopes)[0]
            held = self._own(fixed, k)
            if first in held:
                held[first] = own[first]
            own = family.update(as_state(self.data.graph, weights[None]), own, held)
        return OneClass(family, own | {"slopes": slopes.reshape(1, *central["slopes"].shape[1:])})

    def _step(
        self, scores: tuple[Array, Array], weights: Array, holds_mean: bool
    ) -> tuple[Array, Array]:
        """Give the change in each channel's slopes, and in its mean at the average covariates."""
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
        return slopes, slopes @ self._centre if holds_mean else np.array(steps)[:, 0]

    def _shifted(self, params: Params, shift: Array) -> Params:
        """Move the mean, on the scale of the link."""
        first, mean = _first(params)
        if self._link == "identity":
            return params | {first: mean + shift}
        if np.abs(shift).max() > _FARTHEST:
            raise ValueError(
                "The covariates lie so far from 0 that the mean there overflows. Subtract their "
                "means from them."
            )
        return params | {first: mean * np.exp(shift)}

    def _at_average(self, params: Params) -> Params:
        return self._shifted(params, params["slopes"] @ self._centre)

    def combined(self, estimates: list[Params], weights: Array) -> Params:
        """Combine the means on the scale of the link, where they make up for the slopes."""
        if self._link == "identity":
            return super().combined(estimates, weights)
        first, _ = _first(estimates[0])
        logs = [each | {first: np.log(each[first].clip(1e-300))} for each in estimates]
        result = super().combined(logs, weights)
        return result | {first: np.exp(result[first])}

    def features(self) -> Array:
        return without_trend(self._family.features(), self.data)

    def outlier_scale(self) -> OutlierScale | None:
        return self._family.outlier_scale()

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
        columns = [self._family.standardise(centre, unit)]
        for shift in np.moveaxis(params["slopes"] * np.nan_to_num(self._spread, posinf=0), -1, 0):
            moved = self._family.standardise(self._shifted(centre, shift), unit)
            columns.append(moved[:, : self.data.n_channels])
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


def _first(params: Params) -> tuple[str, Array]:
    """Give the name and value of the mean."""
    return next(iter(params.items()))
