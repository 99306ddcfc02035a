"""The stages of a fit: find the mode, choose the smoothing, and converge."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.em.auto import CHOSEN, ESTIMATED, HELD, Candidate, choose
from pymc_potts.em.bias.stages import first_bias, improved_bias
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.explore import Exploration, Explorer, Patches, explore
from pymc_potts.em.loop import METHODS, Settings, run_em
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.outliers import has_far_values, has_heavy_tails, sample_with_extremes
from pymc_potts.em.plan import FitPlan
from pymc_potts.em.report import FinishedRun, make_fit
from pymc_potts.em.result import EMFit
from pymc_potts.em.start import class_shares, estimate_from, labels_from, name_clusters
from pymc_potts.em.training import can_teach, choose_by_labels, taught, with_likeliest_data_weight
from pymc_potts.families.parameters import Params, dims_of, reordered, without
from pymc_potts.graph.surfaces import smooth_surfaces
from pymc_potts.prior.interaction import Interaction
from pymc_potts.progress import progress, silenced
from pymc_potts.search.matching import match_clusters, sum_by_cluster
from pymc_potts.search.modes import Mode
from pymc_potts.search.noise_range import noise_range
from pymc_potts.search.starts import Features, single_start

_BIAS_ROUNDS = 2
# Iterations, since classes that the data do not tell apart may never settle.
_MOST_UNSUPPORTED = 100


@dataclass(frozen=True)
class _FirstGuess:
    """A segmentation that the search or the user has proposed."""

    model: HiddenPotts
    params: Params
    labels: Array | None = None  # of the whole model, if there are any yet
    exploration: Exploration | None = None
    mode: Mode | None = None
    indistinct: tuple[tuple[int, int], ...] = ()


def run_plan(plan: FitPlan, rng: np.random.Generator) -> EMFit:
    """Fit a checked plan."""
    if plan.model.traits.field_link is None:
        return _fit_corrected(plan, rng)
    started, model = time.perf_counter(), plan.model.with_labels(None)
    surfaces = smooth_surfaces(model.graph)
    bias = first_bias(model, surfaces, plan.start_labels, rng)
    fit = _fit_corrected(plan.corrected(bias), rng)
    for _ in range(_BIAS_ROUNDS):
        # The best mode may differ from the one that the field was found in.
        estimates, labels = fit.estimates, fit.labels_by_site
        params = replace(estimates.spec, is_blurred=False).used(estimates.all_params)
        better = improved_bias(model, surfaces, bias, params, estimates.interaction, labels, rng)
        if better is None:
            break
        bias, fit = better, _fit_corrected(plan.corrected(better), rng)
    return replace(fit, run=replace(fit.run, seconds=time.perf_counter() - started))


def _fit_corrected(plan: FitPlan, rng: np.random.Generator) -> EMFit:
    """Fit data that have no bias field, or no longer have one."""
    started = time.perf_counter()
    with silenced(not plan.progressbar), progress(f"Fitting {plan.method}") as report:
        report("finding a start")
        may_weigh = plan.may_weigh and plan.model.graph.n_edges > 0
        if may_weigh and can_teach(plan.model):
            start = choose_by_labels(replace(plan, model=_with_any_outliers(plan)), rng)
            if start is not None:
                return _converge(plan, start, {}, [], rng, started, report)
        if may_weigh and np.any(plan.coordinates.rest.beta) and not plan.model.classes.parameters:
            plan = replace(plan, model=with_likeliest_data_weight(plan, rng))
        best, *rivals = _first_guesses(plan, rng)
        fit = _finish(plan, best, rng, started, report)
    if not rivals or best.indistinct:
        return fit
    note = f"{len(rivals)} different segmentation(s) scored about as well; see fit.alternatives."
    plan = replace(plan, model=plan.model.without_buffers())
    finishers = tuple(
        partial(_finish, plan, replace(rival, model=rival.model.without_buffers()), seed)
        for rival, seed in zip(rivals, rng.spawn(len(rivals)), strict=True)
    )
    return replace(
        fit, estimates=replace(fit.estimates, notes=(*fit.notes, note)), rivals=finishers
    )


def _with_any_outliers(plan: FitPlan) -> HiddenPotts:
    """Allow for outliers if some values are far from the classes that the known labels teach."""
    model, fixed = plan.model.allowing_outliers(), plan.given.fixed
    if not model.spec.has_outliers:
        return model
    params = taught(model, cast(Array, model.data.known_labels), fixed)
    return model.with_parts(has_outliers=has_far_values(model, params, fixed))


def _first_guesses(plan: FitPlan, rng: np.random.Generator) -> list[_FirstGuess]:
    """Start where the user says, or else from the best mode and from each of its rivals."""
    model = plan.model.allowing_outliers()
    has_start = plan.start_labels is not None or bool(plan.given.distinct)
    has_start = has_start or can_teach(model) or not model.classes.parameters
    may_search = plan.search or plan.n_init > 1 or plan.method == "auto"
    if has_start or not (may_search or model.data.known_labels is not None):
        return [_without_search(plan, model, rng)]
    exploration = explore(
        model.with_labels(None), plan.given.fixed, rng, plan.search, plan.n_init, plan.n_jobs
    )
    explorer, guesses = exploration.explorer, []
    for mode in exploration.modes:
        mode = _with_users_names(mode, explorer, plan, rng)
        indistinct = tuple(explorer.indistinct(mode))
        guesses.append(_FirstGuess(model, mode.params, None, exploration, mode, indistinct))
    return guesses


def _with_users_names(
    mode: Mode, explorer: Explorer, plan: FitPlan, rng: np.random.Generator
) -> Mode:
    """Rename a mode's classes to suit known labels or costs, and sort them where that ties."""
    model, coordinates, costs = explorer.model, explorer.coordinates, plan.coordinates.rest.costs
    known = plan.model.data.known_labels
    if model.classes.names_classes or (known is None and (costs is None or model.field.any())):
        return mode
    one_hot = mode.labels == np.arange(model.n_classes)[:, None]
    ranks = np.argsort(model.family.class_order(mode.params, one_hot))
    if known is None:
        new_class = name_clusters(model, ranks[mode.labels], costs=costs)[ranks]
    else:
        whole = replace(explorer, model=plan.model.with_labels(None).allowing_outliers())
        new_class = _classes_of_known_sites(whole.labels_at(mode, rng), known, ranks)
    old_class = np.argsort(new_class)
    matrix = coordinates.interaction(mode.theta).cost_matrix(model.n_classes)
    return mode._replace(
        labels=new_class[mode.labels],
        params=reordered(mode.params, dims_of(model.family.parameters), old_class),
        theta=coordinates.read(Interaction(1.0, costs=matrix[np.ix_(old_class, old_class)])),
        weights=mode.weights[old_class],
    )


