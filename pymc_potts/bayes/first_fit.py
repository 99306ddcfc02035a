"""What the ready-made model learns from a fit, before it is built."""

from dataclasses import replace
from typing import Any

import numpy as np

from pymc_potts.bayes.recorded import held_tables
from pymc_potts.checks import Array
from pymc_potts.data.sparse import SparseData
from pymc_potts.em import pipeline
from pymc_potts.em.adequacy import one_beta_suffices
from pymc_potts.em.arguments import read_request
from pymc_potts.em.bias_field import with_correction
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.result import EMFit
from pymc_potts.families.base import Params
from pymc_potts.families.mixture import Mixture
from pymc_potts.prior.interaction import Interaction
from pymc_potts.progress import log
from pymc_potts.search.matching import match_clusters
from pymc_potts.search.proposals import class_moments
from pymc_potts.search.starts import Features

FEWEST_SITES = 200  # with data, below which a chain crosses between modes by itself
_APART = 6.0  # standard errors


def first_fit(
    problem: HiddenPotts, start: EMFit | None, may_hold: bool, **options: Any
) -> EMFit | None:
    """Fit the model. Give None if it is too small to need a start, and has no outliers."""
    if start is not None:
        shapes = [
            (each.graph.shape, each.n_classes, each.data.n_channels, each.emission)
            for each in (start.model, problem)
        ]
        if shapes[0] != shapes[1]:
            raise ValueError(
                "start must be a fit of the same sites, classes, channels and emission."
            )
    request = read_request(problem, start=start, **options)
    is_small = problem.data.observed.sum() < FEWEST_SITES
    if is_small or not may_hold:
        request = replace(request, may_learn_pairs=False, max_iter=40)
    if is_small and not (problem.bias or isinstance(problem.classes, Mixture)):
        fit = pipeline.fit(replace(request, may_blur=False), np.random.default_rng(0))
        return fit if fit.model.has_outliers else None
    return pipeline.fit(request, np.random.default_rng(0))


def fitted_tables(problem: HiddenPotts, fit: EMFit | None) -> dict[str, Array]:
    """Give what the ready-made model holds of a fit's mixed sites and outliers, if it has any."""
    if fit is None or not (fit.model.has_outliers or fit.model.is_blurred):
        return {}
    field = fit.bias_field
    jacobian = with_correction(problem, field.kind, field.effect)[1] if field else 0.0
    return held_tables(fit.model.without_buffers(), fit.all_params, fit.labels_by_site, jacobian)


def without_outliers(problem: HiddenPotts, fit: EMFit | None) -> HiddenPotts:
    """Hide the sites that a fit takes for outliers, which must not set the scale of a prior."""
    if fit is None or not fit.model.has_outliers:
        return problem
    sharp = fit.model.without_buffers().with_parts(is_blurred=False)
    at_labels = np.arange(problem.graph.n_sites), fit.labels_by_site
    mixed, _ = sharp.log_likelihoods(sharp.used(fit.all_params))
    pure, _ = sharp.classes.log_likelihoods(fit.params)
    values = np.where(mixed[at_labels] - pure[at_labels] > np.log(2), np.nan, problem.data.values)
    return replace(problem, data=replace(problem.data, values=values, margins=None))


def tables_under(problem: HiddenPotts, fit: EMFit, params: Params) -> dict[str, Array]:
    """Give those tables for other classes than the fit's, such as another image's."""
    params = fit.params | {name: params[name] for name in params.keys() & fit.params.keys()}
    model = replace(problem, is_blurred=fit.model.is_blurred)
    labeller = replace(fit, params=params).labeller
    model, probabilities, field = labeller.apply(model, np.random.default_rng(0))
    model = model.with_parts(has_outliers=fit.model.has_outliers)
    labels = probabilities.argmax(axis=0)
    return fitted_tables(
        problem, replace(fit, params=params, model=model, labels_by_site=labels, bias_field=field)
    )


def interaction_to_hold(fit: EMFit, rest: Interaction, fixed: Params) -> Interaction | None:
    """Give the fit's interaction and say so, unless one β can be inferred."""
    if one_beta_suffices(fit, rest, fixed, np.random.default_rng(0)):
        return None
    held = fit.interaction
    log.info(
        "An inferred beta would describe this image poorly, so beta is held at fit_em's choice of "
        "%.3g%s; interaction='potts' infers it instead.",
        fit.beta, " with its pair costs" if held.costs is not None else "",
    )  # fmt: skip
    return held


def is_in_order(fit: EMFit) -> bool:
    """Say whether a fit's classes are sorted, as they need not be after a start of the user's."""
    order = fit.model.without_buffers().classes.class_order(fit.params, fit.site_probabilities)
    return np.array_equal(order, np.arange(fit.n_classes))


def means_are_apart(fit: EMFit) -> bool:
    """Say whether ordering by the first channel would give each region one name throughout."""
    model = fit.model.without_buffers()
    if model.n_components or model.emission == "categorical" or isinstance(model.data, SparseData):
        return False  # their features are not the first channel
    features = Features(model.graph, model.classes.features())
    sizes, means, variances = class_moments(features, fit.labels_by_site, fit.n_classes)
    order = np.argsort(means[:, 0])
    errors = (variances[:, 0] / sizes.clip(1))[order]
    return bool((np.diff(means[order, 0]) > _APART * np.sqrt(errors[1:] + errors[:-1])).all())


def segmentations(fit: EMFit, is_ordered: bool) -> list[Array]:
    """Give the fit's labels, and each rival's unless the fit's boundaries are to be held."""
    rivals = [] if fit.model.is_blurred else [finish() for finish in fit.rivals]
    if is_ordered:
        return [each.labels_by_site for each in [fit, *rivals]]
    names = (match_clusters(each.site_probabilities @ fit.site_probabilities.T) for each in rivals)
    return [
        fit.labels_by_site,
        *(new[each.labels_by_site] for new, each in zip(names, rivals, strict=True)),
    ]
