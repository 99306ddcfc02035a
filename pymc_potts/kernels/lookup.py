"""Gibbs sweeps that compute no exponential.

A class's conditional weight is exp(table) times a *boost*, exp(energy from the neighbours). The
boost takes few distinct values, so it is looked up in a table that fits in a register.
"""

import numpy as np
from numba import float32, int32, uint8

from pymc_potts.aliases import Array
from pymc_potts.graph.layout import LANES, VOID, Layout
from pymc_potts.jit import inlined, kernel
from pymc_potts.kernels.conditionals import Couplings
from pymc_potts.kernels.neighbours import (
    count_neighbours,
    first_slot,
    groups_of,
    refresh_ghosts,
    rows_of,
)
from pymc_potts.kernels.random import next_uniform
from pymc_potts.kernels.simd import LOOKUP_SIZE, Lanes, cast, gather, load, lookup, store, where
from pymc_potts.kernels.sweeps import invert, relabel_group
from pymc_potts.kernels.tables import read

_MOST_PAIRED_CLASSES = 6  # past this, K × (K − 1) lookups cost more than the exponentials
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
    boosts = np.zeros(LOOKUP_SIZE, np.float32)
    for count in range(degree + 1):
        boosts[count] = np.exp(beta * count)
    return boosts


@inlined
def _boost_from_triples(
    layout: Layout, labels: Array, colour: int, slot: int, k: int, degree: int, boosts: Array
) -> Lanes:
    """Multiply together class k's boosts from each three neighbours."""
    boost = cast(1, float32)
    for row in range((degree + 2) // 3):
        index = cast(0, uint8)
        for bit in range(3):
            if 3 * row + bit < degree:
                neighbour = load(labels, slot + layout.offsets[colour, 3 * row + bit])
                index += where(neighbour == k, cast(1 << bit, uint8), 0)
        boost = boost * lookup(boosts, (row, 0), cast(index, int32))
    return boost


@kernel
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

    Only the lengths of the two tuples matter: they are known when compiling, so loops unroll.
    """
    cumulative = np.empty((len(classes), LANES), np.float32)
    counts = np.empty((len(classes), LANES), np.int32)
    # Nothing else can write to a copy, so the compiler may keep it in registers.
    boosts = boosts.copy()
    degree = len(directions)
    for _ in range(n_sweeps):
        ghost = 0
        for block in range(first, last):
            colour = np.uint64(layout.block_colour[block])
            for group in groups_of(layout, block):
                slot = first_slot(layout, group)
                uniform = next_uniform(streams, block)
                total = cast(0, float32)
                if boosts.ndim == 3:
                    for k in range(len(classes)):
                        count = count_neighbours(layout, labels, colour, slot, k, degree)
                        store(counts, (k, 0), count)
                for k in range(len(classes)):
                    if boosts.ndim == 1:
                        count = count_neighbours(layout, labels, colour, slot, k, degree)
                        boost = lookup(boosts, 0, cast(count, int32))
                    elif boosts.ndim == 2:
                        boost = _boost_from_triples(layout, labels, colour, slot, k, degree, boosts)
                    else:
                        boost = cast(1, float32)
                        for other in range(len(classes)):
                            if other != k:
                                n_other = load(counts, (other, 0))
                                boost = boost * lookup(boosts, (k, other, 0), n_other)
                    total += read(weights, k, slot) * boost
                    store(cumulative, (k, 0), total)
                relabel_group(layout, labels, slot, invert(cumulative, uniform * total))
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
    cumulative = np.empty((len(weights), LANES), np.float32)
    neighbours = np.empty((LOOKUP_SIZE**2, LANES), np.uint8)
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
                    count = cast(0, uint8)
                    for row in range(degree):
                        count += cast(load(neighbours, (row, 0)) == k, uint8)
                    boost = lookup(boosts, (0, 0), cast(count & 7, int32))
                    if degree >= LOOKUP_SIZE:
                        boost = boost * lookup(boosts, (1, 0), cast(count >> 3, int32))
                    total += read(weights, k, slot) * boost
                    store(cumulative, (k, 0), total)
                threshold = next_uniform(streams, block) * total
                relabel_group(layout, labels, slot, invert(cumulative, threshold))
