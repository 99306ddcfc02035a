"""Site-by-site updates: Gibbs draws and conditional modes."""

import numpy as np
from numba import float32, int32, uint8

from pymc_potts.checks import Array
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import inlined, kernel
from pymc_potts.kernels.lane_math import log, maximum
from pymc_potts.kernels.neighbours import (
    count_neighbours,
    find_support,
    first_slot,
    groups_of,
    is_site,
    refresh_ghosts,
)
from pymc_potts.kernels.random import next_uniform
from pymc_potts.kernels.simd import LOOKUP_SIZE, Lanes, cast, lane_sum, load, lookup, store, where
from pymc_potts.kernels.tables import conditional_weights, read

# What a sweep does with each site's conditional distribution.
DRAW, MODE, KEEP = range(3)


@inlined
def _invert(cumulative: Array, threshold: Lanes) -> Lanes:
    """Find the first class whose cumulative weight passes the threshold."""
    label = cast(0, int32)
    for k in range(len(cumulative) - 1):
        label += cast(load(cumulative, (k, 0)) <= threshold, int32)
    return cast(label, uint8)


@inlined
def draw(weights: Array, uniform: Lanes) -> Lanes:
    """Draw a class in proportion to the weights, which are overwritten."""
    total = cast(0, float32)
    for k in range(len(weights)):
        total += load(weights, (k, 0))
        store(weights, (k, 0), total)
    return _invert(weights, uniform * total)


@inlined
def _mode(weights: Array) -> Lanes:
    label, best = cast(0, int32), load(weights, (0, 0))
    for k in range(1, len(weights)):
        label = where(load(weights, (k, 0)) > best, k, label)
        best = maximum(load(weights, (k, 0)), best)
    return cast(label, uint8)


@inlined
def _relabel(layout: Layout, labels: Array, slot: int, new: Lanes) -> None:
    store(labels, slot, where(is_site(layout, slot), new, load(labels, slot)))


@kernel
def update_labels(
    layout: Layout,
    first: int,
    last: int,
    labels: Array,
    table: Array,
    beta: float,
    max_degree: float,
    action: int,
    streams: Array,
    mean: Array,
    share: float,
    log_totals: Array,
) -> None:
    """Sweep once.

    With ``share`` > 0, also move ``mean`` that far towards the conditionals, and record each
    block's sum of the logs of their normalisers.
    """
    support = np.empty((len(table), LANES), np.float32)
    weights = np.empty((len(table), LANES), np.float32)
    ghost = 0
    for block in range(first, last):
        log_total = cast(0, float32)
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            find_support(layout, labels, block, slot, support)
            total, shift = conditional_weights(table, beta, max_degree, slot, support, weights)
            if share > 0:
                log_total += where(is_site(layout, slot), shift + log(total), 0)
                scale = where(is_site(layout, slot), share / total, 0)
                for k in range(len(table)):
                    old = load(mean, (k, slot)) * (1 - share)
                    store(mean, (k, slot), old + load(weights, (k, 0)) * scale)
            if action == DRAW:
                _relabel(layout, labels, slot, draw(weights, next_uniform(streams, block)))
            elif action == MODE:
                _relabel(layout, labels, slot, _mode(weights))
        log_totals[block] = lane_sum(log_total)
        ghost = refresh_ghosts(layout, labels, block, ghost)


@kernel
def draw_by_lookup(
    layout: Layout,
    first: int,
    last: int,
    labels: Array,
    weights: Array,
    beta: float,
    streams: Array,
    classes: tuple[int, ...],
    directions: tuple[int, ...],
    n_sweeps: int,
) -> None:
    """Do Gibbs sweeps with no exponential, on an unweighted lattice with few neighbours.

    ``weights`` is the exponential of a table, and exp(β × count) is looked up. Only the lengths
    of the two tuples matter: they are known when compiling, so the inner loops unroll.
    """
    cumulative = np.empty((len(classes), LANES), np.float32)
    boosts = np.empty(LOOKUP_SIZE, np.float32)
    for count in range(LOOKUP_SIZE):
        boosts[count] = np.exp(beta * count)
    for _ in range(n_sweeps):
        ghost = 0
        for block in range(first, last):
            colour = np.uint64(layout.block_colour[block])
            for group in groups_of(layout, block):
                slot = first_slot(layout, group)
                uniform = next_uniform(streams, block)
                total = cast(0, float32)
                for k in range(len(classes)):
                    counts = count_neighbours(layout, labels, colour, slot, k, len(directions))
                    total += read(weights, k, slot) * lookup(boosts, cast(counts, int32))
                    store(cumulative, (k, 0), total)
                _relabel(layout, labels, slot, _invert(cumulative, uniform * total))
            ghost = refresh_ghosts(layout, labels, block, ghost)
