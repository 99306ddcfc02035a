"""Convert a graph to xarray datasets and back, so that it can be saved with a fit."""

from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.containers.axes import Axis
from pymc_potts.graph.graph import Graph
from pymc_potts.graph.lattice import Edges, Lattice, Places, cropped


def as_groups(graph: Graph) -> dict[str, Any]:
    """Give a dataset named ``graph`` and, for a union, one for each distinct part."""
    import xarray as xr

    if not graph.parts:
        return {"graph": _as_dataset(graph)}
    numbers = {part: number for number, part in enumerate(dict.fromkeys(graph.parts))}
    parts = {f"graph_{number}": _as_dataset(part) for part, number in numbers.items()}
    return {
        "graph": xr.Dataset({"parts": ("image", [numbers[part] for part in graph.parts])}),
        **parts,
    }


def from_groups(tree: Any) -> Graph:
    """Rebuild a graph from the datasets of :func:`as_groups`."""
    if "parts" not in tree["graph"]:
        return _from_dataset(tree["graph"])
    numbers = tree["graph"]["parts"].values.tolist()
    parts = {number: _from_dataset(tree[f"graph_{number}"]) for number in set(numbers)}
    return Graph.union(parts[number] for number in numbers)


def _as_dataset(graph: Graph) -> Any:
    import xarray as xr

    points, groups, affine = graph.places
    arrays: dict[str, Any] = {
        "full_shape": graph.full_shape,
        "mask": graph.mask,
        "points": points,
        "affine": affine,
    }
    if grid := graph.grid:
        arrays |= {name: getattr(grid, name) for name in Lattice.__dataclass_fields__}
        # The occupied cells are left out when the shape and the mask imply them.
        if np.array_equal(grid.occupied, _occupied(graph.full_shape, graph.mask)):
            del arrays["occupied"]
    else:
        arrays |= {"pairs": graph.edges, "weights": graph.weights, "types": graph.edge_types}
        arrays["n_types"] = graph.n_edge_types
    if groups:
        group_numbers = np.repeat(range(len(groups)), [len(sites) for sites in groups])
        arrays["groups"] = group_numbers[np.concatenate(groups).argsort()]
    if len(graph.axes) == len(graph.shape):
        for name, axis in zip(_id_names(len(graph.axes)), graph.axes, strict=True):
            arrays[name] = None if axis.index is None else _storable(np.asarray(axis.index))
    variables = {
        name: ([f"{name}_{axis}" for axis in range(np.ndim(values))], np.asarray(values))
        for name, values in arrays.items()
        if values is not None
    }
    return xr.Dataset(variables)


def _id_names(n_axes: int) -> list[str]:
    return [f"ids_of_axis_{axis}" if axis else "ids" for axis in range(n_axes)]


def _storable(ids: Array) -> Array:
    return ids if ids.dtype.kind in "iuf" else np.array(list(map(str, ids)), object)


def _occupied(full_shape: tuple[int, ...], mask: Array | None) -> Array:
    """Give the occupied cells that a lattice has unless it is periodic and masked, or stacked."""
    box = np.ones(full_shape, bool) if mask is None else cropped(mask, np.zeros(mask.ndim, bool))
    return np.ascontiguousarray(np.atleast_1d(box.squeeze()))


def _from_dataset(group: Any) -> Graph:
    import pandas as pd

    arrays = {name: variable.values for name, variable in group.data_vars.items()}
    source: Lattice | Edges
    if "steps" in arrays:
        if "occupied" not in arrays:
            arrays["occupied"] = _occupied(tuple(arrays["full_shape"]), arrays.get("mask"))
        source = Lattice(
            occupied=arrays["occupied"],
            periodic=tuple(arrays["periodic"].tolist()),
            steps=arrays["steps"],
            step_weights=arrays["step_weights"],
            step_types=arrays["step_types"],
            n_types=int(arrays["n_types"]),
        )
    else:
        n_types = int(arrays.get("n_types", 1))
        source = Edges(arrays["pairs"], arrays["weights"], arrays["types"], n_types)
    slides = arrays.get("groups", np.empty(0))
    places = Places(
        points=arrays.get("points"),
        groups=tuple(np.flatnonzero(slides == slide) for slide in np.unique(slides)),
        affine=arrays.get("affine"),
    )
    names = _id_names(len(arrays["full_shape"]))
    indexes = [pd.Index(arrays[name].tolist()) if name in arrays else None for name in names]
    axes = tuple(Axis(None, index) for index in indexes) if arrays.keys() & names else ()
    return Graph(tuple(arrays["full_shape"].tolist()), source, arrays.get("mask"), axes, places)
