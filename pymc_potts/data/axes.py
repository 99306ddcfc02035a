"""How the user's container labels its sites, so that results can go back into one like it."""

from dataclasses import dataclass, field
from typing import Any

from pymc_potts.checks import Array
from pymc_potts.data.fills import without_fills
from pymc_potts.data.raster import Raster
from pymc_potts.graph import Graph
from pymc_potts.graph.axes import Axis, align, axes_of
from pymc_potts.graph.places import affine_of, check_affine


@dataclass(frozen=True)
class Axes:
    """The names and coordinates of the sites' axes, in the graph's order."""

    container: str = "numpy"  # or "xarray", "pandas" or "list"
    dims: tuple[str, ...] = ()
    coords: dict[str, Any] = field(default_factory=dict)
    ours: tuple[Axis, ...] = ()  # with which other input is aligned
    theirs: tuple[Axis, ...] = ()  # in the user's own order
    parts: tuple["Axes", ...] = ()  # of each image of a list
    affine: Array | None = None  # of a nibabel image
    raster: Raster | None = None

    def aligned(self, values: Any, name: str) -> Any:
        """Put other input in the order of these axes, with NaN for its fill values.

        Input that lies elsewhere is refused.
        """
        check_affine(values, self.affine, name, "y")
        values = without_fills(values)
        if self.raster and "band" in getattr(values, "dims", ()) and values.sizes["band"] == 1:
            values = values.squeeze("band", drop=True)
        return align(values, self.ours, name, "y")

    def check_same_places(self, y: Any, axes: "Axes", other: str) -> None:
        """Refuse new data, with their axes, whose affine or coordinates differ from these."""
        for old, new, image in zip(self.parts, axes.parts, y if axes.parts else (), strict=False):
            old.check_same_places(image, new, other)
        check_affine(y, self.affine, "y", other)
        for first, second in zip(self.ours, axes.ours, strict=False):
            if not first.matches(second):
                raise ValueError(
                    f"The labels on an axis of y differ from those of {other}, or are in another "
                    "order. Pass the field again, so that it can be aligned."
                )

    def wrap(self, values: Any, last_axis: str = "class") -> Any:
        """Return per-site results, with or without one more axis, in the user's container."""
        if self.parts:
            return [
                axes.wrap(each, last_axis) for axes, each in zip(self.parts, values, strict=True)
            ]
        if self.container == "xarray":
            import xarray

            wrapped = xarray.DataArray(values, self.coords, (*self.dims, last_axis)[: values.ndim])
            wrapped = self.raster.mark(wrapped) if self.raster else wrapped
        elif self.container == "pandas" and values.ndim <= 2:
            import pandas

            wrapped = (pandas.Series if values.ndim == 1 else pandas.DataFrame)(
                values, *self.coords.values()
            )
        else:
            return values
        return align(wrapped, self.theirs, "the result", "y")


def read_axes(
    container: Any,
    given: Any,
    aligned: Any,
    graph: Graph | None,
    shape: tuple[int, ...],
    fills: Array,
) -> Axes:
    """Note the labels of sites of this shape. The last two arrays have any channels last."""
    full_shape = graph.full_shape if graph else shape
    default = tuple(f"z_dim_{axis}" for axis in range(len(full_shape)))
    ours = axes_of(aligned)[: len(shape)]
    if shape != full_shape or not ours or (graph and graph.parts):  # a union gives lists
        return Axes("numpy", default, ours=ours, affine=affine_of(container))
    if hasattr(aligned, "iloc"):
        dims = tuple(str(axis.index.name or name) for axis, name in zip(ours, default, strict=True))
        coords = {dim: axis.index for dim, axis in zip(dims, ours, strict=True)}
        return Axes("pandas", dims, coords, ours, axes_of(given)[: len(shape)])
    sites = aligned.isel(dict.fromkeys(aligned.dims[len(shape) :], 0), drop=True)
    coords = {name: each.variable for name, each in sites.coords.items()}
    theirs = tuple(axis for axis in axes_of(given) if axis.name in sites.dims)
    return Axes("xarray", sites.dims, coords, ours, theirs, raster=Raster.of(container, fills))
