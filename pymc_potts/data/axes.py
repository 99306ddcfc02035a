"""How the user's container labels its sites, so that results can go back into one like it."""

from dataclasses import dataclass, field
from typing import Any

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.axes import Axis, align, axes_of


@dataclass(frozen=True)
class Axes:
    """The names and coordinates of the sites' axes, in the graph's order."""

    container: str = "numpy"  # or "xarray" or "pandas"
    dims: tuple[str, ...] = ()
    coords: dict[str, Any] = field(default_factory=dict)
    ours: tuple[Axis, ...] = ()  # with which other input is aligned
    theirs: tuple[Axis, ...] = ()  # in the user's own order

    def wrap(self, values: Array) -> Any:
        """Return per-site results, with or without a class axis, in the user's container."""
        if self.container == "xarray":
            import xarray

            wrapped = xarray.DataArray(values, self.coords, (*self.dims, "class")[: values.ndim])
        elif self.container == "pandas" and values.ndim <= 2:
            import pandas

            wrapped = (pandas.Series if values.ndim == 1 else pandas.DataFrame)(
                values, *self.coords.values()
            )
        else:
            return values
        return align(wrapped, self.theirs, "the result", "y")


def read_axes(given: Any, aligned: Any, graph: Graph, shape: tuple[int, ...]) -> Axes:
    """Note the labels of sites of this shape. Both containers have any channels last."""
    default = tuple(f"z_dim_{axis}" for axis in range(len(graph.full_shape)))
    ours = axes_of(aligned)[: len(shape)]
    if shape != graph.full_shape or not ours:
        return Axes("numpy", default, ours=ours)
    if hasattr(aligned, "iloc"):
        dims = tuple(str(axis.index.name or name) for axis, name in zip(ours, default, strict=True))
        return Axes(
            "pandas",
            dims,
            {dim: axis.index for dim, axis in zip(dims, ours, strict=True)},
            ours,
            axes_of(given)[: len(shape)],
        )
    sites = aligned.isel(dict.fromkeys(aligned.dims[len(shape) :], 0), drop=True)
    coords = {name: each.variable for name, each in sites.coords.items()}
    theirs = tuple(axis for axis in axes_of(given) if axis.name in sites.dims)
    return Axes("xarray", sites.dims, coords, ours, theirs)
