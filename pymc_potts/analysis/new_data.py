"""Carry a posterior over to new data."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import xarray as xr

from pymc_potts.aliases import Seed
from pymc_potts.analysis.draws import group, potts_names
from pymc_potts.analysis.relabelling import without_trades

_SYMMETRY = ("identified", "ordered", "twin_", "axes_")  # the statistics that ``relabel`` reads


def sample_labels(
    idata: xr.DataTree,
    model: Any = None,
    *,
    var_names: Sequence[str] | None = None,
    random_seed: Seed = None,
    label_folder: str | PathLike[str] | None = None,
) -> xr.DataTree:
    """Draw the labels of new data, of any size, under each draw of a posterior's parameters.

    The new data do not change those parameters. Anything that belongs to the new image alone, such
    as its bias field or an effect for each site or image, is sampled with its labels.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of ``pm.sample`` or ``pp.sample``. Thin it first if the new image is large.
    model : pymc.Model, optional
        The same model of the new data. By default, the model of the enclosing ``with`` block.
    var_names : list of str, optional
        The variables to take from ``idata``. By default, every one that both have, unless it has a
        value for each site, or for each image of a cohort.
    random_seed : int or numpy.random.Generator, optional
        Makes the draws reproducible.
    label_folder : path, optional
        As in :func:`sample`.

    Returns
    -------
    xarray.DataTree
        Those variables and the new labels, for :func:`segmentation` and its kin.
    """
    import pymc as pm

    from pymc_potts.bayes.new_labels import labels_given

    for name in potts_names(idata):
        idata = without_trades(idata, name) if name in group(idata, "posterior") else idata
    result = labels_given(
        group(idata, "posterior"), pm.modelcontext(model), var_names, random_seed, label_folder
    )
    # Which classes are alike depends on the priors, which only the first run saw.
    old, new = group(idata, "sample_stats"), group(result, "sample_stats")
    prefixes = tuple(f"{name}_{kind}" for name in potts_names(result) for kind in _SYMMETRY)
    new = new.drop_vars([name for name in new if str(name).startswith(prefixes)])
    result["sample_stats"] = new.assign(
        old[[name for name in old if str(name).startswith(prefixes)]]
    )
    return result
