"""Gibbs sweeps that compute no exponential.

A class's conditional weight is exp(table) times a *boost*, exp(energy from the neighbours). The
boost takes few distinct values, so it is looked up in a table that fits in a register.
"""

import numpy as np
from numba import float32, int32, uint8

from pymc_potts.aliases import Array
from pymc_potts.graph.layout import LANES, VOID, Layout
from pymc_potts.jit import empty, inlined, kernel, unrolled_kernel, zeros
from pymc_potts.kernels.conditionals import Couplings
from pymc_potts.kernels.neighbours import (
    first_slot,
    groups_of,
    refresh_ghosts,
    rows_of,
)
from pymc_potts.kernels.random import advance, as_uniform, load_words, next_uniform, store_words
from pymc_potts.kernels.simd import (
    HALF,
    LOOKUP_SIZE,
    Lanes,
    cast,
    gather,
    load,
    lookup,
    stack_rows,
    store,
    where,
)
from pymc_potts.kernels.sweeps import invert, relabel_group
from pymc_potts.kernels.tables import read

_MOST_PAIRED_CLASSES = 6  # past this, K × (K − 1) lookups cost more than the exponentials
_BATCH = 16  # groups whose intermediate results fit in the first-level cache together
_COUNTS = np.arange(LOOKUP_SIZE)
_LANE_NUMBERS = np.arange(LANES, dtype=np.uint8)
# _BITS[i, n] is bit i of n, which says whether the i-th of three neighbours is in the class.
_BITS = (_COUNTS >> np.arange(3)[:, None]) & 1


