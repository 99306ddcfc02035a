"""A fit as an ``xarray.DataTree`` in the current format, and back again."""

import math
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pymc_potts.aliases import Array
from pymc_potts.checks import as_floats
from pymc_potts.containers.frame import Frame
from pymc_potts.containers.labelled import Raster
from pymc_potts.containers.reading import read
from pymc_potts.data.inputs import DataForm
from pymc_potts.data.observations import ValueKind
from pymc_potts.data.recording import Recording
from pymc_potts.em.estimates import Estimates
from pymc_potts.em.maps import Maps
from pymc_potts.em.migrations import FORMAT, current_model_group, has_known_graph, stored_graph
from pymc_potts.em.record import Evidence, RunRecord
from pymc_potts.em.start import WEIGHTS
from pymc_potts.families.blurred import Blurred
from pymc_potts.families.contaminated import Contaminated
from pymc_potts.families.parameters import CLASS_AXES
from pymc_potts.families.spec import EmissionSpec
from pymc_potts.graph import Graph
from pymc_potts.graph.graph import as_graph
from pymc_potts.graph.storage import as_groups

_SMALL = 1000  # values, which netCDF stores in less room without compression
_SAMPLE_DIMS = ("chain", "draw")


def write_tree(
    estimates: Estimates, maps: Maps, run: RunRecord, evidence: Evidence | None
) -> xr.DataTree:
    """Gather everything but the data."""
    params, dims = estimates.reported
    if taken := sorted({"beta", "costs", "objective"} & params.keys()):
        raise ValueError(f"A saved fit has its own {taken[0]!r}; rename the emission's parameter.")
    values = {"beta": np.asarray(estimates.beta), "costs": estimates.costs, **params}
    beta_dims = ("edge_type",) if np.ndim(estimates.beta) else ()
    dims = {"beta": beta_dims, "costs": CLASS_AXES, "objective": (), **dims}
    posterior = {
        name: ((*_SAMPLE_DIMS, *dims[name]), value[None, None]) for name, value in values.items()
    }
    history = {name: (("iteration", *dims[name]), value) for name, value in run.history.items()}
    attrs = {
        "method": estimates.method,
        "converged": int(run.converged),
        "seconds": run.seconds,
        "n_parameters": run.n_parameters,
        "notes": " ".join(estimates.notes),
        "smoothing": run.smoothing,
        "seed": str(estimates.seed),
        **(evidence._asdict() if evidence else {}),
    }
    classes = {"class": np.arange(estimates.n_classes)}
    stored_maps = {name: _map_variable(maps, name) for name in maps}
    groups = {
        "posterior": xr.Dataset(posterior, {"chain": [0], "draw": [0], **classes}),
        "fit": xr.Dataset(stored_maps, {**maps.frame.coords, **classes}, attrs),
        "history": xr.Dataset(history, classes),
        "model": _model_group(estimates, maps.frame.raster, run),
        **as_groups(estimates.graph),
    }
    for group in groups.values():
        for variable in group.data_vars.values():
            if variable.size > _SMALL and variable.dtype.kind != "O":  # Zarr compresses by itself.
                variable.encoding.update(zlib=True, complevel=1, shuffle=True)
    return xr.DataTree.from_dict(groups)


def _map_variable(maps: Maps, name: str) -> tuple[tuple[Hashable, ...], Any]:
    values, last_axis = maps.array(name), maps.last_axes.get(name, "")
    if name == "labels":
        values = values.astype(np.int8)
    elif last_axis == "class":
        values = values.astype(np.float32)
    return (*maps.frame.dims, last_axis)[: values.ndim], values


def _model_group(estimates: Estimates, raster: Raster | None, run: RunRecord) -> xr.Dataset:
    form = estimates.form
    arrays: dict[str, Any] = {
        "field": (("field_site", "class"), estimates.field),
        "sigma_at_floor": ("class", run.sigma_at_floor),
    }
    for name, value in estimates.added_params.items():
        arrays[name] = ("class", "data_channel")[: value.ndim], value
    for name, value in form.recording._asdict().items() if form.recording else ():
        arrays[f"recording_{name}"] = "data_channel", value
    if estimates.frame.affine is not None:
        arrays["affine"] = ("affine_0", "affine_1"), estimates.frame.affine
    if form.nodata is not None:
        arrays["nodata"] = "fill", as_floats(form.nodata, "nodata").ravel()
    if form.usual_range is not None:
        arrays["usual"] = ("data_channel", "end"), form.usual_range
    for name in "channel_names", "covariate_names":
        if names := getattr(form, name):
            arrays[name] = f"{name}_dim", np.array(names, object)
    if form.levels is not None:
        is_text = form.levels.dtype.kind == "U"
        arrays["categories"] = "category", form.levels.astype(object) if is_text else form.levels

    attrs = estimates.spec.to_attrs() | {
        "format": FORMAT,
        "n_channels": form.n_channels,
        "has_exposure": int(form.has_exposure),
        "n_covariates": form.n_covariates,
        "beta_at_bound": int(run.beta_at_bound),
    }
    if form.channel_axis is not None:
        attrs["channel_axis"] = form.channel_axis
    if raster:
        attrs |= {"grid_mapping": raster.grid_mapping, "raster_fill": raster.fill}
    return xr.Dataset(arrays, attrs=attrs)


