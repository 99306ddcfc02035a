"""The one form into which every container is read."""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.containers.axes import (
    Axis,
    Names,
    are_row_numbers_and_names,
    check_same_affine,
    describe_mismatch,
    positions_of,
)


class Raster(NamedTuple):
    """A georeferenced raster's record of its CRS, and its own value for no data."""

    grid_mapping: str  # the coordinate that holds the CRS
    fill: float


@dataclass(frozen=True, eq=False)
class Labelled:
    """An array with whatever its container says about it. Nothing is copied until it must be."""

    values: Any  # an array of any dtype, which may be masked, lazy or sparse
    container: str = "numpy"  # the name of the adapter that wraps results
    axes: tuple[Axis, ...] = ()  # one for each axis, or none
    coords: dict[Hashable, Any] = dataclasses.field(default_factory=dict)  # as xarray.Variable
    fills: tuple[float, ...] = ()  # the values that mean missing
    fill_tolerance: float = 0.0  # how far storage may have rounded them
    affine: Array | None = None  # from the first three axes' indices to millimetres
    raster: Raster | None = None
    band_dim: Hashable | None = None  # the name of an axis that holds channels by convention
    is_table: bool = False  # whether its rows are sites, so that it is no image
    is_lazy: bool = False  # whether the values are a Dask array
    is_sparse: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return tuple(self.values.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dims(self) -> tuple[Hashable, ...]:
        """The name of each axis, or None where it has none."""
        return tuple(axis.name for axis in self.axes)

    @property
    def band_axis(self) -> int | None:
        """The number of the axis that holds a raster's bands, if there is one."""
        if self.band_dim is None or self.band_dim not in self.dims or self.ndim < 2:
            return None
        return self.dims.index(self.band_dim)

    def floats(self, name: str) -> Array:
        """Give the values as native float64, with NaN where they are masked."""
        values = self.values.compute() if self.is_lazy else self.values
        values = values.toarray() if self.is_sparse else values
        with naming_errors(name):
            if np.iscomplexobj(values):
                raise TypeError("got complex numbers")
            if np.ma.isMaskedArray(values):
                return np.asarray(np.ma.filled(values.astype(float), np.nan))
            return np.asarray(values, dtype=float)

    def fill_values(self, nodata: Array | tuple[float, ...] = ()) -> Array:
        """List ``nodata`` and the container's own fill values, rounded as the values are."""
        fills = np.append(nodata, self.fills)
        if self.values.dtype.kind != "f":
            return fills
        with np.errstate(over="ignore"):
            return fills.astype(self.values.dtype).astype(float)

    def without_fills(self) -> Self:
        """Put NaN in place of the fill values. Lazy values stay lazy."""
        if not self.fills:
            return self
        values = np.where(np.isin(self.values, self.fill_values()), np.nan, self.values)
        return replace(self, values=values, fills=())

    def transposed(self, first_axes: Sequence[int]) -> Self:
        """Put some axes first, in the given order."""
        order = [*first_axes, *(axis for axis in range(self.ndim) if axis not in first_axes)]
        if order == sorted(order):
            return self
        axes = tuple(self.axes[axis] for axis in order) if self.axes else ()
        return replace(self, values=np.transpose(self.values, order), axes=axes)

    def with_last(self, axis: int | None) -> Self:
        """Move one axis to the end."""
        return self.transposed([other for other in range(self.ndim) if other != axis])

    def taken(self, positions: Array, axis: int) -> Self:
        """Reorder one labelled axis."""
        name, index = self.axes[axis]
        axes = list(self.axes)
        axes[axis] = Axis(name, index[positions])
        coords = {
            key: variable.isel({name: positions}, missing_dims="ignore")
            for key, variable in self.coords.items()
        }
        values = self.values[(slice(None),) * axis + (positions,)]
        return replace(self, values=values, axes=tuple(axes), coords=coords)

    def without_single_band(self) -> Self:
        """Drop a raster's axis of bands, if it has only one."""
        if self.band_axis is None or self.shape[self.band_axis] > 1:
            return self
        moved = self.with_last(self.band_axis)
        coords = moved.coords_without(self.band_dim)
        return replace(moved, values=moved.values[..., 0], axes=moved.axes[:-1], coords=coords)

    def coords_without(self, *dims: Hashable) -> dict[Hashable, Any]:
        """Give the coordinates that lie along none of some axes."""
        return {
            name: variable
            for name, variable in self.coords.items()
            if set(variable.dims).isdisjoint(dims)
        }

    def aligned(
        self, wanted: Sequence[Axis], name: str, other: str, to_graph: bool = False
    ) -> Self:
        """Reorder the leading axes to match those of ``other``, or refuse the mismatch.

        Plain row numbers pair by position with a graph's names, and the other way round.
        """
        if not wanted or len(self.axes) < len(wanted):
            return self
        result, names = self, tuple(axis.name for axis in wanted)
        if shared := set(names).intersection(self.dims) - {None}:
            if len(shared) < len(names):
                raise ValueError(f"{name} has dimensions {self.dims}, but {other} has {names}.")
            result = self.transposed([self.dims.index(dim) for dim in names])
        for number, (axis, target) in enumerate(zip(result.axes, wanted, strict=False)):
            if axis.has_other_name(target) or axis.may_be_equal(target):
                continue
            if (positions := positions_of(target.index, axis.index)) is not None:
                result = result.taken(positions, number)
            elif not (to_graph and are_row_numbers_and_names(axis.index, target.index)):
                raise ValueError(describe_mismatch(axis, target, name, other))
        return result

    @property
    def column_names(self) -> Names:
        """The labels of the last axis, if it has distinct ones."""
        index = self.axes[-1].index if len(self.axes) > 1 else None
        return tuple(map(str, index)) if index is not None and index.is_unique else ()

    def with_columns(self, wanted: Names, what: str) -> Self:
        """Reorder the last axis. Wholly different names, such as other dates, pair by position."""
        names = self.column_names
        if names == wanted or set(names).isdisjoint(wanted):
            return self
        if odd := sorted(set(names) ^ set(wanted)):
            raise ValueError(
                f"The {what} differ from the earlier ones in {odd[:3]}. Give both the same names, "
                "or pass a plain array to match them by position."
            )
        positions = {name: number for number, name in enumerate(names)}
        return self.taken(np.array([positions[name] for name in wanted]), self.ndim - 1)

    def check_affine(self, wanted: Array | None, name: str, other: str) -> None:
        """Refuse an image whose voxels lie elsewhere than those of ``other``."""
        check_same_affine(self.affine, wanted, self.shape, name, other)


@contextmanager
def naming_errors(name: str) -> Iterator[None]:
    """Say which input a failed conversion was of."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a regular array of real numbers: {error}") from None
