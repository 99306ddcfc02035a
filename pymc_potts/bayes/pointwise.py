"""Each site's log-likelihood, with its own label summed out."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.graph.traversal import ancestors
from pytensor.xtensor.type import XTensorType

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.compat import copy_without_initvals
from pymc_potts.bayes.reader.factors import GeneralLikelihood
from pymc_potts.bayes.reader.roles import read_priors
from pymc_potts.bayes.symbolic import Compiled, Point, reads
from pymc_potts.checks import MAX_CELLS, check_choice, check_limit
from pymc_potts.kernels.chain import log_conditionals
from pymc_potts.kernels.tables import make_table
from pymc_potts.prior.interaction import Interaction

# ``loo`` needs this group, which has the same terms with the neighbours' influence at its mean.
AT_MEAN_NEIGHBOURS = "log_likelihood_at_mean_neighbours"


def compute_log_likelihood(
    idata: Any,
    *,
    model: pm.Model | None = None,
    var_name: str = "z",
    extend_inferencedata: bool = True,
) -> Any:
    """Compute log p(y_i | the neighbours' labels, parameters) for each site, for :func:`loo`.

    The site's own label is summed out. ``pm.compute_log_likelihood`` holds it, which makes
    importance weights unstable.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of ``pm.sample`` or ``pp.sample``. Thin it first if the image is large.
    model : pymc.Model, optional
        By default, the model of the enclosing ``with`` block.
    var_name : str
        The Potts variable.
    extend_inferencedata : bool
        Whether to add the result to ``idata`` as its ``log_likelihood`` group, with one more group
        that :func:`loo` needs.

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
    if any(isinstance(variable.type, XTensorType) for variable in ancestors(model.basic_RVs)):
        raise NotImplementedError("A model with pymc.dims variables has no pointwise likelihood.")
    factors: list[Tensor] = model.logp(observed, sum=False)
    if not any(reads(factor, {prior.value}) for factor in factors):
        raise NotImplementedError(
            f"{observed[0].name} reads {var_name} only through another random variable, so summing "
            "out a label would change nothing. Use pm.compute_log_likelihood."
        )

    dtypes = {variable.name: variable.dtype for variable in model.value_vars}
    arrays = {name: posterior[name].variable for name in dtypes}

    def point_at(index: tuple[int, ...]) -> Point:
        return {name: np.asarray(arrays[name][index].values, dtypes[name]) for name in dtypes}

    first_point = point_at((0, 0))
    likelihood = GeneralLikelihood(factors, prior.value, spec, first_point, options={})
    # Any other factor that reads the labels, such as an atlas in a Potential, is part of the prior.
    others = [rv for rv in model.free_RVs + model.potentials if rv is not prior.rv]
    others = [rv for rv in others if reads(rv, {prior.rv})]
    other_factors = model.logp(others, sum=False) if others else []
    other_terms = GeneralLikelihood(other_factors, prior.value, spec, first_point, options={})
    if likelihood.coupled is not None or other_terms.coupled is not None:
        raise NotImplementedError(
            "A likelihood or a Potential that couples sites has no pointwise log-likelihood."
        )
    parameters, graph = Compiled(prior.parameters, {}), spec.graph
    likelihood.assign_free_terms()
    sites = likelihood.sites_with_data()

    def prior_logs(point: Point) -> tuple[Array, Array]:
        """Give each class's log-probability given the neighbours, and the field's part of it."""
        beta, field, costs = parameters(point.__getitem__)
        field = spec.restricted(field) + other_terms.log_likelihoods(point.__getitem__)
        target = Interaction.of(beta, costs).target(graph, make_table(graph, field))
        return log_conditionals(target, point[var_name].ravel())[sites], field[sites].clip(-1e3)

    draws = list(np.ndindex(labels.shape[:2]))
    mean_chances, mean_field = np.zeros((2, sites.size, spec.n_classes))
    for logits, field in map(prior_logs, map(point_at, draws)):
        mean_chances += np.exp(logits) / len(draws)
        mean_field += field / len(draws)
    with np.errstate(divide="ignore"):
        mean_pull = np.log(mean_chances) - mean_field
    exact, at_mean = np.empty((2, *labels.shape[:2], sites.size))
    for index in draws:
        point = point_at(index)
        logits, field = prior_logs(point)
        # fmax turns NaN into −inf.
        logs = np.fmax(likelihood.log_likelihoods(point.__getitem__)[sites], -np.inf)
        exact[index] = _log_mixture(logits, logs)
        at_mean[index] = _log_mixture(mean_pull + field, logs)
    name = observed[0].name
    log_likelihood = _labelled(exact, labels, sites).to_dataset(name=name)
    if not extend_inferencedata:
        return log_likelihood
    idata["log_likelihood"] = log_likelihood
    idata[AT_MEAN_NEIGHBOURS] = _labelled(at_mean, labels, sites).to_dataset(name=name)
    return idata


def _labelled(terms: Array, labels: xr.DataArray, sites: Array) -> xr.DataArray:
    """Give terms the labels' own axes if every site has data, or else one axis of sites."""
    if terms.size == labels.size:
        return xr.DataArray(terms.reshape(labels.shape), labels.coords, labels.dims)
    coords = {"chain": labels["chain"], "draw": labels["draw"], "observed_site": sites}
    return xr.DataArray(terms, coords, tuple(coords))


def _log_mixture(log_weights: Array, logs: Array) -> Array:
    """Average (sites, K) likelihoods over the classes, with weights that need not sum to 1."""
    return _log_total(log_weights + logs) - _log_total(log_weights)


def _log_total(logs: Array) -> Array:
    """Sum (sites, K) log-weights by site. SciPy's logsumexp is slow over so short an axis."""
    by_class = np.ascontiguousarray(logs.T)
    top = by_class.max(axis=0)
    return top + np.log(np.exp(by_class - top).sum(axis=0))
