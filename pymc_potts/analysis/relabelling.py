"""Undo label switching."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

from pymc_potts.aliases import Array
from pymc_potts.analysis.draws import LabelDraws, group, potts_names, size_names
from pymc_potts.checks import check_choice
from pymc_potts.data.class_axes import UNCHANGED, ClassAxes, renamed
from pymc_potts.data.label_file import LabelFile
from pymc_potts.data.symmetry import Symmetry, symmetry_from_stats, symmetry_to_stats
from pymc_potts.jit import kernel
from pymc_potts.progress import log
from pymc_potts.search.matching import match_clusters

_MOST_ROUNDS = 5
_SMALLEST_REGION = 50  # sites


def relabel(idata: Any, var_name: str = "z", *, var_names: Sequence[str] | None = None) -> Any:
    """Permute the classes of every draw so that they mean the same throughout.

    Each draw is matched to a consensus segmentation, which starts as the last draw of the first
    chain. Only classes that the whole model treats alike are permuted, and those that an ordering
    failed to tell apart. A ``Deterministic`` that the permutation would leave stale is dropped;
    ``pm.compute_deterministics`` restores it.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of ``pm.sample`` or ``pp.sample``.
    var_name : str
        The Potts variable.
    var_names : list of str, optional
        The variables, other Potts ones included, that have a value for each class. The sampler
        records these. For any that it did not, the default is each with a dimension named
        ``class``, or an axis of length K whose permutation brings its draws closer together.

    Returns
    -------
    xarray.DataTree
        A relabelled copy.
    """
    draws = LabelDraws(idata, var_name)
    for name in var_names or ():
        check_choice(name, "variable in the posterior", list(map(str, group(idata, "posterior"))))
    symmetry = read_symmetry(idata, draws)
    return _renamed(idata, draws, symmetry, movable_classes(symmetry, draws), var_names)


def without_trades(idata: Any, var_name: str) -> Any:
    """Undo only the swaps by which whole regions got past an ordering."""
    n_classes = len(size_names(idata, var_name))
    symmetry = symmetry_from_stats(group(idata, "sample_stats"), var_name, n_classes)
    if not symmetry.traded:
        return idata
    movable = [np.array(sorted(symmetry.traded))]
    return _renamed(idata, LabelDraws(idata, var_name), symmetry, movable, var_names=None)


def read_symmetry(idata: Any, draws: LabelDraws) -> Symmetry:
    """Read what the sampler recorded about the classes of a Potts variable."""
    return symmetry_from_stats(group(idata, "sample_stats"), str(draws.array.name), draws.n_classes)


def movable_classes(symmetry: Symmetry, draws: LabelDraws) -> list[Array]:
    """List the sets of classes within which labels may have switched."""
    if _is_ordered(symmetry, draws):
        return [np.arange(draws.n_classes)]
    sets = [*symmetry.twins, sorted(symmetry.traded & symmetry.identified)]
    return [np.array(classes) for classes in sets if len(classes) > 1]


def _is_ordered(symmetry: Symmetry, draws: LabelDraws) -> bool:
    """Say whether only an ordering names the classes, and they are large enough to be regions."""
    return symmetry.is_named_by_order and draws.n_sites >= _SMALLEST_REGION * draws.n_classes


def best_permutation(overlap: Array, movable: list[Array]) -> Array:
    """Give each row's column, moving classes only within some sets."""
    result = np.arange(len(overlap))
    for classes in movable:
        result[classes] = classes[match_clusters(overlap[np.ix_(classes, classes)])]
    return result


def _renamed(
    idata: Any,
    draws: LabelDraws,
    symmetry: Symmetry,
    movable: list[Array],
    var_names: Sequence[str] | None,
) -> Any:
    """Copy a result, with the classes of each draw permuted within the ``movable`` sets."""
    var_name = str(draws.array.name)
    new_class = _permutations(draws, movable, _is_ordered(symmetry, draws))
    result, posterior, stats = idata.copy(), group(idata, "posterior"), group(idata, "sample_stats")
    if (new_class == np.arange(draws.n_classes)).all():
        return result
    old_class, potts = np.argsort(new_class, axis=-1), {var_name, *potts_names(idata)}
    if len(potts) > 1 and var_names is None and not symmetry.is_complete:
        raise ValueError(
            f"With several Potts variables, list in var_names what shares {var_name}'s classes."
        )
    for name in list(map(str, posterior)):
        is_listed = name in (var_names or ())
        if name in potts:
            if name == var_name or is_listed or symmetry.axes.get(name, UNCHANGED) != UNCHANGED:
                labels = LabelDraws(idata, name)
                posterior[name] = labels.array.copy(deep=False, data=_relabelled(labels, new_class))
                stats = _with_sizes(stats, size_names(idata, name), old_class)
        elif name in symmetry.stale:
            log.info("%s changes with the classes' names, so the relabelled draws lack it.", name)
            del posterior[name]
        elif name in symmetry.axes:
            variable = posterior[name].transpose("chain", "draw", ...)
            values = renamed(variable.values, symmetry.axes[name], old_class)
            posterior[name] = variable.copy(data=values)
        elif is_listed or var_names is None:
            posterior[name] = _permuted(posterior[name], old_class, required=is_listed)
    result["posterior"] = posterior
    if symmetry.traded:  # The trades have now been undone.
        untraded = symmetry_to_stats(replace(symmetry, traded=frozenset()), var_name)
        for name in untraded.keys() & stats.keys():
            stats[name] = xr.full_like(stats[name], untraded[name])
    if stats:
        result["sample_stats"] = stats
    return result


