"""Mean-field updates of class probabilities."""

import numpy as np
from numba import float32

from pymc_potts.aliases import Array
from pymc_potts.graph.layout import Layout
from pymc_potts.jit import kernel
from pymc_potts.kernels.blocks import over_colours
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.conditionals import Couplings, conditional_weights, make_scratch
from pymc_potts.kernels.lane_math import log, maximum
from pymc_potts.kernels.neighbours import first_slot, groups_of, is_site, refresh_ghosts
from pymc_potts.kernels.simd import cast, lane_sum, load, store, where
from pymc_potts.kernels.sweeps import KEEP
from pymc_potts.kernels.target import Target


def start_mean_field(chain: Chain, target: Target, q: Array) -> None:
    """Fill q with each site's conditional, given its neighbours' labels."""
    chain.sweep(target, KEEP, q, share=1.0)
    q[:, chain.layout.ghost_slot] = q[:, chain.layout.ghost_source]


def sweep_mean_field(target: Target, q: Array, overshoot: float = 0.0) -> tuple[float, float]:
    """Update q once at every site.

    Return the sum of the logs of the sites' normalisers, and the mean absolute change in q. Both
    are 0 with an ``overshoot``.
    """
    graph = target.graph
    sums = np.empty((graph.layout.n_blocks, 2))
    over_colours(_update, target.layout, q, target.table, target.couplings, overshoot, sums)
    log_total, change = sums.sum(axis=0)
    return log_total, change / graph.n_sites


@kernel
def _update(
    layout: Layout,
    first: int,
    last: int,
    q: Array,
    table: Array,
    couplings: Couplings,
    overshoot: float,
    sums: Array,
) -> None:
    """Update q one colour at a time, which is coordinate ascent and so cannot oscillate.

    ``overshoot`` lengthens each move by that fraction (over-relaxation), which moves boundaries
    faster and has the same fixed points. Without it, each block records the sum of the logs of its
    sites' normalisers, and the sum of their absolute changes.
    """
    scratch = make_scratch(len(table))
    weights = scratch.weights
    ghost = 0
    for block in range(first, last):
        log_total, change = cast(0, float32), cast(0, float32)
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            total, shift = conditional_weights(layout, couplings, table, q, block, slot, scratch)
            if overshoot:
                # Take (1 + overshoot) × new − overshoot × old, clip it at 0 and renormalise.
                pull, total = total * (overshoot / (1 + overshoot)), cast(0, float32)
                for k in range(len(table)):
                    weight = maximum(load(weights, (k, 0)) - pull * load(q, (k, slot)), 0.0)
                    store(weights, (k, 0), weight)
                    total += weight
            else:
                log_total += where(is_site(layout, slot), shift + log(total), 0)
            scale = where(is_site(layout, slot), 1 / total, 0)
            # Slots without a site keep their values, because they may be ghosts.
            keep = where(is_site(layout, slot), cast(0, float32), 1)
            for k in range(len(table)):
                old = load(q, (k, slot))
                new = load(weights, (k, 0)) * scale + old * keep
                if not overshoot:
                    change += maximum(new - old, old - new)
                store(q, (k, slot), new)
        sums[block, 0], sums[block, 1] = lane_sum(log_total), lane_sum(change)
        ghost = refresh_ghosts(layout, q, block, ghost)
