"""Sums over sites: S(z), class sizes, and the weight of each kind of boundary.

Each kernel writes one row for each block, so that sums do not depend on the number of threads.
"""

import math

import numpy as np
from numba import float32, float64, uint8

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import empty, kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.neighbours import (
    find_support,
    first_slot,
    groups_of,
    is_site,
    membership,
    read_row,
    rows_of,
)
from pymc_potts.kernels.simd import as_bits, cast, gather, lane_sum, load, where
from pymc_potts.kernels.tables import read


def agreement(graph: Graph, labels: Array) -> float:
    """Compute S(z), the weight of the edges that join equal labels."""
    sums = np.empty(graph.layout.n_blocks)
    over_blocks(_agreement, graph.layout, labels, sums)
    return math.fsum(sums.tolist())


@kernel
def _agreement(layout: Layout, first: int, last: int, labels: Array, sums: Array) -> None:
    """Sum S(z) by block. A lattice has offsets and no links, and any other graph the reverse."""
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


def pair_weights(graph: Graph, state: Array, n_classes: int) -> Array:
    """Add up the edges' weights by type and pair of classes, as symmetric (T, K, K).

    For class probabilities it is the expected value, with independent sites.
    """
    sums, values = np.zeros((graph.n_edge_types, n_classes, n_classes)), graph.layout.gather(state)
    _pair_weights(values, graph.edge_ends, graph.weights, graph.edge_types, sums)
    return (sums + sums.mT) / 2


@kernel
def _pair_weights(state: Array, ends: Array, weights: Array, types: Array, sums: Array) -> None:
    for edge in range(weights.size):
        i, j = np.uint32(ends[0, edge]), np.uint32(ends[1, edge])
        if state.ndim == 1:
            sums[types[edge], state[i], state[j]] += weights[edge]
        else:
            for k, other in np.ndindex(sums.shape[1:]):
                sums[types[edge], k, other] += weights[edge] * state[k, i] * state[other, j]


def class_pairs(graph: Graph, labels: Array, n_classes: int) -> Array:
    """Give :func:`pair_weights` summed over the types, without listing the edges."""
    sums = np.zeros((graph.layout.n_blocks, n_classes, n_classes))
    over_blocks(_class_pairs, graph.layout, labels, sums)
    return sums.sum(axis=0) / 2


@kernel
def _class_pairs(layout: Layout, first: int, last: int, labels: Array, sums: Array) -> None:
    support = empty((sums.shape[1], LANES), np.float32)
    for block in range(first, last):
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            find_support(layout, labels, block, slot, support, True)
            for k in range(len(support)):
                in_class = (load(labels, slot) == k) & is_site(layout, slot)
                if not as_bits(in_class):
                    continue
                for other in range(len(support)):
                    weights = where(in_class, load(support, (other, 0)), 0)
                    sums[block, k, other] += lane_sum(weights)


def table_total(graph: Graph, table: Array, labels: Array) -> float:
    """Sum ``table[z_i, i]`` over the sites i."""
    sums = np.empty(graph.layout.n_blocks)
    over_blocks(add_up_table, graph.layout, table, labels, sums)
    return math.fsum(sums.tolist())


@kernel
def add_up_table(
    layout: Layout, first: int, last: int, table: Array, labels: Array, sums: Array
) -> None:
    """Sum ``table[z_i, i]`` over the sites of each block."""
    for block in range(first, last):
        total = cast(0, float64)
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            entry = read(table, 0, slot)
            for k in range(1, len(table)):
                entry = where(load(labels, slot) == k, read(table, k, slot), entry)
            total += cast(where(is_site(layout, slot), entry, 0), float64)
        sums[block] = lane_sum(total)