def _classes_of_known_sites(clusters: Array, known: Array, ranks: Array) -> Array:
    """Give each known class the cluster that holds its sites, and the others the rest in order."""
    is_known = known >= 0
    counts = sum_by_cluster(clusters[is_known], np.eye(ranks.size)[known[is_known]])
    new_class = match_clusters(counts / counts.sum(axis=0).clip(1))
    spare = np.flatnonzero(~np.isin(new_class, known[is_known]))
    new_class[spare[np.argsort(ranks[spare])]] = np.sort(new_class[spare])
    return new_class


def _without_search(plan: FitPlan, model: HiddenPotts, rng: np.random.Generator) -> _FirstGuess:
    interaction, known = plan.coordinates.rest, model.data.known_labels
    if plan.start_labels is not None:
        labels, params = plan.start_labels, _first_params(model, plan.start_labels)
    elif known is not None and can_teach(model):
        labels, params = known, taught(model, known, plan.given.fixed)
    elif not model.classes.parameters:
        labels, params = np.full(model.graph.n_sites, -1), {}
    else:
        labels = single_start(Features(model.graph, model.family.features()), model.n_classes, rng)
        labels = name_clusters(model, labels, plan.given, interaction.costs)[labels]
        params = _first_params(model, labels)
    params |= plan.given.start
    if labels.min() < 0:
        labels = np.where(labels < 0, labels_from(model, params, interaction, rng), labels)
    if plan.method != "auto":
        return _FirstGuess(model, params, labels)
    explorer = Patches(model.with_labels(None), plan.given.fixed, rng).explorer()
    mode = explorer.run(labels if explorer.sites is None else labels[explorer.sites], rng, params)
    exploration = Exploration(explorer, [mode], noise_range(explorer.features, mode.labels))
    return _FirstGuess(model, params, labels, exploration, mode)


