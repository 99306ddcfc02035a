"""What a likelihood family provides. It meets the label updates only at a table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

import numpy as np

from pymc_potts.checks import Array, Tensor, as_floats, check_choice
from pymc_potts.data.observations import Data

type Params = dict[str, Array]  # every array has the classes on its first axis

EMPTY_CLASS = 1e-6  # a class with less weight than this keeps its parameters


class Family(ABC):
    """A likelihood bound to its data: all that EM needs."""

    screens_outliers = False  # whether hot pixels must be set aside, lest they take a class
    expects_zeros = True  # or else a class of nothing but zeros is probably missing data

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

    def features(self) -> Array:
        """Give the data on a scale that suits k-means."""
        return self.data.values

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


class BuiltIn(Family):
    """A family that the sampler and the ready-made model know too.

    Methods that build tensors import PyMC themselves, so that ``fit_em`` starts without it.
    """

    name: ClassVar[str]  # for ``emission=``
    options: ClassVar[tuple[str, ...]] = ()  # of "covariance" and "exposure"
    # Whether the statistics give the density everywhere, or only where they were taken.
    is_sufficient: ClassVar[bool] = True

    def __init__(self, data: Data, n_classes: int, covariance: str) -> None:
        super().__init__(data, n_classes)
        self.covariance = covariance

    @abstractmethod
    def statistics(self, state: Array, canonical: Any) -> tuple[Array, ...]:
        """Sum by class what :meth:`log_density` needs."""

    @abstractmethod
    def log_density(self, statistics: list[Tensor], canonical: Any) -> Tensor:
        """Give the log-likelihood of all the sites, up to a constant."""

    @classmethod
    @abstractmethod
    def distributions(cls) -> dict[type, str]:
        """Map the types of the PyMC operations that this family matches to their ``covariance``."""

    @abstractmethod
    def from_arguments(self, *arguments: Tensor) -> tuple[Any, ...] | None:
        """Convert a matched operation's arguments, given by class, to canonical parameters."""

    @abstractmethod
    def prior(self, name: str, ordered: bool, earlier: Mapping[str, Tensor]) -> Tensor:
        """Add a weak prior for one parameter to the current model, on the scale of the data.

        Scales are ``pm.Data``, so that a model of another image reuses the compiled code.
        """

    def arguments(self, parameters: dict[str, Tensor]) -> dict[str, Tensor]:
        """Convert the parameters to those that :meth:`observe` takes, while they are by class."""
        return parameters

    @abstractmethod
    def observe(self, name: str, by_site: Mapping[str, Tensor], **options: Any) -> None:
        """Add an observed variable, given each site's parameters and any ``exposure``."""

    @property
    def dims(self) -> tuple[str, ...]:
        """The dimensions of a parameter with a value for each class and channel."""
        return ("class", "channel") if self.data.has_channels else ("class",)

    def by_class(self, argument: Tensor, n_channel_axes: int = 1) -> Tensor:
        """Broadcast an argument whose first axis has 1 or K classes."""
        import pytensor.tensor as pt

        while argument.ndim <= n_channel_axes:
            argument = argument[:, None]
        shape = (self.n_classes, *(len(self.data.values),) * n_channel_axes)
        return pt.broadcast_to(argument.astype("float64"), shape)

    def location_prior(
        self,
        name: str,
        centre: Array,
        scale: Array | float,
        ordered: bool,
        link: Callable[[Tensor], Tensor] = lambda x: x,
    ) -> Tensor:
        """Make a normal prior, shifted and scaled, perhaps ordered by the first channel."""
        import pymc as pm

        order = {"transform": pm.distributions.transforms.ordered} if ordered else {}
        # The prior means differ by a hair, to give the ordered transform a valid default start.
        means = np.linspace(-5e-4, 5e-4, self.n_classes) if ordered else np.zeros(self.n_classes)
        standard = pm.Normal(f"{name}_standard", means, 1, dims="class", **order)[:, None]
        if len(centre) > 1:
            shape = (self.n_classes, len(centre) - 1)
            others = pm.Normal(f"{name}_standard_others", 0, 1, shape=shape)
            standard = pm.math.concatenate([standard, others], axis=1)
        value = link(pm.Data(f"{name}_centre", centre) + pm.Data(f"{name}_scale", scale) * standard)
        return pm.Deterministic(
            name, value if self.data.has_channels else value[:, 0], dims=self.dims
        )
