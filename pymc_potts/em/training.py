"""Let held-out known labels choose the smoothing, and how much the data and other sites weigh.

Training labels come in polygons and scribbles whose sites are alike, so whole regions are held out.
A classifier is overconfident at the sites that it was trained on, so their data are hidden too.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.scales import thinned
from pymc_potts.em.auto import BY_LABELS, HELD, Candidate
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.explore import CAP, Patches, short_run
from pymc_potts.em.label_steps import annealed_average
from pymc_potts.em.loop import QUICK, Settings, run_em
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.plan import FitPlan
from pymc_potts.em.start import estimate_from, labels_from, posterior_table
from pymc_potts.families.parameters import Params
from pymc_potts.graph import Graph
from pymc_potts.graph.parts import neighbourhoods
from pymc_potts.kernels.states import as_state, memberships
from pymc_potts.kernels.tables import blank_table
from pymc_potts.prior.interaction import Interaction
from pymc_potts.search.noise_range import noise_range
from pymc_potts.search.paired import is_clearly_better
from pymc_potts.search.starts import Features

FOLDS = 3
_STRENGTHS = (0.6, 0.85, 1.2, 1.7)  # in critical values
_ODDS = (np.inf, 30.0, 6.0, 2.0)  # the most that one site's data may favour a class over another
# In critical values. A map whose own β is this high has solid regions. If it errs in patches, it
# gets a strength just above the transition, past which small regions erode.
_SOLID, _USUAL = 1.4, 1.05
_SITES = 30_000  # that are searched, in patches round the known regions
_LEAST_PATCH = 400
_ROUGH, _CAREFUL = (1, 40), (2, 120)  # annealed runs, and the sweeps of each
_TEACHING_STEPS = 5
_TIE_BREAK = 0.01
_DRIFT = 80  # iterations, within which an ordinary fit shows where it is going


class _Setting(NamedTuple):
    beta: float
    data_weight: float


def choose_by_labels(plan: FitPlan, rng: np.random.Generator) -> Candidate | None:
    """Give the start of the final run, or None if an ordinary fit is not clearly worse.

    An ordinary fit learns the classes and β from every site. Where the emission is poor, that
    drifts away from the training classes. The alternatives learn the classes from the known sites
    alone.
    """
    model, fixed, interaction = plan.model, plan.given.fixed, plan.coordinates.rest
    known = cast(Array, model.data.known_labels)
    validation = CrossValidation(model, interaction, fixed, rng)
    scale = plan.coordinates.scale
    betas = [s * scale for s in _STRENGTHS] if plan.learns_interaction else [interaction.strength]
    totals = {}
    for weight in (_data_weight(odds, model.n_classes) for odds in _ODDS):
        for beta, scores in zip(betas, validation.rough_scores(betas, weight), strict=True):
            totals[_Setting(beta, weight)] = scores.sum()
    best = max(totals, key=totals.__getitem__)
    best_scores, params = validation.careful_scores(best), taught(model, known, fixed)

    ordinary = _ordinary_fit(plan, params, rng)
    if _errs_in_patches(ordinary):
        # Held-out sites show little of a patch of errors, so they must be clear to change this.
        beta = _USUAL * scale if plan.learns_interaction else interaction.strength
        usual = _Setting(beta, _data_weight(_usual_odds(model), model.n_classes))
        best = best if is_clearly_better(best_scores, validation.careful_scores(usual)) else usual
    else:
        # Drifting costs far more than learning from few sites, so one standard error decides.
        beta = ordinary.coordinates.interaction(ordinary.estimate.theta).strength
        ordinary_scores = validation.careful_scores(_Setting(beta, 1.0), ordinary.estimate.params)
        if not is_clearly_better(best_scores, ordinary_scores, n_errors=1):
            return None

    model = model.with_parts(data_weight=best.data_weight, unlabelled_weight=0.0)
    coordinates = replace(plan.coordinates, rest=interaction.at(best.beta))
    estimate = Estimate(params, coordinates.read(coordinates.rest))
    labels = labels_from(model, params, coordinates.rest, rng)
    smoothing = BY_LABELS if plan.learns_interaction else HELD
    return Candidate(model, coordinates, estimate, labels, smoothing)


def with_likeliest_data_weight(plan: FitPlan, rng: np.random.Generator) -> HiddenPotts:
    """Discount an overconfident classifier, if that predicts hidden sites clearly better.

    Nothing else in its likelihood is learnt, so a map of zeros and ones could not be smoothed.
    """
    explorer = Patches(plan.model.with_labels(None), {}, rng).explorer()
    coordinates = replace(plan.coordinates, graph=explorer.model.graph, bound=CAP)
    first, scores = Estimate({}, coordinates.read(coordinates.rest)), {}
    for weight in (_data_weight(odds, plan.model.n_classes) for odds in _ODDS):
        part = explorer.model.with_parts(data_weight=weight)
        labels = labels_from(part, {}, coordinates.rest, rng)
        estimate, labels = short_run(
            part, coordinates, plan.learns_interaction, {}, labels, first, rng
        )
        scores[weight] = Candidate(part, coordinates, estimate, labels).scores(explorer.held_out)
    best = max(scores, key=lambda weight: scores[weight].sum())
    is_needed = is_clearly_better(scores[best], scores[1.0])
    return plan.model.with_parts(data_weight=best if is_needed else 1.0)


def _usual_odds(model: HiddenPotts) -> float:
    """Let a classifier add to even odds the inverse of its own expected error."""
    from scipy.special import softmax

    sites = thinned(np.flatnonzero(model.data.observed))
    logs, _ = model.unconnected(sites).classes.log_likelihoods({})
    return float(1 + 1 / max(1 - softmax(logs, axis=1).max(axis=1).mean(), 1e-6))


def _data_weight(odds: float, n_classes: int) -> float:
    """Give the weight at which one site's data favour a class by at most these odds."""
    return 1 / (1 + n_classes / (odds - 1))


