"""The stages of a fit: set outliers aside, find the mode, choose the smoothing, and converge."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.em.auto import Choice, choose_interaction
from pymc_potts.em.bias import first_bias, improved_bias
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.explore import Explorer, Patches, explore
from pymc_potts.em.loop import METHODS, Settings, run_em
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.report import Findings, make_fit
from pymc_potts.em.request import Request
from pymc_potts.em.result import EMFit, Rival
from pymc_potts.em.screening import find_outliers, without_unexplained
from pymc_potts.em.start import (
    Known,
    estimate_from,
    labels_from,
    name_classes,
    read_known,
    with_weights,
)
from pymc_potts.families.base import Params
from pymc_potts.graph import Graph
from pymc_potts.graph.surfaces import smooth_surfaces
from pymc_potts.prior.coordinates import Coordinates
from pymc_potts.prior.interaction import Interaction
from pymc_potts.progress import progress
from pymc_potts.search.modes import Mode
from pymc_potts.search.starts import Features, single_start

_SETTLING = 32  # sweeps
_BIAS_ROUNDS = 2
_BRIEF = 20  # iterations


@dataclass(frozen=True)
class _Beginning:
    """Where the final run starts."""

    model: HiddenPotts
    known: Known
    params: Params
    labels: Array | None = None  # of the whole model, if there are any yet
    explorer: Explorer | None = None
    mode: Mode | None = None
    indistinct: tuple[tuple[int, int], ...] = ()
    is_named: bool = False  # whether the user's input tells the classes apart
    deserves_a_chain: bool = True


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
        better = improved_bias(
            model, surfaces, field, result.params, result.interaction, result.labels_by_site, rng
        )
        if better is None:
            break
        field, result = better, _fit_unbiased(replace(request, model=better.corrected(model)), rng)
    n_parameters = result.n_parameters + field.n_parameters
    return replace(
        result, bias_field=field, n_parameters=n_parameters, seconds=time.perf_counter() - started
    )


def _fit_unbiased(request: Request, rng: np.random.Generator) -> EMFit:
    started, model = time.perf_counter(), request.model
    with progress(f"Fitting {request.method}", request.progressbar) as report:
        report("finding a start")
        outliers = find_outliers(model)
        first, *others = _begin(request, model.without(outliers), rng)
        if outliers.size and first.indistinct:  # a spare class may have been meant for them
            with_outliers = _begin(request, model, rng)
            if not with_outliers[0].indistinct:
                (first, *others), outliers = with_outliers, outliers[:0]
        model = without_unexplained(model, outliers, first.params)
        result = _finish(request, replace(first, model=model), rng, started, report)
    rivals = (
        ()
        if first.indistinct
        else tuple(replace(each, model=model.without_buffers()) for each in others)
    )
    if not rivals:
        return result
    note = f"{len(rivals)} different segmentation(s) scored about as well; see fit.alternatives."
    finishers = tuple(
        Rival(partial(_finish, request, each, seed), each.deserves_a_chain)
        for each, seed in zip(rivals, rng.spawn(len(rivals)), strict=True)
    )
    return replace(result, notes=(*result.notes, note), rivals=finishers)


def _begin(request: Request, model: HiddenPotts, rng: np.random.Generator) -> list[_Beginning]:
    """Start where the user says, or else from the best mode and from each of its rivals."""
    known = read_known(request, model)
    is_given = request.start_labels is not None or bool(set(known.distinct) - {"weights"})
    if is_given or not (request.search or request.n_init > 1 or request.method == "auto"):
        return [_without_search(request, model, known, rng)]
    explorer, modes = explore(model, known, rng, request.search, request.n_init, request.n_jobs)
    whole = explorer.sites is None
    return [
        _Beginning(
            model,
            known,
            mode.params,
            mode.labels if whole else None,
            explorer,
            mode,
            tuple(explorer.indistinct(mode)),
            bool(model.field.any()),
            explorer.deserves_a_chain(mode, modes[0]),
        )
        for mode in (_by_costs(request, explorer, mode) for mode in modes)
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
        mode.score,
        classes[ranks][mode.labels],
        model.family.reordered(mode.params, old),
        theta,
    )


def _without_search(
    request: Request, model: HiddenPotts, known: Known, rng: np.random.Generator
) -> _Beginning:
    labels, classes = request.start_labels, None
    if labels is None:
        labels = single_start(Features(model.graph, model.family.features()), model.n_classes, rng)
        classes = name_classes(model, labels, known, request.coordinates.rest.costs)
        labels = labels if classes is None else classes[labels]
    params = estimate_from(model, labels)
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
    if request.method != "auto" or not request.learns_interaction:
        return beginning
    explorer = Patches(model, known, rng).explorer()
    mode = explorer.run(labels if explorer.sites is None else labels[explorer.sites], rng, params)
    return replace(beginning, explorer=explorer, mode=mode)


def _finish(
    request: Request,
    beginning: _Beginning,
    rng: np.random.Generator,
    started: float | None = None,
    report: Callable[[str], None] = lambda _: None,
) -> EMFit:
    """Choose the smoothing, and run the method on the whole model."""
    started = started or time.perf_counter()
    model = beginning.model
    known = beginning.known
    explorer = beginning.explorer
    mode = beginning.mode
    coordinates, learns = request.coordinates, request.learns_interaction
    settings = Settings(
        METHODS[request.method], coordinates, learns, known.fixed, request.max_iter, request.tol
    )
    estimate = Estimate(beginning.params | known.given, coordinates.read(coordinates.rest))
    first = explorer.coordinates.interaction(mode.theta) if explorer and mode else coordinates.rest
    choice, indistinct = None, list(beginning.indistinct) if request.method == "auto" else []
    if request.method == "auto" and learns and explorer and mode:
        report("choosing the smoothing")
        choice = choose_interaction(request, explorer, mode, rng)
    if choice:
        settings, estimate = _following(choice, settings, model.graph), choice.estimate
        first = settings.coordinates.interaction(estimate.theta)
    labels = (
        labels_from(model, estimate.params, first, rng)
        if beginning.labels is None
        else beginning.labels
    )
    if request.method == "independent":
        estimate = estimate._replace(
            params=with_weights(estimate.params, labels, model.n_classes) | known.given
        )
    # Under a strong prior the largest class slowly takes over the others, and classes that the
    # data do not tell apart never settle. Held-out sites vouched only for where the run starts.
    is_brief = indistinct or (choice and (choice.smoothing is not None or choice.is_ordered))
    if is_brief and request.tol is None and request.max_iter >= _BRIEF:
        outcome = run_em(
            model, replace(settings, max_iter=_BRIEF), labels, estimate, rng, report
        )._replace(converged=True)
    else:
        outcome = run_em(model, settings, labels, estimate, rng, report)
    smoothing = "estimated" if learns else "held"
    if choice and choice.smoothing is not None:
        smoothing = "set for domains" if choice.is_for_domains else "chosen by held-out sites"
        outcome = outcome._replace(estimate=outcome.estimate._replace(theta=choice.smoothing))
        outcome.step.settle(outcome.estimate, _SETTLING)
    is_named = beginning.is_named or bool(known.distinct) or coordinates.rest.costs is not None
    findings = Findings(learns, smoothing, is_named, indistinct, started)
    return make_fit(request.method, model, settings, outcome, findings, rng)


def _following(choice: Choice, settings: Settings, graph: Graph) -> Settings:
    """Hold a chosen interaction. One that goes on being learnt may grow only a little further."""
    reach = 1.1 * np.abs(choice.estimate.theta).max() / choice.coordinates.scale
    bound = float(np.clip(reach, 1.15, Coordinates.bound))
    coordinates = replace(choice.coordinates, graph=graph, bound=bound)
    return replace(settings, coordinates=coordinates, learns_interaction=choice.smoothing is None)
