"""Declarations of an emission's parameters, from which their checks, counts and orders follow."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import as_floats, check_choice

type Params = dict[str, Array]
type Dims = Mapping[str, tuple[str, ...]]  # the names of each parameter's axes

CLASS_AXES = ("class", "class_2")


class Condition(NamedTuple):
    """Something that a parameter's value must satisfy."""

    words: str  # which complete the sentence "The value must be ..."
    holds: Callable[[Any], Any]


def _is_positive(value: Any) -> Any:
    return value > 0


def _is_not_negative(value: Any) -> Any:
    return value >= 0


def _is_probability(value: Any) -> Any:
    return (value >= 0) & (value <= 1)


def _rows_add_up_to_one(value: Array) -> bool:
    return np.allclose(value.sum(axis=1), 1)


def _rows_are_equal(value: Array) -> bool:
    return not np.ptp(value, axis=0).any()


# These three work element by element, on arrays and tensors alike.
POSITIVE = Condition("positive", _is_positive)
NOT_NEGATIVE = Condition("at least 0", _is_not_negative)
PROBABILITY = Condition("between 0 and 1", _is_probability)

ADDS_UP_TO_ONE = Condition("shares that add up to 1 in each class", _rows_add_up_to_one)
SAME_IN_EVERY_CLASS = Condition("the same for every class", _rows_are_equal)


@dataclass(frozen=True)
class Parameter:
    """The declaration of one parameter."""

    sizes: dict[str, int]  # of its axes, by name
    domain: Condition | None = None  # of each element
    constraints: tuple[Condition, ...] = ()  # on the whole array
    role: Literal["mean", "spread", "other"] = "other"
    n_free: int | None = None  # the number of free values, if that is less than the size

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of its axes."""
        return tuple(self.sizes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes of its axes."""
        return tuple(self.sizes.values())

    def unmet_condition(self, value: Array) -> str | None:
        """Describe the first condition that a finite value fails, if it fails any."""
        for condition in (self.domain, *self.constraints):
            if condition and not np.asarray(condition.holds(value)).all():
                return condition.words
        return None


type Parameters = dict[str, Parameter]


def declare_shares(n_classes: int, axis: str, size: int, n_free: int | None = None) -> Parameter:
    """Declare a row of shares for each class."""
    return Parameter(
        {"class": n_classes, axis: size},
        domain=NOT_NEGATIVE,
        constraints=(ADDS_UP_TO_ONE,),
        n_free=n_classes * (size - 1) if n_free is None else n_free,
    )


def dims_of(parameters: Parameters) -> Dims:
    """Name the axes of each parameter."""
    return {name: parameter.dims for name, parameter in parameters.items()}


def name_with_role(parameters: Parameters, role: str) -> str | None:
    """Name the parameter that has some role, if one has it."""
    return next((name for name, parameter in parameters.items() if parameter.role == role), None)


def count_free(parameters: Parameters, fixed: Collection[str]) -> int:
    """Count the values that are estimated."""
    return sum(
        math.prod(parameter.shape) if parameter.n_free is None else parameter.n_free
        for name, parameter in parameters.items()
        if name not in fixed
    )


def are_valid(params: Params, parameters: Parameters) -> bool:
    """Say whether finite values meet every declared condition."""
    return not any(parameters[name].unmet_condition(value) for name, value in params.items())


def reordered(params: Params, dims: Dims, order: Array) -> Params:
    """List the classes in another order, in which class k is the old class ``order[k]``."""
    result = dict(params)
    for name in params:
        for axis, dim in enumerate(dims[name]):
            if dim in CLASS_AXES:
                result[name] = result[name].take(order, axis)
    return result


def read_values(given: Mapping[str, Any], parameters: Parameters, argument: str) -> Params:
    """Check the user's values of some parameters, and broadcast each to its declared shape."""
    result = {}
    for name, value in given.items():
        check_choice(name, f"parameter in {argument}", parameters)
        label, shape = f"{argument}[{name!r}]", parameters[name].shape
        array = as_floats(value, label)
        if array.shape not in ((), shape, shape[1:]):
            raise ValueError(f"{label} must have shape {shape}, got {array.shape}.")
        array = np.broadcast_to(array, shape).copy()
        unmet = parameters[name].unmet_condition(array) if np.isfinite(array).all() else "finite"
        if unmet:
            raise ValueError(f"{label} must be {unmet}, got {value!r}.")
        result[name] = array
    return result


def stack_estimates(estimates: list[Params], name: str) -> Array:
    """Give one parameter of several estimates, with shape (estimates, K, values of a class)."""
    values = np.array([params[name] for params in estimates])
    return values.reshape(*values.shape[:2], -1)


def without(params: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Leave out some parameters."""
    return {name: value for name, value in params.items() if name not in names}


def average_mean(params: Params, parameters: Parameters) -> Array | None:
    """Average the classes' means in each channel, if a parameter is their mean."""
    name = name_with_role(parameters, "mean")
    if name is None or name not in params:
        return None
    return params[name].reshape(len(params[name]), -1).mean(axis=0)
