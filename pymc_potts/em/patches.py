"""Fit a raster that is larger than memory, from patches that between them hold every class.

Random patches give a first fit. Every tile then offers the places that it explains worst, and those
that it explains clearly worse than any place in the patches join them. So a rare class is found
wherever it is.
"""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.data.tiles import Contents, Tiles
from pymc_potts.em.chunked import with_lazy_maps
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.predict import Labeller
from pymc_potts.em.result import EMFit
from pymc_potts.families.base import Params
from pymc_potts.graph import Graph
from pymc_potts.kernels.smoothing import local_means
from pymc_potts.parallel import threads
from pymc_potts.search.sample import WORSE

_SIDE = {1: 10_000, 2: 96, 3: 24}  # of a patch, by the number of axes
_PATCHES = 48
_MOST_SURVEYED = 512  # tiles, for the random patches
_OFFERS = 2  # from each tile
_ADDED = 4  # in each round
_WORST_SITE = 20.0  # nats; the cap lets a region outweigh one wild value


def fit_in_chunks(fit: Callable[..., EMFit], tiles: Tiles, rng: np.random.Generator) -> EMFit:
    """Estimate from patches. ``fit`` takes the data arguments of ``fit_em``."""
    import dask

    started, contents, seed = time.perf_counter(), tiles.contents, int(rng.integers(2**63))
    blocks = tiles.array.to_delayed().ravel().tolist()
    patches = _random_patches(blocks, contents, seed, rng)
    result = _fit_patches(fit, patches, contents, seed)
    for _ in range(result.n_classes):
        judge = _Judge.of(result, contents)
        worst = max(judge.misfit(patch).max() for patch in patches)
        bar = min(WORSE * worst, (worst + _WORST_SITE) / 2 + 1e-3)
        offers = dask.compute(*(dask.delayed(judge.worst_patches)(each, bar) for each in blocks))
        # One misfit can hide another, so a tile with any is asked again under the next fit.
        blocks = [block for block, own in zip(blocks, offers, strict=True) if own]
        if not blocks:
            break
        ranked = sorted((each for own in offers for each in own), key=lambda each: -each[0])
        patches += [patch for _, patch in ranked[:_ADDED]]
        result = _fit_patches(fit, patches, contents, seed)
    return with_lazy_maps(result, tiles=tiles, rivals=(), seconds=time.perf_counter() - started)


def _fit_patches(
    fit: Callable[..., EMFit], patches: list[Array], contents: Contents, seed: int
) -> EMFit:
    graph = Graph.union(map(contents.graph, patches))
    # As one array, the patches get one guess at fill values.
    arguments = contents.arguments(
        np.concatenate([each.reshape(-1, each.shape[-1]) for each in patches])
    )
    with warnings.catch_warnings(action="ignore"):  # only the last fit's doubts matter
        return fit(
            **arguments,
            graph=graph,
            channel_axis=contents.channel_axis,
            nodata=contents.fills or None,
            random_seed=seed,
        )


def _patch(block: Array, site: int) -> tuple[slice, ...]:
    shape = np.array(block.shape[:-1])
    sides = np.minimum(shape, _SIDE[shape.size])
    corner = (np.array(np.unravel_index(site, shape)) - sides // 2).clip(0, shape - sides)
    return tuple(map(slice, corner, corner + sides))


def _survey(
    block: Array, contents: Contents, n_patches: int, seed: list[int]
) -> tuple[int, list[Array]]:
    """Count a tile's sites with data, and cut patches round some of them."""
    y = block[..., contents.columns["y"]].reshape(math.prod(block.shape[:-1]), -1)
    sites = np.flatnonzero((~np.isnan(y) & ~np.isin(y, contents.fills)).any(axis=1))
    centres = np.random.default_rng(seed).choice(sites, min(n_patches, sites.size), replace=False)
    return sites.size, [block[_patch(block, site)].copy() for site in centres]


def _random_patches(
    blocks: list[Any], contents: Contents, seed: int, rng: np.random.Generator
) -> list[Array]:
    """Draw patches in proportion to where the data are."""
    import dask

    def survey(numbers: list[int], n_tiles: int) -> tuple[tuple[int, list[Array]], ...]:
        task = partial(_survey, contents=contents, n_patches=math.ceil(2 * _PATCHES / n_tiles))
        return dask.compute(
            *(dask.delayed(task)(blocks[each], seed=[seed, each]) for each in numbers)
        )

    order = rng.permutation(len(blocks)).tolist()
    for start in range(0, len(order), _MOST_SURVEYED):
        numbers = order[start : start + _MOST_SURVEYED]
        found = survey(numbers, len(blocks))
        used = [number for number, (n_sites, _) in zip(numbers, found, strict=True) if n_sites]
        if not used:
            continue
        if sum(len(own) for _, own in found) < _PATCHES:  # few tiles have data
            found = survey(used, len(used))
        patches = [patch for _, own in found for patch in own]
        weights = np.array([n_sites / len(own) for n_sites, own in found for _ in own])
        size = min(_PATCHES, len(patches))
        chosen = rng.choice(len(patches), size, replace=False, p=weights / weights.sum())
        return [patches[each] for each in chosen]
    raise ValueError("All the data are missing (NaN).")


@dataclass(frozen=True)
class _Judge:
    """Says how badly a fit explains each site's surroundings."""

    labeller: Labeller
    contents: Contents
    typical: float  # log-likelihood of a site under its best class

    @classmethod
    def of(cls, fit: EMFit, contents: Contents) -> "_Judge":
        model = fit.model.without_buffers()
        typical = float(np.median(_best_logs(model, fit.params)[model.data.observed]))
        return cls(fit.labeller.without_data(contents.neighbourhood), contents, typical)

    def misfit(self, block: Array) -> Array:
        model = self.labeller.read_tile(block, self.contents, guesses_more=False)
        with threads(1):
            own = (
                np.fmin(self.typical - _best_logs(model, self.labeller.params), _WORST_SITE).clip(0)
                * model.data.observed
            )
            return local_means(model.graph, own[None], np.ones((1, own.size), bool), [3])[
                0
            ].reshape(block.shape[:-1])

    def worst_patches(self, block: Array, bar: float) -> list[tuple[float, Array]]:
        misfit, patches = self.misfit(block), list[tuple[float, Array]]()
        while len(patches) < _OFFERS and misfit.max() > bar:
            where = _patch(block, int(misfit.argmax()))
            patches.append((misfit.max(), block[where].copy()))
            misfit[where] = 0
        return patches


def _best_logs(model: HiddenPotts, params: Params) -> Array:
    """Use the classes' own densities, since the outliers' would hide a class that is lacking."""
    plain = model.with_parts(has_outliers=False, is_blurred=False)
    logs, _ = plain.log_likelihoods(plain.used(params))
    return logs.T.max(axis=0) + plain.family.site_constants(slice(None))