def _first_params(model: HiddenPotts, labels: Array) -> Params:
    """Fit the emission to labels. Every site allows for outliers only if a sample has some."""
    if not model.spec.has_outliers:
        return estimate_from(model, labels)
    sample, sites = sample_with_extremes(model)
    params = estimate_from(sample, labels[sites])
    if has_far_values(model, params, {}):
        return estimate_from(model, labels)
    return params | estimate_from(model.with_parts(has_outliers=False), labels)


def _finish(
    plan: FitPlan,
    guess: _FirstGuess,
    rng: np.random.Generator,
    started: float | None = None,
    report: Callable[[str], None] = lambda _: None,
) -> EMFit:
    """Choose the model, and run the method on all of its sites."""
    started = started or time.perf_counter()
    report("choosing the smoothing")
    start, spare_params = _final_start(plan, guess, rng)
    indistinct = list(guess.indistinct) if plan.method == "auto" else []
    return _converge(plan, start, spare_params, indistinct, rng, started, report)


def _converge(
    plan: FitPlan,
    start: Candidate,
    spare_params: Params,
    indistinct: list[tuple[int, int]],
    rng: np.random.Generator,
    started: float,
    report: Callable[[str], None],
) -> EMFit:
    """Do the final run, and gather its results."""
    model, smoothing, estimate, given = start.model, start.smoothing, start.estimate, plan.given
    if plan.method == "independent":
        shares = class_shares(start.labels, model.n_classes)
        estimate = estimate._replace(weights=shares if given.weights is None else given.weights)

    settings = Settings(
        method=METHODS[plan.method],
        coordinates=start.coordinates,
        learns_interaction=smoothing == ESTIMATED,
        fixed=given.fixed,
        max_iter=min(plan.max_iter, _MOST_UNSUPPORTED) if indistinct else plan.max_iter,
        tol=plan.tol,
        holds_weights=given.holds_weights,
    )
    outcome = run_em(model, settings, start.labels, estimate, rng, report)
    largest = np.abs(outcome.estimate.theta).max(initial=0)
    if (
        plan.method == "auto"
        and smoothing == ESTIMATED
        and largest > 0.99 * start.coordinates.largest
    ):
        smoothing = CHOSEN  # It stopped at the most that held-out sites allowed.
    run = FinishedRun(model, settings, outcome, smoothing, indistinct, spare_params, started)
    return make_fit(plan, run, rng)


def _final_start(
    plan: FitPlan, guess: _FirstGuess, rng: np.random.Generator
) -> tuple[Candidate, Params]:
    """Give the whole model with only the parts that it needs, and the parameters of the others."""
    model, labels, exploration, fixed = (
        guess.model,
        guess.labels,
        guess.exploration,
        plan.given.fixed,
    )
    coordinates, smoothing = plan.coordinates, ESTIMATED if plan.learns_interaction else HELD
    params, theta = guess.params | plan.given.start, coordinates.read(coordinates.rest)
    interaction, has_heavy = coordinates.rest, False
    if exploration and (mode := guess.mode):
        explorer = exploration.explorer
        part = Candidate.at(explorer, mode)
        if plan.method == "auto":
            part = choose(plan, exploration, mode, rng)
            model = model.with_parts(is_blurred=part.model.spec.is_blurred)
            coordinates, smoothing = replace(part.coordinates, graph=model.graph), part.smoothing
            params, theta = part.estimate.params, part.estimate.theta
        interaction = part.coordinates.interaction(part.estimate.theta)
        if explorer.sites is None and model.data.known_labels is None:
            labels = part.labels
        has_heavy = model.spec.has_outliers and has_heavy_tails(
            part.model, part.estimate.params, fixed, interaction, part.labels
        )
    if model.spec.has_outliers and not has_heavy:
        model = model.with_parts(has_outliers=has_far_values(model, params, fixed))
    used = model.spec.used(params)
    if labels is None:
        labels = labels_from(model, used, interaction, rng)
    start = Candidate(model, coordinates, Estimate(used, theta), labels, smoothing)
    return start, without(params, *used)
