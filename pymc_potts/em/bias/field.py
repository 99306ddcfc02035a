"""An estimated bias field, and the data without it."""

from dataclasses import replace
from typing import NamedTuple

from pymc_potts.aliases import Array
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.biased import Biased
from pymc_potts.families.effects import Link, without_effect
from pymc_potts.graph.surfaces import Surfaces


class BiasField(NamedTuple):
    """An estimated field."""

    link: Link
    effect: Array  # (C, n_sites), on the scale of the link
    n_parameters: int
    log_jacobian: Array | float  # what correcting the data takes from each site's log-likelihood

    @classmethod
    def of(cls, model: HiddenPotts, surfaces: list[Surfaces], effect: Array) -> "BiasField":
        """Describe an effect on a model's data."""
        n_terms = sum(len(image.values) for image in surfaces) - 1
        _, log_jacobian = with_correction(model, effect)
        return cls(link_of(model), effect, n_terms * len(effect), log_jacobian)

    @property
    def values(self) -> Array:
        """What is added to the data, or multiplies them."""
        return self.link.backward(self.effect)

    def corrected(self, model: HiddenPotts) -> HiddenPotts:
        """Take the field out of a model's data."""
        return with_correction(model, self.effect)[0]


def link_of(model: HiddenPotts) -> Link:
    """Give the scale on which a model's field acts."""
    assert model.traits.field_link is not None
    return model.traits.field_link


def with_correction(model: HiddenPotts, effect: Array) -> tuple[HiddenPotts, Array | float]:
    """Take the whole field out, and give what that takes from each site's log-likelihood."""
    data, log_jacobian = without_effect(model.data, link_of(model), effect)
    return replace(model, data=data, spec=model.spec.without(Biased.keyword)), log_jacobian


def without_levels(model: HiddenPotts, levels: Array) -> HiddenPotts:
    """Take (C, n_sites) levels out of the data, which keep the rest of their field."""
    return replace(model, data=without_effect(model.data, link_of(model), levels)[0])
