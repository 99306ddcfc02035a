"""The stages of a fit: find the mode, choose the smoothing, and converge."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.em.auto import CHOSEN, ESTIMATED, HELD, Candidate, choose
from pymc_potts.em.bias import first_bias, improved_bias
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.explore import Exploration, Explorer, Patches, explore
from pymc_potts.em.loop import METHODS, Settings, run_em
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.outliers import has_far_values, has_heavy_tails, sample_with_extremes
from pymc_potts.em.report import Findings, make_fit
from pymc_potts.em.request import Request
from pymc_potts.em.result import EMFit
from pymc_potts.em.start import (
    Known,
    estimate_from,
    labels_from,
    name_classes,
    read_known,
    with_weights,
)
from pymc_potts.families.base import Params
from pymc_potts.graph.surfaces import smooth_surfaces
from pymc_potts.prior.interaction import Interaction
from pymc_potts.progress import progress
from pymc_potts.search.modes import Mode
from pymc_potts.search.noise_range import noise_range
from pymc_potts.search.starts import Features, single_start

_BIAS_ROUNDS = 2
_MOST_UNSUPPORTED = (
    100  # iterations, since classes that the data do not tell apart may never settle
)


@dataclass(frozen=True)
class _Beginning:
    """Where the final run starts."""

    model: HiddenPotts
    known: Known
    params: Params
    labels: Array | None = None  # of the whole model, if there are any yet
    exploration: Exploration | None = None
    mode: Mode | None = None
    indistinct: tuple[tuple[int, int], ...] = ()
    is_named: bool = False  # whether the user's input tells the classes apart


def fit(request: Request, rng: np.random.Generator) -> EMFit:
    """Fit a checked request."""
    if request.model.bias is None:
        return _fit_unbiased(request, rng)
    started, model = time.perf_counter(), request.model
    surfaces = smooth_surfaces(model.graph)
    field = first_bias(model, surfaces, request.start_labels, rng)
    result = _fit_unbiased(replace(request, model=field.corrected(model)), rng)
    for _ in range(_BIAS_ROUNDS):
        # The best mode may differ from the one that the field was found in.
        params = result.model.with_parts(is_blurred=False).used(result.all_params)
        better = improved_bias(
            model, surfaces, field, params, result.interaction, result.labels_by_site, rng
        )
        if better is None:
            break
        field, result = better, _fit_unbiased(replace(request, model=better.corrected(model)), rng)
    n_parameters = result.n_parameters + field.n_parameters
    return replace(
        result, bias_field=field, n_parameters=n_parameters, seconds=time.perf_counter() - started
    )


def _fit_unbiased(request: Request, rng: np.random.Generator) -> EMFit:
    started = time.perf_counter()
    with progress(f"Fitting {request.method}", request.progressbar) as report:
        report("finding a start")
        first, *rivals = _begin(request, request.model.allowing_outliers(), rng)
        result = _finish(request, first, rng, started, report)
    if not rivals or first.indistinct:
        return result
    note = f"{len(rivals)} different segmentation(s) scored about as well; see fit.alternatives."
    finishers = tuple(
        partial(_finish, request, replace(each, model=each.model.without_buffers()), seed)
        for each, seed in zip(rivals, rng.spawn(len(rivals)), strict=True)
    )
    return replace(result, notes=(*result.notes, note), rivals=finishers)


def _begin(request: Request, model: HiddenPotts, rng: np.random.Generator) -> list[_Beginning]:
    """Start where the user says, or else from the best mode and from each of its rivals."""
    known = read_known(request, model)
    is_given = request.start_labels is not None or bool(set(known.distinct) - {"weights"})
    if is_given or not (request.search or request.n_init > 1 or request.method == "auto"):
        return [_without_search(request, model, known, rng)]
    exploration = explore(model, known, rng, request.search, request.n_init, request.n_jobs)
    explorer = exploration.explorer
    return [
        _Beginning(
            model,
            known,
            mode.params,
            exploration=exploration,
            mode=mode,
            indistinct=tuple(explorer.indistinct(mode)),
            is_named=bool(model.field.any()),
        )
        for mode in (_by_costs(request, explorer, mode) for mode in exploration.modes)
    ]


def _by_costs(request: Request, explorer: Explorer, mode: Mode) -> Mode:
    """Rename a mode's classes to suit the user's costs, keeping them in order where that ties."""
    model, costs = explorer.model, request.coordinates.rest.costs
    if costs is None or model.field.any():
        return mode
    one_hot = mode.labels == np.arange(model.n_classes)[:, None]
    ranks = np.argsort(model.family.class_order(mode.params, one_hot))
    classes = name_classes(model, ranks[mode.labels], Known({}, {}), costs)
    assert classes is not None
    old = np.argsort(classes[ranks])
    matrix = explorer.coordinates.interaction(mode.theta).cost_matrix(model.n_classes)[
        np.ix_(old, old)
    ]
    theta = explorer.coordinates.read(Interaction(1.0, None, matrix))
    return Mode(
        mode.scores,
        classes[ranks][mode.labels],
        model.family.reordered(mode.params, old),
        theta,
        mode.weights[old],
    )


def _without_search(
    request: Request, model: HiddenPotts, known: Known, rng: np.random.Generator
) -> _Beginning:
    labels, classes = request.start_labels, None
    if labels is None:
        labels = single_start(Features(model.graph, model.family.features()), model.n_classes, rng)
        classes = name_classes(model, labels, known, request.coordinates.rest.costs)
        labels = labels if classes is None else classes[labels]
    params = _first_params(model, labels)
    params |= {name: value for name, value in known.given.items() if name in params}
    if labels.min() < 0:
        labels = np.where(
            labels < 0, labels_from(model, params, request.coordinates.rest, rng), labels
        )
    beginning = _Beginning(
        model,
        known,
        params,
        labels,
        is_named=classes is not None or request.start_labels is not None,
    )
    if request.method != "auto":
        return beginning
    explorer = Patches(model, known, rng).explorer()
    mode = explorer.run(labels if explorer.sites is None else labels[explorer.sites], rng, params)
    exploration = Exploration(explorer, [mode], noise_range(explorer.features, mode.labels))
    return replace(beginning, exploration=exploration, mode=mode)


def _first_params(model: HiddenPotts, labels: Array) -> Params:
    """Fit the emission to labels. Every site allows for outliers only if a sample has some."""
    if not model.has_outliers:
        return estimate_from(model, labels)
    sample, sites = sample_with_extremes(model)
    params = estimate_from(sample, labels[sites])
    if has_far_values(model, params, {}):
        return estimate_from(model, labels)
    return params | estimate_from(model.with_parts(has_outliers=False), labels)


def _finish(
    request: Request,
    beginning: _Beginning,
    rng: np.random.Generator,
    started: float | None = None,
    report: Callable[[str], None] = lambda _: None,
) -> EMFit:
    """Choose the model, and run the method on all of its sites."""
    started, known = started or time.perf_counter(), beginning.known
    report("choosing the smoothing")
    start, spare = _final_start(request, beginning, rng)
    model, smoothing, estimate = start.model, start.smoothing, start.estimate
    if request.method == "independent":
        params = with_weights(estimate.params, start.labels, model.n_classes) | known.given
        estimate = estimate._replace(params=params)
    is_auto = request.method == "auto"
    indistinct = list(beginning.indistinct) if is_auto else []
    settings = Settings(
        method=METHODS[request.method],
        coordinates=start.coordinates,
        learns_interaction=smoothing == ESTIMATED,
        fixed=known.fixed,
        max_iter=min(request.max_iter, _MOST_UNSUPPORTED) if indistinct else request.max_iter,
        tol=request.tol,
    )
    outcome = run_em(model, settings, start.labels, estimate, rng, report)
    largest = np.abs(outcome.estimate.theta).max(initial=0)
    if is_auto and smoothing == ESTIMATED and largest > 0.99 * start.coordinates.largest:
        smoothing = CHOSEN  # it stopped at the most that held-out sites allowed
    has_costs = request.coordinates.rest.costs is not None
    findings = Findings(
        learns_interaction=request.learns_interaction,
        smoothing=smoothing,
        is_identified=beginning.is_named or bool(known.distinct) or has_costs,
        indistinct=indistinct,
        started=started,
        spare=spare,
    )
    return make_fit(request.method, model, settings, outcome, findings, rng)


def _final_start(
    request: Request, beginning: _Beginning, rng: np.random.Generator
) -> tuple[Candidate, Params]:
    """Give the whole model with only the parts that it needs, and the parameters of the others."""
    model, labels, exploration = beginning.model, beginning.labels, beginning.exploration
    coordinates, smoothing = request.coordinates, ESTIMATED if request.learns_interaction else HELD
    params, theta = beginning.params | beginning.known.given, coordinates.read(coordinates.rest)
    fixed, interaction, has_outliers = beginning.known.fixed, coordinates.rest, False
    if exploration and (mode := beginning.mode):
        explorer, estimate = exploration.explorer, Estimate(mode.params, mode.theta)
        part = Candidate(explorer.model, explorer.coordinates, estimate, mode.labels)
        if request.method == "auto":
            part = choose(request, exploration, mode, rng)
            model = model.with_parts(is_blurred=part.model.is_blurred)
            coordinates, smoothing = replace(part.coordinates, graph=model.graph), part.smoothing
            params, theta = part.estimate
        interaction = part.coordinates.interaction(part.estimate.theta)
        labels = part.labels if explorer.sites is None else labels
        has_outliers = model.has_outliers and has_heavy_tails(
            part.model, part.estimate.params, fixed, interaction, part.labels
        )
    if model.has_outliers and not has_outliers:
        model = model.with_parts(has_outliers=has_far_values(model, params, fixed))
    used = model.used(params)
    if labels is None:
        labels = labels_from(model, used, interaction, rng)
    spare = {name: value for name, value in params.items() if name not in used}
    return Candidate(model, coordinates, Estimate(used, theta), labels, smoothing), spare
