"""The axes of a parameter that are permuted when the classes are renamed."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pymc_potts.aliases import Array


@dataclass(frozen=True)
class ClassAxes:
    """The axes of one variable that have an entry for each class, or for each pair of classes.

    Pairs are listed row by row, in the order of the upper or the lower triangle of a K × K matrix.
    """

    classes: tuple[int, ...] = ()
    upper_pairs: tuple[int, ...] = ()
    lower_pairs: tuple[int, ...] = ()


UNCHANGED = ClassAxes()


def class_code(*axes: int) -> ClassAxes:
    """Describe a variable whose given axes list the classes."""
    return ClassAxes(classes=axes)


def possible_axes(shape: tuple[int, ...], n_classes: int) -> Iterator[ClassAxes]:
    """Yield the ways in which a variable might follow the classes, the likeliest first."""
    candidates = [axis for axis, size in enumerate(shape) if size == n_classes]
    if candidates:
        yield ClassAxes(classes=(candidates[0],))
    yield UNCHANGED
    for two_axes in combinations(candidates, 2):
        yield ClassAxes(classes=two_axes)
    for axis in candidates[1:]:
        yield ClassAxes(classes=(axis,))
    n_pairs = n_classes * (n_classes - 1) // 2
    for axis, size in enumerate(shape):
        if size == n_pairs and n_pairs > 1:
            yield ClassAxes(upper_pairs=(axis,))
            if n_classes > 3:  # With three classes, both triangles list the pairs in one order.
                yield ClassAxes(lower_pairs=(axis,))


def renamed(values: Array, axes: ClassAxes, old_class: Array) -> Array:
    """Give each class the entries of its ``old_class``. Both may have leading axes of draws."""
    n_leading, n_classes = old_class.ndim - 1, old_class.shape[-1]
    n_axes = values.ndim - n_leading
    for axis in range(n_axes):
        if axis in axes.classes:
            index = old_class
        elif axis in axes.upper_pairs:
            index = _old_pairs(old_class, *np.triu_indices(n_classes, 1))
        elif axis in axes.lower_pairs:
            index = _old_pairs(old_class, *np.tril_indices(n_classes, -1))
        else:
            continue
        others = tuple(n_leading + other for other in range(n_axes) if other != axis)
        values = np.take_along_axis(values, np.expand_dims(index, others), n_leading + axis)
    return values


def _old_pairs(old_class: Array, first: Array, second: Array) -> Array:
    """Give the position that each pair (first, second) had in the list before the renaming."""
    n_classes = old_class.shape[-1]
    positions = np.zeros((n_classes, n_classes), int)
    positions[first, second] = positions[second, first] = np.arange(first.size)
    return positions[old_class[..., first], old_class[..., second]]
