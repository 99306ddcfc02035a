"""Which classes a model treats alike, and how that is stored in ``sample_stats``.

``pm.sample`` keeps nothing of a step but scalar statistics, so the record is packed into integers.
Stored results of every release must stay readable, so these entries never change. For a Potts
variable ``z`` they are:

``z_identified``
    Bit k is set if class k has no twin.
``z_twin_0``, ``z_twin_1``, …
    The lowest class that is like each. They are present only if there are several sets of twins.
``z_ordered``
    It is present if only an ordering names the classes.
``z_traded``
    Bit k is set once class k has been swapped past an ordering.
``z_axes_mu``, …
    One base-4 digit for each axis of ``mu``, the first axis lowest: 1 if it lists the classes, 2
    or 3 if it lists the upper or lower triangle's pairs, and otherwise 0. A stale variable has −1.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_potts.aliases import MAX_CLASSES
from pymc_potts.data.class_axes import ClassAxes

_DIGITS = {"classes": 1, "upper_pairs": 2, "lower_pairs": 3}
_STALE = -1


@dataclass(frozen=True)
class Symmetry:
    """What happens to a model when the classes of one Potts variable are renamed.

    Attributes
    ----------
    n_classes
        The number of classes.
    twins
        The sets of two or more classes that neither the priors nor the data tell apart.
    is_named_by_order
        Whether an ordered variable is all that tells the classes apart.
    axes
        For each variable that a renaming could permute, the axes that it does permute.
    stale
        The Deterministics that a renaming changes, but not by a permutation.
    traded
        The classes that have been swapped past an ordering after warm-up.
    is_complete
        Whether the sampler recorded ``axes``. Results of other samplers, and of early releases,
        lack them.
    """

    n_classes: int
    twins: tuple[tuple[int, ...], ...]
    is_named_by_order: bool
    axes: Mapping[str, ClassAxes]
    stale: frozenset[str]
    traded: frozenset[int] = frozenset()
    is_complete: bool = True

    @property
    def identified(self) -> frozenset[int]:
        """The classes that the model tells from every other."""
        return frozenset(range(self.n_classes)).difference(*self.twins)

    def lowest_twin(self, k: int) -> int:
        """Give the lowest class that is like class ``k``, which may be ``k`` itself."""
        return next((min(twins) for twins in self.twins if k in twins), k)

    def are_twins(self, first: int, second: int) -> bool:
        """Say whether the model treats two classes alike."""
        return self.lowest_twin(first) == self.lowest_twin(second)


def symmetry_to_stats(symmetry: Symmetry, name: str) -> dict[str, np.integer]:
    """Give one draw's sampler statistics for the Potts variable ``name``."""
    stats: dict[str, np.integer] = {f"{name}_identified": _to_bits(symmetry.identified)}
    if symmetry.is_named_by_order:
        stats[f"{name}_ordered"] = np.int64(1)
    if len(symmetry.twins) > 1:
        for k in range(symmetry.n_classes):
            stats[f"{name}_twin_{k}"] = np.int64(symmetry.lowest_twin(k))
    for variable, axes in symmetry.axes.items():
        stats[f"{name}_axes_{variable}"] = _to_digits(axes)
    for variable in sorted(symmetry.stale):
        stats[f"{name}_axes_{variable}"] = np.int64(_STALE)
    stats[f"{name}_traded"] = _to_bits(symmetry.traded)
    return stats


def symmetry_from_stats(stats: Mapping[Any, Any], name: str, n_classes: int) -> Symmetry:
    """Read the statistics of any number of draws. If there are none, all classes are twins."""
    identified = _from_bits(stats.get(f"{name}_identified", 0))
    by_lowest: dict[int, list[int]] = {}
    for k in range(n_classes):
        if k not in identified:
            lowest = int(np.max(stats.get(f"{name}_twin_{k}", 0)))
            by_lowest.setdefault(lowest, []).append(k)

    prefix = f"{name}_axes_"
    codes = {
        entry.removeprefix(prefix): int(np.max(stats[entry]))
        for entry in map(str, stats)
        if entry.startswith(prefix)
    }
    return Symmetry(
        n_classes=n_classes,
        twins=tuple(tuple(classes) for classes in by_lowest.values() if len(classes) > 1),
        is_named_by_order=f"{name}_ordered" in stats,
        axes={variable: _from_digits(code) for variable, code in codes.items() if code != _STALE},
        stale=frozenset(variable for variable, code in codes.items() if code == _STALE),
        traded=_from_bits(stats.get(f"{name}_traded", 0)),
        is_complete=f"{name}_traded" in stats,
    )


def _to_bits(classes: Iterable[int]) -> np.uint64:
    return np.uint64(sum(1 << k for k in classes))


def _from_bits(draws: Any) -> frozenset[int]:
    """Collect the classes whose bit is set in any draw."""
    bits = int(np.bitwise_or.reduce(np.asarray(draws, np.uint64), axis=None))
    return frozenset(k for k in range(MAX_CLASSES) if bits & (1 << k))


def _to_digits(axes: ClassAxes) -> np.int64:
    terms = (digit * 4**axis for kind, digit in _DIGITS.items() for axis in getattr(axes, kind))
    return np.int64(sum(terms))


def _from_digits(code: int) -> ClassAxes:
    digits = []
    while code > 0:
        code, digit = divmod(code, 4)
        digits.append(digit)
    axes = {
        kind: tuple(axis for axis, digit in enumerate(digits) if digit == wanted)
        for kind, wanted in _DIGITS.items()
    }
    return ClassAxes(**axes)
