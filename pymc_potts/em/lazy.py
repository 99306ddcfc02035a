"""Label a tiled raster, one task for each tile and its halo."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.data.tiles import Contents, Tiles
from pymc_potts.em.mismatch import mismatch_notes
from pymc_potts.em.predict import Labeller
from pymc_potts.kernels.states import most_probable
from pymc_potts.parallel import threads

# By the number of axes. Data screen a site from labels far nearer than this.
_HALO = {1: 256, 2: 24, 3: 10}


def lazy_result(
    labeller: Labeller, tiles: Tiles, seed: int, as_probabilities: bool, is_new: bool = False
) -> Any:
    """Give labels or probabilities in the user's container and chunks, with nothing computed.

    Tiles of data that are new to the fit warn if it does not describe them.
    """
    import dask.array as da

    array, contents, raster = tiles.array, tiles.contents, tiles.axes.raster
    n_axes, k = array.ndim - 1, labeller.like.n_classes
    labeller = labeller.without_data(contents.neighbourhood)
    sample = np.ones((*contents.neighbourhood.shape, array.shape[-1]))
    labeller.read_tile(sample, contents)  # refuses a mismatch now
    depth = {axis: _HALO[n_axes] * (array.numblocks[axis] > 1) for axis in range(array.ndim)}
    padded = da.overlap.overlap(array, depth, boundary="none")
    dtype = np.dtype(np.float32 if as_probabilities else np.int8)
    label = partial(_label_tile, labeller, contents, seed, dtype, raster is not None, is_new)
    chunks = (*padded.chunks[:-1], (k if as_probabilities else 1,))
    result = padded.map_blocks(_call, label, chunks=chunks, meta=np.empty((0,) * array.ndim, dtype))
    result = da.overlap.trim_internal(result, depth, boundary="none").rechunk(
        (*tiles.chunks, -1), method="tasks"
    )
    return tiles.axes.wrap(result if as_probabilities else result[..., 0])


def lazy_observed(labeller: Labeller, tiles: Tiles) -> Any:
    """Say which sites have data, with nothing computed."""
    array, contents = tiles.array, tiles.contents
    read = partial(_observed, labeller.without_data(contents.neighbourhood), contents)
    meta = np.empty((0,) * (array.ndim - 1), bool)
    result = array.map_blocks(read, drop_axis=array.ndim - 1, meta=meta)
    return result.rechunk(tiles.chunks, method="tasks")


def _observed(labeller: Labeller, contents: Contents, block: Array) -> Array:
    return labeller.read_tile(block, contents).data.observed.reshape(block.shape[:-1])


def _call(block: Array, label: Any, block_id: tuple[int, ...] = ()) -> Array:
    with threads(1):  # Dask fills the cores
        return label(block, block_id)


def _label_tile(
    labeller: Labeller,
    contents: Contents,
    seed: int,
    dtype: np.dtype,
    blanks_gaps: bool,
    is_new: bool,
    block: Array,
    place: tuple[int, ...],
) -> Array:
    """Seed each tile by its place, so that no result depends on who computes it, or how often."""
    model, is_labels = labeller.read_tile(block, contents), dtype.kind == "i"
    observed = model.data.observed
    result = np.full(
        (1 if is_labels else model.n_classes, observed.size),
        -1 if is_labels else np.nan,
        dtype,
    )
    if observed.any():
        model, probabilities, _ = labeller.apply(model, np.random.default_rng([seed, *place]))
        for note in mismatch_notes(model, labeller.params, probabilities) if is_new else ():
            warnings.warn(note, stacklevel=2)
        found = (
            most_probable(probabilities) if is_labels else probabilities / probabilities.sum(axis=0)
        )
        np.copyto(result, found, "unsafe", where=observed if blanks_gaps else True)
    return result.T.reshape(*block.shape[:-1], -1)
