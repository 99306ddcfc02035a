"""A Dask raster, cut into tiles that do not depend on its own chunks or on the workers."""

import math
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.containers.axes import Names
from pymc_potts.containers.frame import Frame
from pymc_potts.containers.labelled import Labelled
from pymc_potts.containers.reading import read
from pymc_potts.data.channels import find_channel_axis, has_extra_axis
from pymc_potts.data.inputs import DataForm, Inputs
from pymc_potts.data.observations import MAX_CHANNELS
from pymc_potts.data.reading import LARGEST_WHOLE
from pymc_potts.graph import Graph

TILE_SITES = 2**20  # at most; a raster of no more is read whole
_TILE_VALUES = 2**23


class Tiling(NamedTuple):
    """What a tile holds on its last axis, and how its sites neighbour each other."""

    columns: dict[str, slice | int]  # of ``y``, and of any other per-site argument
    constants: dict[str, Any]  # the arguments that are the same at every site
    neighbourhood: Graph
    fills: tuple[float, ...]

    def graph(self, tile: Array) -> Graph:
        """Give the lattice of a tile, or of a patch of one."""
        assert self.neighbourhood.grid is not None
        return Graph(tile.shape[:-1], self.neighbourhood.grid.resized(tile.shape[:-1]))

    def inputs(self, rows: Array, graph: Graph) -> Inputs:
        """Split the values of some sites into the arguments of ``fit_em``."""
        arguments = {name: rows[..., columns] for name, columns in self.columns.items()}
        return Inputs(
            graph=graph,
            channel_axis=-1 if isinstance(self.columns["y"], slice) else None,
            nodata=self.fills or None,
            **arguments | self.constants,
        )


class Tiles(NamedTuple):
    """Every per-site argument in one Dask array."""

    array: Any
    tiling: Tiling
    frame: Frame
    chunks: tuple[tuple[int, ...], ...]  # the user's own
    channel_axis: int | None  # likewise
    names: dict[str, Names]  # of each argument's channels


def read_tiles(inputs: Inputs, form: DataForm, obstacle: str | None) -> Tiles | None:
    """Tile a lazy raster, or give None if it should be read whole.

    ``obstacle`` names anything about the job that needs all the sites at once.
    """
    import dask.array as da

    y, graph = read(inputs.y, "y"), inputs.graph
    if math.isnan(sum(y.shape)):
        raise ValueError("y has chunks of unknown size; call y.compute_chunk_sizes() first.")
    y, channel_axis = find_channel_axis(y, graph, inputs.channel_axis)
    y = y.with_last(channel_axis)
    if channel_axis is None and graph is not None and y.ndim == len(graph.full_shape) + 1:
        channel_axis = y.ndim - 1
    has_channels = channel_axis is not None or (graph is None and has_extra_axis(y.shape, None))
    shape = y.shape[:-1] if has_channels else y.shape
    if math.prod(shape) <= TILE_SITES:
        return None

    graph = graph or Graph.lattice((3,) * len(shape))
    if not _is_plain_lattice(graph, len(shape)):
        obstacle = "a mask (use nodata), or a graph that is not a plain lattice"
    if has_channels and y.shape[-1] > MAX_CHANNELS:
        obstacle = f"over {MAX_CHANNELS} channels"
    if obstacle and math.prod(shape) <= LARGEST_WHOLE:
        return None
    if obstacle:
        raise NotImplementedError(
            f"A raster of over {LARGEST_WHOLE:,} sites is read in chunks, which cannot be done "
            f"with {obstacle}."
        )

    fills = y.fill_values(inputs.fills)
    frame = Frame.of(y, y, len(shape), fills)
    arguments, constants = _split_arguments(y, inputs, frame)
    names = {"y": form.channel_names, "covariates": form.covariate_names}
    layers: list[Any] = []
    columns: dict[str, slice | int] = {}
    for name, argument in arguments.items():
        if argument.shape[: len(shape)] != shape or argument.ndim > len(shape) + 1:
            raise ValueError(
                f"{name} has shape {argument.shape}, but the raster's sites have shape {shape}."
            )
        start = sum(layer.shape[-1] for layer in layers)
        if argument.ndim > len(shape):
            argument = argument.with_columns(names.get(name, ()), f"channels of {name}")
            names[name] = argument.column_names
            columns[name] = slice(start, start + argument.shape[-1])
        else:
            columns[name] = start
        layer = read(da.asanyarray(argument.values), name).values
        layers.append(layer if layer.ndim > len(shape) else layer[..., None])

    chunks = (*_tile_shape(shape, sum(layer.shape[-1] for layer in layers)), -1)
    array = da.concatenate([layer.rechunk(chunks, method="tasks") for layer in layers], axis=-1)
    tiling = Tiling(columns, constants, graph.resized((3,) * len(shape)), tuple(fills.tolist()))
    array = array.rechunk(chunks, method="tasks")
    return Tiles(array, tiling, frame, layers[0].chunks[:-1], channel_axis, names)


def _is_plain_lattice(graph: Graph, n_axes: int) -> bool:
    grid = graph.grid
    if grid is None or graph.parts or graph.mask is not None:
        return False
    return (
        not any(grid.periodic) and grid.occupied.shape == graph.shape and len(graph.shape) == n_axes
    )


def _split_arguments(
    y: Labelled, inputs: Inputs, frame: Frame
) -> tuple[dict[str, Labelled], dict[str, Any]]:
    """Give the arguments that vary between sites, aligned with ``y``, and then the others."""
    arguments, constants = {"y": y}, {}
    for name, value in inputs.per_site.items():
        n_constant_axes = 1 if name == "field" else 0  # A field has a value for each class.
        if value is None or read(value, name).ndim <= n_constant_axes:
            constants[name] = value
        else:
            arguments[name] = frame.aligned(value, name)
    return arguments, constants


def _tile_shape(shape: tuple[int, ...], n_columns: int) -> list[int]:
    """Cut the longest side until a tile is small enough."""
    most_sites = min(TILE_SITES, _TILE_VALUES // n_columns)
    cuts, sides = np.ones(len(shape), int), np.array(shape)
    while sides.prod(dtype=float) > most_sites:
        cuts[sides.argmax()] += 1
        sides = np.ceil(np.array(shape) / cuts).astype(int)
    return sides.tolist()
