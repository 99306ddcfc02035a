"""Annealed importance sampling (Neal, 2001) along the straight path between two targets."""

import numpy as np
from numba import float32, float64

from pymc_potts.aliases import Array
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
    """Anneal labels drawn from ``start`` towards ``end``, and return the log importance weight.

    The exponential of this *work* estimates Z(end) / Z(start) without bias. With no steps the
    labels do not change, and the work is the rise in their energy. A sweep is not reversible, so
    the colours are visited forwards or backwards at random: the reverse path is then as likely to
    be proposed.
    """
    graph, n_classes = chain.graph, len(start.table)
    start_layout, end_layout = graph.layout_with(start.pulls), graph.layout_with(end.pulls)
    change = start_layout._replace(
        offset_weights=end_layout.offset_weights - start_layout.offset_weights,
        link_weight=end_layout.link_weight - start_layout.link_weight,
    )
    affinity = end_affinity = start.couplings.affinity
    if start.costs is not None or end.costs is not None:
        affinity = affinities(start.costs, n_classes).astype(np.float32)
        end_affinity = affinities(end.costs, n_classes).astype(np.float32)
    couplings = Couplings(
        beta=1.0,  # β is already in the layouts' weights
        affinity=affinity,
        forbidden=start.couplings.forbidden,
        needs_shift=start.couplings.needs_shift or end.couplings.needs_shift,
    )
    return _cross(
        layout=start_layout,
        change=change,
        couplings=couplings,
        affinity_change=end_affinity - affinity,
        start=start.table,
        end=end.table,
        labels=chain.state,
        streams=chain.streams,
        n_steps=n_steps,
        backwards=rng.random() < 0.5,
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
    """Move the parameters in equal steps, with a sweep between steps, and add up the work.

    The weights of ``layout``, and the affinity if it changes, are advanced in place.
    """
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
        if step == n_steps:
            break
        for turn in range(n_blocks):
            block = n_blocks - 1 - turn if backwards else turn
            # np.int64 stops numba from compiling another version for the literal arguments.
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
    """Sum weight × affinity over the edges. Each is seen from both ends, so the sum is halved."""
    neighbours, total = np.empty((n_classes, LANES), np.float32), cast(0, float64)
    for block in range(layout.block_colour.size):
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            find_support(layout, labels, block, slot, neighbours, True)
            site_energy = cast(0, float32)
            for k in range(n_classes):
                support = load(neighbours, (k, 0))
                if affinity.size:
                    support = cast(0, float32)
                    for other in range(n_classes):
                        support += load(neighbours, (other, 0)) * affinity[k, other]
                site_energy = where(load(labels, slot) == k, support, site_energy)
            total += cast(where(is_site(layout, slot), site_energy, 0), float64)
    return lane_sum(total) / 2
