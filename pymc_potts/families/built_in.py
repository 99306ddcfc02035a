"""What the families of one distribution share."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.observations import Data, Group
from pymc_potts.families.effects import Link
from pymc_potts.families.parameters import Params, name_with_role
from pymc_potts.families.symbolic import Matchable, PriorContext, Tensors


class OneClass(NamedTuple):
    """A class that was estimated by itself, on data of its own."""

    family: Any
    params: Params


class BuiltIn(Matchable):
    """A family of one PyMC distribution, which hand-written models are matched to."""

    def __init__(self, data: Data, n_classes: int, covariance: str) -> None:
        super().__init__(data, n_classes)
        self.covariance = covariance

    @property
    def class_and_channel(self) -> dict[str, int]:
        """The axes of a parameter that has a value for each class and channel."""
        channel = {"channel": self.data.n_channels} if self.data.has_channels else {}
        return {"class": self.n_classes} | channel

    @cached_property
    def mean_name(self) -> str:
        """The name of the parameter that is the mean."""
        return cast(str, name_with_role(self.parameters, "mean"))

    # For a regression within each class.

    def for_one_class(self, data: Data) -> "BuiltIn":
        """Bind a family of this kind, with one class, to data from which an effect was removed."""
        return type(self)(data, 1, self.covariance)

    def variance(self, mean: Array, params: Params) -> Array:
        """Give the variance of (C, n_sites) values with such means, if the link is the log."""
        raise NotImplementedError

    def scores(self, params: Params) -> tuple[Array, Array]:
        """Give one class's slope and expected curvature in an effect on each value's mean."""
        exposure = 1.0 if self.data.exposure is None else self.data.exposure
        mean = np.maximum(params[self.mean_name].reshape(-1, 1) * exposure, 1e-100)
        ratio = mean / self.variance(mean, params)
        return (self.data.values - mean) * ratio, mean * ratio

    def joined(self, classes: list[OneClass], weights: Array, previous: Params) -> Params:
        """Gather classes that were estimated one by one, given their (K, n_sites) weights."""
        params = {
            name: np.concatenate([one_class.params[name] for one_class in classes])
            for name in classes[0].params
        }
        return self.pooled(params, weights.sum(axis=1, dtype=float))

    # For matching a hand-written model.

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

    def by_class(self, argument: Tensor, n_channel_axes: int = 1) -> Tensor:
        """Broadcast an argument whose first axis has 1 or K classes."""
        import pytensor.tensor as pt

        while argument.ndim <= n_channel_axes:
            argument = argument[:, None]
        shape = (self.n_classes, *(self.data.n_channels,) * n_channel_axes)
        return pt.broadcast_to(argument.astype("float64"), shape)

    # For the ready-made model.

    @abstractmethod
    def prior(self, name: str, context: PriorContext) -> Tensor:
        """Add a weak prior for one parameter to the current model, on the scale of the data.

        Scales are ``pm.Data``, so that a model of another image reuses the compiled code.
        """

    def priors(self, context: PriorContext) -> Tensors:
        import pytensor.tensor as pt

        held = context.held
        return {
            name: pt.constant(held[name]) if name in held else self.prior(name, context)
            for name in self.parameters
        }

    def mean_prior(self, centre: Array, scale: Array | float, context: PriorContext) -> Tensor:
        """Give the mean a normal prior on its link's scale, perhaps with the classes in order."""
        import pymc as pm

        name, dims = self.mean_name, context.dims[self.mean_name]
        order, means = {}, np.zeros(self.n_classes)
        if context.ordered:
            order = {"transform": pm.distributions.transforms.ordered}
            means = np.linspace(-5e-4, 5e-4, self.n_classes)  # so that the default start is valid
        standard = pm.Normal(f"{name}_standard", means, 1, dims=dims[0], **order)[:, None]
        if len(centre) > 1:
            shape = (self.n_classes, len(centre) - 1)
            others = pm.Normal(f"{name}_standard_others", 0, 1, shape=shape)
            standard = pm.math.concatenate([standard, others], axis=1)
        value = pm.Data(f"{name}_centre", centre) + pm.Data(f"{name}_scale", scale) * standard
        if context.mean_effect is not None:  # the prior is for the mean at the average covariates
            value = value - context.mean_effect
        if self.traits.link is not Link.IDENTITY:
            value = pm.math.exp(value) if self.traits.link is Link.LOG else pm.math.sigmoid(value)
        return pm.Deterministic(name, value if self.data.has_channels else value[:, 0], dims=dims)

    def starts(self, params: Params, scales: Mapping[str, Array]) -> Params:
        name, link = self.mean_name, self.traits.link
        if link is None or f"{name}_centre" not in scales:
            return {}
        value = link.forward(params[name].reshape(self.n_classes, -1), least=1e-8)
        standard = (value - scales[f"{name}_centre"]) / scales[f"{name}_scale"]
        return {f"{name}_standard": standard[:, 0], f"{name}_standard_others": standard[:, 1:]}

    def arguments(self, parameters: Tensors) -> Tensors:
        """Convert the parameters to what :meth:`distribution` takes, while they are by class."""
        return parameters

    def at_sites(self, parameters: Tensors, z: Tensor, group: Group) -> Tensors:
        by_class = self.arguments(self.of_channels(parameters, group.channels))
        return {name: value[z] for name, value in by_class.items()} | self.exposure_at(group)

    def as_components(self, parameters: Tensors, group: Group) -> Tensors:
        exposure = {
            name: with_component_axis(value, self.data)
            for name, value in self.exposure_at(group).items()
        }
        return self.of_channels(parameters, group.channels) | exposure

    def exposure_at(self, group: Group) -> Tensors:
        """Give the ``exposure`` of some sites, if there is one."""
        import pytensor.tensor as pt

        if self.data.exposure is None:
            return {}
        return {"exposure": pt.constant(self.data.pick(self.data.exposure, group))}

    def of_channels(self, parameters: Tensors, channels: Array) -> Tensors:
        """Keep the parameters of some channels."""
        result = dict(parameters)
        if channels.size < self.data.n_channels:
            for name in parameters:
                for axis, dim in enumerate(self.parameters[name].dims):
                    if dim.startswith("channel"):
                        result[name] = result[name][(slice(None),) * axis + (channels,)]
        return result

    def with_effect(self, arguments: Tensors, link: Link, effect: Tensor) -> Tensors:
        """Shift the mean, or else scale the mean together with the noise."""
        import pytensor.tensor as pt

        if link is Link.IDENTITY:
            return arguments | {"mu": arguments["mu"] + effect}
        gain = pt.exp(effect)
        factors = {"mu": gain, "sigma": gain, "cov": gain[..., None] * gain[..., None, :]}
        return arguments | {
            name: arguments[name] * factor for name, factor in factors.items() if name in arguments
        }


def with_component_axis(value: Any, data: Data) -> Any:
    """Insert an axis for a mixture's components, between the sites and any channels."""
    return value[..., None, :] if data.has_channels else value[..., None]
