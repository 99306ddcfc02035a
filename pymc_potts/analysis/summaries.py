"""What the draws of a Potts variable say about each site and each class."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_potts.aliases import Array
from pymc_potts.analysis.class_maps import ClassMap, recorded_site_size
from pymc_potts.analysis.draws import LabelDraws, group
from pymc_potts.analysis.reference import stratified_sizes
from pymc_potts.analysis.relabelling import without_trades
from pymc_potts.containers.reading import read
from pymc_potts.data.site_size import site_size_of
from pymc_potts.data.stored_names import has_data_name
from pymc_potts.em.result import EMFit


def class_probabilities(
    idata: Any, var_name: str = "z", *, reference: Any = None, graph: Any = None
) -> Any:
    """Give each site's probability of each class.

    Parameters
    ----------
    idata : xarray.DataTree or EMFit
        The result of ``pm.sample`` or ``pp.sample``, of which every draw counts, or a fit.
    var_name : str
        The Potts variable of a posterior.
    reference : array_like, optional
        True labels at a random sample of the sites, with −1 or NaN elsewhere. The sample may be
        simple, or stratified by the map's classes. The probabilities are then recalibrated.
    graph : Graph, optional
        The graph of a posterior on a masked lattice or a union, if ``reference`` is full-size.

    Returns
    -------
    xarray.DataArray
        The variable's own axes, and then ``class``. On a masked lattice, ``graph.unmask`` makes
        it full-size. A fit gives the container of its own ``probabilities``.
    """
    if reference is not None:
        return _class_map(idata, var_name, graph).recalibrated(reference)
    if isinstance(idata, EMFit):
        return idata.probabilities
    draws = LabelDraws(without_trades(idata, var_name), var_name)
    by_site, _ = draws.tally()
    counts = by_site.sum(axis=0)
    return draws.per_site(counts.T / (draws.n_chains * draws.n_draws), "probability")


def _class_map(result: Any, var_name: str, graph: Any) -> ClassMap:
    if isinstance(result, EMFit):
        return ClassMap.of_fit(result)
    return ClassMap.of_posterior(result, class_probabilities(result, var_name), var_name, graph)


def segmentation(idata: Any, var_name: str = "z") -> xr.DataArray:
    """Give each site's most probable class under a posterior."""
    probabilities = class_probabilities(idata, var_name)
    return probabilities.reduce(np.argmax, "class").rename("label")


def entropy(result: Any, var_name: str = "z") -> Any:
    """Give each site's uncertainty in nats, from 0 when it is certain up to log K.

    Parameters
    ----------
    result : xarray.DataTree, EMFit or array_like
        A posterior, a fit, or probabilities with the classes on the last axis.
    var_name : str
        The Potts variable of a posterior.
    """
    from scipy.special import entr

    probabilities = as_probabilities(result, var_name)
    if isinstance(result, EMFit) and isinstance(probabilities, list):
        return list(map(entropy, probabilities))
    if isinstance(probabilities, xr.DataArray):
        return entr(probabilities).sum(probabilities.dims[-1], skipna=False).rename("entropy")
    return entr(read(probabilities, "result").values).sum(axis=-1)


def as_probabilities(result: Any, var_name: str = "z") -> Any:
    """Take the class probabilities of a posterior or a fit, and pass arrays through."""
    if isinstance(result, xr.DataTree):
        if "fit" in result.children:
            return result["fit"]["probabilities"]
        return class_probabilities(result, var_name)
    return getattr(result, "probabilities", result)


def class_sizes(
    idata: Any,
    var_name: str = "z",
    ci_prob: float = 0.95,
    *,
    reference: Any = None,
    graph: Any = None,
) -> Any:
    """Estimate how many sites each class has.

    With a fit or the ready-made model, only sites with data count.

    Parameters
    ----------
    idata, var_name, graph
        As in :func:`class_probabilities`.
    ci_prob : float
        The probability of the equal-tailed interval.
    reference : array_like, optional
        As in :func:`class_probabilities`. The estimates and intervals then rest on the sample's
        design alone. Without it they assume that the model is true, as the table's header says.

    Returns
    -------
    pandas.DataFrame
        A row for each class, with ``mean``, ``sd``, ``lower`` and ``upper`` in sites. A projected
        raster adds ``area`` and ``area_sd`` in its map units, and a scan ``volume`` and
        ``volume_sd`` in those of its affine. A saved or chunked fit has no ``sd`` of its own.
    """
    import pandas as pd

    if reference is not None:
        class_map, basis = _class_map(idata, var_name, graph), "by the reference"
        stratum_sizes, site_size = class_map.stratum_sizes(), class_map.site_size
        mean, sd = stratified_sizes(class_map.sample(reference), stratum_sizes)
        lower, upper = _normal_interval(mean, sd, ci_prob).clip(0, stratum_sizes.sum())
    elif isinstance(idata, EMFit):
        basis, site_size = (
            "assumes the model",
            site_size_of(idata.maps.frame, idata.graph),
        )
        mean, fitted = np.asarray(idata.maps.total("probabilities")), idata.segmentation
        sd = (
            fitted.size_draws(idata.estimates).std(axis=0) if fitted else np.full(mean.size, np.nan)
        )
        lower, upper = _normal_interval(mean, sd, ci_prob).clip(0, mean.sum())
    else:
        basis, site_size = "assumes the model", recorded_site_size(idata, var_name)
        sizes = _size_draws(idata, var_name)
        mean, sd = sizes.mean(axis=0), sizes.std(axis=0)
        lower, upper = credible_interval(sizes, ci_prob)
    table = {"mean": mean, "sd": sd, "lower": lower, "upper": upper}
    if site_size:
        measure, size = site_size
        table |= {measure: mean * size, f"{measure}_sd": sd * size}
    return pd.DataFrame(table).rename_axis(index="class", columns=basis)


def _size_draws(idata: Any, var_name: str) -> Array:
    has_data = group(idata, "constant_data").get(has_data_name(var_name))
    sites = slice(None) if has_data is None else np.flatnonzero(has_data)
    _, sizes = LabelDraws(without_trades(idata, var_name), var_name).tally(sites)
    return sizes.reshape(-1, sizes.shape[-1])


def _normal_interval(mean: Array, sd: Array, ci_prob: float) -> Array:
    from scipy.special import ndtri

    return mean + ndtri(_tails(ci_prob))[:, None] * sd


def _tails(ci_prob: float) -> Array:
    if not 0 < ci_prob < 1:
        raise ValueError(f"ci_prob must be between 0 and 1, got {ci_prob!r}.")
    return np.array([1 - ci_prob, 1 + ci_prob]) / 2


def credible_interval(draws: Array, ci_prob: float) -> Array:
    """Give the equal-tailed interval over the first axis."""
    return np.quantile(draws, _tails(ci_prob), axis=0)
