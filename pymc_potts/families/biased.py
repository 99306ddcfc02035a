"""The option ``bias``: a smooth field that shifts or scales each channel of each image.

The field belongs to an image, not to the classes. ``em/bias`` estimates it, and then fits the inner
family to the corrected data.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.checks import check_choice
from pymc_potts.data.observations import Data, Group
from pymc_potts.data.scales import bulk_range, noise_scale
from pymc_potts.data.sparse import refuse_sparse
from pymc_potts.families.base import Family, Traits
from pymc_potts.families.effects import Link, without_effect
from pymc_potts.families.parameters import Params
from pymc_potts.families.symbolic import MeanChange, NewImage, PriorContext, Tensors
from pymc_potts.families.wrapper import Binder, Option, Wrapper
from pymc_potts.graph.surfaces import Surfaces, smooth_surfaces

LINKS = {"additive": Link.IDENTITY, "multiplicative": Link.LOG}
_LOG_SCALE = 0.3  # of a polynomial's effect on the log of a gain
_LEVEL_REACH = 3.0  # the prior scale of a new image's level, over that of the other polynomials


def prior_scale(data: Data, link: Link) -> Array:
    """Give how large each polynomial's effect on each channel might be."""
    if link is Link.LOG:
        return np.full(data.n_channels, _LOG_SCALE)
    low, high = bulk_range(data.values)
    return np.maximum((high - low)[:, 0] / 4, noise_scale(data.values))


def image_levels(effect: Array, surfaces: list[Surfaces]) -> Array:
    """Give the (images, C) means of a (C, n_sites) field."""
    return np.array([effect[:, sites].mean(axis=1) for sites, _ in surfaces])


def levels_at_sites(levels: Array, surfaces: list[Surfaces]) -> Array:
    """Give each site its image's row of (images, C) levels, with shape (C, n_sites)."""
    result = np.empty((levels.shape[1], sum(image.sites.size for image in surfaces)))
    for level, (sites, _) in zip(levels, surfaces, strict=True):
        result[:, sites] = level[:, None]
    return result


def field_estimates(data: Data, link: Link, effect: Array, surfaces: list[Surfaces]) -> Params:
    """Give what :class:`Biased` needs of a field that was estimated from some data."""
    levels = levels_at_sites(image_levels(effect, surfaces), surfaces)
    levelled, _ = without_effect(data, link, levels)
    return {"bias": effect, "bias_scale": prior_scale(levelled, link)}


