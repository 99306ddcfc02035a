"""A Dask raster, cut into tiles that do not depend on its own chunks or on the workers."""

import math
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.checks import Array, as_floats
from pymc_potts.data.axes import Axes, read_axes
from pymc_potts.data.columns import Names, column_names, in_order
from pymc_potts.data.containers import LARGEST_WHOLE, with_bands
from pymc_potts.data.fills import declared_fills
from pymc_potts.data.masks import without_transparent
from pymc_potts.data.observations import MAX_CHANNELS
from pymc_potts.data.reading import channel_number, has_extra_axis, with_channels_last
from pymc_potts.graph import Graph

TILE_SITES = 2**20  # at most; a raster of no more is read whole
_TILE_VALUES = 2**23


def as_lazy(result: Any) -> Any:
    """Wrap a result that is already in memory."""
    import dask.array as da

    if isinstance(result, np.ndarray):
        return da.from_array(result)
    return result.chunk() if hasattr(result, "dims") else result


class Contents(NamedTuple):
    """What a tile holds on its last axis, and how its sites neighbour each other."""

    columns: dict[str, slice | int]  # of ``y``, and of any other per-site argument
    neighbourhood: Graph
    fills: tuple[float, ...]
    shared: dict[str, Any]  # the arguments that are the same at every site

    def graph(self, block: Array) -> Graph:
        """Give the lattice of a tile, or of a patch of one."""
        assert self.neighbourhood.grid is not None
        return Graph(block.shape[:-1], self.neighbourhood.grid.resized(block.shape[:-1]))

    def arguments(self, block: Array) -> dict[str, Any]:
        """Split a tile into the arguments of ``fit_em``."""
        return {name: block[..., columns] for name, columns in self.columns.items()} | self.shared

    @property
    def channel_axis(self) -> int | None:
        """The axis of a tile's channels."""
        return -1 if isinstance(self.columns["y"], slice) else None


class Tiles(NamedTuple):
    """Every per-site argument in one Dask array."""

    array: Any
    contents: Contents
    axes: Axes
    chunks: tuple[tuple[int, ...], ...]  # the user's own
    channel_axis: int | None  # likewise
    names: dict[str, Names]  # of each argument's channels


def read_tiles(
    y: Any,
    graph: Graph | None,
    channel_axis: Any,
    nodata: Any,
    obstacle: str | None,
    names: dict[str, Names],
    **others: Any,
) -> Tiles | None:
    """Tile a chunked raster, or give None if it should be read whole.

    ``obstacle`` names anything about the job that needs all the sites at once. ``names`` has
    the order of any argument's labelled channels, if a fit has settled it.
    """
    import dask.array as da

    fills, given, names = declared_fills(y, nodata), y, dict(names)
    y, channel_axis = with_bands(without_transparent(y), graph, channel_axis)
    channel_axis = channel_number(y, channel_axis)
    y = with_channels_last(y, channel_axis)
    if graph is not None and y.ndim == len(graph.full_shape) + 1:
        channel_axis = y.ndim - 1 if channel_axis is None else channel_axis
    has_channels = channel_axis is not None or (graph is None and has_extra_axis(y.shape, None))
    shape = tuple(y.shape[: y.ndim - has_channels])
    if math.isnan(sum(y.shape)):
        raise ValueError("y has chunks of unknown size; call y.compute_chunk_sizes() first.")
    if math.prod(shape) <= TILE_SITES:
        return None
    graph = graph or Graph.lattice((3,) * len(shape))
    grid = graph.grid
    if (
        grid is None
        or graph.parts
        or graph.mask is not None
        or any(grid.periodic)
        or grid.occupied.ndim != len(shape)
    ):
        obstacle = "a mask (use nodata), or a graph that is not a plain lattice"
    if has_channels and y.shape[-1] > MAX_CHANNELS:
        obstacle = f"over {MAX_CHANNELS} channels"
    if obstacle:
        if math.prod(shape) <= LARGEST_WHOLE:
            return None
        raise NotImplementedError(
            f"A raster of over {LARGEST_WHOLE:,} sites is read in chunks, which cannot be done "
            f"with {obstacle}."
        )
    axes = read_axes(given, y, y, None, shape, fills)
    layers, columns, shared = list[Any](), dict[str, slice | int](), {}
    for name, value in {"y": y, **others}.items():
        if np.ndim(value) == 0 or (name == "field" and np.ndim(value) == 1):
            shared[name] = value
            continue
        value = value if name == "y" else axes.aligned(value, name)
        if np.ndim(value) > len(shape):
            value = in_order(value, names.get(name, ()), f"channels of {name}")
            names[name] = column_names(value)
        array = da.asanyarray(value.data if hasattr(value, "dims") else value)
        if array.shape[: len(shape)] != shape or array.ndim > len(shape) + 1:
            raise ValueError(
                f"{name} has shape {array.shape}, but the raster's sites have shape {shape}."
            )
        if np.ma.isMaskedArray(array._meta):
            array = array.map_blocks(as_floats, name, meta=np.empty((0,) * array.ndim))
        start = sum(each.shape[-1] for each in layers)
        columns[name] = start if array.ndim == len(shape) else slice(start, start + array.shape[-1])
        layers.append(array[..., None] if array.ndim == len(shape) else array)
    chunks = (*_tile_shape(shape, sum(each.shape[-1] for each in layers)), -1)
    array = da.concatenate(
        [each.rechunk(chunks, method="tasks") for each in layers], axis=-1
    ).rechunk(chunks, method="tasks")
    contents = Contents(columns, graph.resized((3,) * len(shape)), tuple(fills.tolist()), shared)
    return Tiles(array, contents, axes, layers[0].chunks[:-1], channel_axis, names)


def _tile_shape(shape: tuple[int, ...], n_columns: int) -> list[int]:
    """Cut the longest side until a tile is small enough."""
    cuts = np.ones(len(shape), int)
    while np.prod(sides := -(-np.array(shape) // cuts)) > min(
        TILE_SITES, _TILE_VALUES // n_columns
    ):
        cuts[sides.argmax()] += 1
    return list(map(int, sides))
