"""The three times that a field is estimated: before the search, after it, and for new data."""

from dataclasses import replace

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.clusters import cluster
from pymc_potts.data.scales import winsorised
from pymc_potts.em.bias.alternation import (
    LEVEL_REACH,
    MOST_ROUNDS,
    TRIAL_SITES,
    Alternation,
    Attempt,
)
from pymc_potts.em.bias.field import BiasField, link_of, with_correction, without_levels
from pymc_potts.em.bias.levels import first_levels
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.outliers import has_far_values, sample_with_extremes
from pymc_potts.em.start import estimate_from, labels_from, name_clusters
from pymc_potts.families.biased import image_levels, levels_at_sites, prior_scale
from pymc_potts.families.contaminated import OUTLIER_SHARE
from pymc_potts.families.effects import Link
from pymc_potts.families.parameters import Params, average_mean
from pymc_potts.graph.surfaces import Surfaces, smooth_surfaces
from pymc_potts.prior.interaction import Interaction
from pymc_potts.search.starts import Features, single_start

_WORTH_REFITTING = 0.2  # a change in the field, in units of the noise


def first_bias(
    model: HiddenPotts, surfaces: list[Surfaces], given: Array | None, rng: np.random.Generator
) -> BiasField:
    """Find the field before the search, with a plain emission, from k-means or given labels."""
    levels, k = levels_at_sites(first_levels(model, surfaces, rng), surfaces), model.n_classes
    plain = without_levels(replace(model, spec=model.spec.simplified()), levels)
    plain = plain.with_parts(has_outliers=_has_outliers(plain, rng))
    alternation, starts = Alternation(plain, None, {}, rng, surfaces), []
    effects = alternation.first_effects()
    for effect in effects:
        corrected, _ = with_correction(plain, effect)
        values = corrected.family.features()
        features = Features(model.graph, winsorised(values) if plain.spec.has_outliers else values)
        for view in features.smoothed([1, 8] if model.graph.n_sites < TRIAL_SITES else [1]):
            clusters, _ = cluster([view] * 3, features.sites, k, rng)
            labels = name_clusters(corrected, clusters)[clusters]  # to suit any atlas
            starts.append(Attempt(effect, estimate_from(corrected, labels), labels))
        if given is not None:
            starts.append(Attempt(effect, estimate_from(corrected, given), given.clip(0)))
    return BiasField.of(model, surfaces, levels + alternation.best(starts, effects[-1]).effect)


def _has_outliers(model: HiddenPotts, rng: np.random.Generator) -> bool:
    """Look for far values, if the corrected data can have them. Counts with an exposure cannot."""
    corrected, _ = with_correction(model, np.zeros((1, 1)))
    if corrected.classes.outlier_scale() is None:
        return False
    model = model.with_parts(has_outliers=True)
    sample, _ = sample_with_extremes(model)
    clusters = single_start(Features(sample.graph, sample.family.features()), model.n_classes, rng)
    return has_far_values(model, estimate_from(sample, clusters), {})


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
    levels = levels_at_sites(image_levels(field.effect, surfaces), surfaces)
    levelled = without_levels(model, levels).with_parts(has_outliers=OUTLIER_SHARE in params)
    alternation = Alternation(levelled, interaction, {}, rng, surfaces)
    attempt = alternation.advance(Attempt(field.effect - levels, params, labels), 1)
    if attempt.last_step < _WORTH_REFITTING / 4:
        return None
    attempt = alternation.advance(attempt, MOST_ROUNDS)
    effect = levels + attempt.effect
    change = np.sqrt(np.mean(attempt.information * (effect - field.effect) ** 2))
    return BiasField.of(model, surfaces, effect) if change > _WORTH_REFITTING else None


def new_bias(
    model: HiddenPotts, params: Params, interaction: Interaction, rng: np.random.Generator
) -> BiasField:
    """Find the field of new data, given the classes. It may include a change of overall level."""
    surfaces = smooth_surfaces(model.graph)
    levels = levels_at_sites(first_levels(model, surfaces, rng), surfaces)
    levelled = without_levels(model, levels)
    level = _common_level(levelled, params)
    if (np.abs(level) > LEVEL_REACH * prior_scale(levelled.data, link_of(model))).any():
        levels, level = levels + level[:, None], 0 * level  # since no flat field could fit
        levelled = without_levels(model, levels)
    alternation, starts = Alternation(levelled, interaction, params, rng, surfaces), []
    flat, *trends = alternation.first_effects()
    effects = [flat, *(alternation.levelled(trend, level, params) for trend in trends)]
    for effect in effects:
        corrected, _ = with_correction(levelled, effect)
        starts.append(Attempt(effect, params, labels_from(corrected, params, interaction, rng)))
    return BiasField.of(model, surfaces, levels + alternation.best(starts, effects[-1]).effect)


def _common_level(model: HiddenPotts, params: Params) -> Array:
    """Guess each channel's level from the data's mean and that of the classes."""
    data, old = model.data, average_mean(params, model.classes.parameters)
    if old is None or data.covariates is not None:
        return np.zeros(data.n_channels)
    new = np.nanmean(winsorised(data.rates), axis=1)
    if link_of(model) is Link.IDENTITY:
        return new - old
    return np.log(np.abs(new / old).clip(1e-9, 1e9))