def _with_sizes(stats: xr.Dataset, names: list[str], old_class: Array) -> xr.Dataset:
    """Permute the statistics that hold the class sizes."""
    if not names:
        return stats
    sizes = np.take_along_axis(np.stack([stats[name] for name in names], -1), old_class, -1)
    return stats.assign({name: (("chain", "draw"), sizes[..., k]) for k, name in enumerate(names)})


def _permutations(draws: LabelDraws, sets: list[Array], is_ordered: bool) -> Array:
    """Find the new name of each (chain, draw, class).

    If an ordering names the classes, a draw is renamed only if it grossly mismatches the consensus.
    """
    k = draws.n_classes
    new_class = np.tile(np.arange(k), (draws.n_chains, draws.n_draws, 1))
    if not sets:
        return new_class
    movable = np.concatenate(sets)
    # A consensus of identified classes would say nothing about the others.
    last = draws.array.variable[0, -1].values.ravel()
    consensus = np.where(np.isin(last, movable), last, movable[0]).astype(np.int8)
    for _ in range(_MOST_ROUNDS):
        before, votes = new_class.copy(), np.zeros((draws.n_sites, k), np.int32)
        for chain, batch, labels in draws:
            for row, permutation in zip(labels, new_class[chain, batch], strict=True):
                overlap = _overlap(row, consensus, k)
                best = best_permutation(overlap, sets)
                moved = np.flatnonzero(best != np.arange(k))
                is_gross = overlap[moved, best[moved]].sum() > 3 * overlap[moved, moved].sum()
                permutation[:] = np.arange(k) if is_ordered and not is_gross else best
                _vote(row, permutation, votes)
        consensus = movable[votes[:, movable].argmax(axis=1)].astype(np.int8)
        if np.array_equal(before, new_class):
            break
    return new_class


@kernel
def _overlap(first: Array, second: Array, n_classes: int) -> Array:
    # With four tables, the processor can overlap consecutive additions to the same cell.
    counts = np.zeros((4, n_classes, n_classes), np.int64)
    for site in range(first.size):
        counts[site & 3, np.uint8(first[site]), np.uint8(second[site])] += 1
    return counts[0] + counts[1] + counts[2] + counts[3]


@kernel
def _vote(labels: Array, permutation: Array, votes: Array) -> None:
    for site in range(labels.size):
        votes[site, np.uint8(permutation[np.uint8(labels[site])])] += 1


def _relabelled(draws: LabelDraws, new_class: Array) -> Any:
    """Rewrite the labels: to a file if they are bytes, as from ``pp.sample``, or else in memory."""
    shape, on_disk = draws.array.shape, draws.array.dtype == np.int8
    file = LabelFile(shape[2:], draws.n_draws)
    in_memory = np.empty(0 if on_disk else shape, draws.array.dtype)
    for chain, batch, labels in draws:
        for draw, row in zip(range(draws.n_draws)[batch], labels, strict=True):
            new_labels = new_class[chain, draw].astype(np.int8)[row]
            if on_disk:
                file.append(chain, new_labels)
            else:
                in_memory[chain, draw] = new_labels.reshape(shape[2:])
    return file.as_array(list(range(draws.n_chains)), draws.n_draws) if on_disk else in_memory


def _permuted(variable: xr.DataArray, old_class: Array, required: bool) -> xr.DataArray:
    """Permute the axes of length K, if any, that leave the draws least spread.

    This is a guess, for a variable whose class axes the sampler did not record.
    """
    variable = variable.transpose("chain", "draw", ...)
    axes = [axis for axis in range(2, variable.ndim) if variable.shape[axis] == old_class.shape[-1]]
    if named := [axis for axis in axes if variable.dims[axis] in ("class", "class_2")]:
        axes, required = named, True
    if required and not axes:
        raise ValueError(f"{variable.name} has no axis with a value for each class.")
    if not axes:
        return variable
    values = variable.values
    candidates = [] if required else [values]
    choices = [tuple(named)] if named else [*combinations(axes, 1), *combinations(axes, 2)]
    for chosen in choices:
        class_axes = ClassAxes(classes=tuple(axis - 2 for axis in chosen))
        candidates.append(renamed(values, class_axes, old_class))
    spreads = [np.nan_to_num(draws, posinf=1e9).var(axis=(0, 1)).sum() for draws in candidates]
    return variable.copy(data=candidates[np.argmin(spreads)])
