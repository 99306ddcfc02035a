"""What each field's own containers say about their axes. None of their packages is imported."""

from typing import Any

import numpy as np

from pymc_potts.graph import Graph
from pymc_potts.graph.places import affine_of, voxels

LARGEST_WHOLE = 5 * 10**7  # sites of Dask arrays that are read whole, if they cannot be tiled
_ANNDATA = (
    "y is an AnnData object, which holds several matrices. Choose one, and give its graph: "
    "pp.fit_em(adata.obsm['X_pca'], n_classes, graph=pp.Graph.from_points(adata.obsm['spatial'])). "
    "For counts, pass adata.X with emission='negative-binomial'."
)


def is_chunked(y: Any) -> bool:
    """Recognise a Dask array or a chunked DataArray, without importing Dask."""
    return hasattr(y, "__dask_graph__") and hasattr(y, "chunks") and y.__dask_graph__() is not None


def unwrapped(y: Any, graph: Graph | None, channel_axis: Any) -> tuple[Any, Graph | None, Any]:
    """Give the array that a container holds, with the graph and channel axis that it implies."""
    if hasattr(type(y), "obsm"):
        raise TypeError(_ANNDATA)
    if affine_of(y) is not None:
        values = voxels(y)
        if graph is None and channel_axis is None:
            graph = Graph.lattice(values.shape[:3])
        return values, graph, channel_axis
    if (
        graph is None
        and isinstance(y, list | tuple)
        and len({np.shape(each) for each in y if hasattr(each, "shape")}) > 1
    ):
        raise ValueError(
            "y lists images of different shapes. Pass "
            "graph=pp.Graph.union([pp.Graph.lattice(image.shape) for image in y])."
        )
    if graph is None and not all(str(name).isdigit() for name in getattr(y, "columns", ())):
        raise ValueError(
            "y is a table with named columns, not an image, so it needs a graph of its rows, such "
            "as graph=Graph.from_points(xy). For an image, pass y.to_numpy()."
        )
    y, channel_axis = with_bands(y, graph, channel_axis)
    return y, graph, channel_axis


def with_bands(y: Any, graph: Graph | None, channel_axis: Any) -> tuple[Any, Any]:
    """Take a raster's ``band`` dimension as its channels, or drop it if there is one band."""
    if channel_axis is not None or "band" not in getattr(y, "dims", ()) or y.ndim < 2:
        return y, channel_axis
    if graph is not None and y.shape == graph.full_shape:
        return y, None
    return (y.squeeze("band", drop=True), None) if y.sizes["band"] == 1 else (y, "band")


def resized_for(graph: Graph, y: Any, channel_axis: Any) -> Graph:
    """Give a whole lattice's neighbourhood on the shape of an image. Other graphs stay."""
    y, _, channel_axis = unwrapped(y, graph, channel_axis)
    shape = list(np.shape(y))
    if isinstance(channel_axis, str):
        channel_axis = y.dims.index(channel_axis)
    if channel_axis is not None or len(shape) == len(graph.full_shape) + 1:
        del shape[-1 if channel_axis is None else channel_axis]
    return graph.resized(tuple(shape))
