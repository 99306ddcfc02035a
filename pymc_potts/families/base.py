"""What a likelihood family provides. It meets the label updates only at a table."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pymc_potts.checks import Array, Tensor, as_floats, check_choice
from pymc_potts.data.class_axes import class_code, renamed
from pymc_potts.data.observations import Data, Group
from pymc_potts.kernels.cycle.sums import LinearKernels, NormalKernels
from pymc_potts.kernels.tables import blank_table, flat_table, read_table

type Params = dict[str, Array]  # ``Family.dims_of`` names each array's axes

MEAN_EFFECT = "mean effect"
EMPTY_CLASS = 1e-6  # a class with less weight than this keeps its parameters


class OutlierScale(NamedTuple):
    """Data on a scale where a Cauchy distribution can describe their outliers."""

    data: Data
    log_jacobian: Array | float = 0.0  # by site, from that scale to the family's own


class Family(ABC):
    """A likelihood bound to its data: all that EM needs."""

    reads_intervals = False  # whether a rounded or clipped value stands for an interval
    reads_neighbours = False  # whether the likelihood depends on the labels of ``look_around``
    expects_zeros = True  # or else a class of nothing but zeros is probably missing data

    options: ClassVar[tuple[str, ...]] = ()  # the arguments of ``fit_em`` that only some take
    kind: ClassVar[str] = "numbers"  # how to read its data; or "counts" or "categories"

    def __init__(self, data: Data, n_classes: int) -> None:
        self.data = data
        self.n_classes = n_classes

    @abstractmethod
    def canonical(self, params: Params) -> Any:
        """Convert the users' parameters to those that the kernels take."""

    @abstractmethod
    def tabulate(self, canonical: Any, base: Array, table: Array) -> float:
        """Fill ``table`` with ``base`` plus the log-likelihood, and give the shift taken out."""

    @abstractmethod
    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Do the M-step for labels or class probabilities. ``params`` is None at the start."""

    def log_likelihoods(self, params: Params) -> tuple[Array, float]:
        """Give float64 (n_sites, K) log-likelihoods, and a constant that their sum lacks."""
        return self.logs_at(self.canonical(params))

    def logs_at(self, canonical: Any) -> tuple[Array, float]:
        """Do the same from canonical parameters."""
        table = blank_table(self.data.graph, self.n_classes, float)
        shift = self.tabulate(canonical, flat_table(self.n_classes), table)
        return read_table(self.data.graph, table), shift

    def features(self) -> Array:
        """Give the data on a scale that suits k-means."""
        return self.data.values

    def outlier_scale(self) -> OutlierScale | None:
        """Give the data on the scale of their outliers, unless the family needs no such part."""
        return None

    def look_around(self, labels: Array) -> None:  # noqa: B027
        """Take note of a chain's labels, if the likelihood reads a site's neighbours."""

    def stand_in(self) -> tuple[Data, str, str] | None:
        """Give the data, emission and covariance of a cheaper model that can do the search."""
        return None

    def dims_of(self, name: str, ndim: int) -> tuple[str, ...]:
        """Name the axes of a parameter."""
        return ("class", *(f"{name}_dim_{axis}" for axis in range(1, ndim)))[:ndim]

    def shared(self, params: Params) -> tuple[str, ...]:
        """Name the parameters that belong to no class."""
        return tuple(
            name for name, value in params.items() if self.dims_of(name, value.ndim)[0] != "class"
        )

    def reordered(self, params: Params, order: Array) -> Params:
        """List the classes in another order."""
        result = {}
        for name, value in params.items():
            axes = [
                axis
                for axis, dim in enumerate(self.dims_of(name, value.ndim))
                if dim in ("class", "class_2")
            ]
            result[name] = renamed(value, class_code(*axes), order)
        return result

    def combined(self, estimates: list[Params], weights: Array) -> Params:
        """Average or extrapolate some estimates, with weights that add up to 1."""
        result = {}
        for name, first in estimates[0].items():  # as offsets, so that equal values stay equal
            offsets = np.array([each[name] for each in estimates]) - first
            result[name] = first + (offsets.T * weights).sum(axis=-1).T
        return result

    def site_constants(self, sites: Array | slice) -> Array | float:
        """Give the part of some sites' log-likelihood that tables leave out."""
        return 0.0

    def class_order(self, params: Params, probabilities: Array) -> Array:
        """Sort the classes by the first channel of the first parameter."""
        first = next(iter(params.values()))
        return np.argsort(first.reshape(self.n_classes, -1)[:, 0], kind="stable")

    def standardise(self, params: Params, reference: Params) -> Array:
        """Give (K, P) parameters in units in which one site's estimate errs by about 1."""
        scaled = (params[name] / (np.abs(value).mean() or 1) for name, value in reference.items())
        return np.hstack([value.reshape(self.n_classes, -1) for value in scaled])

    def standardise_each(self, estimates: list[Params], reference: Params) -> Array:
        """Do that for several estimates, on a new first axis."""
        return np.array([self.standardise(each, reference) for each in estimates])

    def n_parameters(self, params: Params, fixed: Collection[str]) -> int:
        """Count the free parameters."""
        return sum(value.size for name, value in params.items() if name not in fixed)

    def at_floor(self, params: Params) -> Array:
        """Say which classes have a spread at its lower bound."""
        return np.zeros(self.n_classes, bool)

    def check_parameter(self, name: str, value: Array) -> str | None:
        """Say what a finite value of the right shape must be, if it is not."""
        return None

    def as_params(self, given: Mapping[str, Any], like: Params, argument: str) -> Params:
        """Check a user's values against the names and shapes of the parameters."""
        result = {}
        for name, value in given.items():
            check_choice(name, f"parameter in {argument}", like)
            label, shape = f"{argument}[{name!r}]", like[name].shape
            array = as_floats(value, label)
            if array.shape not in ((), shape, shape[1:]):
                raise ValueError(f"{label} must have shape {shape}, got {array.shape}.")
            result[name] = array = np.broadcast_to(array, shape).copy()
            problem = self.check_parameter(name, array) if np.isfinite(array).all() else "finite"
            if problem:
                raise ValueError(f"{label} must be {problem}, got {value!r}.")
        return result


