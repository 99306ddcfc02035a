"""The data arguments of ``fit_em`` and ``hidden_potts_model``, checked once."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.checks import MAX_CELLS, Array, as_count, as_floats, check_limit
from pymc_potts.data.axes import Axes, read_axes
from pymc_potts.data.columns import Names, column_names, in_order
from pymc_potts.data.containers import LARGEST_WHOLE, is_chunked, unwrapped
from pymc_potts.data.fills import blank_undeclared_fills, declared_fills, fill_tolerance, guess_note
from pymc_potts.data.levels import named_levels, numbered_levels
from pymc_potts.data.masks import ALPHA_NOTE, blank_transparent, without_transparent
from pymc_potts.data.observations import MAX_CHANNELS, Data
from pymc_potts.data.sparse import MAX_COUNT_CHANNELS, MOST_DENSE_CHANNELS, SparseData
from pymc_potts.graph.graph import Graph, as_graph
from pymc_potts.graph.places import check_affine

MAX_COVARIATES = 100


class Form(NamedTuple):
    """How to read the values."""

    kind: str = "numbers"  # or "counts" or "categories"
    channel_axis: Any = None
    nodata: Any = None
    levels: Array | None = None  # of categories, if a fit has settled them
    is_tile: bool = False  # of a larger raster, so that it may have no data
    channel_names: Names = ()  # the order of labelled channels, if earlier data have settled it
    covariate_names: Names = ()


def read_data(y: Any, graph: Any, form: Form, exposure: Any = None, covariates: Any = None) -> Data:
    """Check the data against the graph, which is by default the lattice of its shape."""
    graph = None if graph is None else as_graph(graph)
    if (
        graph is not None
        and graph.parts
        and isinstance(y, list | tuple)
        and not all(map(np.isscalar, y))
    ):
        data = _read_images(y, graph, form)
    else:
        data = _read_image(y, graph, form)
    if form.kind == "categories" and data.levels is None:
        values, levels = numbered_levels(data.values, form.levels)
        data = replace(data, values=values, levels=levels)
    if form.kind == "counts" and data.n_channels > MOST_DENSE_CHANNELS:
        data = SparseData.of(data)
    if not form.is_tile:
        _check_known(data)
    if exposure is not None:
        data = replace(data, exposure=_read_exposure(exposure, data))
    return data if covariates is None else _with_covariates(data, covariates, form.covariate_names)


def _read_images(images: Any, graph: Graph, form: Form) -> Data:
    """Read each image of a union, and join them."""
    from scipy import sparse

    if len(images) != len(graph.parts):
        raise ValueError(f"y lists {len(images)} images, but the graph joins {len(graph.parts)}.")
    if any(map(is_chunked, images)) and graph.n_sites > LARGEST_WHOLE:
        raise NotImplementedError(
            f"A union is read whole, which is refused past {LARGEST_WHOLE:,} sites of Dask arrays. "
            "Fit some of its images, and predict each of the others."
        )
    if form.kind == "categories" and form.levels is None:
        form = form._replace(
            levels=named_levels(np.concatenate([np.ravel(each) for each in images]), None)[1]
        )
    parts = []
    for number, (image, part) in enumerate(zip(images, graph.parts, strict=True)):
        try:
            parts.append(_read_image(image, part, form))
            form = form._replace(channel_names=form.channel_names or parts[-1].channel_names)
        except ValueError as error:
            raise ValueError(f"Image {number}: {error}") from None
    if len({(each.has_channels, each.n_channels) for each in parts}) > 1:
        raise ValueError(
            f"The images must have the same channels, got {[each.n_channels for each in parts]}."
        )
    blocks = [each.values for each in parts]
    values = (
        sparse.hstack(list(map(sparse.csc_array, blocks)))
        if any(map(sparse.issparse, blocks))
        else np.hstack(blocks)
    )
    axes = Axes("list", ("site",), parts=tuple(each.axes for each in parts))
    notes = tuple(dict.fromkeys(note for each in parts for note in each.notes))
    return replace(parts[0], graph=graph, values=values, axes=axes, notes=notes)


def _read_image(y: Any, graph: Graph | None, form: Form) -> Data:
    given, fills, levels = y, declared_fills(y, form.nodata), None
    check_affine(y, graph.places.affine if graph else None, "y", "the graph's mask")
    y, graph, channel_axis = unwrapped(without_transparent(y), graph, form.channel_axis)
    if hasattr(y, "tocsc"):
        return _read_sparse(y, graph, form, fills)
    if form.kind == "categories":
        y, levels = named_levels(y, form.levels) if _has_names(y) else (y, None)
    y = y if hasattr(y, "shape") else as_floats(y, "y")
    channel_axis = channel_number(y, channel_axis)
    y = aligned = with_channels_last(y, channel_axis)
    if graph is not None:
        aligned = graph.aligned(y, "y")
    shape = tuple(aligned.shape)
    has_channels = channel_axis is not None or has_extra_axis(shape, graph)
    if has_channels:
        aligned = in_order(aligned, form.channel_names, "channels")
    site_shape, n_channels = (shape[:-1], shape[-1]) if has_channels else (shape, 1)
    # The limits come before the conversion, which would take eight bytes for each value.
    graph = graph or Graph.lattice(site_shape)
    _check_channels(n_channels, form)
    check_limit(math.prod(shape), MAX_CELLS, "values")
    if has_channels and shape == graph.full_shape and site_shape != (graph.n_sites,):
        raise ValueError(f"y has the shape of the sites, {shape}, but should have channels too.")
    graph.check_site_shape(site_shape, "y", shape)
    rows = graph.at_sites(as_floats(aligned, "y"), "y", int(has_channels))
    values = np.array(rows.T, order="C", ndmin=2)
    may_guess = not fills.size and form.kind != "categories"
    notes = list(map(guess_note, blank_undeclared_fills(values))) if may_guess else []
    notes += [ALPHA_NOTE] if may_guess and blank_transparent(values) else []
    _make_gaps(values, fills, fill_tolerance(given))
    if has_channels and channel_axis in (None, len(shape) - 1):
        channel_axis = -1
    axes = read_axes(given, y, aligned, graph, site_shape, fills)
    return Data(
        graph,
        values,
        None,
        channel_axis,
        axes,
        tuple(notes),
        levels=levels,
        channel_names=column_names(aligned) if has_channels else (),
    )


def _has_names(y: Any) -> bool:
    values = np.asarray(y)
    return values.dtype.kind in "OSUT" and any(
        isinstance(each, str | bytes) for each in values.flat
    )


def _read_sparse(y: Any, graph: Graph | None, form: Form, fills: Array) -> Data:
    if graph is None:
        raise ValueError(
            "y is a sparse matrix of sites by channels, so it needs a graph of its rows."
        )
    y, axis = (y.T, 0) if form.channel_axis in (0, -2) else (y, -1)
    _check_channels(y.shape[-1], form)
    if (
        form.kind != "counts"
        or y.ndim != 2
        or y.shape[1] <= MOST_DENSE_CHANNELS
        or (fills == 0).any()
    ):
        check_limit(math.prod(y.shape), MAX_CELLS, "values")
        return replace(
            _read_image(y.toarray(), graph, form._replace(channel_axis=None)), channel_axis=axis
        )
    graph.check_site_shape(y.shape[:1], "y", y.shape)
    values = y.T.tocsc().astype(float)
    _make_gaps(values.data, fills)
    axes = read_axes(y, y, y, graph, y.shape[:1], fills)
    return Data(graph, values, None, axis, axes)


def _check_channels(n_channels: int, form: Form) -> None:
    limits = {"counts": MAX_COUNT_CHANNELS, "categories": 1}
    as_count(
        n_channels, f"The number of channels of {form.kind}", 1, limits.get(form.kind, MAX_CHANNELS)
    )


def _check_known(data: Data) -> None:
    if not data.observed.any():
        raise ValueError("All the data are missing (NaN).")
    if not isinstance(data, SparseData) and (empty := np.isnan(data.values).all(axis=1)).any():
        raise ValueError(f"All the data are missing (NaN) in channel {empty.argmax()}.")


def channel_number(y: Any, channel_axis: Any) -> int | None:
    """Check the axis of channels, and give its number."""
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


def with_channels_last(y: Any, axis: int | None) -> Any:
    """Move that axis, in the same container."""
    if axis is None or axis == len(y.shape) - 1:
        return y
    if hasattr(y, "dims"):
        return y.transpose(..., y.dims[axis])
    return (
        y.T
        if hasattr(y, "iloc")
        else np.moveaxis(y if hasattr(y, "transpose") else np.asarray(y), axis, -1)
    )


def _make_gaps(values: Array, fills: Array, tolerance: float = 0.0) -> None:
    """Put NaN in place of the declared fill values."""
    for fill in fills:
        values[(values >= fill - tolerance) & (values <= fill + tolerance)] = np.nan
    if np.isinf(values).any():
        raise ValueError("y has infinite values; use NaN or nodata= for a value that is missing.")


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


def _read_exposure(exposure: Any, data: Data) -> Array:
    is_one = not isinstance(exposure, list | tuple) and not np.shape(exposure)
    values = np.array(
        as_floats(exposure, "exposure") if is_one else data.at_sites(exposure, "exposure"), ndmin=2
    )
    if isinstance(data, SparseData):
        is_empty = np.diff(data.values.indptr) == 0
    else:
        is_empty = ((data.values == 0) | np.isnan(data.values)).all(axis=0)
    valid = np.isfinite(values) & ((values > 0) | ((values == 0) & is_empty))
    if not (valid | ~data.observed).all():
        raise ValueError("exposure must be finite and positive wherever a count is observed.")
    return np.nan_to_num(values, nan=0.0, posinf=0.0)


def _with_covariates(data: Data, covariates: Any, names: Names) -> Data:
    graph = data.graph
    is_list = bool(graph.parts) and isinstance(covariates, list | tuple)
    tables = list(covariates) if is_list else [covariates]
    for number, (table, part) in enumerate(
        zip(tables, graph.parts if is_list else [graph], strict=False)
    ):
        if column_names(table) and has_extra_axis(table.shape, part):
            tables[number] = in_order(table, names, "covariates")
            names = names or column_names(table)
    values = as_floats(data.aligned(tables if is_list else tables[0], "covariates"), "covariates")
    if values.shape in (graph.full_shape, graph.shape, (graph.n_sites,)):
        values = values[..., None]
    as_count(values.shape[-1] if values.ndim else 0, "The number of covariates", 1, MAX_COVARIATES)
    rows, observed = graph.at_sites(values, "covariates", 1).T, data.observed
    if not np.isfinite(rows[:, observed]).all():
        raise ValueError(
            "covariates must be finite wherever y is observed. Make y NaN where one is missing."
        )
    return replace(data, covariates=np.where(np.isfinite(rows), rows, 0.0), covariate_names=names)