def find_boosts(layout: Layout, couplings: Couplings) -> Array | None:
    """Tabulate a lattice's boosts, or give None if lookups do not apply.

    The result has one of three forms, which the sweep tells apart by the number of axes:

    1. ``boosts[n]``, for n neighbours in the class.
    2. ``boosts[triple, bits]``, for weighted edges or many neighbours. The neighbours are taken
       three at a time, and the bits say which of the three are in the class.
    3. ``boosts[k, other, n]``, with costs, for class k and n neighbours in another class.
    """
    degree, affinity = layout.offsets.shape[1], couplings.affinity
    counts_suffice = degree < LOOKUP_SIZE and not layout.offset_weights.size
    if not degree or couplings.needs_shift:
        return None
    if affinity.size:
        if not counts_suffice or len(affinity) > _MOST_PAIRED_CLASSES:
            return None
        energies = (affinity - 1)[:, :, None] * np.minimum(_COUNTS, degree)
    elif counts_suffice:
        return _boosts_by_count(couplings.beta, degree)
    else:
        weights = np.zeros((degree + 2) // 3 * 3)  # padded to whole triples
        weights[:degree] = layout.offset_weights if layout.offset_weights.size else 1
        energies = weights.reshape(-1, 3) @ _BITS
    return np.exp(couplings.beta * energies).astype(np.float32)


def link_boosts(energy: float, most_links: float) -> Array | None:
    """Tabulate the boosts of a graph whose links have one weight, or give None for too many links.

    One lookup has only eight entries, so exp(energy × count) is split into a factor for each of the
    count's two octal digits.
    """
    if most_links >= LOOKUP_SIZE**2:
        return None
    counts = np.minimum(np.array([_COUNTS, LOOKUP_SIZE * _COUNTS]), most_links)
    return np.exp(energy * counts).astype(np.float32)


@kernel
def _boosts_by_count(beta: float, degree: int) -> Array:
    """Tabulate exp(β × count). It is compiled because a sampler calls it in every cycle."""
    boosts = zeros(LOOKUP_SIZE, np.float32)
    for count in range(degree + 1):
        boosts[count] = np.exp(beta * count)
    return boosts


@inlined
def _count(neighbours: Array, degree: int, k: int) -> Lanes:
    """Count the labels k in the first ``degree`` rows."""
    count = cast(0, uint8)
    for row in range(degree):
        count += cast(load(neighbours, (row, 0)) == k, uint8)
    return count


@inlined
def _store_indices(boosts: Array, neighbours: Array, k: int, indices: Array, row: int) -> None:
    """Fill ``indices[row, k]`` with where class k's neighbours point to in the boosts."""
    if boosts.ndim != 2:
        store(indices, (row, k, 0, 0), _count(neighbours, len(neighbours), k))
        return
    for triple in range(indices.shape[2]):
        index = cast(0, uint8)
        for bit in range(3):
            if 3 * triple + bit < len(neighbours):
                in_class = load(neighbours, (3 * triple + bit, 0)) == k
                index += where(in_class, cast(1 << bit, uint8), 0)
        store(indices, (row, k, triple, 0), index)


@inlined
def _boost(boosts: Array, indices: Array, row: int, k: int, lane: int) -> Lanes:
    """Look up class k's boost for half a group, in any of the forms of :func:`find_boosts`."""
    if boosts.ndim == 1:
        return lookup(boosts, 0, cast(load(indices, (row, k, 0, lane), HALF), int32))
    boost = cast(1, float32, HALF)
    if boosts.ndim == 2:
        for triple in range(indices.shape[2]):
            bits = cast(load(indices, (row, k, triple, lane), HALF), int32)
            boost = boost * lookup(boosts, (triple, 0), bits)
    else:
        for other in range(indices.shape[1]):
            if other != k:
                count = cast(load(indices, (row, other, 0, lane), HALF), int32)
                boost = boost * lookup(boosts, (k, other, 0), count)
    return boost


@unrolled_kernel
def draw_by_lookup(
    layout: Layout,
    first: int,
    last: int,
    labels: Array,
    weights: Array,
    boosts: Array,
    streams: Array,
    classes: tuple[int, ...],
    directions: tuple[int, ...],
    n_sweeps: int,
) -> None:
    """Do Gibbs sweeps, given the exponential of a table and :func:`find_boosts`.

    Only the lengths of the two tuples matter: they are known when compiling, so loops unroll. Each
    batch of groups goes through three short loops, which count neighbours, draw, and write labels.
    One long loop would run out of registers, and its iterations could not overlap.
    """
    n_classes, degree = len(classes), len(directions)
    n_lookups = (degree + 2) // 3 if boosts.ndim == 2 else 1
    indices = empty((_BATCH, n_classes, n_lookups, LANES), uint8)
    neighbours, cumulative = stack_rows(directions, uint8), stack_rows(classes, float32)
    drawn = stack_rows(_BATCH, int32)
    for _ in range(n_sweeps):
        ghost = 0
        for block in range(first, last):
            colour, end = np.uint64(layout.block_colour[block]), layout.block_start[block + 1]
            for start in range(layout.block_start[block], end, _BATCH):
                n_rows = _BATCH if start + _BATCH < end else end - start
                for row in range(n_rows):
                    slot = first_slot(layout, start + row)
                    for direction in range(degree):
                        neighbour = slot + layout.offsets[colour, direction]
                        store(neighbours, (direction, 0), load(labels, neighbour))
                    for k in range(n_classes):
                        _store_indices(boosts, neighbours, k, indices, row)
                # Half of the streams' state fits in registers, and stays there for the batch.
                for lane in range(0, LANES, LANES // 2):
                    words = load_words(streams, block, lane, HALF)
                    for row in range(n_rows):
                        slot = first_slot(layout, start + row)
                        bits, words = advance(words)
                        total = cast(-0.0, float32, HALF)  # Adding −0, unlike +0, is compiled away.
                        for k in range(n_classes):
                            boost = _boost(boosts, indices, row, k, lane)
                            total += read(weights, k, slot + lane, HALF) * boost
                            store(cumulative, (k, 0), total)
                        threshold = as_uniform(bits) * total
                        store(drawn, (row, lane), invert(cumulative, threshold))
                    store_words(streams, block, lane, words)
                for row in range(n_rows):
                    slot = first_slot(layout, start + row)
                    relabel_group(layout, labels, slot, load(drawn, (row, 0)))
            ghost = refresh_ghosts(layout, labels, block, ghost)


@kernel
def draw_by_links(
    layout: Layout,
    first: int,
    last: int,
    labels: Array,
    weights: Array,
    boosts: Array,
    streams: Array,
    n_sweeps: int,
) -> None:
    """Do Gibbs sweeps on any graph whose links have one weight, given :func:`link_boosts`."""
    cumulative = empty((len(weights), LANES), np.float32)
    neighbours = empty((LOOKUP_SIZE**2, LANES), np.uint8)
    for _ in range(n_sweeps):
        for block in range(first, last):
            for group in groups_of(layout, block):
                slot, degree = first_slot(layout, group), 0
                for row in rows_of(layout, slot):
                    start = layout.row_start[np.uint64(row)]
                    is_link = layout.row_start[np.uint64(row + 1)] - start > load(_LANE_NUMBERS, 0)
                    linked_labels = gather(labels, 0, layout.link_slot, start)
                    store(neighbours, (degree, 0), where(is_link, linked_labels, VOID))
                    degree += 1
                total = cast(0, float32)
                for k in range(len(weights)):
                    count = _count(neighbours, degree, k)
                    boost = lookup(boosts, (0, 0), cast(count & 7, int32))
                    if degree >= LOOKUP_SIZE:
                        boost = boost * lookup(boosts, (1, 0), cast(count >> 3, int32))
                    total += read(weights, k, slot) * boost
                    store(cumulative, (k, 0), total)
                threshold = next_uniform(streams, block) * total
                relabel_group(layout, labels, slot, invert(cumulative, threshold))
