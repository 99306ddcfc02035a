"""The names and coordinates on users' containers."""

import sys
from dataclasses import dataclass
from typing import Any

from pymc_potts.checks import Array
from pymc_potts.graph import Graph


@dataclass(frozen=True)
class Axes:
    """The names and coordinates of the sites' axes, as the user's container had them."""

    container: str  # "xarray", "pandas" or "numpy"
    dims: tuple[str, ...]
    coords: dict[str, Any]

    def aligned(self, values: Any) -> Any:
        """Put the axes of other per-site input in the data's order, if both name them."""
        named = set(self.dims) <= set(getattr(values, "dims", ()))
        return values.transpose(*self.dims, ...) if named else values

    def wrap(self, values: Array) -> Any:
        """Return per-site results, with or without a class axis, in the user's container."""
        if self.container == "xarray":
            import xarray

            return xarray.DataArray(values, self.coords, (*self.dims, "class")[: values.ndim])
        if self.container == "pandas" and values.ndim <= 2:
            import pandas

            kind = pandas.Series if values.ndim == 1 else pandas.DataFrame
            return kind(values, *self.coords.values())
        return values


def read_axes(y: Any, channel_axis: int | None, graph: Graph, shape: tuple[int, ...]) -> Axes:
    """Note how the user's container names the axes of its sites, which have this shape."""
    default = tuple(f"z_dim_{axis}" for axis in range(len(graph.full_shape)))
    if shape != graph.full_shape:
        return Axes("numpy", default, {})
    if "xarray" in sys.modules and isinstance(y, sys.modules["xarray"].DataArray):
        sites = y if channel_axis is None else y.isel({y.dims[channel_axis]: 0}, drop=True)
        return Axes("xarray", sites.dims, {name: c.variable for name, c in sites.coords.items()})
    if hasattr(y, "iloc"):
        indexes = [index for axis, index in enumerate(y.axes) if axis != channel_axis]
        dims = tuple(str(index.name or name) for index, name in zip(indexes, default, strict=True))
        return Axes("pandas", dims, dict(zip(dims, indexes, strict=True)))
    return Axes("numpy", default, {})
