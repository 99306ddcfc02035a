"""Gibbs sweeps with no exponential: the neighbours' pull is looked up."""

import numpy as np
from numba import float32, int32, uint8

from pymc_potts.checks import Array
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
_BITS = _COUNTS >> np.arange(3)[:, None] & 1


def find_boosts(layout: Layout, couplings: Couplings) -> Array | None:
    """Tabulate exp(energy), or give None if lookups do not apply. The number of axes says by what.

    1. The number of neighbours in the class.
    2. Each three neighbours, and which of them are in the class.
    3. The class, another class, and the number of neighbours in that.
    """
    degree, affinity = layout.offsets.shape[1], couplings.affinity
    counted = degree < LOOKUP_SIZE and not layout.offset_weights.size
    if not degree or couplings.needs_shift:
        return None
    if affinity.size:
        if not counted or len(affinity) > _MOST_PAIRED_CLASSES:
            return None
        energies = (affinity - 1)[:, :, None] * np.minimum(_COUNTS, degree)
    elif counted:
        return _by_count(couplings.beta, degree)
    else:
        weights = np.zeros(degree + -degree % 3)
        weights[:degree] = layout.offset_weights if layout.offset_weights.size else 1
        energies = weights.reshape(-1, 3) @ _BITS
    return np.exp(couplings.beta * energies).astype(np.float32)


def link_boosts(energy: float, most_links: float) -> Array | None:
    """Tabulate exp(energy × count) by the count's two octal digits, for links of one weight."""
    if most_links >= LOOKUP_SIZE**2:
        return None
    counts = np.minimum(np.array([_COUNTS, LOOKUP_SIZE * _COUNTS]), most_links)
    return np.exp(energy * counts).astype(np.float32)


@kernel
def _by_count(beta: float, degree: int) -> Array:
    """Be compiled, since a sampler does this for every cycle."""
    boosts = np.zeros(LOOKUP_SIZE, np.float32)
    for count in range(degree + 1):
        boosts[count] = np.exp(beta * count)
    return boosts


@inlined
def _by_threes(
    layout: Layout, labels: Array, colour: int, slot: int, k: int, degree: int, boosts: Array
) -> Lanes:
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
    boosts = boosts.copy()  # which nothing else can write, so that it stays in registers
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
                        store(
                            counts,
                            (k, 0),
                            count_neighbours(layout, labels, colour, slot, k, degree),
                        )
                for k in range(len(classes)):
                    if boosts.ndim == 1:
                        count = count_neighbours(layout, labels, colour, slot, k, degree)
                        boost = lookup(boosts, 0, cast(count, int32))
                    elif boosts.ndim == 2:
                        boost = _by_threes(layout, labels, colour, slot, k, degree, boosts)
                    else:
                        boost = cast(1, float32)
                        for other in range(len(classes)):
                            if other != k:
                                boost = boost * lookup(
                                    boosts, (k, other, 0), load(counts, (other, 0))
                                )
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
    """Do the same on any graph whose links have one weight, given :func:`link_boosts`."""
    cumulative = np.empty((len(weights), LANES), np.float32)
    neighbours = np.empty((LOOKUP_SIZE**2, LANES), np.uint8)
    for _ in range(n_sweeps):
        for block in range(first, last):
            for group in groups_of(layout, block):
                slot, degree = first_slot(layout, group), 0
                for row in rows_of(layout, slot):
                    start = layout.row_start[np.uint64(row)]
                    is_link = layout.row_start[np.uint64(row + 1)] - start > load(_LANE_NUMBERS, 0)
                    store(
                        neighbours,
                        (degree, 0),
                        where(is_link, gather(labels, 0, layout.link_slot, start), VOID),
                    )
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
                relabel_group(
                    layout, labels, slot, invert(cumulative, next_uniform(streams, block) * total)
                )
