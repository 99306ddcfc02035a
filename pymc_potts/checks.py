"""Size limits, and the checks that turn users' input into plain arrays and numbers."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

type Array = NDArray[Any]
type Tensor = TensorVariable[Any, Any]  # evaluated lazily, so PyTensor is not loaded
type Seed = int | np.random.Generator | np.random.SeedSequence | None

MAX_CLASSES = 64
MAX_EDGE_TYPES = 64
MAX_SITES = 200_000_000
MAX_EDGES = 1_000_000_000
MAX_CELLS = 2_000_000_000  # in an array of sites × classes, or of draws × sites

# A difference counts only if it exceeds this many standard errors. By chance alone that happens
# once in 160 times (the upper tail of a normal).
CLEAR = 2.5


class ConvergenceWarning(UserWarning):
    """A fit or a chain had not settled when it stopped."""


def is_tensor(value: Any) -> bool:
    """Recognise a PyTensor variable, without loading PyTensor."""
    return type(value).__module__.startswith(("pytensor", "pymc.")) and hasattr(value, "owner")


def _hides_masks(values: Any) -> bool:
    """Say whether nested lists contain an array whose mask ``np.asarray`` would drop."""
    kinds = set(map(type, values))
    if any(issubclass(kind, np.ma.MaskedArray) or hasattr(kind, "compute") for kind in kinds):
        return True
    return bool(kinds & {list, tuple}) and any(
        _hides_masks(item) for item in values if isinstance(item, list | tuple)
    )


def as_floats(values: Any, name: str) -> Array:
    """View or copy any container as native float64, with NaN where it is masked or missing."""
    try:
        if is_tensor(values):
            raise TypeError("got a PyTensor variable, but it must be known in advance")
        if hasattr(values, "dims"):
            values = values.data
        if hasattr(values, "compute"):  # Dask, whose masks a conversion would drop
            values = values.compute()
        if isinstance(values, list | tuple) and _hides_masks(values):
            return np.array([as_floats(item, name) for item in values])
        if hasattr(values, "iloc"):  # pandas marks missing values in more ways than NaN
            values = values.to_numpy(dtype=float, na_value=np.nan)
        if np.iscomplexobj(values):
            raise TypeError("got complex numbers")
        if np.ma.isMaskedArray(values):
            return np.asarray(np.ma.filled(values.astype(float), np.nan))
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a regular array of real numbers: {error}") from None


def as_indices(values: Any, name: str, size: int) -> Array:
    """Check that values are whole numbers from 0 to ``size - 1``."""
    floats = as_floats(values, name)
    wrong = ~((floats >= 0) & (floats < size) & (floats == np.floor(floats)))
    if wrong.any():
        raise ValueError(
            f"{name} must be whole numbers from 0 to {size - 1}, got {floats[wrong][0]:g}."
        )
    return floats.astype(np.int64)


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