def _ordinary_fit(plan: FitPlan, params: Params, rng: np.random.Generator) -> Candidate:
    """Learn from every site of some patches. They outweigh any held-out labels, which may stay."""
    fixed = plan.given.fixed
    part = Patches(plan.model, fixed, rng).explorer().model
    coordinates = replace(plan.coordinates, graph=part.graph, bound=CAP)
    settings = Settings(QUICK, coordinates, plan.learns_interaction, fixed, max_iter=_DRIFT)
    labels = labels_from(part, params, coordinates.rest, rng)
    first = Estimate(params, coordinates.read(coordinates.rest))
    outcome = run_em(part, settings, labels, first, rng)
    return Candidate(part, coordinates, outcome.estimate, outcome.step.chain.labels())


def _errs_in_patches(ordinary: Candidate) -> bool:
    """Say whether these data are a classifier's, with solid regions and correlated errors."""
    model = ordinary.model
    if model.classes.parameters or ordinary.strength < _SOLID:
        return False
    return noise_range(Features(model.graph, model.classes.features()), ordinary.labels) is not None


def can_teach(model: HiddenPotts) -> bool:
    """Say whether every class has enough known sites with data for some to be held out."""
    known = model.data.known_labels
    if known is None:
        return False
    sizes = np.bincount(known[(known >= 0) & model.data.observed], minlength=model.n_classes)
    return bool(sizes.min() >= FOLDS)


def taught(model: HiddenPotts, known: Array, fixed: Params) -> Params:
    """Estimate the emission from the known sites alone."""
    sites = _thinned_by_class(known)
    sample = model.with_labels(known).with_parts(unlabelled_weight=0.0).unconnected(sites)
    params = estimate_from(sample, known[sites]) | fixed
    state = as_state(sample.graph, known[sites])
    for _ in range(_TEACHING_STEPS):
        params = sample.family.update(state, params, fixed)
    return params


def _thinned_by_class(known: Array) -> Array:
    """List enough of each class's known sites to estimate it."""
    classes = np.unique(known[known >= 0])
    return np.concatenate([thinned(np.flatnonzero(known == k)) for k in classes])


