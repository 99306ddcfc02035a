"""Fit a raster that is larger than memory, from patches that between them hold every class.

Random patches give a first fit. Every tile then offers the places that it explains worst, and those
that it explains clearly worse than any place in the patches join them. So a rare class is found
wherever it is.
"""

import itertools
import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.aliases import MAX_CLASSES, Array, Seed
from pymc_potts.data.inputs import Inputs
from pymc_potts.data.tiles import Tiles, Tiling
from pymc_potts.em.estimates import Estimates
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.result import EMFit
from pymc_potts.em.tiled import tiled_maps
from pymc_potts.em.training import can_teach
from pymc_potts.families.parameters import Params
from pymc_potts.graph import Graph
from pymc_potts.parallel import threads
from pymc_potts.search.sample import WORSE, local_misfit

_SIDE = {1: 10_000, 2: 96, 3: 24}  # of a patch, by the number of axes
_PATCHES = 48
_MOST_SURVEYED = 512  # tiles, for the random patches
_OFFERS = 2  # from each tile
_LABELLED_PATCHES = 128  # at most
_ADDED = 4  # in each round
_WORST_SITE = 20.0  # nats, at which one site's misfit is capped

type Fitter = Callable[[Inputs, Seed], EMFit]


def fit_in_chunks(fitter: Fitter, tiles: Tiles, rng: np.random.Generator) -> EMFit:
    """Estimate from patches, and give the lazy maps of the whole raster."""
    import dask

    started, tiling, seed = time.perf_counter(), tiles.tiling, int(rng.integers(2**63))
    suspects = tiles.array.to_delayed().ravel().tolist()  # the tiles that may hold another class
    patches = _random_patches(suspects, tiling, seed, rng) + _labelled_patches(
        suspects, tiling, rng
    )
    fit = _fit_patches(fitter, patches, tiling, seed)
    for _ in range(fit.n_classes if _may_lack_a_class(fit) else 0):
        judge = _Judge.of(fit, tiling)
        worst = max(judge.misfit(patch).max() for patch in patches)
        bar = min(WORSE * worst, (worst + _WORST_SITE) / 2 + 1e-3)
        offers = dask.compute(*(dask.delayed(judge.worst_patches)(tile, bar) for tile in suspects))
        # One misfit can hide another, so a tile with any is asked again under the next fit.
        suspects = list(itertools.compress(suspects, offers))
        if not suspects:
            break
        worst_first = sorted(itertools.chain(*offers), key=lambda offer: -offer.misfit)
        patches += [offer.patch for offer in worst_first[:_ADDED]]
        fit = _fit_patches(fitter, patches, tiling, seed)

    form = replace(
        fit.estimates.form,
        channel_axis=tiles.channel_axis,
        channel_names=tiles.names["y"],
        covariate_names=tiles.names["covariates"],
    )
    estimates = replace(fit.estimates.for_tiles(tiling), form=form)
    n_sites = math.prod(tiles.array.shape[:-1])
    run = replace(fit.run, n_sites=n_sites, seconds=time.perf_counter() - started)
    return EMFit(estimates, tiled_maps(estimates, tiles, estimates.seed), run)


def _fit_patches(fitter: Fitter, patches: list[Array], tiling: Tiling, seed: int) -> EMFit:
    """Join the patches into one array, so that they get one guess at fill values."""
    rows = np.concatenate([patch.reshape(-1, patch.shape[-1]) for patch in patches])
    with warnings.catch_warnings(action="ignore"):  # Only the last fit's doubts matter.
        return fitter(tiling.inputs(rows, Graph.union(map(tiling.graph, patches))), seed)


def _may_lack_a_class(fit: EMFit) -> bool:
    """Say whether the classes come from the patches, and not from labels or a classifier."""
    assert fit.segmentation is not None
    return bool(fit.estimates.params) and not can_teach(fit.segmentation.model)


def _labelled_patches(tiles: list[Any], tiling: Tiling, rng: np.random.Generator) -> list[Array]:
    """Cut patches round the known labels, taking each class's in turn."""
    import dask

    if "labels" not in tiling.columns:
        return []
    # Only the labels are sent back, until the patches have been chosen.
    centres = dask.compute(*(dask.delayed(_covering_sites)(tile, tiling) for tile in tiles))
    offers = np.array([(number, *centre) for number, some in enumerate(centres) for centre in some])
    offers = rng.permutation(offers.reshape(-1, 3).astype(int))
    turns = np.empty(len(offers), int)
    for k in np.unique(offers[:, 2]):
        turns[offers[:, 2] == k] = np.arange(np.sum(offers[:, 2] == k))
    chosen = offers[np.argsort(turns, kind="stable")[:_LABELLED_PATCHES]].tolist()
    return list(
        dask.compute(*(dask.delayed(_cut)(tiles[number], site) for number, site, _ in chosen))
    )


