"""What the draws of a Potts variable say about each site and each class."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_potts.aliases import Array
from pymc_potts.analysis.draws import LabelDraws, group
from pymc_potts.analysis.relabelling import without_trades
from pymc_potts.containers.reading import read
from pymc_potts.data.stored_names import has_data_name
from pymc_potts.em.result import EMFit


def class_probabilities(idata: Any, var_name: str = "z") -> xr.DataArray:
    """Give each site's posterior probability of each class, from every draw.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of ``pm.sample`` or ``pp.sample``.
    var_name : str
        The Potts variable.

    Returns
    -------
    xarray.DataArray
        The variable's own axes, and then ``class``. On a masked lattice, ``graph.unmask`` makes
        it full-size.
    """
    draws = LabelDraws(without_trades(idata, var_name), var_name)
    by_site, _ = draws.tally()
    counts = by_site.sum(axis=0)
    return draws.per_site(counts.T / (draws.n_chains * draws.n_draws), "probability")


def segmentation(idata: Any, var_name: str = "z") -> xr.DataArray:
    """Give each site's most probable class; the arguments are :func:`class_probabilities`'."""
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


def class_sizes(idata: Any, var_name: str = "z", ci_prob: float = 0.95) -> Any:
    """Summarise how many sites each class has.

    With the ready-made model, only sites with data count.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of ``pm.sample`` or ``pp.sample``.
    var_name : str
        The Potts variable.
    ci_prob : float
        The probability of the equal-tailed credible interval.

    Returns
    -------
    pandas.DataFrame
        A row for each class, with ``mean``, ``sd``, ``lower`` and ``upper``.
    """
    import pandas as pd

    has_data = group(idata, "constant_data").get(has_data_name(var_name))
    sites = slice(None) if has_data is None else np.flatnonzero(has_data)
    _, sizes = LabelDraws(without_trades(idata, var_name), var_name).tally(sites)
    sizes = sizes.reshape(-1, sizes.shape[-1])
    lower, upper = credible_interval(sizes, ci_prob)
    table = {"mean": sizes.mean(axis=0), "sd": sizes.std(axis=0), "lower": lower, "upper": upper}
    return pd.DataFrame(table).rename_axis("class")


def credible_interval(draws: Array, ci_prob: float) -> Array:
    """Give the equal-tailed interval over the first axis."""
    if not 0 < ci_prob < 1:
        raise ValueError(f"ci_prob must be between 0 and 1, got {ci_prob!r}.")
    return np.quantile(draws, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0)
