"""The data arguments of ``fit_em`` and ``hidden_potts_model``, checked once."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pymc_potts.checks import MAX_CELLS, Array, as_count, as_floats, check_limit
from pymc_potts.data.axes import Axes, read_axes
from pymc_potts.data.fills import declared_fills, undeclared_fills
from pymc_potts.graph.axes import align
from pymc_potts.graph.graph import Graph, as_graph

MAX_CHANNELS = 256


@dataclass(frozen=True, eq=False)
class Data:
    """Observations with one column for each site, and NaN where they are missing."""

    graph: Graph
    values: Array  # (channels, n_sites)
    exposure: Array | None  # broadcasts against values
    channel_axis: int | None  # of the user's array; -1 if it was the last
    axes: Axes = field(default_factory=Axes)
    notes: tuple[str, ...] = ()  # what was done to the values, in words

    @property
    def has_channels(self) -> bool:
        """Whether the user's array had an axis of channels."""
        return self.channel_axis is not None

    @property
    def n_channels(self) -> int:
        """The number of values at each site."""
        return self.values.shape[0]

    @property
    def observed(self) -> Array:
        """Whether each site has any data."""
        return ~np.isnan(self.values).all(axis=0)

    def aligned(self, values: Any, name: str) -> Any:
        """Put other per-site input in the order of the sites, if both have labels."""
        if self.axes.ours:
            return align(values, self.axes.ours, name, "y")
        return align(values, self.graph.axes, name, "the graph", to_graph=True)

    def at_sites(self, values: Any, name: str) -> Array:
        """Read other input that has one value for each site."""
        return self.graph.at_sites(as_floats(self.aligned(values, name), name), name)

    def part(self, graph: Graph, sites: Array) -> "Data":
        """Keep some sites, as those of another graph."""
        exposure = self.exposure
        if exposure is not None and exposure.shape[1] > 1:
            exposure = exposure[:, sites]
        return Data(graph, self.values.take(sites, axis=1), exposure, self.channel_axis)

    def without(self, sites: Array) -> "Data":
        """Make some sites' data missing."""
        values = self.values.copy()
        values[:, sites] = np.nan
        return replace(self, values=values)

    def partial_patterns(self) -> list[tuple[Array, Array]]:
        """Group the sites that lack some channels, but not all, as (channels, sites)."""
        known = ~np.isnan(self.values)
        sites = np.flatnonzero(known.any(axis=0) & ~known.all(axis=0))
        if not sites.size:
            return []
        patterns, codes, counts = np.unique(
            known[:, sites].T, return_inverse=True, return_counts=True, axis=0
        )
        groups = np.split(sites[np.argsort(codes.ravel(), kind="stable")], counts.cumsum()[:-1])
        return list(zip(map(np.flatnonzero, patterns), groups, strict=True))


def read_data(
    y: Any, graph: Graph | None, channel_axis: Any, exposure: Any, nodata: Any = None
) -> Data:
    """Check the data against the graph, which is by default the lattice of its shape."""
    graph = None if graph is None else as_graph(graph)
    fills = declared_fills(y, nodata)
    if graph is None and not all(str(name).isdigit() for name in getattr(y, "columns", ())):
        raise ValueError(
            "y is a table with named columns, not an image, so it needs a graph of its rows, such "
            "as graph=Graph.from_points(xy). For an image, pass y.to_numpy()."
        )
    y = y if hasattr(y, "shape") else as_floats(y, "y")
    channel_axis = _channel_number(y, channel_axis)
    y = aligned = _with_channels_last(y, channel_axis)
    if graph is not None:
        aligned = align(y, graph.axes, "y", "the graph", to_graph=True)
    shape = tuple(aligned.shape)
    has_channels = channel_axis is not None or _has_extra_axis(shape, graph)
    site_shape, n_channels = (shape[:-1], shape[-1]) if has_channels else (shape, 1)
    # The limits come before the conversion, which would take eight bytes for each value.
    graph = graph or Graph.lattice(site_shape)
    as_count(n_channels, "The number of channels", 1, MAX_CHANNELS)
    check_limit(math.prod(shape), MAX_CELLS, "values")
    graph.check_site_shape(site_shape, "y", shape)
    rows = graph.at_sites(as_floats(aligned, "y"), "y", int(has_channels))
    values, notes = _with_gaps(np.array(rows.T, order="C", ndmin=2), fills)
    if has_channels and channel_axis in (None, len(shape) - 1):
        channel_axis = -1
    data = Data(graph, values, None, channel_axis, read_axes(y, aligned, graph, site_shape), notes)
    return data if exposure is None else replace(data, exposure=_read_exposure(exposure, data))


def _channel_number(y: Any, channel_axis: Any) -> int | None:
    shape = tuple(y.shape)
    if not shape or not math.prod(shape):
        raise ValueError(f"y must have a value for each site, got shape {shape}.")
    if isinstance(channel_axis, str):
        if channel_axis not in getattr(y, "dims", ()):
            raise ValueError(f"channel_axis={channel_axis!r} is not a named dimension of y.")
        return int(y.dims.index(channel_axis))
    if channel_axis is None:
        return None
    if len(shape) < 2:
        raise ValueError(f"channel_axis needs y with two or more axes, got shape {shape}.")
    return as_count(channel_axis, "channel_axis", -len(shape), len(shape) - 1) % len(shape)


def _with_channels_last(y: Any, axis: int | None) -> Any:
    if axis is None or axis == len(y.shape) - 1:
        return y
    if hasattr(y, "dims"):
        return y.transpose(..., y.dims[axis])
    return (
        y.T
        if hasattr(y, "iloc")
        else np.moveaxis(y if hasattr(y, "transpose") else np.asarray(y), axis, -1)
    )


def _with_gaps(values: Array, declared: Array) -> tuple[Array, tuple[str, ...]]:
    """Put NaN in place of fill values, and say which were only guessed."""
    guessed = [] if declared.size else undeclared_fills(values)
    for fill in [*declared, *guessed]:
        values[values == fill] = np.nan
    if np.isinf(values).any():
        raise ValueError("y has infinite values; use NaN or nodata= for a value that is missing.")
    empty = np.isnan(values).all(axis=1)
    if empty.any():
        where = "" if empty.all() else f" in channel {empty.argmax()}"
        raise ValueError(f"All the data are missing (NaN){where}.")
    return values, tuple(
        f"The value {fill:.7g} looks like a fill value, and was treated as missing. Pass "
        f"nodata={fill!r} to say so, or nodata=np.nan to keep it."
        for fill in guessed
    )


def _has_extra_axis(shape: tuple[int, ...], graph: Graph | None) -> bool:
    if graph is None:
        if len(shape) > 2:
            raise ValueError(
                f"y has shape {shape}, whose last axis could be colour or depth. Pass "
                "channel_axis=-1 for colour, or graph=Graph.lattice(y.shape) for a volume."
            )
        return False
    site_shapes = (graph.full_shape, (graph.n_sites,))
    return shape not in site_shapes and shape[:-1] in site_shapes


def _read_exposure(exposure: Any, data: Data) -> Array:
    values = np.array(
        data.at_sites(exposure, "exposure")
        if np.ndim(exposure)
        else as_floats(exposure, "exposure"),
        ndmin=2,
    )
    valid = np.isfinite(values) & ((values > 0) | ((values == 0) & (data.values == 0)))
    if not (valid | np.isnan(data.values)).all():
        raise ValueError("exposure must be finite and positive wherever a count is observed.")
    return np.nan_to_num(values, nan=0.0, posinf=0.0)
