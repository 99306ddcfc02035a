"""Containers that say which sites count: a mask, or an image's alpha channel."""

from contextlib import suppress
from typing import Any

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.data.containers import with_bands
from pymc_potts.data.fills import without_fills
from pymc_potts.graph import Graph
from pymc_potts.graph.graph import as_graph
from pymc_potts.graph.places import voxels

ALPHA_NOTE = (
    "The last channel looks like an alpha channel, so transparent pixels were treated as missing. "
    "Pass nodata=np.nan to keep them."
)


def graph_of(graph: Any, mask: Any, y: Any) -> Graph | None:
    """Check the user's graph, or build the lattice of a mask, or the union of a list of masks."""
    if mask is None:
        return None if graph is None else as_graph(graph)
    if graph is not None:
        raise ValueError("Pass either graph or mask. Graph.lattice takes a mask too.")
    if all(isinstance(each, list | tuple) and hasattr(each[0], "shape") for each in (y, mask)):
        return Graph.union(map(_masked_lattice, mask))
    return _masked_lattice(mask)


def _masked_lattice(mask: Any) -> Graph:
    mask, _ = with_bands(without_fills(mask), None, None)
    return Graph.lattice(np.shape(voxels(mask)), mask=mask)


def without_transparent(y: Any) -> Any:
    """Make a raster's transparent pixels missing, if its file has an alpha band.

    The others become opaque, so that a soft edge is no class. A Dask array stays lazy.
    """
    if (band := _alpha_band(y)) is None:
        return y
    is_visible = y.sel(band=band, drop=True) > 0
    opaque = 65535 if y.encoding["rasterio_dtype"] == "uint16" else 255
    result = y.where(y["band"] != band, opaque).where(is_visible)
    result.encoding = y.encoding
    return result.assign_attrs(y.attrs)


def _alpha_band(y: Any) -> int | None:
    """Ask the file that rioxarray read, since the array does not record it."""
    encoding = getattr(y, "encoding", {})
    if not {"rasterio_dtype", "source"} <= encoding.keys() or y.sizes.get("band", 0) < 2:
        return None
    import rasterio

    with suppress(OSError), rasterio.open(encoding["source"]) as file:  # it may be gone
        kinds = dict(zip(file.indexes, file.colorinterp, strict=True))
        bands = [each for each in y["band"].values.tolist() if each in kinds]
        return next((each for each in bands if kinds[each].name == "alpha"), None)
    return None


def blank_transparent(values: Array) -> bool:
    """Put NaN at the transparent sites of (C, n) values that are plainly RGBA, and say if any were.

    The fourth channel must be only 0 and an 8- or 16-bit maximum, with one colour where it is 0.
    """
    if len(values) != 4 or (opaque := np.fmax.reduce(values[3])) not in (255, 65535):
        return False
    is_clear = values[3] == 0
    if not is_clear.any() or not (is_clear | (values[3] == opaque)).all():
        return False
    colours = values[:3, is_clear]
    if (np.fmin.reduce(colours, axis=1) < np.fmax.reduce(colours, axis=1)).any():
        return False
    values[:, is_clear] = np.nan
    return True
