"""The pointwise log-likelihood that makes ``az.loo`` stable."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.graph.traversal import ancestors
from pytensor.xtensor.type import XTensorType

from pymc_potts.bayes.compat import copy_without_initvals
from pymc_potts.bayes.reader.factors import GeneralLikelihood
from pymc_potts.bayes.reader.roles import read_priors
from pymc_potts.bayes.symbolic import Compiled, Point, reads
from pymc_potts.checks import MAX_CELLS, Array, Tensor, check_choice, check_limit
from pymc_potts.kernels.chain import log_conditionals
from pymc_potts.kernels.tables import make_table
from pymc_potts.prior.interaction import Interaction


def compute_log_likelihood(
    idata: Any,
    *,
    model: pm.Model | None = None,
    var_name: str = "z",
    extend_inferencedata: bool = True,
) -> Any:
    """Compute log p(y_i | the neighbours' labels, parameters) for each site, for ``az.loo``.

    The site's own label is summed out, and its terms are respaced without changing their order
    or their harmonic mean. ``az.loo`` on the result estimates how well each site's data are
    predicted from all the other sites'. With ``pm.compute_log_likelihood``, which holds the labels,
    its importance weights are unstable.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of ``pm.sample`` or ``pp.sample``. Thin it first if the image is large.
    model : pymc.Model, optional
        By default, the model of the enclosing ``with`` block.
    var_name : str
        The Potts variable.
    extend_inferencedata : bool
        Whether to add the result to ``idata`` as its ``log_likelihood`` group.

    Returns
    -------
    xarray.DataTree or xarray.Dataset
        ``idata``, or else the new group. Its one variable is named after the first observed
        variable that reads the labels, and sums all those that do. Sites with no data are left out.
    """
    model = remove_value_transforms(copy_without_initvals(pm.modelcontext(model)))
    priors = {prior.name: prior for prior in read_priors(model) if prior.rv in model.free_RVs}
    check_choice(var_name, "Potts variable", priors)
    prior, posterior = priors[var_name], idata["posterior"].to_dataset()
    spec, labels = prior.spec, posterior[var_name]
    check_limit(labels.size, MAX_CELLS, "draws × sites")
    observed = [rv for rv in model.observed_RVs if rv is not prior.rv and reads(rv, {prior.rv})]
    if not observed:
        raise ValueError(f"No observed variable depends on {var_name}.")
    if any(isinstance(each.type, XTensorType) for each in ancestors(model.basic_RVs)):
        raise NotImplementedError("A model with pymc.dims variables has no pointwise likelihood.")
    factors: list[Tensor] = model.logp(observed, sum=False)
    if not any(reads(each, {prior.value}) for each in factors):
        raise NotImplementedError(
            f"{observed[0].name} reads {var_name} only through another random variable, so summing "
            "out a label would change nothing. Use pm.compute_log_likelihood."
        )

    arrays = {v.name: posterior[v.name].variable for v in model.value_vars}

    def point_at(index: tuple[int, ...]) -> Point:
        return {v.name: np.asarray(arrays[v.name][index].values, v.dtype) for v in model.value_vars}

    likelihood = GeneralLikelihood(factors, prior.value, spec, point_at((0, 0)), {})
    # Any other factor that reads the labels, such as an atlas in a Potential, is part of the prior.
    others = [rv for rv in model.free_RVs + model.potentials if rv is not prior.rv]
    others = [rv for rv in others if reads(rv, {prior.rv})]
    rest = GeneralLikelihood(
        model.logp(others, sum=False) if others else [],
        prior.value,
        spec,
        point_at((0, 0)),
        {},
    )
    if likelihood.coupled is not None or rest.coupled is not None:
        raise NotImplementedError(
            "A likelihood or a Potential that couples sites has no pointwise log-likelihood."
        )
    parameters, graph = Compiled(prior.parameters, {}), spec.graph
    likelihood.assign_free_terms()
    sites = likelihood.sites_with_data()
    result = np.empty((*labels.shape[:2], sites.size))
    for index in np.ndindex(labels.shape[:2]):
        point = point_at(index)
        beta, field, costs = parameters(point.__getitem__)
        target = Interaction.of(beta, costs).target(
            graph, make_table(graph, spec.restricted(field))
        )
        logits = log_conditionals(target, point[var_name].ravel())[sites]
        logits = logits + rest.log_likelihoods(point.__getitem__)[sites]
        logs = np.fmax(likelihood.log_likelihoods(point.__getitem__)[sites], -np.inf)  # for NaN
        result[index] = _log_total(logits + logs) - _log_total(logits)
    result = _without_clumps(result.reshape(-1, sites.size)).reshape(result.shape)
    if sites.size == spec.graph.n_sites:
        values = xr.DataArray(result.reshape(labels.shape), labels.coords, labels.dims)
    else:
        coords = {"chain": labels["chain"], "draw": labels["draw"], "observed_site": sites}
        values = xr.DataArray(result, coords, tuple(coords))
    group = values.to_dataset(name=observed[0].name)
    if not extend_inferencedata:
        return group
    idata["log_likelihood"] = group
    return idata


def _without_clumps(logs: Array) -> Array:
    """Respace each site's (draws, sites) terms, keeping the mean and variance of their reciprocals.

    Those are the importance weights. They are bounded, but fall in clumps, one for each set of
    neighbours, and a Pareto fit takes the gap below a rare clump for a heavy tail. Log-normal
    scores in the same order give the same estimate and Monte Carlo error, and a k that grows with
    the weights' real spread: it passes 0.7 where under about a twentieth of the draws are
    effective.
    """
    from scipy.special import logsumexp, ndtri

    n = len(logs)
    scores, shuffled = ndtri((np.arange(n) + 0.5) / n), np.random.default_rng(0).permutation(n)
    for start in range(0, logs.shape[1], 1000):
        block = logs[:, start : start + 1000]
        total = logsumexp(-block, axis=0)
        variance = logsumexp(-2 * block, axis=0) - 2 * total + np.log(n)
        spaced = np.outer(scores, np.sqrt(variance.clip(1e-14)))  # ArviZ refuses equal weights
        order = shuffled[np.argsort(-block[shuffled], axis=0)]  # ties fall at random
        np.put_along_axis(block, order, logsumexp(spaced, axis=0) - total - spaced, axis=0)
    return logs


def _log_total(logs: Array) -> Array:
    """Sum (sites, K) log-weights by site. SciPy's logsumexp is slow over so short an axis."""
    by_class = np.ascontiguousarray(logs.T)
    top = by_class.max(axis=0)
    return top + np.log(np.exp(by_class - top).sum(axis=0))
