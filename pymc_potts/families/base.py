"""What a likelihood family provides. It meets the label updates only at a table."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import CLEAR
from pymc_potts.data.observations import Data, ValueKind
from pymc_potts.families.effects import Link
from pymc_potts.families.parameters import Parameters, Params, name_with_role
from pymc_potts.kernels.tables import blank_table, flat_table, read_table

EMPTY_CLASS = 1e-6  # a class with less weight than this keeps its parameters

FAMILIES: dict[str, type["Family"]] = {}  # by the name that ``emission=`` takes


@dataclass(frozen=True)
class Traits:
    """What the rest of the package may know about an emission, before it has any data."""

    kind: ValueKind = ValueKind.NUMBERS

    # Which options apply to it.
    takes_covariance: bool = False
    takes_exposure: bool = False
    reads_covariates: bool = False  # by itself, with no regression round it
    link: Link | None = None  # on which covariates act
    bias_links: tuple[Link, ...] = ()  # on which a bias field can act
    can_be_component: bool = False

    # How it is fitted.
    reads_intervals: bool = False  # whether a rounded or clipped value stands for an interval
    can_blur: bool = False
    expects_zeros: bool = True  # or else a class of nothing but zeros is probably missing data
    has_known_domains: bool = True  # without which its estimates cannot be extrapolated
    classes_are_mixtures: bool = False  # which only a wide neighbourhood tells apart
    field_link: Link | None = None  # of a field that is estimated and removed from each image
    simpler_family: str | None = None  # a cheaper one with the same means
    needs_every_site: str | None = None  # names what keeps it from being fitted in tiles

    # What a fit reports.
    maps: Mapping[str, str] = dataclasses.field(default_factory=dict)  # with any last axis's name
    volume_map: str = "probabilities"  # the map whose sums are the classes' volumes

    # How the ready-made model treats it.
    has_ordered_means: bool = True  # whether the first channel's mean can name the classes
    needs_first_fit: bool = False  # even on a graph so small that chains need no start


class OutlierScale(NamedTuple):
    """Data on a scale where a Cauchy distribution can describe their outliers."""

    data: Data
    log_jacobian: Array | float = 0.0  # by site, from that scale to the family's own


class StandIn(NamedTuple):
    """A cheaper emission of the same labels, on which the search can run."""

    data: Data
    family: str
    covariance: str = "full"


class Family(ABC):
    """A likelihood that is bound to its data, with all that EM needs.

    A *state* is a label for each site, or each class's probability there, in the kernels' order.
    A subclass that is declared with ``name=`` can be chosen by ``emission=``.
    """

    name: str
    traits: ClassVar[Traits] = Traits()
    reads_neighbours = False  # whether the likelihood depends on the labels given to look_around

    @property
    def names_classes(self) -> bool:
        """Whether the likelihood tells the classes apart, even if they trade their parameters."""
        return False

    def __init_subclass__(cls, name: str | None = None, **keywords: Any) -> None:
        """Register a family under its name."""
        super().__init_subclass__(**keywords)
        if name:
            cls.name, FAMILIES[name] = name, cls

    def __init__(self, data: Data, n_classes: int) -> None:
        self.data = data
        self.n_classes = n_classes

    @abstractmethod
    def declare(self) -> Parameters:
        """Declare each parameter, in the order in which they are reported."""

    @cached_property
    def parameters(self) -> Parameters:
        """The declaration of each parameter."""
        return self.declare()

    @abstractmethod
    def canonical(self, params: Params) -> tuple[Any, ...]:
        """Convert the users' parameters to those that the kernels take."""

    @abstractmethod
    def tabulate(self, canonical: Any, base: Array, table: Array) -> float:
        """Fill ``table`` with ``base`` plus the log-likelihood, and give the shift taken out."""

    @abstractmethod
    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Do the M-step for a state. ``params`` is None at the start."""

    @abstractmethod
    def standardise(self, estimates: list[Params], reference: Params) -> Array:
        """Give (estimates, K, P) values, in units in which one site's estimate errs by about 1."""

    def log_likelihoods(self, params: Params) -> tuple[Array, float]:
        """Give float64 (n_sites, K) log-likelihoods, and a constant that their sum lacks."""
        return self.logs_at(self.canonical(params))

    def logs_at(self, canonical: Any) -> tuple[Array, float]:
        """Give the result of :meth:`log_likelihoods` for canonical parameters."""
        table = blank_table(self.data.graph, self.n_classes, float)
        shift = self.tabulate(canonical, flat_table(self.n_classes), table)
        return read_table(self.data.graph, table), shift

    def site_constants(self, sites: Array | slice) -> Array | float:
        """Give the part of some sites' log-likelihood that tables leave out."""
        return 0.0

    def look_around(self, labels: Array) -> None:  # noqa: B027
        """Take note of a chain's labels, if the likelihood reads a site's neighbours."""

    def features(self) -> Array:
        """Give the data on a scale that suits k-means."""
        return self.data.values

    def outlier_scale(self) -> OutlierScale | None:
        """Give the data on the scale of their outliers, unless the family needs no such part."""
        return None

    def stand_in(self) -> StandIn | None:
        """Give a cheaper emission for the search, if this one is too slow or too flexible."""
        return None

    def combined(self, estimates: list[Params], weights: Array) -> Params:
        """Average or extrapolate some estimates, with weights that add up to 1."""
        result = {}
        for name, first in estimates[0].items():  # as offsets, so that equal values stay equal
            pairs = zip(estimates[1:], weights[1:].tolist(), strict=True)
            result[name] = first + sum(weight * (params[name] - first) for params, weight in pairs)
        return result

    def pooled(self, params: Params, sizes: Array, pull: float = 0.0) -> Params:
        """Make classes of some sizes, which were estimated one by one, share what they should.

        Each spread is also drawn towards the others', as if by ``pull`` more sites.
        """
        return params

    def class_means(self, params: Params) -> Array | None:
        """Give the mean of the first channel in each class, if the parameters show it."""
        name = name_with_role(self.parameters, "mean")
        return params[name].reshape(self.n_classes, -1)[:, 0] if name else None

    def class_order(self, params: Params, probabilities: Array) -> Array:
        """Sort the classes by those means, or else by the mean of their data."""
        means = self.class_means(params)
        if means is None:
            values = self.data.values[0]
            weights = probabilities[:, ~np.isnan(values)] + 1e-30
            means = weights @ values[~np.isnan(values)] / weights.sum(axis=1)
        return np.argsort(means, kind="stable")

    def at_floor(self, params: Params) -> Array:
        """Say which classes have a spread at its lower bound."""
        return np.zeros(self.n_classes, bool)

    def n_moved_far(self, old: Params, new: Params, sizes: Array) -> float:
        """Count the sites of those classes whose estimates moved by clearly over one spread."""
        before, after = self.standardise([old, new], old)
        moves = np.abs(after - before).max(axis=1, initial=0)
        return float(sizes[moves > 1 + CLEAR / np.sqrt(sizes.clip(1))].sum())

    def site_map(self, name: str, params: Params, probabilities: Array) -> Array:
        """Compute one of ``traits.maps``, by site, from (K, n_sites) class probabilities."""
        raise KeyError(name)

    def blend_logs(self, params: Params) -> tuple[Array, Array]:
        """Give the (K, n_sites) logs of a and b, where a site's density is a × its class's + b."""
        shape = (self.n_classes, self.data.graph.n_sites)
        return np.zeros(shape), np.full(shape, -np.inf)
