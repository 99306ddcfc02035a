"""Read a fit back from an ``xarray.DataTree``."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_potts.checks import Array
from pymc_potts.data.axes import Axes
from pymc_potts.data.observations import Data
from pymc_potts.data.raster import Raster
from pymc_potts.data.recording import Recording
from pymc_potts.em.bias_field import BiasField
from pymc_potts.em.model import ADDED, HiddenPotts
from pymc_potts.em.storage import OWN_EMISSION
from pymc_potts.families.registry import family_of
from pymc_potts.graph import Graph
from pymc_potts.graph.axes import axes_of
from pymc_potts.graph.graph import as_graph
from pymc_potts.graph.parts import without_edges
from pymc_potts.graph.storage import from_groups

# The first release recorded no emission, but its parameters' names tell them apart.
_BY_PARAMETERS = {
    "mu sigma": "normal", "cov mu": "normal", "mu nu sigma": "student-t", "cov mu nu": "student-t",
    "rate": "poisson", "p": "bernoulli",
}  # fmt: skip


def _by_site(values: Array, graph: Graph) -> Array:
    return graph.at_sites(values, "The stored map", values.ndim - len(graph.full_shape))


def stored_fields(tree: Any, graph: Graph | None, emission: Any) -> dict[str, Any]:
    """Give the fields of a fit, from whatever its file has."""
    if not isinstance(tree, xr.DataTree) or not {"posterior", "fit", "history"} <= set(
        tree.children
    ):
        raise ValueError(
            "tree must be the DataTree of fit.to_datatree(), as xarray.open_datatree reads it."
        )
    maps = tree["fit"].to_dataset()
    form = tree["model"].to_dataset() if "model" in tree.children else xr.Dataset()
    params = {str(name): each.values[0, 0] for name, each in tree["posterior"].data_vars.items()}
    k, beta = maps.sizes["class"], params.pop("beta")
    costs = params.pop("costs", 1 - np.eye(k))
    graph = _graph_of(tree) if graph is None else as_graph(graph)
    model = _model_of(tree, form, params, graph, emission)
    # A chunked fit stores only its neighbourhood, and maps that need not fit in memory.
    is_whole = maps["labels"].shape == graph.full_shape
    if not is_whole and "graph" not in tree.children:
        raise ValueError(
            f"graph has shape {graph.full_shape}, but the fit's labels have {maps['labels'].shape}."
        )
    probabilities = (
        _by_site(maps["probabilities"].values, graph).T if is_whole else np.empty((k, 0))
    )
    probabilities = np.nan_to_num(probabilities, nan=1 / k)  # of a raster's gaps
    bias = None
    if model.bias:
        values = np.atleast_2d(_by_site(maps["bias"].values, graph).T)
        bias = BiasField(
            model.bias,
            values if model.bias == "additive" else np.log(values),
            exposure=model.data.exposure,
        )
    first = [
        name
        for name in ("proportions", "mu", "rate", "p")
        if name in params and isinstance(model.emission, str)
    ]
    return dict(  # noqa: C408
        method=maps.attrs["method"],
        beta=beta if beta.ndim else float(beta),
        costs=costs,
        params={name: params[name] for name in [*first, *params]},  # Zarr keeps no order
        history={str(name): each.values for name, each in tree["history"].data_vars.items()},
        converged=bool(maps.attrs["converged"]),
        sigma_at_floor=np.asarray(form.get("sigma_at_floor", np.zeros(k, bool))),
        beta_at_bound=bool(form.attrs.get("beta_at_bound")),
        notes=tuple(filter(None, [maps.attrs.get("notes")])),
        smoothing=maps.attrs.get("smoothing", "estimated"),
        n_parameters=int(maps.attrs["n_parameters"]),
        seconds=float(maps.attrs["seconds"]),
        model=replace(model, bias=None),
        site_probabilities=probabilities,
        seed=int(maps.attrs.get("seed", 0)),
        labels_by_site=probabilities.argmax(axis=0).astype(np.uint8),
        added_params={name: form[name].values for name in ADDED if name in form},
        nodata=form["nodata"].values if "nodata" in form else None,
        bias_field=bias,
        tree=tree.copy().load() if is_whole else tree,
    )


def _graph_of(tree: xr.DataTree) -> Graph:
    if "graph" in tree.children:
        return from_groups(tree)
    mask = np.asarray(tree["fit"]["labels"]) >= 0
    if mask.ndim == 1:  # which may have been any graph
        return without_edges(mask.size)
    return Graph.lattice(mask.shape, mask=None if mask.all() else mask)


def _model_of(
    tree: xr.DataTree, form: xr.Dataset, params: dict[str, Array], graph: Graph, emission: Any
) -> HiddenPotts:
    """Rebuild the model, with ones in place of its data."""
    sizes, maps, attrs = tree["posterior"].sizes, tree["fit"].to_dataset(), form.attrs
    recorded = attrs.get("emission") or _BY_PARAMETERS.get(
        " ".join(sorted(params.keys() - {"weights"})), OWN_EMISSION
    )
    if emission is None and recorded == OWN_EMISSION:
        raise ValueError(
            "The fit had your own emission, which a file cannot hold. Pass it as emission=."
        )
    family_of(emission := recorded if emission is None else emission)

    def ones(n_rows: int) -> Any:
        return np.broadcast_to(1.0, (n_rows, graph.n_sites)) if n_rows else None

    dims = tuple(map(str, maps["labels"].dims))
    coords = {str(name): each.variable for name, each in maps["labels"].coords.items()}
    axis = attrs.get("channel_axis", -1 if "channel" in sizes and not attrs else None)
    levels = np.array(form["categories"].values.tolist()) if "categories" in form else None
    raster = (
        Raster(attrs["grid_mapping"], float(attrs["raster_fill"]))
        if "grid_mapping" in attrs
        else None
    )
    names = {
        name: tuple(map(str, np.asarray(form.get(name, ()))))
        for name in ("channel_names", "covariate_names")
    }
    data = Data(
        graph,
        ones(int(attrs.get("n_channels", sizes.get("channel", 1)))),
        ones(int(attrs.get("has_exposure", 0))),
        None if axis is None else int(axis),
        Axes(
            "xarray" if coords else "numpy",
            dims,
            coords,
            ours=axes_of(maps["labels"]) if coords else (),
            affine=form["affine"].values if "affine" in form else None,
            raster=raster,
        ),
        covariates=ones(int(attrs.get("n_covariates", 0))),
        levels=levels,
        channel_names=names["channel_names"],
        covariate_names=names["covariate_names"],
        recording=_recording_of(form),
    )
    k, n_components = maps.sizes["class"], int(attrs.get("n_components", 0)) or None
    field = np.asarray(form.get("field", np.zeros((1, k))))
    return HiddenPotts(
        data,
        k,
        emission,
        attrs.get("covariance", "full"),
        field,
        n_components,
        attrs.get("bias"),
        has_outliers=bool(attrs.get("has_outliers")),
        is_blurred=bool(attrs.get("is_blurred")),
    )


def _recording_of(form: xr.Dataset) -> Recording | None:
    if "recording_step" not in form:
        return None
    return Recording(*(form[f"recording_{name}"].values for name in Recording._fields))
