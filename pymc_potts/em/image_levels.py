"""The overall gain or offset of each image of a cohort, on the scale of the bias field's link."""

from dataclasses import replace

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.data.clusters import cluster
from pymc_potts.data.scales import medians, noise_scale, thinned, winsorised
from pymc_potts.em.bias_field import with_correction
from pymc_potts.em.bias_trends import image_signals, trend_within_regions
from pymc_potts.em.model import HiddenPotts
from pymc_potts.graph.surfaces import Surfaces
from pymc_potts.kernels.kmeans import nearest

_SAMPLE = 500  # sites of each image
_MOST_REFERENCES = 4
_AS_GOOD = 1.5  # times the least distortion, within which two alignments tie


def without_levels(model: HiddenPotts, levels: Array) -> HiddenPotts:
    """Take (C, n_sites) levels out of the data, which keep the rest of their field."""
    assert model.bias is not None
    return replace(with_correction(model, model.bias, levels)[0], bias=model.bias)


def by_site(levels: Array, surfaces: list[Surfaces]) -> Array:
    """Give each site its image's row of (images, C) levels."""
    result = np.empty((levels.shape[1], sum(each.sites.size for each in surfaces)))
    for level, (sites, _) in zip(levels, surfaces, strict=True):
        result[:, sites] = level[:, None]
    return result


def levels_of(effect: Array, surfaces: list[Surfaces]) -> Array:
    """Give the (images, C) means of a field."""
    return np.array([effect[:, sites].mean(axis=1) for sites, _ in surfaces])


def first_levels(model: HiddenPotts, surfaces: list[Surfaces], rng: np.random.Generator) -> Array:
    """Guess (images, C) levels that add up to 0, by laying each image's clusters on another's.

    Equal averages would be wrong wherever the classes' shares differ between images.
    """
    if len(surfaces) == 1:
        return np.zeros((1, model.data.n_channels))
    rough = np.array([_rough_level(model, sites) for sites, _ in surfaces])
    (signal, _), known = image_signals(without_levels(model, by_site(rough, surfaces)))
    signal = signal - trend_within_regions(model.graph, surfaces, signal, known, rng)
    scale = noise_scale(signal)
    points = (signal / scale[:, None]).astype(np.float32)
    usable = [sites[known[:, sites].any(axis=0)] for sites, _ in surfaces]
    images = [number for number, sites in enumerate(usable) if sites.size]
    samples = [points.take(rng.choice(usable[each], _SAMPLE), axis=1) for each in images]
    centres = [_centres(each, model.n_classes, rng) for each in samples]

    def aligned(reference: int) -> tuple[float, Array]:
        unshifted = (rough[images[reference]] - rough[images]) / scale
        found = [
            _shift(*each, centres[reference])
            for each in zip(samples, centres, unshifted, strict=True)
        ]
        return sum(cost for cost, _ in found), np.array([shift for _, shift in found])

    # An image that lacks a class makes a poor reference.
    references = rng.permutation(len(images))[:_MOST_REFERENCES]
    rough[images] += scale * min(map(aligned, references), key=lambda each: each[0])[1]
    return rough - rough.mean(axis=0)


def _rough_level(model: HiddenPotts, sites: Array) -> Array:
    values, exposure = model.data.values[:, sites], model.data.exposure
    if model.bias == "additive":
        return medians(values)[:, 0]
    if exposure is not None:
        exposure = np.broadcast_to(exposure, (len(exposure), model.graph.n_sites))[:, sites]
        values = values / np.where(exposure, exposure, np.nan)
    sizes = [each[each > 0] for each in np.abs(thinned(values))]
    return np.log([winsorised(each[None]).mean() if each.size else 1 for each in sizes])


def _centres(sample: Array, n_classes: int, rng: np.random.Generator) -> Array:
    labels, _ = cluster([sample] * 3, np.arange(_SAMPLE), n_classes, rng)
    return np.array([sample[:, labels == k].mean(axis=1) for k in np.unique(labels)])


def _shift(sample: Array, own: Array, unshifted: Array, reference: Array) -> tuple[float, Array]:
    """Give the distortion and the shift that lay a sample on some centres.

    Where several fit, as when evenly spaced classes are not all present, the smallest wins.
    """
    shifts = np.vstack([unshifted, *(own[:, None] - reference)])
    costs = np.array(
        [
            np.sqrt(nearest(sample, (reference + each).astype(np.float32))[1]).mean()
            for each in shifts
        ]
    )
    sizes = np.linalg.norm(shifts - unshifted, axis=1)
    best = np.where(costs**2 <= _AS_GOOD * costs.min() ** 2, sizes, np.inf).argmin()
    return costs[best], shifts[best]
