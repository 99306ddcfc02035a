"""The pointwise log-likelihood that makes ``az.loo`` stable."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms

from pymc_potts.bayes.compat import copy_without_initvals
from pymc_potts.bayes.reader.factors import GeneralLikelihood
from pymc_potts.bayes.reader.roles import read_priors
from pymc_potts.bayes.symbolic import Compiled, Point, reads
from pymc_potts.checks import MAX_CELLS, Array, Tensor, check_choice, check_limit
from pymc_potts.kernels.chain import log_conditionals
from pymc_potts.kernels.tables import make_table
from pymc_potts.prior.interaction import Interaction

_PILOT = 100  # draws, over which class probabilities are pooled
_FEWEST_DRAWS = 50  # effective ones


def compute_log_likelihood(
    idata: Any,
    *,
    model: pm.Model | None = None,
    var_name: str = "z",
    extend_inferencedata: bool = True,
) -> Any:
    """Compute a pointwise log-likelihood with the labels summed out, for ``az.loo``.

    ``az.loo`` on the result estimates how well each site's data are predicted from all the other
    sites'. With ``pm.compute_log_likelihood``, which holds the labels, its importance weights are
    unstable.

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

    arrays = {v.name: posterior[v.name].variable for v in model.value_vars}

    def point_at(index: tuple[int, ...]) -> Point:
        return {v.name: np.asarray(arrays[v.name][index].values, v.dtype) for v in model.value_vars}

    factors: list[Tensor] = model.logp(observed, sum=False)
    likelihood = GeneralLikelihood(factors, prior.value, spec.n_classes, point_at((0, 0)), {})
    # Any other factor that reads the labels, such as an atlas in a Potential, is part of the prior.
    others = [rv for rv in model.free_RVs + model.potentials if rv is not prior.rv]
    others = [rv for rv in others if reads(rv, {prior.rv})]
    rest = GeneralLikelihood(
        model.logp(others, sum=False) if others else [],
        prior.value,
        spec.n_classes,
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

    def terms(index: tuple[int, ...]) -> tuple[Array, Array]:
        point = point_at(index)
        beta, field, costs = parameters(point.__getitem__)
        target = Interaction.of(beta, costs).target(
            graph, make_table(graph, spec.restricted(field))
        )
        logits = log_conditionals(target, point[var_name].ravel())[sites]
        logits = logits + rest.log_likelihoods(point.__getitem__)[sites]
        logs = np.fmax(likelihood.log_likelihoods(point.__getitem__)[sites], -np.inf)  # for NaN
        return logits - _log_total(logits)[:, None], logs

    result = _pooled(terms, list(np.ndindex(labels.shape[:2])), sites.size).reshape(
        *labels.shape[:2], -1
    )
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


def _pooled(terms: Callable[[Any], tuple[Array, Array]], draws: list[Any], n_sites: int) -> Array:
    """Give (draws, sites) log-likelihoods, from each draw's class log-probabilities and densities.

    p(y_i | all other data) is the harmonic mean of p(y_i | neighbours, parameters). Those terms are
    bounded, but fall in a few clumps, one for each set of neighbours, and a Pareto fit takes the
    gap below a rare clump for a heavy tail. So each site's class probabilities are pooled over the
    draws, which leaves the smooth effect of the parameters, and the harmonic mean is kept. A site
    whose own terms are truly uneven keeps them, so that it is still flagged.
    """
    from scipy.special import logsumexp

    pooled = np.array(-np.inf)
    for prior, logs in map(terms, draws[:: 1 + len(draws) // _PILOT]):
        pooled = np.logaddexp(pooled, prior - _log_total(prior + logs)[:, None])
    own, result = np.empty((len(draws), n_sites)), np.empty((len(draws), n_sites))
    for number, (prior, logs) in enumerate(map(terms, draws)):
        own[number], result[number] = _log_total(prior + logs), _log_total(pooled + logs)
    # With no parameter the terms would all be equal, which ArviZ refuses.
    result += 1e-7 * np.random.default_rng(0).random((len(draws), 1))
    for start in range(0, n_sites, 1000):
        raw, smooth = own[:, start : start + 1000], result[:, start : start + 1000]
        total = logsumexp(-raw, axis=0)
        smooth += logsumexp(-smooth, axis=0) - total
        is_uneven = np.exp(2 * total - logsumexp(-2 * raw, axis=0)) < min(
            _FEWEST_DRAWS, len(draws) / 20
        )
        smooth[:, is_uneven] = raw[:, is_uneven]
    return result


def _log_total(logs: Array) -> Array:
    """Sum (sites, K) log-weights by site. SciPy's logsumexp is slow over so short an axis."""
    by_class = np.ascontiguousarray(logs.T)
    top = by_class.max(axis=0)
    return top + np.log(np.exp(by_class - top).sum(axis=0))
