"""The lazy maps of a tiled raster, with one task for each tile and its halo."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.observations import ValueKind
from pymc_potts.data.tiles import Tiles, Tiling
from pymc_potts.em.estimates import Estimates
from pymc_potts.em.maps import OBSERVED, Maps, blanked, map_axes
from pymc_potts.em.segmentation import mismatch_notes, segment
from pymc_potts.parallel import threads

# By the number of axes. Data screen a site from labels far nearer than this.
_HALO = {1: 256, 2: 24, 3: 10}


def tiled_maps(estimates: Estimates, tiles: Tiles, seed: int, is_new: bool = False) -> Maps:
    """Give every map with nothing computed. Tiles of new data warn if the fit is unsuited."""
    has_raster = tiles.frame.raster is not None
    labeller = _TileLabeller(
        estimates.for_tiles(tiles.tiling), tiles.tiling, seed, has_raster, is_new
    )
    last_axes = map_axes(estimates.spec)
    makers = {name: partial(_lazy_map, labeller, tiles, name) for name in last_axes}
    makers[OBSERVED] = partial(_lazy_observed, labeller, tiles)
    return Maps(makers, last_axes, tiles.tiling.neighbourhood, tiles.frame)


@dataclass(frozen=True)
class _TileLabeller:
    """All that a worker needs."""

    estimates: Estimates
    tiling: Tiling
    seed: int
    blanks_gaps: bool  # as for a raster, whose pixels with no data get no result
    warns_of_mismatch: bool

    def observed(self, tile: Array) -> Array:
        data = self.estimates.model_of_tile(tile, self.tiling).data
        return data.observed.reshape(tile.shape[:-1])

    def example(self, name: str, n_columns: int) -> Array:
        """Make a map of a few sites, to learn its shape and to refuse any mismatch at once."""
        tile = np.ones((*self.tiling.neighbourhood.shape, n_columns))
        if self.estimates.form.kind is ValueKind.PROBABILITIES:
            tile[..., self.tiling.columns["y"]] /= self.estimates.n_classes
        model = self.estimates.model_of_tile(tile, self.tiling)
        values = segment(self.estimates, model, np.random.default_rng(0)).site_map(name)
        return values.astype(np.float32 if values.dtype.kind == "f" else np.int8)

    def label(self, tile: Array, name: str, like: Array, block_id: tuple[int, ...] = ()) -> Array:
        """Seed each tile by its place, so that it is the same whichever worker computes it."""
        model = self.estimates.model_of_tile(tile, self.tiling)
        is_gap = ~model.data.observed
        if is_gap.all():
            values = blanked(np.zeros((is_gap.size, *like.shape[1:]), like.dtype), is_gap)
        else:
            with threads(1):  # Dask fills the cores.
                rng = np.random.default_rng([self.seed, *block_id])
                segmentation = segment(self.estimates, model, rng)
                for note in mismatch_notes(segmentation) if self.warns_of_mismatch else ():
                    warnings.warn(note, stacklevel=2)
                values = blanked(segmentation.site_map(name), is_gap & self.blanks_gaps)
        return values.astype(like.dtype).reshape(*tile.shape[:-1], -1)


def _label_tile(tile: Array, label: Callable[..., Array], block_id: tuple[int, ...] = ()) -> Array:
    return label(tile, block_id=block_id)


def _lazy_map(labeller: _TileLabeller, tiles: Tiles, name: str) -> Any:
    """Give one map in the user's own chunks."""
    import dask.array as da

    array = tiles.array
    like, halo = labeller.example(name, array.shape[-1]), _HALO[array.ndim - 1]
    depth = {axis: halo if array.numblocks[axis] > 1 else 0 for axis in range(array.ndim)}
    padded = da.overlap.overlap(array, depth, boundary="none")
    result = padded.map_blocks(
        _label_tile,
        partial(labeller.label, name=name, like=like),
        chunks=(*padded.chunks[:-1], (like[0].size,)),
        meta=np.empty((0,) * array.ndim, like.dtype),
    )
    result = da.overlap.trim_internal(result, depth, boundary="none")
    result = result.rechunk((*tiles.chunks, -1), method="tasks")
    return result if like.ndim > 1 else result[..., 0]


def _lazy_observed(labeller: _TileLabeller, tiles: Tiles) -> Any:
    n_axes = tiles.array.ndim - 1
    meta = np.empty((0,) * n_axes, bool)
    result = tiles.array.map_blocks(labeller.observed, drop_axis=n_axes, meta=meta)
    return result.rechunk(tiles.chunks, method="tasks")
