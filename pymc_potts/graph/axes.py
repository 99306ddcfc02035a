"""The labels that containers put on their axes, and aligning one container with another's."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.checks import Array


class Axis(NamedTuple):
    """One axis of the sites. Either part may be unknown."""

    name: Hashable | None
    index: Any  # a pandas.Index, or None

    def matches(self, other: "Axis") -> bool:
        """Say whether another axis lists the same sites in the same order, as far as is known."""
        if None not in (self.name, other.name) and self.name != other.name:
            return False
        if self.index is None or other.index is None or self.index.equals(other.index):
            return True
        order = _order(self.index, other.index)
        return order is not None and np.array_equal(order, np.arange(order.size))


def axes_of(container: Any) -> tuple[Axis, ...]:
    """Read the axes of an xarray or pandas object. Anything else has none."""
    if hasattr(container, "dims") and hasattr(container, "indexes"):
        return tuple(Axis(dim, container.indexes.get(dim)) for dim in container.dims)
    return (
        tuple(Axis(None, index) for index in container.axes) if hasattr(container, "iloc") else ()
    )


def align(
    container: Any, wanted: Sequence[Axis], name: str, other: str, to_graph: bool = False
) -> Any:
    """Reorder a container's leading axes to match another's, or refuse the mismatch.

    Plain row numbers pair by position with a graph's names, and the other way round.
    """
    if not wanted or len(axes_of(container)) < len(wanted):
        return container
    names = [axis.name for axis in wanted]
    if shared := set(names) & set(getattr(container, "dims", ())):
        if len(shared) < len(names):
            raise ValueError(
                f"{name} has dimensions {container.dims}, but {other} has {tuple(names)}."
            )
        container = container.transpose(*names, ...)
    for number, (own, axis) in enumerate(zip(axes_of(container), wanted, strict=False)):
        unrelated = None not in (own.name, axis.name) and own.name != axis.name
        if own.index is None or axis.index is None or unrelated or own.index.equals(axis.index):
            continue
        if (order := _order(own.index, axis.index)) is not None:
            is_pandas = hasattr(container, "iloc")
            container = (
                container.take(order, axis=number)
                if is_pandas
                else container.isel({own.name: order})
            )
        elif not (to_graph and _numbers_and_names(own.index, axis.index)):
            raise ValueError(_mismatch(own, axis, name, other))
    return container


def _order(own: Any, wanted: Any) -> Array | None:
    """Find where each wanted label is, if the two have the same labels once each."""
    if len(own) != len(wanted) or not (own.is_unique and wanted.is_unique):
        return None
    if "f" in (own.dtype.kind, wanted.dtype.kind) and {own.dtype.kind, wanted.dtype.kind} <= set(
        "fiu"
    ):
        # Coordinates that were computed twice differ by rounding.
        first, second = np.sort(own.to_numpy(float)), np.sort(wanted.to_numpy(float))
        same = np.abs(first - second).max() <= 1e-2 * np.diff(second).min(initial=1e30) * (
            len(own) > 1
        )
        return own.argsort()[wanted.argsort().argsort()] if same else None
    order = own.get_indexer(wanted)
    return order if order.min() >= 0 else None


def _numbers_and_names(*indexes: Any) -> bool:
    numbered = [np.array_equal(index, np.arange(len(index))) for index in indexes]
    return any(numbered) and any(index.dtype.kind not in "iuf" for index in indexes)


def _mismatch(own: Axis, wanted: Axis, name: str, other: str) -> str:
    where = "index" if own.name is None else f"coordinate {own.name!r}"
    if not (own.index.is_unique and wanted.index.is_unique):
        cause = "labels are repeated"
    elif len(extra := own.index.difference(wanted.index, sort=False)):
        cause = f"{other} lacks {extra[:3].tolist()}"
    else:
        cause = f"{name} lacks {wanted.index.difference(own.index, sort=False)[:3].tolist()}"
    return (
        f"The {where} of {name} cannot be aligned with the labels of {other}: {cause}. Give both "
        f"the same labels, or pass {name}.to_numpy() to match them by position."
    )
