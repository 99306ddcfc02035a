"""What the ready-made model learns from a fit, before it is built."""

from dataclasses import replace

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.rivals import FEWEST_SITES
from pymc_potts.data.sparse import SparseData
from pymc_potts.em.adequacy import one_beta_suffices
from pymc_potts.em.auto import BY_LABELS
from pymc_potts.em.estimates import Estimates
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.pipeline import run_plan
from pymc_potts.em.plan import FitPlan
from pymc_potts.em.result import EMFit
from pymc_potts.em.segmentation import Segmentation, segment
from pymc_potts.families.biased import field_estimates
from pymc_potts.families.parameters import Params
from pymc_potts.families.symbolic import NEVER
from pymc_potts.graph.surfaces import smooth_surfaces
from pymc_potts.kernels.states import as_state
from pymc_potts.prior.interaction import Interaction
from pymc_potts.progress import log
from pymc_potts.search.proposals import class_moments
from pymc_potts.search.starts import Features

_APART = 6.0  # standard errors


def check_start(start: EMFit, problem: HiddenPotts) -> None:
    """Refuse a fit of other data as a start."""
    old = start.estimates
    fitted = old.graph.shape, old.n_classes, old.form.n_channels, old.spec.family
    if fitted != (
        problem.graph.shape,
        problem.n_classes,
        problem.data.n_channels,
        problem.spec.family,
    ):
        raise ValueError("start must be a fit of the same sites, classes, channels and emission.")


def first_fit(plan: FitPlan, may_hold: bool) -> EMFit | None:
    """Fit the model. Give None if it is too small to need a start, and has no outliers."""
    is_small, rng = plan.model.data.observed.sum() < FEWEST_SITES, np.random.default_rng(0)
    if is_small or not may_hold:
        plan = replace(plan, may_learn_pairs=False, max_iter=40)
    if is_small:
        plan = replace(plan, may_weigh=False)
    if is_small and not plan.model.traits.needs_first_fit:
        fit = run_plan(replace(plan, may_blur=False), rng)
        return fit if fit.estimates.spec.has_outliers else None
    return run_plan(plan, rng)


def segmentation_of(fit: EMFit) -> Segmentation:
    """Give a first fit's segmentation, with a model whose buffers the fit will not keep."""
    assert fit.segmentation is not None
    return replace(fit.segmentation, model=fit.segmentation.model.without_buffers())


def first_estimates(problem: HiddenPotts, fit: EMFit) -> Params:
    """Give the classes' parameters, with those of any bias field."""
    if (bias := segmentation_of(fit).bias) is None:
        return fit.estimates.params
    surfaces = smooth_surfaces(problem.graph)
    return fit.estimates.params | field_estimates(problem.data, bias.link, bias.effect, surfaces)


def held_tables(segmentation: Segmentation) -> dict[str, Array]:
    """Give the (n_sites, K) logs of kept and other, if there are mixed sites or outliers.

    They are described in ``bayes/recorded.py``.
    """
    model, bias = segmentation.model, segmentation.bias
    if not (model.spec.has_outliers or model.spec.is_blurred):
        return {}
    family = model.family
    family.look_around(as_state(model.graph, segmentation.labels))
    kept, other = family.blend_logs(segmentation.params)
    log_jacobian = bias.log_jacobian if bias else 0.0
    other = np.maximum(other, NEVER) + family.site_constants(slice(None)) + log_jacobian
    return {"log_kept": kept.T, "log_other": other.T}


def tables_under(problem: HiddenPotts, estimates: Estimates) -> dict[str, Array]:
    """Give those tables for other classes than the fit's, such as another image's."""
    spec = estimates.spec
    if not (spec.has_outliers or spec.is_blurred):
        return {}
    model = problem.without_buffers().with_parts(is_blurred=spec.is_blurred)
    segmentation = segment(estimates, model, np.random.default_rng(0))
    model = segmentation.model.with_parts(has_outliers=spec.has_outliers)
    params = spec.used(estimates.all_params)
    return held_tables(replace(segmentation, model=model, params=params))


def without_outliers(problem: HiddenPotts, fit: EMFit | None) -> HiddenPotts:
    """Hide the sites that a fit takes for outliers, which must not set the scale of a prior."""
    if fit is None or not fit.estimates.spec.has_outliers:
        return problem
    sharp = segmentation_of(fit).model.with_parts(is_blurred=False)
    with_outliers, _ = sharp.log_likelihoods(sharp.spec.used(fit.estimates.all_params))
    pure, _ = sharp.classes.log_likelihoods(fit.estimates.params)
    at_labels = np.arange(problem.graph.n_sites), fit.labels_by_site
    is_outlier = with_outliers[at_labels] - pure[at_labels] > np.log(2)
    values = np.where(is_outlier, np.nan, problem.data.values)
    return replace(problem, data=replace(problem.data, values=values, margins=None))


def interaction_to_hold(fit: EMFit, rest: Interaction, fixed: Params) -> Interaction | None:
    """Give the fit's interaction and say so, unless one β can be inferred."""
    if fit.smoothing != BY_LABELS and one_beta_suffices(fit, rest, fixed, np.random.default_rng(0)):
        return None
    held = fit.estimates.interaction
    log.info(
        "An inferred beta would describe this image poorly, so beta is held at fit_em's choice of "
        "%.3g%s; interaction='potts' infers it instead.",
        fit.beta,
        " with its pair costs" if held.costs is not None else "",
    )
    return held


def class_order(problem: HiddenPotts, fit: EMFit) -> Array:
    """Sort a fit's classes. They need not be in order after a start of the user's."""
    return problem.classes.class_order(fit.estimates.params, fit.site_probabilities)


def means_are_apart(fit: EMFit) -> bool:
    """Say whether ordering by the first channel would give each region one name throughout."""
    model = segmentation_of(fit).model
    if not model.traits.has_ordered_means or isinstance(model.data, SparseData):
        return False  # Their features are not the first channel.
    features = Features(model.graph, model.classes.features())
    sizes, means, variances = class_moments(features, fit.labels_by_site, fit.n_classes)
    order = np.argsort(means[:, 0])
    errors = (variances[:, 0] / sizes.clip(1))[order]
    return bool((np.diff(means[order, 0]) > _APART * np.sqrt(errors[1:] + errors[:-1])).all())
