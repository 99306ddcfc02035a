"""The data arguments of ``fit_em`` and ``hidden_potts_model``, checked once."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_potts.checks import Array, as_count, as_floats
from pymc_potts.data.axes import Axes, read_axes
from pymc_potts.data.scales import bulk_range
from pymc_potts.graph.graph import Graph, as_graph

MAX_CHANNELS = 256
_WILD = 100  # times the range of the other values


@dataclass(frozen=True, eq=False)
class Data:
    """Observations with one column for each site, and NaN where they are missing."""

    graph: Graph
    values: Array  # (channels, n_sites)
    exposure: Array | None  # broadcasts against values
    channel_axis: int | None  # of the user's array; -1 if it was the last
    axes: Axes
    notes: tuple[str, ...] = ()  # what was done to the values, in words

    @property
    def has_channels(self) -> bool:
        """Whether the user's array had an axis of channels."""
        return self.channel_axis is not None

    @property
    def observed(self) -> Array:
        """Whether each site has any data."""
        return ~np.isnan(self.values).all(axis=0)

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


def read_data(y: Any, graph: Graph | None, channel_axis: Any, exposure: Any) -> Data:
    """Check the data against the graph, which is by default the lattice of its shape."""
    if isinstance(channel_axis, str):
        if channel_axis not in getattr(y, "dims", ()):
            raise ValueError(f"channel_axis={channel_axis!r} is not a named dimension of y.")
        channel_axis = y.dims.index(channel_axis)
    values = as_floats(y, "y")
    if not values.ndim or not values.size:
        raise ValueError(f"y must have a value for each site, got shape {values.shape}.")
    graph = None if graph is None else as_graph(graph)
    axis = _find_channels(values.shape, graph, channel_axis)
    values = values[..., None] if axis is None else np.moveaxis(values, axis, -1)
    graph = graph or Graph.lattice(values.shape[:-1])
    as_count(values.shape[-1], "The number of channels", 1, MAX_CHANNELS)
    axes = read_axes(y, axis, graph, values.shape[:-1])
    sites = (
        graph.at_sites(values[..., 0], "y")[:, None]
        if axis is None
        else graph.at_sites(values, "y", 1)
    )
    values = np.array(sites.T, order="C")
    if np.isinf(values).any():
        raise ValueError("y has infinite values; use NaN for a value that is missing.")
    empty = np.isnan(values).all(axis=1)
    if empty.any():
        where = "" if empty.all() else f" in channel {empty.argmax()}"
        raise ValueError(f"All the data are missing (NaN){where}.")
    exposure = None if exposure is None else _read_exposure(axes.aligned(exposure), graph, values)
    return Data(graph, values, exposure, -1 if axis == np.ndim(y) - 1 else axis, axes)


def without_wild_values(data: Data) -> Data:
    """Treat as missing the few values that would take a class for themselves."""
    low, high = bulk_range(data.values)
    reach = np.where(high > low, _WILD * (high - low), np.inf)
    wild = (data.values < low - reach) | (data.values > high + reach)
    if not wild.any():
        return data
    note = (
        f"{wild.sum()} outlier(s) lie over {_WILD} times the data's range from the rest, and "
        "were treated as missing; emission='student-t' keeps them."
    )
    warnings.warn(note, stacklevel=3)
    return replace(data, values=np.where(wild, np.nan, data.values), notes=(*data.notes, note))


def _find_channels(shape: tuple[int, ...], graph: Graph | None, channel_axis: Any) -> int | None:
    if channel_axis is not None:
        if len(shape) < 2:
            raise ValueError(f"channel_axis needs y with two or more axes, got shape {shape}.")
        return as_count(channel_axis, "channel_axis", -len(shape), len(shape) - 1) % len(shape)
    if graph is None:
        if len(shape) > 2:
            raise ValueError(
                f"y has shape {shape}, whose last axis could be colour or depth. Pass "
                "channel_axis=-1 for colour, or graph=Graph.lattice(y.shape) for a volume."
            )
        return None
    site_shapes = (graph.full_shape, (graph.n_sites,))
    return len(shape) - 1 if shape not in site_shapes and shape[:-1] in site_shapes else None


def _read_exposure(exposure: Any, graph: Graph, counts: Array) -> Array:
    values = as_floats(exposure, "exposure")
    values = np.array(graph.at_sites(values, "exposure") if values.ndim else values, ndmin=2)
    valid = np.isfinite(values) & ((values > 0) | ((values == 0) & (counts == 0)))
    if not (valid | np.isnan(counts)).all():
        raise ValueError("exposure must be finite and positive wherever a count is observed.")
    return np.nan_to_num(values, nan=0.0, posinf=0.0)
