"""The data arguments of ``fit_em`` and ``hidden_potts_model``, checked once."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import MAX_CELLS, as_count, as_partial_labels, check_limit
from pymc_potts.containers.axes import Names
from pymc_potts.containers.frame import Frame, default_dims
from pymc_potts.containers.labelled import Labelled
from pymc_potts.containers.reading import lists_arrays, read
from pymc_potts.data.channels import find_channel_axis, has_extra_axis
from pymc_potts.data.fills import blank_fills, blank_guessed_gaps
from pymc_potts.data.inputs import DataForm, Inputs
from pymc_potts.data.levels import named_levels, numbered_levels
from pymc_potts.data.observations import MAX_CHANNELS, Data, ValueKind
from pymc_potts.data.sparse import MAX_COUNT_CHANNELS, MOST_DENSE_CHANNELS, SparseData
from pymc_potts.graph import Graph

MAX_COVARIATES = 100
LARGEST_WHOLE = 5 * 10**7  # sites of Dask arrays that are read whole, if they cannot be tiled
_MOST_CHANNELS = {
    ValueKind.NUMBERS: MAX_CHANNELS,
    ValueKind.COUNTS: MAX_COUNT_CHANNELS,
    ValueKind.CATEGORIES: 1,
    ValueKind.PROBABILITIES: MAX_CHANNELS,
}


def read_data(inputs: Inputs, form: DataForm, may_be_empty: bool = False) -> Data:
    """Check the data against the graph, which is by default the lattice of their shape."""
    y, graph = inputs.y, inputs.graph
    if graph is not None and graph.is_list_of_parts(y):
        data = _read_images(inputs, graph, form)
    elif graph is None and lists_arrays(y) and len({image.shape for image in y}) > 1:
        raise ValueError(
            "y lists images of different shapes. Pass "
            "graph=pp.Graph.union([pp.Graph.lattice(image.shape) for image in y])."
        )
    else:
        data = _read_image(inputs, form)
    if form.kind is ValueKind.CATEGORIES and data.levels is None:
        values, levels = numbered_levels(data.values, form.levels)
        data = replace(data, values=values, levels=levels)
    if form.kind is ValueKind.COUNTS and data.n_channels > MOST_DENSE_CHANNELS:
        data = SparseData.of(data)
    if not may_be_empty:
        _check_not_empty(data)
    if inputs.exposure is not None:
        data = replace(data, exposure=_read_exposure(inputs.exposure, data))
    if inputs.covariates is not None:
        data = _with_covariates(data, inputs.covariates, form.covariate_names)
    return data


def _read_images(inputs: Inputs, graph: Graph, form: DataForm) -> Data:
    """Read each image of a union, and join them."""
    from scipy import sparse

    graph.check_n_parts(inputs.y, "y")
    images = [read(image, f"Image {number}: y") for number, image in enumerate(inputs.y)]
    if any(image.is_lazy for image in images) and graph.n_sites > LARGEST_WHOLE:
        raise NotImplementedError(
            f"A union is read whole, which is refused past {LARGEST_WHOLE:,} sites of Dask arrays. "
            "Fit some of its images, and predict each of the others."
        )
    if form.kind is ValueKind.CATEGORIES and form.levels is None:
        values = np.concatenate([np.ravel(image.values) for image in images])
        form = replace(form, levels=named_levels(values, None)[1])
    parts = []
    for number, (image, part) in enumerate(zip(images, graph.parts, strict=True)):
        try:
            parts.append(_read_image(inputs._replace(y=image, graph=part), form))
        except ValueError as error:
            raise ValueError(f"Image {number}: {error}") from None
        form = replace(form, channel_names=form.channel_names or parts[-1].channel_names)
    if len({(part.has_channels, part.n_channels) for part in parts}) > 1:
        counts = [part.n_channels for part in parts]
        raise ValueError(f"The images must have the same channels, got {counts}.")
    blocks = [part.values for part in parts]
    if any(image.is_sparse for image in images) and not all(map(_is_dense, blocks)):
        values = sparse.hstack(list(map(sparse.csc_array, blocks)))
    else:
        values = np.hstack(blocks)
    frame = Frame(dims=("site",), parts=tuple(part.frame for part in parts))
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    return replace(parts[0], graph=graph, values=values, frame=frame, notes=notes)


def _is_dense(values: Any) -> bool:
    return isinstance(values, np.ndarray)


def _read_image(inputs: Inputs, form: DataForm) -> Data:
    y = read(inputs.y, "y")
    if y.is_sparse:
        return _read_sparse(y, inputs, form)
    graph, fills, levels = _implied_graph(y, inputs), y.fill_values(inputs.fills), None
    if form.kind is ValueKind.CATEGORIES:
        codes, levels = named_levels(np.asanyarray(y.values), form.levels)
        y = replace(y, values=codes, is_lazy=False)
    y, channel_axis = find_channel_axis(y, graph, inputs.channel_axis)
    y = y.with_last(channel_axis)
    aligned = y if graph is None else graph.in_site_order(y, "y")
    shape = aligned.shape
    has_channels = channel_axis is not None or has_extra_axis(shape, graph)
    if has_channels:
        aligned = aligned.with_columns(form.channel_names, "channels")
    site_shape, n_channels = (shape[:-1], shape[-1]) if has_channels else (shape, 1)

    # The limits come before the conversion, which would take eight bytes for each value.
    graph = graph or Graph.lattice(site_shape)
    _check_channels(n_channels, form.kind)
    check_limit(math.prod(shape), MAX_CELLS, "values")
    if has_channels and shape == graph.full_shape and site_shape != (graph.n_sites,):
        raise ValueError(f"y has the shape of the sites, {shape}, but should have channels too.")
    graph.check_site_shape(site_shape, "y", shape)
    rows = graph.at_sites(aligned.floats("y"), "y", int(has_channels))
    values = np.array(rows.T, order="C", ndmin=2)

    may_guess = not fills.size and form.kind in (ValueKind.NUMBERS, ValueKind.COUNTS)
    notes = blank_guessed_gaps(values) if may_guess else ()
    blank_fills(values, fills, y.fill_tolerance)
    if has_channels and channel_axis in (None, len(shape) - 1):
        channel_axis = -1
    return Data(
        graph,
        values,
        kind=form.kind,
        channel_axis=channel_axis,
        frame=_frame_of(y, aligned, graph, site_shape, fills),
        notes=notes,
        levels=levels,
        channel_names=aligned.column_names if has_channels else (),
    )


def _implied_graph(y: Labelled, inputs: Inputs) -> Graph | None:
    """Give the user's graph or, if the container settles its shape, a lattice."""
    if inputs.graph is not None:
        return inputs.graph
    if y.is_table:
        raise ValueError(
            "y is a table with named columns, not an image, so it needs a graph of its rows, such "
            "as graph=Graph.from_points(xy). For an image, pass y.to_numpy()."
        )
    is_volume = y.affine is not None and inputs.channel_axis is None
    return Graph.lattice(y.shape[:3]) if is_volume else None