def _covering_sites(tile: Array, tiling: Tiling) -> list[tuple[int, int]]:
    """List sites, with their classes, whose patches between them hold a tile's known labels."""
    labels, centres = np.nan_to_num(tile[..., tiling.columns["labels"]], nan=-1), []
    is_left = labels >= 0
    # The rarest classes go first, so that each has patches of its own.
    classes, sizes = np.unique(labels[is_left], return_counts=True)
    for k in classes[np.argsort(sizes)[:MAX_CLASSES]]:
        for site in np.flatnonzero(is_left & (labels == k)).tolist():
            if is_left.flat[site]:
                centres.append((site, int(k)))
                is_left[_patch_round(tile, site)] = False
    return centres


def _cut(tile: Array, site: int) -> Array:
    return tile[_patch_round(tile, site)].copy()


def _patch_round(tile: Array, site: int) -> tuple[slice, ...]:
    shape = np.array(tile.shape[:-1])
    sides = np.minimum(shape, _SIDE[shape.size])
    corner = (np.array(np.unravel_index(site, shape)) - sides // 2).clip(0, shape - sides)
    return tuple(map(slice, corner, corner + sides))


class _Survey(NamedTuple):
    n_sites: int  # with data, in one tile
    patches: list[Array]  # round some of them


def _survey(tile: Array, tiling: Tiling, n_patches: int, seed: list[int]) -> _Survey:
    y = tile[..., tiling.columns["y"]].reshape(math.prod(tile.shape[:-1]), -1)
    sites = np.flatnonzero((~np.isnan(y) & ~np.isin(y, tiling.fills)).any(axis=1))
    centres = np.random.default_rng(seed).choice(sites, min(n_patches, sites.size), replace=False)
    return _Survey(sites.size, [_cut(tile, site) for site in centres])


def _random_patches(
    tiles: list[Any], tiling: Tiling, seed: int, rng: np.random.Generator
) -> list[Array]:
    """Draw patches in proportion to where the data are."""
    import dask

    def survey(numbers: list[int], n_tiles: int) -> tuple[_Survey, ...]:
        n_patches = math.ceil(2 * _PATCHES / n_tiles)
        task = dask.delayed(partial(_survey, tiling=tiling, n_patches=n_patches))
        return dask.compute(*(task(tiles[number], seed=[seed, number]) for number in numbers))

    order = rng.permutation(len(tiles)).tolist()
    for start in range(0, len(order), _MOST_SURVEYED):
        numbers = order[start : start + _MOST_SURVEYED]
        surveys = survey(numbers, len(tiles))
        with_data = list(itertools.compress(numbers, (result.n_sites for result in surveys)))
        if not with_data:
            continue
        if sum(len(result.patches) for result in surveys) < _PATCHES:  # Few tiles have data.
            surveys = survey(with_data, len(with_data))
        patches = [patch for result in surveys for patch in result.patches]
        weights = np.array([n_sites / len(cut) for n_sites, cut in surveys for _ in cut])
        size = min(_PATCHES, len(patches))
        chosen = rng.choice(len(patches), size, replace=False, p=weights / weights.sum())
        return [patches[number] for number in chosen]
    raise ValueError("All the data are missing (NaN).")


class _Offer(NamedTuple):
    misfit: float
    patch: Array


@dataclass(frozen=True)
class _Judge:
    """Says how badly a fit explains each site's surroundings."""

    estimates: Estimates
    tiling: Tiling
    typical: float  # log-likelihood of a site under its best class

    @classmethod
    def of(cls, fit: EMFit, tiling: Tiling) -> "_Judge":
        assert fit.segmentation is not None
        model = fit.segmentation.model.without_buffers()
        typical = np.median(_best_logs(model, fit.estimates.params)[model.data.observed])
        return cls(fit.estimates.for_tiles(tiling), tiling, float(typical))

    def misfit(self, tile: Array) -> Array:
        model = self.estimates.model_of_tile(tile, self.tiling, guesses_more=False)
        with threads(1):
            shortfall = (self.typical - _best_logs(model, self.estimates.params)).clip(0)
            shortfall = np.where(model.data.observed, shortfall, 0)
            counted = np.ones(shortfall.size, bool)
            misfit = local_misfit(model.graph, shortfall, counted, cap=_WORST_SITE, n_steps=3)
        return misfit.reshape(tile.shape[:-1])

    def worst_patches(self, tile: Array, bar: float) -> list[_Offer]:
        misfit, offers = self.misfit(tile), list[_Offer]()
        while len(offers) < _OFFERS and misfit.max() > bar:
            where = _patch_round(tile, int(misfit.argmax()))
            offers.append(_Offer(misfit.max(), tile[where].copy()))
            misfit[where] = 0
        return offers


def _best_logs(model: HiddenPotts, params: Params) -> Array:
    """Use the classes' own densities, since the outliers' would hide a class that is lacking."""
    logs, _ = model.classes.log_likelihoods(params)
    return logs.T.max(axis=0) + model.classes.site_constants(slice(None))
