"""Sums over sites: S(z), class sizes, and the pseudo-likelihood.

Each kernel writes one row for each block, so that sums do not depend on the number of threads.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, float64, uint8

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.lane_math import log
from pymc_potts.kernels.neighbours import (
    find_support,
    first_slot,
    groups_of,
    is_site,
    membership,
    read_row,
    rows_of,
)
from pymc_potts.kernels.simd import cast, gather, lane_sum, load, where
from pymc_potts.kernels.tables import conditional_weights


def agreement(graph: Graph, labels: Array) -> float:
    """Compute S(z), the weight of the edges that join equal labels."""
    sums = np.empty(graph.layout.n_blocks)
    over_blocks(_agreement, graph.layout, labels, sums)
    return float(sums.sum())


@kernel
def _agreement(layout: Layout, first: int, last: int, labels: Array, sums: Array) -> None:
    for block in range(first, last):
        total = 0.0
        for direction in range(layout.offsets.shape[1] // 2):
            offset = layout.offsets[layout.block_colour[block], direction]
            count = cast(0, uint8)
            for group in groups_of(layout, block):
                slot = first_slot(layout, group)
                equal = load(labels, slot) == load(labels, slot + offset)
                count += cast(equal & is_site(layout, slot), uint8)
            weight = layout.offset_weights[direction] if layout.offset_weights.size else 1.0
            total += weight * np.float64(lane_sum(cast(count, float32)))
        if layout.link_slot.size:
            both_ends = cast(0, float64)
            for group in groups_of(layout, block):
                slot = first_slot(layout, group)
                for row in rows_of(layout, slot):
                    start, weights = read_row(layout, row)
                    equal = gather(labels, 0, layout.link_slot, start) == load(labels, slot)
                    both_ends += cast(where(equal, weights, 0), float64)
            total += lane_sum(both_ends) / 2
        sums[block] = total


def class_sizes(graph: Graph, state: Array, n_classes: int) -> Array:
    """Count the sites in each class."""
    sums = np.empty((graph.layout.n_blocks, n_classes))
    over_blocks(_class_sizes, graph.layout, state, sums)
    return sums.sum(axis=0)


@kernel
def _class_sizes(layout: Layout, first: int, last: int, state: Array, sums: Array) -> None:
    for block in range(first, last):
        for k in range(sums.shape[1]):
            size = cast(0, float32)
            for group in groups_of(layout, block):
                slot = first_slot(layout, group)
                size += where(is_site(layout, slot), membership(state, k, slot), 0)
            sums[block, k] = lane_sum(size)


class PseudoLikelihood(NamedTuple):
    """Sums over sites of the prior of each label given its neighbours, at one β."""

    log_total: float  # of the log of each site's own normaliser
    score: float  # the derivative of the log pseudo-likelihood in β
    information: float  # minus its second derivative
    agreement: float  # half the support for the targets: S(z) for labels, E[S] for q


def pseudo_likelihood(
    graph: Graph, neighbours: Array, targets: Array, field: Array, beta: float
) -> PseudoLikelihood:
    """Score the state ``targets`` under each site's prior, given the state of its neighbours."""
    sums = np.empty((graph.layout.n_blocks, 4))
    over_blocks(_pseudo, graph.layout, neighbours, targets, field, beta, graph.max_degree, sums)
    return PseudoLikelihood(*sums.sum(axis=0).tolist())


@kernel
def _pseudo(
    layout: Layout,
    first: int,
    last: int,
    neighbours: Array,
    targets: Array,
    field: Array,
    beta: float,
    max_degree: float,
    sums: Array,
) -> None:
    support = np.empty((len(field), LANES), np.float32)
    weights = np.empty((len(field), LANES), np.float32)
    zero = cast(0, float32)
    for block in range(first, last):
        log_total, score, information, matched = zero, zero, zero, zero
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            find_support(layout, neighbours, block, slot, support)
            total, shift = conditional_weights(field, beta, max_degree, slot, support, weights)
            seen = zero
            for k in range(len(field)):
                seen += membership(targets, k, slot) * load(support, (k, 0))
            # Measuring from what was seen leaves no rounding error at a site that is certain.
            excess, squares = zero, zero
            for k in range(len(field)):
                deviation = seen - load(support, (k, 0))
                excess += load(weights, (k, 0)) * deviation
                squares += load(weights, (k, 0)) * deviation * deviation
            site = is_site(layout, slot)
            scale = where(site, 1 / total, 0)
            excess = excess * scale
            log_total += where(site, shift + log(total), 0)
            score += excess
            information += squares * scale - excess * excess
            matched += where(site, seen, 0)
        sums[block, 0], sums[block, 1] = lane_sum(log_total), lane_sum(score)
        sums[block, 2], sums[block, 3] = lane_sum(information), lane_sum(matched) / 2
