"""Fit a raster that is larger than memory, from patches that between them hold every class.

Random patches give a first fit. Every tile then offers the places that it explains worst, and those
that it explains clearly worse than any place in the patches join them. So a rare class is found
wherever it is.
"""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.data.axes import Axes
from pymc_potts.data.tiles import Contents, Tiles, as_lazy
from pymc_potts.em.lazy import lazy_result
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.predict import Labeller
from pymc_potts.em.result import EMFit
from pymc_potts.families.base import Params
from pymc_potts.graph import Graph
from pymc_potts.kernels.smoothing import local_means
from pymc_potts.parallel import threads

_SIDE = {1: 10_000, 2: 96, 3: 24}  # of a patch, by the number of axes
_PATCHES = 48
_MOST_SURVEYED = 512  # tiles, for the random patches
_OFFERS = 2  # from each tile
_ADDED = 4  # in each round
_WORST_SITE = 20.0  # nats; the cap lets a region outweigh one wild value
_WORSE = 1.5


@dataclass(frozen=True, eq=False, repr=False)
class ChunkedFit(EMFit):
    """A fit with lazy maps. With ``tiles``, its own sites are only the patches."""

    tiles: Tiles | None = None

    def _lazy(self, as_probabilities: bool) -> Any:
        if self.tiles:
            return lazy_result(self.labeller, self.tiles, self.seed, as_probabilities)
        return as_lazy(super().probabilities if as_probabilities else super().labels)

    @property
    def labels(self) -> Any:
        """Lazy labels."""
        return self._lazy(False)

    @property
    def probabilities(self) -> Any:
        """Lazy probabilities."""
        return self._lazy(True)

    @property
    def labeller(self) -> Labeller:
        """What it takes to label new data, which are laid out as the user's were."""
        labeller = super().labeller
        if not self.tiles:
            return labeller
        like = labeller.without_data(self.tiles.contents.neighbourhood).like
        return labeller._replace(
            like=replace(like, data=replace(like.data, channel_axis=self.tiles.channel_axis))
        )

    def _refuse(self, what: str) -> None:
        if self.tiles:
            raise NotImplementedError(
                f"A raster that is fitted in chunks has no {what}. Fit a part of it that memory "
                "holds."
            )

    @cached_property
    def _evidence(self) -> tuple[float, float]:
        self._refuse("log-likelihood or BIC")
        return super()._evidence

    def _mixture(self) -> tuple[Any, Array]:
        self._refuse("map of fractions or components")
        return super()._mixture()

    @property
    def volumes(self) -> Any:
        """Lazy sums of the probabilities."""
        if not self.tiles or self.model.emission == "partial-volume":
            return super().volumes
        probabilities = self.stored_maps()["probabilities"][0]
        return np.nansum(probabilities, axis=tuple(range(probabilities.ndim - 1)), dtype=float)

    @property
    def result_axes(self) -> Axes:
        """The raster's."""
        return self.tiles.axes if self.tiles else super().result_axes

    def stored_maps(self) -> dict[str, tuple[Any, str | None]]:
        """Give the lazy maps."""
        if not self.tiles:
            return super().stored_maps()
        labels, probabilities = (
            each.data if hasattr(each, "dims") else each
            for each in (self.labels, self.probabilities)
        )
        return {"labels": (labels, None), "probabilities": (probabilities, "class")}


def with_lazy_maps(fit: EMFit, **changes: Any) -> EMFit:
    """Give the same fit, with lazy labels and probabilities."""
    return ChunkedFit(**{each.name: getattr(fit, each.name) for each in fields(EMFit)} | changes)


def fit_in_chunks(fit: Callable[..., EMFit], tiles: Tiles, rng: np.random.Generator) -> EMFit:
    """Estimate from patches. ``fit`` takes the data arguments of ``fit_em``."""
    import dask

    started, contents, seed = time.perf_counter(), tiles.contents, int(rng.integers(2**63))
    blocks = tiles.array.to_delayed().ravel().tolist()
    patches = _random_patches(blocks, contents, seed, rng)
    result = _fit_patches(fit, patches, contents, seed)
    judge = _Judge.of(result, contents)
    offered = dask.compute(*(dask.delayed(judge.worst_patches)(block) for block in blocks))
    offers = [patch for found in offered for patch in found]
    for _ in range(result.n_classes):
        scores = np.array([judge.misfit(patch).max() for patch in offers])
        bar = _WORSE * max(judge.misfit(patch).max() for patch in patches)
        worst = [number for number in np.argsort(-scores)[:_ADDED] if scores[number] > bar]
        if not worst:
            break
        patches += [offers[number] for number in worst]
        offers = [patch for number, patch in enumerate(offers) if number not in worst]
        result = _fit_patches(fit, patches, contents, seed)
        judge = _Judge.of(result, contents)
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

    order, n_each = rng.permutation(len(blocks)).tolist(), math.ceil(2 * _PATCHES / len(blocks))
    for start in range(0, len(order), _MOST_SURVEYED):
        numbers = order[start : start + _MOST_SURVEYED]
        found = dask.compute(
            *(
                dask.delayed(partial(_survey, contents=contents))(
                    blocks[each], n_patches=n_each, seed=[seed, each]
                )
                for each in numbers
            )
        )
        if patches := [patch for _, own in found for patch in own]:
            weights = np.array([n_sites / len(own) for n_sites, own in found for _ in own])
            chosen = rng.choice(
                len(patches), min(_PATCHES, len(patches)), replace=False, p=weights / weights.sum()
            )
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
        model = self.labeller.read_tile(block, self.contents)
        with threads(1):
            own = (
                np.fmin(self.typical - _best_logs(model, self.labeller.params), _WORST_SITE).clip(0)
                * model.data.observed
            )
            return local_means(model.graph, own[None], np.ones((1, own.size), bool), [3])[
                0
            ].reshape(block.shape[:-1])

    def worst_patches(self, block: Array) -> list[Array]:
        misfit, patches = self.misfit(block), list[Array]()
        while len(patches) < _OFFERS and misfit.max() > 0:
            where = _patch(block, int(misfit.argmax()))
            patches.append(block[where].copy())
            misfit[where] = 0
        return patches


def _best_logs(model: HiddenPotts, params: Params) -> Array:
    return model.log_likelihoods(params)[0].T.max(axis=0) + model.family.site_constants(slice(None))
