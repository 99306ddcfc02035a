"""What the families of one distribution share."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pymc_potts.checks import Array, Tensor
from pymc_potts.data.observations import Data, Group
from pymc_potts.families.base import MEAN_EFFECT, Matchable, Params


class OneClass(NamedTuple):
    """A class that was estimated by itself, on data of its own."""

    family: Any
    params: Params


class BuiltIn(Matchable):
    """A family of one PyMC distribution, which hand-written models are matched to."""

    link: ClassVar[str | None] = None  # on which scale covariates act: "identity" or "log"
    axis = "class"  # what the parameters' first axis lists

    def __init__(self, data: Data, n_classes: int, covariance: str) -> None:
        super().__init__(data, n_classes)
        self.covariance = covariance

    def dims_of(self, name: str, ndim: int) -> tuple[str, ...]:
        return (self.axis, "channel", "channel_2")[:ndim]

    def for_one_class(self, data: Data) -> "BuiltIn":
        """Bind a family of this kind, with one class, to data from which an effect was removed."""
        return type(self)(data, 1, self.covariance)

    def variance(self, mean: Array, params: Params) -> Array:
        """Give the variance of (C, n_sites) values with such means, if the link is the log."""
        raise NotImplementedError

    def scores(self, params: Params) -> tuple[Array, Array]:
        """Give one class's slope and expected curvature in an effect on each value's mean."""
        mean = next(iter(params.values())).reshape(-1, 1)
        mean = np.maximum(
            mean * (1.0 if self.data.exposure is None else self.data.exposure), 1e-100
        )
        ratio = mean / self.variance(mean, params)
        return (self.data.values - mean) * ratio, mean * ratio

    def pooled(self, params: Params, sizes: Array, pull: float = 0.0) -> Params:
        """Make classes that were estimated one by one share what they should."""
        return params

    def joined(self, classes: list[OneClass], weights: Array, previous: Params) -> Params:
        """Gather such classes, given their (K, n_sites) weights and their last estimates."""
        params = {
            name: np.concatenate([each.params[name] for each in classes])
            for name in classes[0].params
        }
        return self.pooled(params, weights.sum(axis=1, dtype=float))

    @classmethod
    @abstractmethod
    def distributions(cls) -> dict[type, str]:
        """Map the types of the PyMC operations that this family matches to their ``covariance``."""

    @classmethod
    def natural_arguments(cls, arguments: list[Tensor]) -> list[Tensor] | None:
        """Undo any conversion that PyMC made of the user's arguments, putting the mean first."""
        return arguments

    @abstractmethod
    def from_arguments(self, *arguments: Tensor) -> tuple[Any, ...] | None:
        """Convert a matched operation's arguments, given by class, to canonical parameters."""

    @abstractmethod
    def prior(self, name: str, ordered: bool, earlier: Mapping[str, Tensor]) -> Tensor:
        """Add a weak prior for one parameter to the current model, on the scale of the data.

        Scales are ``pm.Data``, so that a model of another image reuses the compiled code.
        """

    def priors(
        self, like: Params, held: Params, ordered: bool, **given: Tensor
    ) -> dict[str, Tensor]:
        import pytensor.tensor as pt

        parameters: dict[str, Tensor] = {}
        for name in like:
            parameters[name] = (
                pt.constant(held[name])
                if name in held
                else self.prior(name, ordered, parameters | given)
            )
        return parameters

    def starts(self, params: Params, scales: Mapping[str, Array]) -> Params:
        name, value = next(iter(params.items()))
        if f"{name}_centre" not in scales:
            return {}
        value = value.reshape(self.n_classes, -1)
        if self.link != "identity":
            value = np.log(value.clip(1e-8) / (1 if self.link else (1 - value).clip(1e-8)))
        standard = (value - scales[f"{name}_centre"]) / scales[f"{name}_scale"]
        return {f"{name}_standard": standard[:, 0], f"{name}_standard_others": standard[:, 1:]}

    def arguments(self, parameters: dict[str, Tensor]) -> dict[str, Tensor]:
        """Convert the parameters to what :meth:`distribution` takes, while they are by class."""
        return parameters

    def at_sites(self, parameters: dict[str, Tensor], z: Tensor, group: Group) -> dict[str, Tensor]:
        by_class = self.arguments(self.of_channels(parameters, group.channels))
        return {name: value[z] for name, value in by_class.items()} | self.exposure_at(group)

    def exposure_at(self, group: Group) -> dict[str, Tensor]:
        """Give the ``exposure`` of some sites, if there is one."""
        import pytensor.tensor as pt

        return (
            {}
            if self.data.exposure is None
            else {"exposure": pt.constant(self.data.pick(self.data.exposure, group))}
        )

    def of_channels(self, parameters: dict[str, Tensor], channels: Array) -> dict[str, Tensor]:
        """Keep the parameters of some channels."""
        result = dict(parameters)
        for name, value in parameters.items() if channels.size < self.data.n_channels else ():
            for axis, dim in enumerate(self.dims_of(name, value.ndim)):
                if dim.startswith("channel"):
                    result[name] = result[name][(slice(None),) * axis + (channels,)]
        return result

    def with_effect(
        self, by_site: dict[str, Tensor], link: str, effect: Tensor
    ) -> dict[str, Tensor]:
        import pytensor.tensor as pt

        if link == "identity":
            return by_site | {"mu": by_site["mu"] + effect}
        gain = pt.exp(effect)
        if "exposure" in self.options:
            return by_site | {
                "exposure": gain * by_site["exposure"] if "exposure" in by_site else gain
            }
        factors = {"mu": gain, "sigma": gain}
        if "cov" in by_site:
            factors["cov"] = gain[..., None] * gain[..., None, :]
        return {
            name: value * factors[name] if name in factors else value
            for name, value in by_site.items()
        }

    @property
    def dims(self) -> tuple[str, ...]:
        """The dimensions of a parameter with a value for each class and channel."""
        return (self.axis, "channel") if self.data.has_channels else (self.axis,)

    def by_class(self, argument: Tensor, n_channel_axes: int = 1) -> Tensor:
        """Broadcast an argument whose first axis has 1 or K classes."""
        import pytensor.tensor as pt

        while argument.ndim <= n_channel_axes:
            argument = argument[:, None]
        shape = (self.n_classes, *(self.data.n_channels,) * n_channel_axes)
        return pt.broadcast_to(argument.astype("float64"), shape)

    def location_prior(
        self,
        name: str,
        centre: Array,
        scale: Array | float,
        ordered: bool,
        earlier: Mapping[str, Tensor],
        link: Callable[[Tensor], Tensor] = lambda x: x,
    ) -> Tensor:
        """Make a normal prior, shifted and scaled, perhaps ordered by the first channel."""
        import pymc as pm

        order = {"transform": pm.distributions.transforms.ordered} if ordered else {}
        # The prior means differ by a hair, to give the ordered transform a valid default start.
        means = np.linspace(-5e-4, 5e-4, self.n_classes) if ordered else np.zeros(self.n_classes)
        standard = pm.Normal(f"{name}_standard", means, 1, dims=self.axis, **order)[:, None]
        if len(centre) > 1:
            shape = (self.n_classes, len(centre) - 1)
            others = pm.Normal(f"{name}_standard_others", 0, 1, shape=shape)
            standard = pm.math.concatenate([standard, others], axis=1)
        value = pm.Data(f"{name}_centre", centre) + pm.Data(f"{name}_scale", scale) * standard
        # With covariates, the prior is for the mean at their average.
        value = link(value - earlier[MEAN_EFFECT] if MEAN_EFFECT in earlier else value)
        return pm.Deterministic(
            name, value if self.data.has_channels else value[:, 0], dims=self.dims
        )
