"""Which axis of the data holds channels, and which lattice the others make."""

import math
from typing import Any

from pymc_potts.checks import as_count
from pymc_potts.containers.labelled import Labelled
from pymc_potts.containers.reading import read
from pymc_potts.graph import Graph


def find_channel_axis(
    y: Labelled, graph: Graph | None, channel_axis: Any
) -> tuple[Labelled, int | None]:
    """Check the user's channel axis, or take a raster's bands. A single band is dropped."""
    if not y.ndim or not math.prod(y.shape):
        raise ValueError(f"y must have a value for each site, got shape {y.shape}.")
    if channel_axis is None:
        if graph is not None and y.shape == graph.full_shape:
            return y, None
        y = y.without_single_band()
        return y, y.band_axis
    if isinstance(channel_axis, str):
        if channel_axis not in y.dims:
            raise ValueError(f"channel_axis={channel_axis!r} is not a named dimension of y.")
        return y, y.dims.index(channel_axis)
    if y.ndim < 2:
        raise ValueError(f"channel_axis needs y with two or more axes, got shape {y.shape}.")
    return y, as_count(channel_axis, "channel_axis", -y.ndim, y.ndim - 1) % y.ndim


def has_extra_axis(shape: tuple[int, ...], graph: Graph | None) -> bool:
    """Say whether data have an axis more than their graph, or refuse to guess."""
    if graph is None:
        if len(shape) > 2:
            raise ValueError(
                f"y has shape {shape}, whose last axis could be colour or depth. Pass "
                "channel_axis=-1 for colour, or graph=Graph.lattice(y.shape) for a volume. For "
                "several images, pass a list and graph=Graph.union(...)."
            )
        return False
    site_shapes = (graph.full_shape, (graph.n_sites,))
    return shape not in site_shapes and shape[:-1] in site_shapes


def resized_for(graph: Graph, y: Any, channel_axis: Any) -> Graph:
    """Give a whole lattice's neighbourhood on the shape of an image. Other graphs stay."""
    y, channel_axis = find_channel_axis(read(y, "y"), graph, channel_axis)
    shape = list(y.shape)
    if channel_axis is not None or len(shape) == len(graph.full_shape) + 1:
        del shape[-1 if channel_axis is None else channel_axis]
    return graph.resized(tuple(shape))