class Biased(Wrapper, Option, keyword="bias"):
    """The field, or its log, is a sum of orthonormal polynomials with normal coefficients."""

    added = ("bias", "bias_scale")
    layer = 4

    @classmethod
    def read_setting(cls, value: Any) -> str:
        check_choice(value, cls.keyword, LINKS)
        return str(value)

    @classmethod
    def applies_to(cls, traits: Traits, setting: str) -> bool:
        return LINKS[setting] in traits.bias_links

    @classmethod
    def check_against(cls, data: Data, traits: Traits, setting: str) -> None:
        refuse_sparse(data, cls.keyword)

    @classmethod
    def wrapped_traits(cls, traits: Traits, setting: str) -> Traits:
        return replace(
            traits,
            field_link=LINKS[setting],
            needs_every_site="a bias field",
            maps={**traits.maps, "bias": "channel"},
            needs_first_fit=True,
        )

    @classmethod
    def wrap(cls, bind: Binder, data: Data, n_classes: int, setting: str) -> Family:
        return cls(bind(data, n_classes), LINKS[setting])

    def __init__(self, inner: Family, link: Link) -> None:
        super().__init__(inner)
        self._link = link

    @cached_property
    def _surfaces(self) -> list[Surfaces]:
        return smooth_surfaces(self.data.graph)

    def _design(self) -> tuple[Array, Array]:
        """Give each site's polynomials, padded with zeros, and the number of its image."""
        n_sites = self.data.graph.n_sites
        design = np.zeros((n_sites, max(len(image.values) for image in self._surfaces)))
        images = np.zeros(n_sites, int)
        for number, (sites, values) in enumerate(self._surfaces):
            design[sites, : len(values)], images[sites] = values.T, number
        return design, images

    def priors(self, context: PriorContext) -> Tensors:
        import pymc as pm

        parameters, effect = super().priors(context), self._field_prior(context.estimates)
        graph, dims = self.data.graph, context.site_dims
        if self.data.has_channels:
            effect, dims = effect.reshape((*graph.shape, self.data.n_channels)), (*dims, "channel")
        else:
            effect = effect[:, 0].reshape(graph.shape)
        field = effect if self._link is Link.IDENTITY else pm.math.exp(effect)
        pm.Deterministic("bias", field, dims=dims)
        return parameters | {"bias": effect}

    def _field_prior(self, estimates: Params) -> Tensor:
        """Give the field's (n_sites, C) effect. The levels of several images add up to 0."""
        import pymc as pm
        import pytensor.tensor as pt

        n_images, n_channels = len(self._surfaces), self.data.n_channels
        design, images = self._design()
        scale, terms = pm.Data("bias_scale", estimates["bias_scale"]), pt.constant(design)
        standard = pm.Normal("bias_standard", shape=(n_images, n_channels, design.shape[1]))
        # The classes' means carry the constant term, until ``sample_labels`` holds them.
        factors = pm.Data("bias_factors", 1.0 * (np.arange(design.shape[1]) > 0))
        coefficients = standard * scale[:, None] * factors
        if n_images == 1:
            return pt.stack([terms @ coefficients[0, c] for c in range(n_channels)], axis=1)
        largest_level = np.abs(image_levels(estimates["bias"], self._surfaces)).max(axis=0)
        level_scale = np.maximum(estimates["bias_scale"], 2 * largest_level)
        levels = pm.ZeroSumNormal("bias_standard_others", shape=(n_channels, n_images)).T
        levels = levels * pm.Data("bias_level_scale", level_scale)
        site_images = pt.constant(images)
        return (coefficients[site_images] * terms[:, None]).sum(axis=2) + levels[site_images]

    def starts(self, params: Params, scales: Mapping[str, Array]) -> Params:
        levels, (design, _) = image_levels(params["bias"], self._surfaces), self._design()
        effect = params["bias"] - levels_at_sites(levels, self._surfaces)
        effect /= params["bias_scale"][:, None]
        standard = np.array(
            [effect[:, sites] @ design[sites] / sites.size for sites, _ in self._surfaces]
        )
        standard[..., 0] = 0
        starts = super().starts(params, scales) | {"bias_standard": standard}
        if len(self._surfaces) > 1:
            starts["bias_standard_others"] = (levels / scales["bias_level_scale"]).T
        return starts

    def at_sites(self, parameters: Tensors, z: Tensor, group: Group) -> Tensors:
        import pytensor.tensor as pt

        effect, sites = parameters["bias"], pt.constant(group.sites)
        if not self.data.is_whole(group) and self.data.has_channels:
            effect = effect.reshape((self.data.graph.n_sites, -1))[sites][:, group.channels]
        elif not self.data.is_whole(group):
            effect = effect.ravel()[sites]
        return self.with_effect(super().at_sites(parameters, z, group), self._link, effect)

    @property
    def image_variables(self) -> tuple[str, ...]:
        return "bias", "bias_standard", "bias_standard_others"

    def for_new_image(self, model: Any, starts: Params, means: MeanChange | None) -> NewImage:
        """Give the image a level of its own, which starts at the change in the classes' means."""
        factors = {"bias_factors": np.append(_LEVEL_REACH, model["bias_factors"].get_value()[1:])}
        if means is None:
            return NewImage(factors, {})
        if self._link is Link.IDENTITY:
            level = means.new - means.old
        else:
            level = np.log(np.abs(means.new / means.old))
        standard = starts["bias_standard"].copy()
        standard[..., 0] = level / (_LEVEL_REACH * model["bias_scale"].get_value())
        return NewImage(factors, {"bias_standard": standard})
