"""An estimated bias field, and the data without it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.data.scales import bulk_range, noise_scale
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.effects import without_effect
from pymc_potts.families.registry import family_of

LINKS = {"additive": "identity", "multiplicative": "log"}


class BiasField(NamedTuple):
    """An estimated field."""

    kind: str
    effect: Array  # (C, n_sites), on the scale of the link
    n_parameters: int = 0
    log_jacobian: float = 0.0  # what correcting the data takes from their log-likelihood
    exposure: Array | None = None  # the user's own, which the field of counts multiplies

    @property
    def values(self) -> Array:
        """What is added to the data, or multiplies them."""
        return self.effect if self.kind == "additive" else np.exp(self.effect)

    def corrected(self, model: HiddenPotts) -> HiddenPotts:
        """Take the field out of a model's data."""
        return with_correction(model, self.kind, self.effect)[0]


def with_correction(
    model: HiddenPotts, kind: str, effect: Array
) -> tuple[HiddenPotts, Array | float]:
    """Take an effect out, and give what that takes from each site's log-likelihood."""
    data, jacobian = without_effect(
        model.data, LINKS[kind], effect, family_of(model.emission).kind == "counts"
    )
    return replace(model, data=data, bias=None), jacobian


def prior_scale(model: HiddenPotts) -> Array:
    """Give how large each polynomial's effect on each channel might be."""
    if model.bias == "multiplicative":
        return np.full(model.data.n_channels, 0.3)
    low, high = bulk_range(model.data.values)
    return np.maximum((high - low)[:, 0] / 4, noise_scale(model.data.values))
