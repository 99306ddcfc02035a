"""What the ready-made model learns from a fit, before it is built."""

from dataclasses import replace
from typing import Any

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.data.sparse import SparseData
from pymc_potts.em import pipeline
from pymc_potts.em.adequacy import one_beta_suffices
from pymc_potts.em.arguments import read_request
from pymc_potts.em.auto import FEWEST_SITES
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.result import EMFit
from pymc_potts.em.screening import find_outliers
from pymc_potts.families.base import Params
from pymc_potts.families.mixture import Mixture
from pymc_potts.prior.interaction import Interaction
from pymc_potts.progress import log
from pymc_potts.search.matching import match_clusters
from pymc_potts.search.proposals import class_moments
from pymc_potts.search.starts import Features

_APART = 6.0  # standard errors


def first_fit(
    problem: HiddenPotts, start: EMFit | None, may_hold: bool, **options: Any
) -> EMFit | None:
    """Fit the model, unless it is too small to need a start, or to choose anything by."""
    if start is not None:
        shapes = [
            (each.graph.shape, each.n_classes, each.data.n_channels, each.emission)
            for each in (start.model, problem)
        ]
        if shapes[0] != shapes[1]:
            raise ValueError(
                "start must be a fit of the same sites, classes, channels and emission."
            )
    needs_a_start = problem.bias or isinstance(problem.family, Mixture)
    if problem.data.observed.sum() < FEWEST_SITES and not (
        needs_a_start or find_outliers(problem).size
    ):
        return None
    request = read_request(problem, start=start, **options)
    if not may_hold:
        request = replace(request, may_learn_pairs=False, max_iter=40)
    return pipeline.fit(request, np.random.default_rng(0))


def without_outliers(problem: HiddenPotts, fit: EMFit) -> HiddenPotts:
    """Treat as missing what a fit did."""
    screened = problem.without(np.flatnonzero(problem.data.observed & ~fit.model.data.observed))
    return replace(screened, data=replace(screened.data, notes=fit.model.data.notes))


def interaction_to_hold(fit: EMFit, rest: Interaction, fixed: Params) -> Interaction | None:
    """Give the fit's interaction and say so, unless one β can be inferred.

    A fit may choose one strength to estimate the emission and another to label the sites. A
    posterior does both at once, so it takes their mean.
    """
    if one_beta_suffices(fit, rest, fixed, np.random.default_rng(0)):
        return None
    beta, costs = (fit.history["beta"][-1] + fit.beta) / 2, fit.costs
    if "costs" in fit.history:
        costs = (fit.history["beta"][-1] * fit.history["costs"][-1] + fit.beta * costs) / (2 * beta)
    held = Interaction.of(beta, costs)
    log.info(
        "An inferred beta would describe this image poorly, so beta is held at fit_em's choice of "
        "%.3g%s; interaction='potts' infers it instead.",
        beta, " with its pair costs" if held.costs is not None else "",
    )  # fmt: skip
    return held


def means_are_apart(fit: EMFit) -> bool:
    """Say whether ordering by the first channel would give each region one name throughout."""
    model = fit.model.without_buffers()
    if model.n_components or model.emission == "categorical" or isinstance(model.data, SparseData):
        return False  # their features are not the first channel
    features = Features(model.graph, model.family.features())
    sizes, means, variances = class_moments(features, fit.labels_by_site, fit.n_classes)
    order = np.argsort(means[:, 0])
    errors = (variances[:, 0] / sizes.clip(1))[order]
    return bool((np.diff(means[order, 0]) > _APART * np.sqrt(errors[1:] + errors[:-1])).all())


def segmentations(fit: EMFit, is_ordered: bool) -> list[Array]:
    """Give the fit's labels, and those of each close rival."""
    rivals = [each.finish() for each in fit.rivals if each.deserves_a_chain]
    if is_ordered:
        return [each.labels_by_site for each in [fit, *rivals]]
    names = (match_clusters(each.site_probabilities @ fit.site_probabilities.T) for each in rivals)
    return [
        fit.labels_by_site,
        *(new[each.labels_by_site] for new, each in zip(names, rivals, strict=True)),
    ]
