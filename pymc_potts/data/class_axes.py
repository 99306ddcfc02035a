"""The axes of a parameter that follow the classes when they are renamed."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from pymc_potts.checks import Array

# An axis lists the classes, or their pairs in the order of the upper or the lower triangle.
# A variable's *code* has one base-4 digit for each axis, the first axis lowest.
_OTHER, _CLASSES, _UPPER_PAIRS, _LOWER_PAIRS = range(4)
UNCHANGED = 0
STALE = -1  # it changes, but not by a permutation


def class_code(*axes: int) -> int:
    """Give the code of a variable whose given axes list the classes."""
    return sum(_CLASSES * 4**axis for axis in axes)


def possible_codes(shape: tuple[int, ...], n_classes: int) -> Iterator[int]:
    """Yield the ways in which a variable might follow the classes, the likeliest first."""
    axes = [axis for axis, size in enumerate(shape) if size == n_classes]
    yield from map(class_code, axes[:1])
    yield UNCHANGED
    yield from (class_code(*pair) for pair in combinations(axes, 2))
    yield from map(class_code, axes[1:])
    for axis, size in enumerate(shape):
        if size == n_classes * (n_classes - 1) // 2 > 1:
            yield _UPPER_PAIRS * 4**axis
            if n_classes > 3:
                yield _LOWER_PAIRS * 4**axis


def renamed(values: Array, code: int, old_class: Array) -> Array:
    """Give each class the entries of its ``old_class``. Both may have leading axes of draws."""
    n_leading = old_class.ndim - 1
    for axis in range(n_leading, values.ndim):
        code, kind = divmod(code, 4)
        if kind != _OTHER:
            index = old_class if kind == _CLASSES else _old_pairs(old_class, kind)
            others = tuple(each for each in range(n_leading, values.ndim) if each != axis)
            values = np.take_along_axis(values, np.expand_dims(index, others), axis)
    return values


def _old_pairs(old_class: Array, kind: int) -> Array:
    k = old_class.shape[-1]
    first, second = np.triu_indices(k, 1) if kind == _UPPER_PAIRS else np.tril_indices(k, -1)
    numbers = np.zeros((k, k), int)
    numbers[first, second] = numbers[second, first] = np.arange(first.size)
    return numbers[old_class[..., first], old_class[..., second]]