class Declarable(Family):
    """A family that the ready-made model can write in PyMC.

    Methods that build tensors import PyMC themselves, so that ``fit_em`` starts without it.
    """

    @abstractmethod
    def priors(
        self, like: Params, held: Params, ordered: bool, **given: Tensor
    ) -> dict[str, Tensor]:
        """Add every parameter to the current model. ``like`` has estimates of them."""

    def starts(self, params: Params, scales: Mapping[str, Array]) -> Params:
        """Convert estimates to values of the variables in :meth:`priors`, given their scales."""
        return {}

    @abstractmethod
    def at_sites(self, parameters: dict[str, Tensor], z: Tensor, group: Group) -> dict[str, Tensor]:
        """Give the arguments of some sites and channels, with any ``exposure``."""

    @abstractmethod
    def with_effect(
        self, by_site: dict[str, Tensor], link: str, effect: Tensor
    ) -> dict[str, Tensor]:
        """Add an effect to each value, or scale each by its exponential; see ``without_effect``."""

    @abstractmethod
    def distribution(self, by_site: Mapping[str, Tensor]) -> tuple[Any, dict[str, Any]]:
        """Give the PyMC distribution of the data, and its arguments."""


class Matchable(Declarable):
    """A family whose density the sampler can get from sums over the classes."""

    name: str  # for ``emission=``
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


def check_shares(value: Array) -> str | None:
    """Say what rows of probabilities must be, if they are not."""
    is_valid = (value >= 0).all() and np.allclose(value.sum(axis=1), 1)
    return None if is_valid else "at least 0, and add up to 1 in each class"
