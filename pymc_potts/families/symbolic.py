"""What a family provides to PyMC: its own model, and a density from sums over the classes.

Methods that build tensors import PyMC themselves, so that ``fit_em`` starts without it.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.observations import Group
from pymc_potts.families.base import Family
from pymc_potts.families.effects import Link
from pymc_potts.families.parameters import Dims, Params
from pymc_potts.kernels.cycle.sums import LinearKernels, NormalKernels

type Tensors = dict[str, Tensor]

NEVER = -1e30  # a log-probability that stays finite when it is multiplied by 0


@dataclass(frozen=True)
class PriorContext:
    """What the priors of the ready-made model depend on, besides the data."""

    dims: Dims  # of each parameter
    site_dims: tuple[str, ...]
    estimates: Params  # of the first fit, if there was one
    held: Params
    ordered: bool  # whether the first channel's means increase with the class
    mean_effect: Tensor | None = None  # of the covariates at their average, by class and channel


class ObservedGroup(NamedTuple):
    """Some sites and channels that one PyMC variable observes."""

    group: Group
    arguments: Tensors  # from ``at_sites``
    y: Array


class MeanChange(NamedTuple):
    """Each channel's average class mean, in a posterior and in the first fit of a new image."""

    old: Array
    new: Array


class NewImage(NamedTuple):
    """How the ready-made model changes when the classes are given and its image is new."""

    data: Params  # new values of some ``pm.Data``
    starts: Params  # of value variables


class Declarable(Family):
    """A family that the ready-made model can write in PyMC."""

    @abstractmethod
    def priors(self, context: PriorContext) -> Tensors:
        """Add every parameter to the current model."""

    def starts(self, params: Params, scales: Mapping[str, Array]) -> Params:
        """Convert estimates to values of the variables in :meth:`priors`, given its ``pm.Data``."""
        return {}

    @abstractmethod
    def at_sites(self, parameters: Tensors, z: Tensor, group: Group) -> Tensors:
        """Give the arguments of some sites and channels, with any ``exposure``."""

    def as_components(self, parameters: Tensors, group: Group) -> Tensors:
        """Give those arguments under every class, on an axis between the sites and the channels."""
        raise NotImplementedError

    @abstractmethod
    def with_effect(self, arguments: Tensors, link: Link, effect: Tensor) -> Tensors:
        """Apply an effect to the arguments. ``without_effect`` removes the same one from data."""

    @abstractmethod
    def distribution(self, arguments: Tensors) -> tuple[Any, dict[str, Any]]:
        """Give the PyMC distribution of the data, and the keywords that it takes."""

    def report_maps(
        self, parameters: Tensors, z: Tensor, groups: list[ObservedGroup], dims: tuple[str, ...]
    ) -> None:
        """Add a Deterministic for each of ``traits.maps`` that is no parameter."""

    @property
    def image_variables(self) -> tuple[str, ...]:
        """The variables that belong to one image, and not to the classes."""
        return ()

    def for_new_image(self, model: Any, starts: Params, means: MeanChange | None) -> NewImage:
        """Say what changes in a model with some starting values, once its classes are given."""
        return NewImage({}, {})


class Matchable(Declarable):
    """A family whose density the sampler can get from sums over the classes."""

    # Whether the statistics give the density everywhere, or only where they were taken.
    is_sufficient = True
    is_drawn = False  # whether the statistics are of further latent variables, freshly drawn
    is_slow = False  # with one channel, in which case the sampler first tries to tabulate it

    def drawn(self, state: Array, canonical: Any, rng: np.random.Generator) -> Any:
        """Give what :meth:`statistics` sums over: the labels, and any further latent variables."""
        return state

    @abstractmethod
    def statistics(self, state: Any, canonical: Any) -> tuple[Array, ...]:
        """Sum by class what :meth:`log_density` needs."""

    def kernels(self) -> NormalKernels | LinearKernels | None:
        """Give the table and the statistics for compiled cycles, if they need no Python."""
        return None

    def expected_statistics(self, weights: Array, canonical: Any) -> tuple[Array, ...]:
        """Give those sums for class probabilities, with any further latent variables summed out."""
        return self.statistics(weights, canonical)

    @abstractmethod
    def log_density(self, statistics: list[Tensor], canonical: Any) -> Tensor:
        """Give the log-likelihood of all the sites, up to a constant."""
