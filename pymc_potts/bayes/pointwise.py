"""The pointwise log-likelihood that makes ``az.loo`` stable."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms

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
    """Compute log p(y_i | the neighbours' labels, parameters) for each site and draw.

    The site's own label is summed out. ``az.loo`` on the result estimates how well each site's
    data are predicted from all the other sites'. With ``pm.compute_log_likelihood``, which holds
    the label, its importance weights are unstable.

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
    model = remove_value_transforms(pm.modelcontext(model))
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
    result = np.empty((*labels.shape[:2], sites.size))
    for index in np.ndindex(labels.shape[:2]):
        point = point_at(index)
        beta, field, costs = parameters(point.__getitem__)
        target = Interaction.of(beta, costs).target(
            graph, make_table(graph, spec.restricted(field))
        )
        logits = log_conditionals(target, point[var_name].ravel())[sites]
        logits = logits + rest.log_likelihoods(point.__getitem__)[sites]
        logs = np.fmax(
            likelihood.log_likelihoods(point.__getitem__)[sites], -np.inf
        )  # NaN counts as -inf
        result[index] = _log_total(logits + logs) - _log_total(logits)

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


def _log_total(logs: Array) -> Array:
    """Sum (sites, K) log-weights by site. SciPy's logsumexp is slow over so short an axis."""
    by_class = np.ascontiguousarray(logs.T)
    top = by_class.max(axis=0)
    return top + np.log(np.exp(by_class - top).sum(axis=0))
