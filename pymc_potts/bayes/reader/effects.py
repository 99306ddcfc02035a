"""Find a normal effect that has one value for each site, which no other site reads."""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.reader.factors import simplified
from pymc_potts.bayes.reader.roles import Prior
from pymc_potts.bayes.reader.tags import FREE, Coupled, site_tags
from pymc_potts.bayes.symbolic import Point, name_of, reads


class SiteEffect(NamedTuple):
    """A variable whose value at a site shares its terms of the density only with that label."""

    value: Tensor
    moments: list[Tensor]  # the mean and the standard deviation of its own prior, at each site
    terms: list[Tensor]  # all that read the effect or the labels, but for the labels' prior
    sites: list[Array]  # of each element of each term, or FREE


def normals_by_site(model: pm.Model, prior: Prior, point: Point) -> list[Tensor]:
    """List the untransformed normal variables with as many values as there are hidden labels."""
    return [
        rv
        for rv in model.free_RVs
        if prior.rv in model.free_RVs
        and type(rv.owner.op) is pm.Normal.rv_type
        and model.rvs_to_transforms[rv] is None
        and point[name_of(rv)].size == prior.spec.graph.n_sites
    ]


def first_site_effect(
    model: pm.Model, rvs: list[Tensor], prior: Prior, factors: dict[Tensor, Tensor], point: Point
) -> SiteEffect | None:
    """Describe the first of some normal variables that is an effect of single sites."""
    effects = (_as_site_effect(model, rv, prior, factors, point) for rv in rvs)
    return next(filter(None, effects), None)


def _as_site_effect(
    model: pm.Model, rv: Tensor, prior: Prior, factors: dict[Tensor, Tensor], point: Point
) -> SiteEffect | None:
    z, value = prior.value, model.rvs_to_values[rv]
    likelihoods = [factor for other, factor in factors.items() if other is not prior.rv]
    meets_labels = any(reads(factor, {z}) and reads(factor, {value}) for factor in likelihoods)
    if not meets_labels or any(reads(parameter, {value}) for parameter in prior.parameters):
        return None
    terms = [factor for factor in likelihoods if reads(factor, {z, value})]
    conditions: list[Tensor] = []
    for variable in z, value:
        terms = simplified(terms, variable, conditions)
    terms += [pt.switch(check, 0.0, -np.inf) for check in conditions if reads(check, {z, value})]
    sites = []
    tags = site_tags(terms, z, point), site_tags(terms, value, point)
    for of_label, of_effect in zip(*tags, strict=True):
        if isinstance(of_label, Coupled) or isinstance(of_effect, Coupled):
            return None
        if ((of_label != of_effect) & (of_label != FREE) & (of_effect != FREE)).any():
            return None
        sites.append(np.asarray(np.maximum(of_label, of_effect)))
    parameters = model.replace_rvs_by_values(list(rv.owner.op.dist_params(rv.owner)))
    moments = [parameter + np.zeros(point[name_of(value)].shape) for parameter in parameters]
    return SiteEffect(value, moments, terms, sites)
