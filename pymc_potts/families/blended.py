"""A family whose likelihood is mixed with an alternative density, by a learnt weight."""

from abc import abstractmethod
from collections.abc import Collection
from typing import ClassVar

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.families.base import Family, Params
from pymc_potts.kernels.blend import Blend
from pymc_potts.kernels.tables import flat_table


class Blended(Family):
    """p(y | class) = (1 − w) × the inner family's density + w × the alternative's.

    The inner family is estimated from its own share of each site. Its parameters keep their names,
    and those in ``added`` join them.
    """

    added: ClassVar[tuple[str, ...]]  # w by class, and then any that describe the alternative

    def __init__(self, inner: Family) -> None:
        super().__init__(inner.data, inner.n_classes)
        self.inner, self.blend = inner, Blend(inner.data.graph, inner.n_classes)
        self.expects_zeros = inner.expects_zeros
        self.reads_neighbours = self.reads_neighbours or inner.reads_neighbours
        self._tabulated: Params | None = None  # at which the blend holds each site's shares

    @abstractmethod
    def fill_alternative(self, params: Params) -> None:
        """Bring ``blend.alternative`` up to date. This may overwrite ``blend.logs``."""

    @abstractmethod
    def next_weights(self, taken: Array, offered: Array) -> Array:
        """Estimate w, from the sites that the alternative explains and the sites that have one."""

    @abstractmethod
    def first_estimate(self, state: Array) -> Params:
        """Start every parameter from some labels."""

    def own(self, params: Params) -> Params:
        """Keep the inner family's parameters."""
        return {name: value for name, value in params.items() if name not in self.added}

    def canonical(self, params: Params) -> Params:
        return params

    def tabulate(self, canonical: Params, base: Array, table: Array) -> float:
        self.fill_alternative(canonical)
        inner = self.inner.canonical(self.own(canonical))
        constant = self.inner.tabulate(inner, flat_table(self.n_classes), self.blend.logs)
        self._tabulated = canonical
        return constant + self.blend.tabulate(canonical[self.added[0]], base, table)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        if params is None:
            return self.first_estimate(state)
        if not self._is_tabulated_at(params):
            self.tabulate(params, flat_table(self.n_classes), self.blend.logs)
        weights, taken, offered = self.blend.split(state)
        inner = self.inner.update(weights, self.own(params), self.own(fixed))
        added = {name: params[name] for name in self.added}
        return inner | added | {self.added[0]: self.next_weights(taken, offered)} | fixed

    def _is_tabulated_at(self, params: Params) -> bool:
        last = self._tabulated
        return last is not None and all(params.get(name) is value for name, value in last.items())

    def combined(self, estimates: list[Params], weights: Array) -> Params:
        """Combine w on the logit scale, which no extrapolation leaves."""
        from scipy.special import expit, logit

        result = self.inner.combined([self.own(each) for each in estimates], weights)
        name, *constants = self.added
        result[name] = expit(weights @ logit([each[name] for each in estimates]))
        return result | {each: estimates[0][each] for each in constants}

    def n_parameters(self, params: Params, fixed: Collection[str]) -> int:
        n_weights = np.unique(params[self.added[0]]).size
        return self.inner.n_parameters(self.own(params), fixed) + n_weights

    def dims_of(self, name: str, ndim: int) -> tuple[str, ...]:
        return ("class", "channel")[:ndim] if name in self.added else self.inner.dims_of(name, ndim)

    def look_around(self, labels: Array) -> None:
        self.inner.look_around(labels)

    def features(self) -> Array:
        return self.inner.features()

    def site_constants(self, sites: Array | slice) -> Array | float:
        return self.inner.site_constants(sites)

    def class_order(self, params: Params, probabilities: Array) -> Array:
        return self.inner.class_order(self.own(params), probabilities)

    def standardise_each(self, estimates: list[Params], reference: Params) -> Array:
        """Watch the classes alone. A drift in w that matters would move them."""
        return self.inner.standardise_each(list(map(self.own, estimates)), self.own(reference))

    def at_floor(self, params: Params) -> Array:
        return self.inner.at_floor(self.own(params))

    def check_parameter(self, name: str, value: Array) -> str | None:
        return None if name in self.added else self.inner.check_parameter(name, value)
