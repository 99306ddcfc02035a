"""Undo label switching."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

from pymc_potts.analysis.draws import LabelDraws, group, potts_names, size_names
from pymc_potts.checks import Array, check_choice
from pymc_potts.data.label_file import LabelFile
from pymc_potts.jit import kernel
from pymc_potts.search.matching import match_clusters

_MOST_ROUNDS = 5


def relabel(idata: Any, var_name: str = "z", *, var_names: Sequence[str] | None = None) -> Any:
    """Permute the classes of every draw so that they mean the same throughout.

    Each draw is matched to a consensus segmentation, which starts as the last draw of the first
    chain. Classes that a fixed field or known labels identify are left alone.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of ``pm.sample`` or ``pp.sample``.
    var_name : str
        The Potts variable.
    var_names : list of str, optional
        The variables that have a value for each class. By default, every one with a dimension
        named ``class``, or an axis of length K whose permutation brings its draws closer together.
        With several Potts variables it is required, and may list those that share the classes.

    Returns
    -------
    xarray.DataTree
        A relabelled copy.
    """
    draws = LabelDraws(idata, var_name)
    new_class = _permutations(draws, movable_classes(idata, var_name, draws.n_classes))
    old_class = np.argsort(new_class, axis=-1)
    result, posterior = idata.copy(), group(idata, "posterior")
    for name in var_names or ():
        check_choice(name, "variable in the posterior", [str(each) for each in posterior])
    if (new_class == np.arange(draws.n_classes)).all():
        return result
    labels, stats = {var_name, *potts_names(idata)}, group(idata, "sample_stats")
    if len(labels) > 1 and var_names is None:
        raise ValueError(
            f"With several Potts variables, list in var_names what shares {var_name}'s classes."
        )
    for name in {var_name, *(map(str, posterior) if var_names is None else var_names)}:
        if name not in labels:
            posterior[name] = _permuted(posterior[name], old_class, required=var_names is not None)
            continue
        own = LabelDraws(idata, name)
        posterior[name] = own.array.copy(deep=False, data=_relabelled(own, new_class))
        if names := size_names(idata, name):
            sizes = np.take_along_axis(np.stack([stats[each] for each in names], -1), old_class, -1)
            stats = stats.assign(
                {each: (("chain", "draw"), sizes[..., k]) for k, each in enumerate(names)}
            )
    result["posterior"] = posterior
    if stats:
        result["sample_stats"] = stats
    return result


def movable_classes(idata: Any, var_name: str, n_classes: int) -> Array:
    """List the classes that nothing identifies."""
    recorded = group(idata, "sample_stats").get(f"{var_name}_identified")
    bits = 0 if recorded is None else int(recorded.values.flat[0])
    return np.array([k for k in range(n_classes) if not bits >> k & 1], int)


def best_permutation(overlap: Array, movable: Array) -> Array:
    """Give each row's column, moving only some classes."""
    result = np.arange(len(overlap))
    if movable.size > 1:
        result[movable] = movable[match_clusters(overlap[np.ix_(movable, movable)])]
    return result


def _permutations(draws: LabelDraws, movable: Array) -> Array:
    """Find the new name of each (chain, draw, class)."""
    k = draws.n_classes
    new_class = np.tile(np.arange(k), (draws.n_chains, draws.n_draws, 1))
    if movable.size < 2:
        return new_class
    # A consensus of identified classes would say nothing about the others.
    last = draws.array.variable[0, -1].values.ravel()
    consensus = np.where(np.isin(last, movable), last, movable[0]).astype(np.int8)
    for _ in range(_MOST_ROUNDS):
        before, votes = new_class.copy(), np.zeros((draws.n_sites, k), np.int32)
        for chain, some, labels in draws:
            for row, permutation in zip(labels, new_class[chain, some], strict=True):
                permutation[:] = best_permutation(_overlap(row, consensus, k), movable)
                _vote(row, permutation, votes)
        consensus = movable[votes[:, movable].argmax(axis=1)].astype(np.int8)
        if np.array_equal(before, new_class):
            break
    return new_class


@kernel
def _overlap(first: Array, second: Array, n_classes: int) -> Array:
    counts = np.zeros((4, n_classes, n_classes), np.int64)  # four tables, so that adds can overlap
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
    file, in_memory = (
        LabelFile(shape[2:], draws.n_draws),
        np.empty(0 if on_disk else shape, draws.array.dtype),
    )
    for chain, some, labels in draws:
        for draw, row in zip(range(draws.n_draws)[some], labels, strict=True):
            renamed = new_class[chain, draw].astype(np.int8)[row]
            if on_disk:
                file.append(chain, renamed)
            else:
                in_memory[chain, draw] = renamed.reshape(shape[2:])
    return file.as_array(list(range(draws.n_chains)), draws.n_draws) if on_disk else in_memory


def _permuted(variable: xr.DataArray, old_class: Array, required: bool) -> xr.DataArray:
    """Permute the axes of length K, if any, that leave the draws least spread."""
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
        permuted = values
        for axis in chosen:
            others = tuple(each for each in range(2, values.ndim) if each != axis)
            permuted = np.take_along_axis(permuted, np.expand_dims(old_class, others), axis)
        candidates.append(permuted)
    spreads = [np.nan_to_num(each, posinf=1e9).var(axis=(0, 1)).sum() for each in candidates]
    return variable.copy(data=candidates[np.argmin(spreads)])
