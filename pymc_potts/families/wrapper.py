"""The bases of an option: a keyword of ``fit_em`` that wraps one family in another."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, cast

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.observations import Data, Group
from pymc_potts.families.base import Family, OutlierScale, StandIn, Traits
from pymc_potts.families.effects import Link
from pymc_potts.families.parameters import Parameters, Params, without
from pymc_potts.families.symbolic import (
    Declarable,
    MeanChange,
    NewImage,
    ObservedGroup,
    PriorContext,
    Tensors,
)

type Binder = Callable[[Data, int], Family]  # binds an emission to data and a number of classes

OPTIONS: dict[str, type["Option"]] = {}  # by keyword


class Option:
    """A subclass that is declared with ``keyword=`` adds that argument to every entry point.

    Its *setting* is a number or a string, which a saved fit keeps as an attribute.
    """

    keyword: ClassVar[str]
    layer: ClassVar[int] = 3  # options with higher layers wrap those with lower ones

    def __init_subclass__(cls, keyword: str | None = None, **keywords: Any) -> None:
        """Register an option under its keyword."""
        super().__init_subclass__(**keywords)
        if keyword:
            cls.keyword, OPTIONS[keyword] = keyword, cls

    @classmethod
    def read_setting(cls, value: Any) -> Any:
        """Check the user's value, and give the setting."""
        return value

    @classmethod
    def applies_to(cls, traits: Traits, setting: Any) -> bool:
        """Say whether a family with some traits can take this option."""
        return True

    @classmethod
    def check_against(cls, data: Data, traits: Traits, setting: Any) -> None:
        """Refuse data for which the setting cannot be fitted."""

    @classmethod
    def wrapped_traits(cls, traits: Traits, setting: Any) -> Traits:
        """Give the traits of the wrapped family. Mixed sites need an unwrapped one."""
        return replace(traits, can_blur=False)

    @classmethod
    def wrap(cls, bind: Binder, data: Data, n_classes: int, setting: Any) -> Family:
        """Bind the inner family, and wrap it."""
        raise NotImplementedError


class Wrapper(Declarable):
    """A family that does whatever its inner family does, until a subclass says otherwise."""

    added: ClassVar[tuple[str, ...]] = ()  # the parameters that the inner family lacks

    def __init__(self, inner: Family) -> None:
        super().__init__(inner.data, inner.n_classes)
        self.inner = inner
        self.reads_neighbours = self.reads_neighbours or inner.reads_neighbours

    @property
    def symbolic(self) -> Declarable:
        """The inner family. The ready-made model takes only those that it can declare."""
        return cast(Declarable, self.inner)

    @property
    def names_classes(self) -> bool:
        return self.inner.names_classes

    def inner_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Keep the inner family's parameters."""
        return without(params, *self.added)

    def declare(self) -> Parameters:
        return self.inner.parameters

    def canonical(self, params: Params) -> tuple[Any, ...]:
        return self.inner.canonical(self.inner_params(params))

    def tabulate(self, canonical: Any, base: Array, table: Array) -> float:
        return self.inner.tabulate(canonical, base, table)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        return self.inner.update(state, params, fixed)

    def standardise(self, estimates: list[Params], reference: Params) -> Array:
        inner = [self.inner_params(params) for params in estimates]
        return self.inner.standardise(inner, self.inner_params(reference))

    def site_constants(self, sites: Array | slice) -> Array | float:
        return self.inner.site_constants(sites)

    def look_around(self, labels: Array) -> None:
        self.inner.look_around(labels)

    def features(self) -> Array:
        return self.inner.features()

    def outlier_scale(self) -> OutlierScale | None:
        return self.inner.outlier_scale()

    def stand_in(self) -> StandIn | None:
        return self.inner.stand_in()

    def combined(self, estimates: list[Params], weights: Array) -> Params:
        inner = self.inner.combined([self.inner_params(params) for params in estimates], weights)
        return super().combined(estimates, weights) | inner

    def pooled(self, params: Params, sizes: Array, pull: float = 0.0) -> Params:
        return params | self.inner.pooled(self.inner_params(params), sizes, pull)

    def class_means(self, params: Params) -> Array | None:
        return self.inner.class_means(self.inner_params(params))

    def at_floor(self, params: Params) -> Array:
        return self.inner.at_floor(self.inner_params(params))

    def n_moved_far(self, old: Params, new: Params, sizes: Array) -> float:
        return self.inner.n_moved_far(self.inner_params(old), self.inner_params(new), sizes)

    def site_map(self, name: str, params: Params, probabilities: Array) -> Array:
        return self.inner.site_map(name, self.inner_params(params), probabilities)

    def priors(self, context: PriorContext) -> Tensors:
        return self.symbolic.priors(context)

    def starts(self, params: Params, scales: Mapping[str, Array]) -> Params:
        return self.symbolic.starts(self.inner_params(params), scales)

    def at_sites(self, parameters: Tensors, z: Tensor, group: Group) -> Tensors:
        return self.symbolic.at_sites(self.inner_params(parameters), z, group)

    def as_components(self, parameters: Tensors, group: Group) -> Tensors:
        return self.symbolic.as_components(self.inner_params(parameters), group)

    def with_effect(self, arguments: Tensors, link: Link, effect: Tensor) -> Tensors:
        return self.symbolic.with_effect(arguments, link, effect)

    def distribution(self, arguments: Tensors) -> tuple[Any, dict[str, Any]]:
        return self.symbolic.distribution(arguments)

    def report_maps(
        self, parameters: Tensors, z: Tensor, groups: list[ObservedGroup], dims: tuple[str, ...]
    ) -> None:
        self.symbolic.report_maps(self.inner_params(parameters), z, groups, dims)

    @property
    def image_variables(self) -> tuple[str, ...]:
        return self.symbolic.image_variables

    def for_new_image(self, model: Any, starts: Params, means: MeanChange | None) -> NewImage:
        return self.symbolic.for_new_image(model, starts, means)