def _regions_and_folds(graph: Graph, known: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Find the connected regions of known sites, and deal each class's regions out to the folds.

    A class with too few regions is cut into pieces. Both results are −1 where no label is known.
    """
    from scipy.sparse.csgraph import connected_components

    regions, folds = np.full(known.size, -1), np.full(known.size, -1)
    adjacency = graph.adjacency()
    for k in np.unique(known[known >= 0]):
        sites = np.flatnonzero(known == k)
        n_regions, numbers = connected_components(adjacency[sites][:, sites], directed=False)
        if n_regions < FOLDS:
            n_regions, ranks = FOLDS, numbers.argsort(kind="stable").argsort()
            numbers = ranks * FOLDS // sites.size
        folds[sites] = rng.permutation(n_regions)[numbers] % FOLDS
        regions[sites] = regions.max() + 1 + numbers
    return regions, folds


class CrossValidation:
    """Scores ways of weighing the evidence by the known labels, on patches round them."""

    def __init__(
        self, model: HiddenPotts, interaction: Interaction, fixed: Params, rng: np.random.Generator
    ) -> None:
        known = cast(Array, model.data.known_labels)
        regions, folds = _regions_and_folds(model.graph, known, rng)
        self._interaction, self._fixed, self._rng = interaction, fixed, rng
        self._taught = [taught(model, np.where(folds == f, -1, known), fixed) for f in range(FOLDS)]
        sites = np.arange(known.size)
        if known.size > 1.5 * _SITES:
            model, sites = _patches_round(model, regions, rng)
        self._part, self._known, self._regions = model, known[sites], regions[sites]
        self._held_out = [np.flatnonzero(folds[sites] == fold) for fold in range(FOLDS)]
        self._models = [self._without(hidden) for hidden in self._held_out]

    def _without(self, hidden: Array) -> HiddenPotts:
        """Forget some labels and, if the classes were learnt elsewhere, those sites' data."""
        known, model = self._known.copy(), self._part
        known[hidden] = -1
        if not model.classes.parameters:
            values = model.data.values.copy()
            values[:, hidden] = np.nan
            model = replace(model, data=replace(model.data, values=values))
        return model.with_labels(known)

    def _probabilities(self, table: Array, beta: float, effort: tuple[int, int]) -> Array:
        target = self._interaction.at(beta).target(self._part.graph, table)
        probabilities = blank_table(self._part.graph, self._part.n_classes)
        annealed_average(target, probabilities, self._rng, *effort)
        return probabilities

    def _scores(self, probabilities: list[Array]) -> Array:
        """Score each region by its share of right labels, with ties settled by probability."""
        scores, k = np.zeros(self._known.size), self._part.n_classes
        for sites, state in zip(self._held_out, probabilities, strict=True):
            predicted = memberships(self._part.graph, state, sites, k)
            truth = self._known[sites]
            chances = predicted[truth, np.arange(sites.size)]
            scores[sites] = (predicted.argmax(axis=0) == truth) + _TIE_BREAK * chances
        is_known = self._known >= 0
        regions = np.unique(self._regions[is_known], return_inverse=True)[1]
        return np.bincount(regions, scores[is_known]) / np.bincount(regions)

    def _tables(self, data_weight: float, params: Params | None) -> list[Array]:
        models = [model.with_parts(data_weight=data_weight) for model in self._models]
        return list(
            map(posterior_table, models, self._taught if params is None else [params] * FOLDS)
        )

    def rough_scores(self, betas: Sequence[float], data_weight: float) -> list[Array]:
        """Score each β quickly, with the estimates that each fold's labels give."""
        tables = self._tables(data_weight, None)
        return [
            self._scores([self._probabilities(table, beta, _ROUGH) for table in tables])
            for beta in betas
        ]

    def careful_scores(self, setting: _Setting, params: Params | None = None) -> Array:
        """Score a setting by fresh and longer runs, since the best rough score was partly luck."""
        tables = self._tables(setting.data_weight, params)
        return self._scores(
            [self._probabilities(table, setting.beta, _CAREFUL) for table in tables]
        )


def _patches_round(
    model: HiddenPotts, regions: Array, rng: np.random.Generator
) -> tuple[HiddenPotts, Array]:
    """Keep a patch round one site of each known region, or of as many as can be afforded."""
    sites = rng.permutation(np.flatnonzero(regions >= 0))
    one_of_each = sites[np.unique(regions[sites], return_index=True)[1]]
    centres = rng.permutation(one_of_each)[: _SITES // _LEAST_PATCH]
    graph, kept = neighbourhoods(model.graph, centres, _SITES // centres.size)
    return model.part(graph, kept), kept
