"""What the saved fits of earlier releases lack.

======  =======  ===================================================================================
Format  Release  Contents
======  =======  ===================================================================================
1       0.1.0    The groups ``posterior``, ``fit`` and ``history``.
2       0.2.0    Adds the groups ``model`` and ``graph``.
3       0.3.0    Adds mixed sites, outliers, rounding and clipping, and each option's attribute.
======  =======  ===================================================================================
"""

import numpy as np
import xarray as xr

from pymc_potts.families.spec import OWN_EMISSION
from pymc_potts.graph import Graph
from pymc_potts.graph.parts import without_edges
from pymc_potts.graph.storage import from_groups

FORMAT = 3

# Format 1 records no emission, but its parameters' names tell them apart.
_EMISSIONS = {
    "mu sigma": "normal",
    "cov mu": "normal",
    "mu nu sigma": "student-t",
    "cov mu nu": "student-t",
    "rate": "poisson",
    "p": "bernoulli",
}


def current_model_group(tree: xr.DataTree) -> xr.Dataset:
    """Give the group ``model`` of a saved fit, as the current format has it."""
    model = tree["model"].to_dataset() if "model" in tree.children else _from_format_1(tree)
    if model.attrs.get("format", 2) > FORMAT:
        raise ValueError("The fit was saved by a later release of pymc-potts. Upgrade to open it.")
    return model if "format" in model.attrs else _from_format_2(model)


def _from_format_1(tree: xr.DataTree) -> xr.Dataset:
    posterior, n_classes = tree["posterior"], tree["fit"].sizes["class"]
    names = sorted(set(map(str, posterior.data_vars)) - {"beta", "costs", "weights"})
    attrs = {
        "emission": _EMISSIONS.get(" ".join(names), OWN_EMISSION),
        "covariance": "full",
        "n_channels": posterior.sizes.get("channel", 1),
        "has_exposure": 0,
        "n_covariates": 0,
        "beta_at_bound": 0,
    }
    if "channel" in posterior.sizes:
        attrs["channel_axis"] = -1
    arrays = {
        "field": (("field_site", "class"), np.zeros((1, n_classes))),
        "sigma_at_floor": ("class", np.zeros(n_classes, bool)),
    }
    return xr.Dataset(arrays, attrs=attrs)


def _from_format_2(model: xr.Dataset) -> xr.Dataset:
    added = {"format": FORMAT, "has_outliers": 0, "is_blurred": 0}
    added |= {"data_weight": 1, "unlabelled_weight": 1}
    if model.attrs["n_covariates"]:
        added["covariates"] = 1
    return model.assign_attrs(added | model.attrs)


def has_known_graph(tree: xr.DataTree) -> bool:
    """Say whether a file has its graph, or at least a shape that suggests a lattice."""
    return "graph" in tree.children or tree["fit"]["labels"].ndim > 1


def stored_graph(tree: xr.DataTree) -> Graph:
    """Give a file's graph. In format 1, an image has the lattice on its labelled sites."""
    if "graph" in tree.children:
        return from_groups(tree)
    mask = np.asarray(tree["fit"]["labels"]) >= 0
    if not has_known_graph(tree):
        return without_edges(mask.size)
    return Graph.lattice(mask.shape, mask=None if mask.all() else mask)
