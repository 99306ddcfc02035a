"""Leave-one-out cross-validation of the sites."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_potts.analysis.draws import group

_SAMPLES = ("chain", "draw")


def loo(idata: xr.DataTree, model: Any = None, *, var_name: str = "z") -> Any:
    """Estimate how well each site's data are predicted from the data at all the other sites.

    A site's importance weight has a factor from the parameters and one from its neighbours'
    labels. The second is bounded, but falls in clumps that a Pareto fit takes for a heavy tail. So
    only the first is smoothed, and gives ``pareto_k``.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of ``pm.sample`` or ``pp.sample``. Thin it first if the image is large.
    model : pymc.Model, optional
        Needed unless :func:`compute_log_likelihood` has extended ``idata``. By default, the model
        of the enclosing ``with`` block.
    var_name : str
        The Potts variable.

    Returns
    -------
    arviz.ELPDData
        Pointwise, as ``az.compare`` takes it. ``n_eff_i`` is the effective number of each site's
        whole weights.
    """
    import arviz_stats
    from scipy.special import logsumexp

    from pymc_potts.bayes.pointwise import AT_MEAN_NEIGHBOURS, compute_log_likelihood

    if model is not None or not group(idata, AT_MEAN_NEIGHBOURS):
        idata = compute_log_likelihood(idata.copy(), model=model, var_name=var_name)
    ((name, at_mean_neighbours),) = group(idata, AT_MEAN_NEIGHBOURS).items()
    terms = group(idata, "log_likelihood")[name].transpose(..., *_SAMPLES)
    at_mean_neighbours = at_mean_neighbours.transpose(*terms.dims)
    rows = at_mean_neighbours.values.reshape(-1, terms.sizes["chain"] * terms.sizes["draw"])
    smoothed, k = _pareto_smoothed(rows)
    log_weights = smoothed + rows - terms.values.reshape(rows.shape)
    log_weights -= logsumexp(log_weights, axis=1, keepdims=True)
    by_site = terms.isel(chain=0, draw=0, drop=True)
    result = arviz_stats.loo(
        xr.DataTree.from_dict({"log_likelihood": group(idata, "log_likelihood")[[name]]}),
        pointwise=True,
        reff=1.0,
        log_weights=terms.copy(data=log_weights.reshape(terms.shape)),
        pareto_k=by_site.copy(data=k.reshape(by_site.shape)),
    )
    effective = 1 / np.exp(2 * log_weights).sum(axis=1)
    result.n_eff_i = by_site.copy(data=effective.reshape(by_site.shape))
    return result


def _pareto_smoothed(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the smoothed log weights of (sites, draws) terms, and each site's k.

    Weights that are constant, or whose largest are all equal, have no tail and a k of −inf.
    """
    from arviz_stats.base import array_stats

    smoothed, k = -terms, np.full(len(terms), -np.inf)
    n_tail = int(min(terms.shape[1] / 5, 3 * np.sqrt(terms.shape[1])))
    largest = np.partition(smoothed, -n_tail, axis=1)[:, -n_tail:]
    has_tail = np.ptp(largest, axis=1) > 1e-9
    if has_tail.any():
        smoothed[has_tail], k[has_tail] = array_stats.psislw(terms[has_tail])
    return smoothed, k