def read_tree(tree: Any, graph: Any, emission: Any) -> tuple[Estimates, Maps, RunRecord, Any]:
    """Give the parts of a fit, and the tree, which is loaded unless it was fitted in chunks."""
    groups = {"posterior", "fit", "history"}
    if not isinstance(tree, xr.DataTree) or not groups <= set(tree.children):
        raise ValueError(
            "tree must be the DataTree of fit.to_datatree(), as xarray.open_datatree reads it."
        )
    model = current_model_group(tree)
    knows_graph = graph is not None or has_known_graph(tree)
    graph = stored_graph(tree) if graph is None else as_graph(graph)
    # A fit in chunks stores only its neighbourhood, and maps that need not fit in memory.
    if (shape := tree["fit"]["labels"].shape) == graph.full_shape:
        tree = tree.copy().load()
    elif "graph" not in tree.children:
        raise ValueError(f"graph has shape {graph.full_shape}, but the fit's labels have {shape}.")

    stored = tree["fit"].to_dataset()
    frame = _read_frame(stored["labels"], model)
    makers = {str(name): partial(_read_map, array) for name, array in stored.data_vars.items()}
    last_axes = {name: str(stored[name].dims[-1]) for name in makers}
    estimates = replace(
        _read_estimates(tree, model, graph, frame, emission), knows_graph=knows_graph
    )
    run = RunRecord(
        history={str(name): array.values for name, array in tree["history"].data_vars.items()},
        converged=bool(stored.attrs["converged"]),
        sigma_at_floor=model["sigma_at_floor"].values,
        beta_at_bound=bool(model.attrs["beta_at_bound"]),
        smoothing=stored.attrs.get("smoothing", "estimated"),
        n_parameters=int(stored.attrs["n_parameters"]),
        n_sites=graph.n_sites if shape == graph.full_shape else math.prod(shape),
        seconds=float(stored.attrs["seconds"]),
    )
    return estimates, Maps(makers, last_axes, graph, frame), run, tree


def _read_map(array: xr.DataArray) -> Any:
    wider = {"f": float, "b": bool}.get(array.dtype.kind, np.int64)
    return array.data.astype(wider)


def _read_frame(labels: xr.DataArray, model: xr.Dataset) -> Frame:
    """Give results as a DataArray if they were saved with coordinates, and as an array if not."""
    frame = Frame(dims=labels.dims, affine=_optional(model, "affine"))
    if "grid_mapping" in model.attrs:
        raster = Raster(model.attrs["grid_mapping"], float(model.attrs["raster_fill"]))
        frame = replace(frame, raster=raster)
    if not labels.coords:
        return frame
    like = read(labels.copy(data=np.broadcast_to(np.int8(0), labels.shape)), "labels")
    return replace(frame, container=like.container, coords=like.coords, axes=like.axes)


def _read_estimates(
    tree: xr.DataTree, model: xr.Dataset, graph: Graph, frame: Frame, emission: Any
) -> Estimates:
    posterior, attrs = tree["posterior"].data_vars, tree["fit"].attrs
    params = {str(name): array.values[0, 0] for name, array in posterior.items()}
    beta = params.pop("beta")
    costs = params.pop("costs", 1 - np.eye(tree["fit"].sizes["class"]))
    weights = params.pop(WEIGHTS, None)
    spec = EmissionSpec.from_attrs(model.attrs, emission)
    added = (*Blurred.added, *Contaminated.added)
    return Estimates(
        spec=spec,
        method=attrs["method"],
        params=params,
        dims={name: tuple(map(str, posterior[name].dims[len(_SAMPLE_DIMS) :])) for name in params},
        added_params={name: model[name].values for name in added if name in model},
        weights=weights,
        beta=beta if beta.ndim else float(beta),
        costs=costs,
        field=model["field"].values,
        graph=graph,
        form=_read_form(model, spec.traits.kind),
        frame=frame,
        seed=int(attrs.get("seed", 0)),
        notes=(attrs["notes"],) if attrs.get("notes") else (),
    )


def _read_form(model: xr.Dataset, kind: ValueKind) -> DataForm:
    attrs, levels, recording = model.attrs, _optional(model, "categories"), None
    if "recording_step" in model:
        recording = Recording(*(model[f"recording_{name}"].values for name in Recording._fields))
    return DataForm(
        kind=kind,
        levels=None if levels is None else np.array(levels.tolist()),
        channel_names=tuple(map(str, np.asarray(model.get("channel_names", ())))),
        covariate_names=tuple(map(str, np.asarray(model.get("covariate_names", ())))),
        channel_axis=int(attrs["channel_axis"]) if "channel_axis" in attrs else None,
        n_channels=int(attrs["n_channels"]),
        n_covariates=int(attrs["n_covariates"]),
        has_exposure=bool(attrs["has_exposure"]),
        nodata=_optional(model, "nodata"),
        recording=recording,
        usual_range=_optional(model, "usual"),
    )


def _optional(group: xr.Dataset, name: str) -> Array | None:
    return group[name].values if name in group else None


def saved_evidence(tree: xr.DataTree) -> Evidence:
    """Read the log-likelihood and what goes with it, if they were computed before saving."""
    attrs = tree["fit"].attrs
    if "log_likelihood" not in attrs:
        raise ValueError(
            "The log-likelihood was not computed before the fit was saved, and a file has no data."
        )
    return Evidence(*(float(attrs.get(name, np.nan)) for name in Evidence._fields))
