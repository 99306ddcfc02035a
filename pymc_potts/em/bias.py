"""A smooth field that shifts or scales the data, estimated in turn with the labels.

Given the field, the model is an ordinary one of the corrected data. Given the classes, the field
takes a scoring step, whose slopes come from differences of the emission's own log-likelihood. So
any emission can have one.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.data.clusters import cluster
from pymc_potts.data.scales import bulk_range, noise_scale, thinned, winsorised
from pymc_potts.em.bias_field import BiasField, prior_scale, with_correction
from pymc_potts.em.bias_trends import image_signals, trend_within_regions
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.explore import CAP
from pymc_potts.em.image_levels import by_site, first_levels, levels_of, without_levels
from pymc_potts.em.loop import QUICK, Settings, run_em
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.outliers import has_far_values, sample_with_extremes
from pymc_potts.em.start import Known, estimate_from, labels_from, name_classes
from pymc_potts.families.base import Params
from pymc_potts.families.contaminated import OUTLIER_SHARE
from pymc_potts.families.registry import family_of
from pymc_potts.graph.parts import without_edges
from pymc_potts.graph.surfaces import Surfaces, smooth_surfaces
from pymc_potts.kernels.states import memberships
from pymc_potts.prior.coordinates import Strength
from pymc_potts.prior.interaction import Interaction, critical_scale
from pymc_potts.search.starts import Features, single_start

_SAMPLE = 30_000  # sites, at least, that a step of the field looks at
_ITERATIONS = 3  # of EM, between two steps of the field
_MOST_ROUNDS = 25
_TRIAL_SITES = 200_000  # times rounds, for each start
_CAUTION = 0.04  # nats for each site
_STRIDE = 1.5  # times a step, since the labels undo a part of each
_SETTLED = 0.005  # a step's root mean square, in units of the noise; a corner may still creep
_WORTH_REFITTING = 0.2
_LEVEL_REACH = 2.0  # prior deviations round a guess at a new image's level, which are searched


class _Attempt(NamedTuple):
    effect: Array
    params: Params
    labels: Array
    theta: Array | None = None
    score: float = -np.inf
    last_step: float = np.inf
    information: Array = np.zeros((1, 1))  # of one site, about each channel's effect


class _Alternation:
    """Runs that alternate a few iterations of EM with a step of the field."""

    def __init__(
        self,
        model: HiddenPotts,
        interaction: Interaction | None,
        held: Params,
        rng: np.random.Generator,
        surfaces: list[Surfaces],
    ) -> None:
        assert model.bias is not None
        graph, k, values = model.graph, model.n_classes, model.data.values
        self.model, self.kind, self._held, self._rng = model, model.bias, held, rng
        self.surfaces, self._scale = surfaces, prior_scale(model)
        self._coordinates = Strength(
            graph, k, interaction or Interaction(critical_scale(graph, k)), CAP
        )
        self._learns = interaction is None and graph.n_edges > 0
        self._is_counted = family_of(model.emission).kind == "counts"
        usable = model.data.observed
        self._nudge = 0.02 * noise_scale(values)
        if self.kind == "multiplicative":
            usable &= self._is_counted or (np.abs(values) > 0).any(axis=0)
            largest = np.abs(bulk_range(values)).max(axis=(0, 2), initial=1e-300)
            self._nudge = (self._nudge / largest).clip(max=0.02)
        size = max(_SAMPLE, 100 * sum(len(each.values) for each in self.surfaces))
        self._sample = np.flatnonzero(usable & (rng.random(graph.n_sites) * usable.sum() < size))
        self._sampled = model.part(without_edges(self._sample.size), self._sample)

    @cached_property
    def _designs(self) -> list[tuple[Array, Array]]:
        """For each image, which of the sampled sites it has, and its polynomials there."""
        numbers, found = np.full(self.model.graph.n_sites, -1), []
        numbers[self._sample] = np.arange(self._sample.size)
        for own, terms in self.surfaces:
            used = np.flatnonzero(numbers[own] >= 0)
            found.append((numbers[own[used]], terms.take(used, axis=1)))
        return found

    def fitted(self, slopes: Array, information: Array, effect: Array) -> Array:
        """Take a Newton step, given the sampled sites' (C, n) slopes and information."""
        result = effect.copy()
        for (own, terms), (rows, design) in zip(self.surfaces, self._designs, strict=True):
            for channel, scale in enumerate(self._scale):
                # In units of the prior's scale, float32 holds any data's sums.
                weighted = design * np.sqrt(information[channel, rows] * scale**2).astype(
                    np.float32
                )
                precision = (weighted @ weighted.T).astype(float) + np.eye(len(terms))
                current = (
                    design
                    @ (effect[channel, self._sample[rows]] / scale).astype(np.float32)
                    / max(rows.size, 1)
                )
                step = np.linalg.solve(
                    precision, design @ (slopes[channel, rows] * scale).astype(np.float32) - current
                )
                result[channel, own] += scale * (step.astype(np.float32) @ terms)
        if not self._held:  # the classes' means carry any constant
            result -= np.mean(
                [result[:, each.sites].mean(axis=1) for each in self.surfaces], axis=0
            )[:, None]
        return result

    def _slopes(self, run: _Attempt, weights: Array) -> Array:
        """Differentiate the sampled sites' expected log-likelihood in each channel's effect."""
        slopes = np.empty((len(run.effect), self._sample.size))
        for channel, nudge in enumerate(self._nudge):
            sides = []
            for sign in 1, -1:
                effect = run.effect[:, self._sample]
                effect[channel] += sign * nudge
                model, jacobian = with_correction(self._sampled, self.kind, effect)
                logs = model.log_likelihoods(run.params)[0].T.clip(-1e30)
                sides.append(
                    (weights * logs).sum(axis=0)
                    + model.family.site_constants(slice(None))
                    + jacobian
                )
            slopes[channel] = (sides[0] - sides[1]) / (2 * nudge)
        return slopes

    def advance(self, run: _Attempt, n_rounds: int, ranks: bool = False) -> _Attempt:
        """Alternate until the field settles.

        Only a run that ``ranks`` starts learns β. Strong smoothing tells a right field from a wrong
        one, but holds boundaries where they are.
        """
        coordinates, k = self._coordinates, self.model.n_classes
        settings = Settings(
            QUICK, coordinates, ranks and self._learns, self._held, _ITERATIONS, None
        )
        for _ in range(n_rounds):
            if run.last_step < _SETTLED:
                break
            model, jacobian = with_correction(self.model, self.kind, run.effect)
            outcome = run_em(
                model,
                settings,
                run.labels,
                Estimate(
                    run.params,
                    coordinates.read(coordinates.rest)
                    if run.theta is None or not ranks
                    else run.theta,
                ),
                self._rng,
            )
            run = run._replace(
                theta=outcome.history[-1].theta if ranks else run.theta,
                params=outcome.estimate.params,
                labels=outcome.step.chain.labels(),
            )
            weights = memberships(model.graph, outcome.step.q, self._sample, k).astype(float)
            weights /= weights.sum(axis=0)
            slopes = self._slopes(run, weights)
            information = (slopes**2 @ weights.T / weights.sum(axis=1).clip(1)) @ weights
            effect = self.fitted(slopes * (1 if ranks else _STRIDE), information, run.effect)
            step = np.sqrt(np.mean(information * (effect - run.effect)[:, self._sample] ** 2))
            score = outcome.objectives[-1] + float(np.sum(jacobian))
            run = run._replace(
                effect=effect,
                score=score,
                last_step=step,
                information=information.mean(axis=1, keepdims=True),
            )
        return run

    def first_effects(self) -> list[Array]:
        """Guess the field: as flat, as the image's trend, and as its trend within regions.

        The second suits fine textures. The third suits large regions, whose edges it leaves out,
        and is made at two scales.
        """
        signals, known = image_signals(self.model)
        signal = signals[1].astype(float)
        flat, sites = np.zeros(signal.shape), self._sample
        mean = (signal * known).sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True).clip(
            1
        )
        weights = 100 * known[:, sites] / self._scale[:, None] ** 2
        trend = self.fitted(weights * (signal - mean)[:, sites], weights, flat)
        graph, surfaces = self.model.graph, self.surfaces
        within = [trend_within_regions(graph, surfaces, each, known, self._rng) for each in signals]
        return [flat, trend, *within]

    def levelled(self, effect: Array, guess: Array, params: Params) -> Array:
        """Add the constant, near a guess, under which known classes best explain the sites."""
        from scipy.special import logsumexp

        sites = thinned(self._sample)[::4]
        part = self.model.part(without_edges(sites.size), sites)

        def score(level: Array) -> float:
            model, jacobian = with_correction(part, self.kind, effect[:, sites] + level[:, None])
            logs = logsumexp(model.log_likelihoods(params)[0], axis=1)
            return float(np.sum(logs + model.family.site_constants(slice(None)) + jacobian))

        return (
            effect
            + max(
                (
                    guess + step * self._scale
                    for step in np.linspace(-_LEVEL_REACH, _LEVEL_REACH, 25)
                ),
                key=score,
            )[:, None]
        )

    def best(self, starts: list[_Attempt], likely: Array) -> _Attempt:
        """Narrow the starts down by halves, and finish the best and a flat one.

        A field can mimic large regions, and score about as well by having no boundaries. So one
        that is far from the ``likely`` trend within regions must score clearly better.
        """
        n_sites = self.model.graph.n_sites

        def merit(run: _Attempt) -> float:
            distance = np.mean(run.information * np.var(run.effect - likely, axis=1, keepdims=True))
            return run.score - _CAUTION * n_sites * float(np.log1p(distance))

        n_rounds = int(np.clip(_TRIAL_SITES / n_sites, 1, 6))

        def ranked(runs: list[_Attempt]) -> list[_Attempt]:
            runs = [
                self.advance(each._replace(last_step=np.inf), n_rounds, ranks=True) for each in runs
            ]
            return sorted(runs, key=merit, reverse=True)

        # A flat start is slow to improve, but a guess that overshoots can misname a whole region.
        flat = [each for each in starts if not each.effect.any()]
        others = [each for each in starts if each.effect.any()]
        finalists = []
        for runs in filter(None, [flat, others]):
            is_guessed = runs is others
            while len(runs) > 1:
                runs = ranked(runs)[: len(runs) // 2]
            best = runs[0]._replace(last_step=np.inf)
            finalists.append(self.advance(best, _MOST_ROUNDS, ranks=is_guessed))
        return ranked(finalists)[0]


def _field(model: HiddenPotts, surfaces: list[Surfaces], effect: Array) -> BiasField:
    assert model.bias is not None
    n_terms = sum(len(each.values) for each in surfaces) - 1
    jacobian = float(np.sum(with_correction(model, model.bias, effect)[1]))
    return BiasField(model.bias, effect, n_terms * len(effect), jacobian, model.data.exposure)


def _allowing_outliers(model: HiddenPotts) -> HiddenPotts:
    """Allow outliers if the corrected data can have them, which counts with an exposure cannot."""
    assert model.bias is not None
    corrected, _ = with_correction(model, model.bias, np.zeros((1, 1)))
    return replace(model, has_outliers=corrected.allowing_outliers().has_outliers)


def first_bias(
    model: HiddenPotts, surfaces: list[Surfaces], given: Array | None, rng: np.random.Generator
) -> BiasField:
    """Find the field before the search, with a plain emission, from k-means or given labels."""
    is_mixed = model.emission == "partial-volume"
    plain = replace(model, n_components=None, emission="normal" if is_mixed else model.emission)
    levels = by_site(first_levels(model, surfaces, rng), surfaces)
    plain = _allowing_outliers(without_levels(plain, levels))
    if plain.has_outliers:
        sample, _ = sample_with_extremes(plain)
        clusters = single_start(
            Features(sample.graph, sample.family.features()), model.n_classes, rng
        )
        plain = replace(
            plain, has_outliers=has_far_values(plain, estimate_from(sample, clusters), {})
        )
    alternation, starts = _Alternation(plain, None, {}, rng, surfaces), []
    for effect in (effects := alternation.first_effects()):
        corrected, _ = with_correction(plain, alternation.kind, effect)
        values, k = corrected.family.features(), model.n_classes
        features = Features(model.graph, winsorised(values) if plain.has_outliers else values)
        views = features.smoothed([1, 8] if model.graph.n_sites < _TRIAL_SITES else [1])
        for labels, _ in (cluster([view] * 3, features.sites, k, rng) for view in views):
            classes = name_classes(corrected, labels, Known({}, {}))  # to suit any atlas
            labels = labels if classes is None else classes[labels]
            starts.append(_Attempt(effect, estimate_from(corrected, labels), labels))
        if given is not None:
            starts.append(_Attempt(effect, estimate_from(corrected, given), given.clip(0)))
    return _field(model, surfaces, levels + alternation.best(starts, effects[-1]).effect)


def improved_bias(
    model: HiddenPotts,
    surfaces: list[Surfaces],
    field: BiasField,
    params: Params,
    interaction: Interaction,
    labels: Array,
    rng: np.random.Generator,
) -> BiasField | None:
    """Go on from a fit, and give a new field if it differs enough to matter."""
    params = {name: value for name, value in params.items() if name != "weights"}
    levels = by_site(levels_of(field.effect, surfaces), surfaces)
    levelled = replace(without_levels(model, levels), has_outliers=OUTLIER_SHARE in params)
    alternation = _Alternation(levelled, interaction, {}, rng, surfaces)
    run = alternation.advance(_Attempt(field.effect - levels, params, labels), 1)
    if run.last_step < _WORTH_REFITTING / 4:
        return None
    run = alternation.advance(run, _MOST_ROUNDS)
    moved = np.sqrt(np.mean(run.information * (levels + run.effect - field.effect) ** 2))
    return _field(model, surfaces, levels + run.effect) if moved > _WORTH_REFITTING else None


def new_bias(
    model: HiddenPotts, params: Params, interaction: Interaction, rng: np.random.Generator
) -> BiasField:
    """Find the field of new data, given the classes. It may include a change of overall level."""
    held = {name: value for name, value in params.items() if name != "weights"}
    surfaces = smooth_surfaces(model.graph)
    levels = by_site(first_levels(model, surfaces, rng), surfaces)
    levelled = without_levels(model, levels)
    level, starts = _common_level(levelled, held), []
    if (np.abs(level) > _LEVEL_REACH * prior_scale(levelled)).any():  # so no flat field could fit
        levels, level = levels + level[:, None], 0 * level
        levelled = without_levels(model, levels)
    alternation = _Alternation(levelled, interaction, held, rng, surfaces)
    flat, *guesses = alternation.first_effects()
    effects = [flat, *(alternation.levelled(each, level, held) for each in guesses)]
    for effect in effects:
        corrected, _ = with_correction(levelled, alternation.kind, effect)
        starts.append(_Attempt(effect, held, labels_from(corrected, held, interaction, rng)))
    return _field(model, surfaces, levels + alternation.best(starts, effects[-1]).effect)


def _common_level(model: HiddenPotts, params: Params) -> Array:
    """Guess each channel's level from the data's mean and that of the classes."""
    data = model.data
    if not isinstance(model.emission, str) or data.covariates is not None:
        return np.zeros(data.n_channels)
    means = next(params[name] for name in ("mu", "rate") if name in params)
    old = means.reshape(len(means), -1).mean(axis=0)
    exposure = 1 if data.exposure is None else np.where(data.exposure, data.exposure, np.nan)
    new = np.nanmean(winsorised(data.values / exposure), axis=1)
    return new - old if model.bias == "additive" else np.log(np.abs(new / old).clip(1e-9, 1e9))
