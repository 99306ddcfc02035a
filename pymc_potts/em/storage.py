"""A fit as an ``xarray.DataTree``."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_potts.checks import as_floats
from pymc_potts.graph.storage import as_groups

OWN_EMISSION = "your own"
_SMALL = 1000  # values, which netCDF stores in less room without compression


def as_tree(fit: Any) -> xr.DataTree:
    """Gather everything but the data."""
    family, axes = fit.model.without_buffers().family, fit.result_axes
    if taken := sorted({"beta", "costs", "objective"} & fit.params.keys()):
        raise ValueError(f"A saved fit has its own {taken[0]!r}; rename the emission's parameter.")
    estimates = {"beta": np.asarray(fit.beta), "costs": fit.costs, **fit.params}

    def dims(name: str) -> tuple[str, ...]:
        if name in fit.params:
            return family.dims_of(name, fit.params[name].ndim)
        if name == "beta" and np.ndim(fit.beta):
            return ("edge_type",)
        return ("class", "class_2") if name == "costs" else ()

    classes = {"class": np.arange(fit.n_classes)}
    posterior = {k: (("chain", "draw", *dims(k)), v[None, None]) for k, v in estimates.items()}
    maps = {
        name: ((*axes.dims, last) if last else axes.dims, each)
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
    groups |= as_groups(fit.labeller.like.graph)
    for variable in (each for group in groups.values() for each in group.data_vars.values()):
        if variable.size > _SMALL and variable.dtype.kind != "O":  # Zarr compresses by itself
            variable.encoding.update(zlib=True, complevel=1, shuffle=True)
    return xr.DataTree.from_dict(groups)


def _as_dataset(fit: Any) -> xr.Dataset:
    model = fit.labeller.like
    data, emission = model.data, model.emission if isinstance(model.emission, str) else OWN_EMISSION
    arrays = {
        "field": (("field_site", "class"), model.field),
        "sigma_at_floor": ("class", fit.sigma_at_floor),
    }
    arrays |= {
        name: (("class", "data_channel")[: each.ndim], each)
        for name, each in fit.added_params.items()
    }
    if data.recording:
        arrays |= {
            f"recording_{name}": ("data_channel", each)
            for name, each in data.recording._asdict().items()
        }
    if data.axes.affine is not None:
        arrays["affine"] = ("affine_0", "affine_1"), data.axes.affine
    if fit.nodata is not None:
        arrays["nodata"] = "fill", as_floats(fit.nodata, "nodata").ravel()
    if (usual := fit.labeller.usual) is not None:
        arrays["usual"] = ("data_channel", "end"), usual
    for name in "channel_names", "covariate_names":
        if names := getattr(data, name):
            arrays[name] = f"{name}_dim", np.array(names, object)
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
        "has_outliers": int(model.has_outliers),
        "is_blurred": int(model.is_blurred),
        "beta_at_bound": int(fit.beta_at_bound),
    }
    if raster := fit.result_axes.raster:
        attrs |= {"grid_mapping": raster.grid_mapping, "raster_fill": raster.fill}
    return xr.Dataset(
        arrays, attrs={name: value for name, value in attrs.items() if value is not None}
    )
