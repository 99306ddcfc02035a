"""The overall gain or offset of each image of a cohort, on the scale of the bias field's link."""

from functools import partial

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.clusters import cluster
from pymc_potts.data.scales import medians, noise_scale, thinned, winsorised
from pymc_potts.em.bias.field import link_of, without_levels
from pymc_potts.em.bias.trends import image_signals, trend_within_regions
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.biased import levels_at_sites
from pymc_potts.families.effects import Link
from pymc_potts.graph.surfaces import Surfaces
from pymc_potts.kernels.kmeans import nearest

_SAMPLE = 500  # sites of each image
_MOST_REFERENCES = 4
_AS_GOOD = 1.5  # times the least distortion, within which two alignments tie


def first_levels(model: HiddenPotts, surfaces: list[Surfaces], rng: np.random.Generator) -> Array:
    """Guess (images, C) levels that add up to 0, by laying each image's clusters on another's.

    Equal averages would be wrong wherever the classes' shares differ between images.
    """
    if len(surfaces) == 1:
        return np.zeros((1, model.data.n_channels))
    rough = np.array([_rough_level(model, sites) for sites, _ in surfaces])
    (signal, _), known = image_signals(without_levels(model, levels_at_sites(rough, surfaces)))
    signal = signal - trend_within_regions(model.graph, surfaces, signal, known, rng)
    scale = noise_scale(signal)
    points = (signal / scale[:, None]).astype(np.float32)
    usable = [sites[known[:, sites].any(axis=0)] for sites, _ in surfaces]
    images = [number for number, sites in enumerate(usable) if sites.size]
    samples = [points.take(rng.choice(usable[image], _SAMPLE), axis=1) for image in images]
    centres = [_centres(sample, model.n_classes, rng) for sample in samples]

    def aligned(reference: int) -> tuple[float, Array]:
        unshifted = (rough[images[reference]] - rough[images]) / scale
        costs, shifts = zip(
            *map(partial(_shift, reference=centres[reference]), samples, centres, unshifted),
            strict=True,
        )
        return sum(costs), np.array(shifts)

    # An image that lacks a class makes a poor reference.
    references = rng.permutation(len(images))[:_MOST_REFERENCES]
    _, shifts = min(map(aligned, references), key=lambda result: result[0])
    rough[images] += scale * shifts
    return rough - rough.mean(axis=0)


def _rough_level(model: HiddenPotts, sites: Array) -> Array:
    if link_of(model) is Link.IDENTITY:
        return medians(model.data.values[:, sites])[:, 0]
    sizes = [channel[channel > 0] for channel in np.abs(thinned(model.data.rates[:, sites]))]
    return np.log([winsorised(channel[None]).mean() if channel.size else 1 for channel in sizes])


def _centres(sample: Array, n_classes: int, rng: np.random.Generator) -> Array:
    labels, _ = cluster([sample] * 3, np.arange(_SAMPLE), n_classes, rng)
    return np.array([sample[:, labels == k].mean(axis=1) for k in np.unique(labels)])


def _shift(
    sample: Array, centres: Array, unshifted: Array, reference: Array
) -> tuple[float, Array]:
    """Give the distortion and the shift that lay a sample on some centres.

    Where several fit, as when evenly spaced classes are not all present, the smallest wins.
    """
    shifts = np.vstack([unshifted, *(centres[:, None] - reference)])
    costs = np.array(
        [
            np.sqrt(nearest(sample, (reference + shift).astype(np.float32))[1]).mean()
            for shift in shifts
        ]
    )
    sizes = np.linalg.norm(shifts - unshifted, axis=1)
    best = np.where(costs**2 <= _AS_GOOD * costs.min() ** 2, sizes, np.inf).argmin()
    return costs[best], shifts[best]
