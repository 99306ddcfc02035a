"""Site-by-site updates: Gibbs draws and conditional modes."""

from numba import float32, int32

from pymc_potts.aliases import Array
from pymc_potts.graph.layout import Layout
from pymc_potts.jit import inlined, kernel
from pymc_potts.kernels.conditionals import Couplings, conditional_weights, make_scratch
from pymc_potts.kernels.lane_math import log, maximum
from pymc_potts.kernels.neighbours import first_slot, groups_of, is_site, refresh_ghosts
from pymc_potts.kernels.random import next_uniform
from pymc_potts.kernels.simd import Lanes, as_labels, cast, lane_sum, load, store, where

# A sweep either draws each label from its conditional distribution, takes the mode (iterated
# conditional modes), or keeps the label and only records the distribution.
DRAW, MODE, KEEP = range(3)


@inlined
def invert(cumulative: Array, threshold: Lanes) -> Lanes:
    """Find the first class whose cumulative weight passes the threshold."""
    label = cast(0, int32, threshold)
    for k in range(len(cumulative) - 1):
        label += cast(load(cumulative, (k, 0), threshold) <= threshold, int32)
    return label


@inlined
def draw(weights: Array, uniform: Lanes) -> Lanes:
    """Draw a class in proportion to the weights, which are overwritten."""
    total = cast(0, float32)
    for k in range(len(weights)):
        total += load(weights, (k, 0))
        store(weights, (k, 0), total)
    return invert(weights, uniform * total)


@inlined
def _mode(weights: Array) -> Lanes:
    label, best = cast(0, int32), load(weights, (0, 0))
    for k in range(1, len(weights)):
        label = where(load(weights, (k, 0)) > best, k, label)
        best = maximum(load(weights, (k, 0)), best)
    return label


@inlined
def relabel_group(layout: Layout, labels: Array, slot: int, new: Lanes) -> None:
    """Write the int32 labels of the lanes that hold a site."""
    store(labels, slot, where(is_site(layout, slot), as_labels(new), load(labels, slot)))


@kernel
def update_labels(
    layout: Layout,
    first: int,
    last: int,
    labels: Array,
    table: Array,
    couplings: Couplings,
    action: int,
    streams: Array,
    mean: Array,
    share: float,
    log_totals: Array,
    n_sweeps: int,
) -> None:
    """Sweep over some blocks, applying ``action`` to each site's conditional distribution.

    With ``share`` > 0, also move ``mean`` that fraction of the way to the conditionals, and record
    each block's sum of the logs of their normalisers.
    """
    scratch = make_scratch(len(table))
    weights = scratch.weights
    for _ in range(n_sweeps):
        ghost = 0
        for block in range(first, last):
            log_total = cast(0, float32)
            for group in groups_of(layout, block):
                slot = first_slot(layout, group)
                total, shift = conditional_weights(
                    layout, couplings, table, labels, block, slot, scratch
                )
                if share > 0:
                    log_total += where(is_site(layout, slot), shift + log(total), 0)
                    scale = where(is_site(layout, slot), share / total, 0)
                    for k in range(len(table)):
                        old = load(mean, (k, slot)) * (1 - share)
                        store(mean, (k, slot), old + load(weights, (k, 0)) * scale)
                if action == DRAW:
                    relabel_group(layout, labels, slot, draw(weights, next_uniform(streams, block)))
                elif action == MODE:
                    relabel_group(layout, labels, slot, _mode(weights))
            log_totals[block] = lane_sum(log_total)
            ghost = refresh_ghosts(layout, labels, block, ghost)
        share /= 1 + share  # from 1 / n to 1 / (n + 1), which keeps a running mean