def _frame_of(
    given: Labelled, aligned: Labelled, graph: Graph, site_shape: tuple[int, ...], fills: Array
) -> Frame:
    """Note the container's labels. Results keep them only if they have the same shape."""
    frame = Frame.of(given, aligned, len(site_shape), fills)
    if site_shape == graph.full_shape and not graph.parts:
        return frame
    return Frame(dims=default_dims(len(graph.full_shape)), axes=frame.axes, affine=frame.affine)


def _read_sparse(y: Labelled, inputs: Inputs, form: DataForm) -> Data:
    graph, fills = inputs.graph, y.fill_values(inputs.fills)
    if graph is None:
        raise ValueError(
            "y is a sparse matrix of sites by channels, so it needs a graph of its rows."
        )
    matrix, axis = (y.values.T, 0) if inputs.channel_axis in (0, -2) else (y.values, -1)
    _check_channels(matrix.shape[-1], form.kind)
    has_many_channels = matrix.ndim == 2 and matrix.shape[1] > MOST_DENSE_CHANNELS
    if form.kind is not ValueKind.COUNTS or not has_many_channels or (fills == 0).any():
        check_limit(math.prod(matrix.shape), MAX_CELLS, "values")
        dense = inputs._replace(y=matrix.toarray(), channel_axis=None)
        return replace(_read_image(dense, form), channel_axis=axis)
    graph.check_site_shape(matrix.shape[:1], "y", matrix.shape)
    values = matrix.T.tocsc().astype(float)
    blank_fills(values.data, fills)
    frame = Frame(dims=default_dims(len(graph.full_shape)))
    return Data(graph, values, kind=form.kind, channel_axis=axis, frame=frame)


def _check_channels(n_channels: int, kind: ValueKind) -> None:
    as_count(n_channels, f"The number of channels of {kind.value}", 1, _MOST_CHANNELS[kind])


def _check_not_empty(data: Data) -> None:
    if not data.observed.any():
        raise ValueError("All the data are missing (NaN).")
    if not isinstance(data, SparseData) and (empty := np.isnan(data.values).all(axis=1)).any():
        raise ValueError(f"All the data are missing (NaN) in channel {empty.argmax()}.")


def with_known_labels(data: Data, labels: Any, n_classes: int) -> Data:
    """Read the labels that the user knows, if there are any."""
    if labels is None:
        return data
    known = as_partial_labels(data.at_sites(labels, "labels"), "labels", n_classes)
    return replace(data, known_labels=known) if known.max() >= 0 else data


def _read_exposure(exposure: Any, data: Data) -> Array:
    values = data.aligned(exposure, "exposure")
    values = np.array(data.graph.at_sites(values, "exposure") if values.ndim else values, ndmin=2)
    if isinstance(data, SparseData):
        has_no_count = np.diff(data.values.indptr) == 0
    else:
        has_no_count = ((data.values == 0) | np.isnan(data.values)).all(axis=0)
    is_valid = np.isfinite(values) & ((values > 0) | ((values == 0) & has_no_count))
    if not (is_valid | ~data.observed).all():
        raise ValueError("exposure must be finite and positive wherever a count is observed.")
    return np.nan_to_num(values, nan=0.0, posinf=0.0)


def _with_covariates(data: Data, covariates: Any, names: Names) -> Data:
    """Read the covariates, with any named ones in the order of ``names``, or of the first table."""
    graph = data.graph
    is_by_image = graph.is_list_of_parts(covariates)
    tables = [read(table, "covariates") for table in (covariates if is_by_image else [covariates])]
    for number, part in enumerate(graph.parts[: len(tables)] if is_by_image else [graph]):
        table = tables[number]
        if table.column_names and has_extra_axis(table.shape, part):
            tables[number] = table.with_columns(names, "covariates")
            names = names or table.column_names
    values = data.aligned(tables if is_by_image else tables[0], "covariates")
    if values.shape in (graph.full_shape, graph.shape, (graph.n_sites,)):
        values = values[..., None]
    as_count(values.shape[-1] if values.ndim else 0, "The number of covariates", 1, MAX_COVARIATES)
    rows = graph.at_sites(values, "covariates", 1).T
    if not np.isfinite(rows[:, data.observed]).all():
        raise ValueError(
            "covariates must be finite wherever y is observed. Make y NaN where one is missing."
        )
    return replace(data, covariates=np.where(np.isfinite(rows), rows, 0.0), covariate_names=names)
