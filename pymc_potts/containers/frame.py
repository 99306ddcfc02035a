"""How the user's container labels its sites, so that results can go back into one like it."""

import dataclasses
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.containers.axes import Axis, check_same_affine
from pymc_potts.containers.labelled import Labelled, Raster
from pymc_potts.containers.reading import Adapter, adapter_named, read


@dataclass(frozen=True)
class Frame:
    """The names and coordinates of the sites' axes, in the graph's order."""

    container: str = "numpy"  # the name of an adapter
    dims: tuple[Hashable, ...] = ()
    coords: dict[Hashable, Any] = dataclasses.field(default_factory=dict)
    axes: tuple[Axis, ...] = ()  # with which other input is aligned
    given_axes: tuple[Axis, ...] = ()  # the same axes, in the user's own order
    parts: tuple["Frame", ...] = ()  # of each image of a list
    affine: Array | None = None
    raster: Raster | None = None

    @classmethod
    def of(cls, given: Labelled, aligned: Labelled, n_axes: int, fills: Array) -> Self:
        """Note the labels of the first ``n_axes`` axes, before and after they were aligned."""
        axes, raster = aligned.axes[:n_axes], given.raster
        dims, coords = list(default_dims(n_axes)), aligned.coords_without(*aligned.dims[n_axes:])
        for number, (name, index) in enumerate(axes):
            if name is None:  # as in a table, whose index stands in for a coordinate
                name = str(index.name or dims[number])
                coords[name] = index
            dims[number] = name
        if raster and np.isfinite(fills).any():
            raster = raster._replace(fill=float(fills[np.isfinite(fills)][0]))
        given_axes = tuple(axis for axis in given.axes if axis.name in aligned.dims[:n_axes])
        return cls(
            container=given.container,
            dims=tuple(dims),
            coords=coords,
            axes=axes,
            given_axes=given_axes[:n_axes],
            affine=given.affine,
            raster=raster,
        )

    def aligned(self, values: Any, name: str) -> Labelled:
        """Read other input in the order of these axes, with NaN for its fill values."""
        labelled = read(values, name).without_fills()
        labelled.check_affine(self.affine, name, "y")
        if self.raster:
            labelled = labelled.without_single_band()
        return labelled.aligned(self.axes, name, "y")

    def check_same_places(self, new: "Frame", shapes: list[tuple[int, ...]], other: str) -> None:
        """Refuse the frame of new images of some shapes, if its affine or coordinates differ."""
        for old_part, new_part, shape in zip(self.parts, new.parts, shapes, strict=False):
            old_part.check_same_places(new_part, [shape], other)
        check_same_affine(new.affine, self.affine, shapes[0], "y", other)
        if not all(map(Axis.matches, self.axes, new.axes)):
            raise ValueError(
                f"The labels on an axis of y differ from those of {other}, or are in another "
                "order. Pass the field again, so that it can be aligned."
            )

    def wrap(self, values: Any, last_axis: str = "class") -> Any:
        """Put per-site results, with or without one more axis, into the user's container."""
        if self.parts:
            images = zip(self.parts, values, strict=True)
            return [frame.wrap(image, last_axis) for frame, image in images]
        result = Labelled(values, affine=self.affine, raster=self.raster)
        if self.axes and self.container != Adapter.name:
            axes = (*self.axes, Axis(last_axis, None))[: values.ndim]
            coords = self.coords if self.axes[0].name else {}
            result = replace(result, axes=axes, coords=coords)
            result = result.aligned(self.given_axes, "the result", "y")
        return adapter_named(self.container).wrap(result)


def default_dims(n_axes: int) -> tuple[Hashable, ...]:
    """Name unnamed axes of sites as PyMC does."""
    return tuple(f"z_dim_{axis}" for axis in range(n_axes))
