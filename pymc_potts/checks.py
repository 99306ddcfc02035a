"""Size limits, and the checks that turn users' input into plain arrays and numbers."""

from collections.abc import Collection
from typing import Any

import numpy as np

from pymc_potts.aliases import MAX_CLASSES, Array
from pymc_potts.containers.reading import read

MAX_EDGE_TYPES = 64
MAX_SITES = 200_000_000
MAX_EDGES = 1_000_000_000
MAX_CELLS = 2_000_000_000  # in an array of sites × classes, or of draws × sites

# A difference counts only if it exceeds this many standard errors. By chance alone that happens
# once in 160 times (the upper tail of a normal).
CLEAR = 2.5


class ConvergenceWarning(UserWarning):
    """A fit or a chain had not settled when it stopped."""


def as_floats(values: Any, name: str) -> Array:
    """View or copy any container as native float64, with NaN where it is masked or missing."""
    return read(values, name).floats(name)


def as_indices(values: Any, name: str, size: int) -> Array:
    """Check that values are whole numbers from 0 to ``size - 1``."""
    floats = as_floats(values, name)
    wrong = ~((floats >= 0) & (floats < size) & (floats == np.floor(floats)))
    if wrong.any():
        raise ValueError(
            f"{name} must be whole numbers from 0 to {size - 1}, got {floats[wrong][0]:g}."
        )
    return floats.astype(np.int64)


def as_partial_labels(values: Array, name: str, n_classes: int) -> Array:
    """Check labels of which some are unknown, and give those −1."""
    values = np.where(np.isnan(values), -1, values)
    is_wrong = (values < -1) | (values >= n_classes) | (values != np.floor(values))
    if is_wrong.any():
        raise ValueError(
            f"{name} must be whole numbers from 0 to {n_classes - 1}, with -1 or NaN where the "
            f"class is unknown, got {values[is_wrong][0]:g}."
        )
    return values.astype(np.int8)


def as_count(value: Any, name: str, low: int = 1, high: int | None = None) -> int:
    """Check that a value is one whole number within bounds."""
    number = as_floats(value, name)
    is_whole = number.ndim == 0 and float(number).is_integer()
    if not (is_whole and low <= number <= (high or np.inf)):
        bounds = f"from {low} to {high:,}" if high else f"of at least {low}"
        raise ValueError(f"{name} must be a whole number {bounds}, got {value!r}.")
    return int(number)


def as_n_classes(value: Any) -> int:
    """Check a number of classes."""
    return as_count(value, "n_classes", 2, MAX_CLASSES)


def as_betas(values: Any, name: str = "beta") -> Array:
    """Check one or more values of the interaction strength."""
    betas = as_floats(values, name)
    wrong = ~np.isfinite(betas)
    if wrong.any():
        raise ValueError(f"{name} must be finite, got {betas[wrong][0]:g}.")
    return betas


def check_choice(value: Any, name: str, choices: Collection[str]) -> None:
    """Check that an option is one of the valid names."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown {name} {value!r}; choose from {', '.join(map(repr, choices))}.")


def check_limit(size: float, limit: int, what: str) -> None:
    """Refuse a job that is past a documented limit."""
    if size > limit:
        raise ValueError(f"{size:,.0f} {what} is past the limit of {limit:,}.")
