"""A fit as an ``xarray.DataTree``, and back."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_potts.checks import Array, as_floats
from pymc_potts.data.axes import Axes
from pymc_potts.data.observations import Data
from pymc_potts.em.bias import BiasField
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.registry import family_of
from pymc_potts.graph import Graph
from pymc_potts.graph.graph import as_graph
from pymc_potts.graph.parts import without_edges
from pymc_potts.graph.storage import as_groups, from_groups

# The first release recorded no emission, but its parameters' names tell them apart.
_BY_PARAMETERS = {
    "mu sigma": "normal", "cov mu": "normal", "mu nu sigma": "student-t", "cov mu nu": "student-t",
    "rate": "poisson", "p": "bernoulli",
}  # fmt: skip
_OWN = "your own"


def as_tree(fit: Any) -> xr.DataTree:
    """Gather everything but the data."""
    family, axes = fit.model.without_buffers().family, fit.result_axes
    estimates = {"beta": np.asarray(fit.beta), "costs": fit.costs, **fit.params}

    def dims(name: str) -> tuple[str, ...]:
        if name in fit.params:
            return family.dims_of(name, fit.params[name].ndim)
        return {"beta": ("edge_type",)[: np.ndim(fit.beta)], "costs": ("class", "class_2")}.get(
            name, ()
        )

    classes = {"class": np.arange(fit.n_classes)}
    posterior = {k: (("chain", "draw", *dims(k)), v[None, None]) for k, v in estimates.items()}
    maps = {
        name: ((*axes.dims, *filter(None, [last])), each)
        for name, (each, last) in fit.stored_maps().items()
    }
    attrs = {
        "method": fit.method,
        "converged": int(fit.converged),
        "seconds": fit.seconds,
        "n_parameters": fit.n_parameters,
    }
    attrs |= {"notes": " ".join(fit.notes), "smoothing": fit.smoothing, "seed": str(fit.seed)}
    if "_evidence" in vars(fit):
        attrs |= {
            "log_likelihood": fit.log_likelihood,
            "log_likelihood_error": fit.log_likelihood_error,
            "bic": fit.bic,
        }
    history = {k: (("iteration", *dims(k)), v) for k, v in fit.history.items()}
    groups = {
        "posterior": xr.Dataset(posterior, {"chain": [0], "draw": [0], **classes}),
        "fit": xr.Dataset(maps, {**axes.coords, **classes}, attrs),
        "history": xr.Dataset(history, classes),
        "model": _as_dataset(fit),
    }
    return xr.DataTree.from_dict(groups | as_groups(fit.labeller.like.graph))


def _as_dataset(fit: Any) -> xr.Dataset:
    model = fit.labeller.like
    data, emission = model.data, model.emission if isinstance(model.emission, str) else _OWN
    arrays = {
        "field": (("field_site", "class"), model.field),
        "sigma_at_floor": ("class", fit.sigma_at_floor),
    }
    if fit.nodata is not None:
        arrays["nodata"] = "fill", as_floats(fit.nodata, "nodata").ravel()
    if data.levels is not None:
        arrays["categories"] = (
            "category",
            data.levels.astype(object) if data.levels.dtype.kind == "U" else data.levels,
        )
    attrs = {
        "emission": emission,
        "covariance": model.covariance,
        "n_components": model.n_components,
        "bias": model.bias,
        "channel_axis": data.channel_axis,
        "n_channels": data.n_channels,
        "has_exposure": int(data.exposure is not None),
        "n_covariates": 0 if data.covariates is None else len(data.covariates),
        "beta_at_bound": int(fit.beta_at_bound),
    }
    return xr.Dataset(
        arrays, attrs={name: value for name, value in attrs.items() if value is not None}
    )


def stored_values(tree: xr.DataTree, model: HiddenPotts) -> dict[str, Any]:
    """Give what a fit would otherwise compute from its data, by the name of its property."""
    maps, graph = tree["fit"].to_dataset(), model.graph
    found: dict[str, Any] = {}
    for name in "labels", "probabilities":
        is_plain = model.data.axes.container == "numpy" and maps["labels"].shape == graph.full_shape
        found[name] = (
            graph.unmask(maps[name].values)
            if graph.parts
            else maps[name].values
            if is_plain
            else maps[name]
        )
    for name in "fractions", "components":
        found[f"_site_{name}"] = _by_site(maps[name].values, graph) if name in maps else None
    if "log_likelihood" in maps.attrs:
        found["_evidence"] = (
            float(maps.attrs["log_likelihood"]),
            float(maps.attrs.get("log_likelihood_error", np.nan)),
        )
        found["bic"] = float(maps.attrs["bic"])
    return found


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
    maps, form = (
        tree["fit"].to_dataset(),
        tree["model"].to_dataset() if "model" in tree.children else xr.Dataset(),
    )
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
        " ".join(sorted(params.keys() - {"weights"})), _OWN
    )
    if emission is None and recorded == _OWN:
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
    data = Data(
        graph,
        ones(int(attrs.get("n_channels", sizes.get("channel", 1)))),
        ones(int(attrs.get("has_exposure", 0))),
        None if axis is None else int(axis),
        Axes("xarray" if coords else "numpy", dims, coords),
        covariates=ones(int(attrs.get("n_covariates", 0))),
        levels=levels,
    )
    k, n_components = maps.sizes["class"], int(attrs.get("n_components", 0)) or None
    field = np.asarray(form.get("field", np.zeros((1, k))))
    return HiddenPotts(
        data, k, emission, attrs.get("covariance", "full"), field, n_components, attrs.get("bias")
    )
