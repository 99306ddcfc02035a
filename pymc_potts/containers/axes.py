"""The labels on an axis, and how two axes' labels are matched."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.aliases import Array

type Names = tuple[str, ...]


class Axis(NamedTuple):
    """One axis of a container. Either part may be unknown."""

    name: Hashable | None
    index: Any  # a pandas.Index, or None

    def has_other_name(self, other: "Axis") -> bool:
        """Say whether both axes have names, and those differ."""
        return None not in (self.name, other.name) and self.name != other.name

    def may_be_equal(self, other: "Axis") -> bool:
        """Say whether the two indexes are equal, or one of them is unknown."""
        return self.index is None or other.index is None or self.index.equals(other.index)

    def matches(self, other: "Axis") -> bool:
        """Say whether another axis lists the same sites in the same order, as far as is known."""
        if self.has_other_name(other):
            return False
        if self.may_be_equal(other):
            return True
        order = positions_of(other.index, self.index)
        return order is not None and np.array_equal(order, np.arange(order.size))


def positions_of(wanted: Any, index: Any) -> Array | None:
    """Find where each wanted label is in an index, if the two have the same labels once each."""
    if len(index) != len(wanted) or not (index.is_unique and wanted.is_unique):
        return None
    kinds = {index.dtype.kind, wanted.dtype.kind}
    if "f" in kinds and kinds <= set("fiu"):
        # Coordinates that were computed twice differ by rounding.
        first, second = np.sort(index.to_numpy(float)), np.sort(wanted.to_numpy(float))
        tolerance = np.diff(second).min() / 100 if len(index) > 1 else 0
        if not np.abs(first - second).max() <= tolerance:
            return None
        return index.argsort()[wanted.argsort().argsort()]
    order = index.get_indexer(wanted)
    return order if order.min() >= 0 else None


def are_row_numbers_and_names(*indexes: Any) -> bool:
    """Say whether one index only counts its rows, while another names them."""
    has_numbers = any(np.array_equal(index, np.arange(len(index))) for index in indexes)
    return has_numbers and any(index.dtype.kind not in "iuf" for index in indexes)


def describe_mismatch(axis: Axis, wanted: Axis, name: str, other: str) -> str:
    """Tell the user why an axis of the input ``name`` cannot be aligned with one of ``other``."""
    where = "index" if axis.name is None else f"coordinate {axis.name!r}"
    if not (axis.index.is_unique and wanted.index.is_unique):
        cause = "labels are repeated"
    elif len(extra := axis.index.difference(wanted.index, sort=False)):
        cause = f"{other} lacks {extra[:3].tolist()}"
    else:
        cause = f"{name} lacks {wanted.index.difference(axis.index, sort=False)[:3].tolist()}"
    return (
        f"The {where} of {name} cannot be aligned with the labels of {other}: {cause}. Give both "
        f"the same labels, or pass {name}.to_numpy() to match them by position."
    )


def check_same_affine(
    affine: Array | None, wanted: Array | None, shape: tuple[int, ...], name: str, other: str
) -> None:
    """Refuse an image whose voxels lie elsewhere, by over a hundredth of their size."""
    if affine is None or wanted is None:
        return
    corner = np.append((*shape, 1, 1)[:3], 1)
    voxel_size = np.linalg.norm(wanted[:3, :3], axis=0).min()
    if (np.abs(affine - wanted) @ corner).max() > voxel_size / 100:
        raise ValueError(
            f"The affine of {name} differs from that of {other}, so their voxels are in different "
            "places. Resample one onto the other, as nilearn.image.resample_to_img does."
        )
