"""Annealed importance sampling (Neal, 2001) along the straight path between two targets."""

import numpy as np
from numba import float32, float64

from pymc_potts.checks import Array
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import inlined, kernel
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.conditionals import Couplings
from pymc_potts.kernels.neighbours import find_support, first_slot, groups_of, is_site
from pymc_potts.kernels.simd import cast, lane_sum, load, where
from pymc_potts.kernels.statistics import add_up_table
from pymc_potts.kernels.sweeps import DRAW, update_labels
from pymc_potts.kernels.target import Target, affinities


def cross_bridge(
    chain: Chain, start: Target, end: Target, n_steps: int, rng: np.random.Generator
) -> float:
    """Drag labels that were drawn at the start to the end, and give the work that it took.

    exp(work) estimates Z(end) / Z(start) without bias. With no steps the labels stay, and the work
    is their rise in energy. A sweep is not reversible, so the colours go forwards or backwards at
    random: the reverse path is then as likely to be proposed.
    """
    graph, n_classes = chain.graph, len(start.table)
    first, last = (graph.layout_with(each.pulls) for each in (start, end))
    change = first._replace(
        offset_weights=last.offset_weights - first.offset_weights,
        link_weight=last.link_weight - first.link_weight,
    )
    affinity = end_affinity = start.couplings.affinity
    if start.costs is not None or end.costs is not None:
        affinity, end_affinity = (
            affinities(each.costs, n_classes).astype(np.float32) for each in (start, end)
        )
    shifts = start.couplings.needs_shift or end.couplings.needs_shift
    couplings = Couplings(1.0, affinity, start.couplings.forbidden, shifts)
    tables, backwards = (start.table, end.table), rng.random() < 0.5
    return _cross(
        first,
        change,
        couplings,
        end_affinity - affinity,
        *tables,
        chain.state,
        chain.streams,
        n_steps,
        backwards,
    )


@kernel
def _cross(
    layout: Layout,
    change: Layout,
    couplings: Couplings,
    affinity_change: Array,
    start: Array,
    end: Array,
    labels: Array,
    streams: Array,
    n_steps: int,
    backwards: bool,
) -> float:
    """Overwrite the weights of ``layout``, and the affinity if it changes, with each step's."""
    n_blocks, share = layout.block_colour.size, np.float32(1 / (n_steps + 1))
    table, table_change = start.copy(), np.empty_like(start)
    for k, slot in np.ndindex(start.shape):  # a forbidden class is forbidden at both ends
        difference = end[k, slot] - start[k, slot]
        table_change[k, slot] = share * difference if np.isfinite(difference) else 0
    no_mean, sums, work = np.empty((0, 0), np.float32), np.empty(n_blocks), 0.0
    for step in range(n_steps + 1):
        add_up_table(layout, np.int64(0), n_blocks, table_change, labels, sums)
        for block in range(n_blocks):
            work += sums[block]
        work += share * _edge_energy(change, couplings.affinity, labels, len(table))
        _advance(layout.offset_weights, change.offset_weights, share)
        _advance(layout.link_weight, change.link_weight, share)
        if affinity_change.any():
            work += share * _edge_energy(layout, affinity_change, labels, len(table))
            _advance(couplings.affinity.reshape(-1), affinity_change.reshape(-1), share)
        _advance(table.reshape(-1), table_change.reshape(-1), np.float32(1))
        for turn in range(n_blocks if step < n_steps else 0):
            block = n_blocks - 1 - turn if backwards else turn
            update_labels(
                layout,
                block,
                block + 1,
                labels,
                table,
                couplings,
                np.int64(DRAW),
                streams,
                no_mean,
                0.0,
                sums,
                np.int64(1),
            )
    return work


@inlined
def _advance(values: Array, change: Array, share: float) -> None:
    for index in range(values.size):
        values[index] += share * change[index]


@kernel
def _edge_energy(layout: Layout, affinity: Array, labels: Array, n_classes: int) -> float:
    neighbours, total = np.empty((n_classes, LANES), np.float32), cast(0, float64)
    for block in range(layout.block_colour.size):
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            find_support(layout, labels, block, slot, neighbours, True)
            own = cast(0, float32)
            for k in range(n_classes):
                support = load(neighbours, (k, 0))
                if affinity.size:
                    support = cast(0, float32)
                    for other in range(n_classes):
                        support += load(neighbours, (other, 0)) * affinity[k, other]
                own = where(load(labels, slot) == k, support, own)
            total += cast(where(is_site(layout, slot), own, 0), float64)
    return lane_sum(total) / 2
