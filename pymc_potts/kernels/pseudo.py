"""The pseudo-likelihood: the product over sites of each label's prior given its neighbours.

The functions take two states, which may be the same. ``targets`` holds the labels or class
probabilities that are scored, and ``neighbours`` holds those that are conditioned on.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float32

from pymc_potts.aliases import Array
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import empty, inlined, kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.conditionals import Couplings, conditional_weights, make_scratch
from pymc_potts.kernels.lane_math import log
from pymc_potts.kernels.neighbours import first_slot, groups_of, is_site, membership
from pymc_potts.kernels.simd import Lanes, as_bits, cast, clear, lane_sum, load, store, where
from pymc_potts.kernels.target import Target


class PseudoLikelihood(NamedTuple):
    """The log pseudo-likelihood's parts and derivatives, at one value of the parameters."""

    log_total: float  # the sum of the logs of the sites' conditional normalisers
    score: Array  # the gradient of the log pseudo-likelihood
    information: Array  # minus the Hessian, or only its diagonal
    agreement: float = math.nan  # S(z), or E[S] for probabilities; only by_strength computes it


def by_strength(prior: Target, neighbours: Array, targets: Array) -> PseudoLikelihood:
    """Compute the pseudo-likelihood, with its derivatives with respect to β."""
    sums = np.empty((prior.layout.n_blocks, 4))
    over_blocks(_by_strength, prior.layout, neighbours, targets, prior.table, prior.couplings, sums)
    totals = np.add.reduce(sums)
    return PseudoLikelihood(totals[0], totals[1:2], totals[2:3], totals[3])


def by_pair(prior: Target, neighbours: Array, targets: Array) -> PseudoLikelihood:
    """Compute the pseudo-likelihood, with derivatives with respect to β × each pair's cost.

    They are symmetric (K, K) arrays. Raising the cost of the pair (a, b) lowers class a's energy in
    proportion to n_b, the weight of the neighbours in class b, and class b's in proportion to n_a.
    """
    n_blocks, n_classes = prior.layout.n_blocks, len(prior.table)
    log_totals, sums = np.empty(n_blocks), np.empty((n_blocks, 3, n_classes, n_classes))
    over_blocks(
        _by_pair, prior.layout, neighbours, targets, prior.table, prior.couplings, log_totals, sums
    )
    excess, variance, cross = sums.sum(axis=0)
    return PseudoLikelihood(log_totals.sum(), excess + excess.T, variance + variance.T - 2 * cross)


def by_type(prior: Target, neighbours: Array, targets: Array) -> PseudoLikelihood:
    """Compute the pseudo-likelihood, with its derivatives with respect to each edge type's β."""
    graph, n_classes = prior.graph, len(prior.table)
    n_types, layout = graph.n_edge_types, graph.layout
    # There is a row for the support from each edge type, and a last row for the conditionals.
    support = layout.zeros(n_types + 1, n_classes)
    for type_support, factors in zip(support, np.eye(n_types), strict=False):
        one_type = Target(graph, prior.table, 0.0, factors, prior.costs)
        over_blocks(
            _supports,
            one_type.layout,
            neighbours,
            prior.table,
            one_type.couplings,
            type_support,
            False,
        )
    over_blocks(
        _supports, prior.layout, neighbours, prior.table, prior.couplings, support[-1], True
    )
    sums = np.empty((layout.n_blocks, n_types + 1, n_types))
    over_blocks(_by_type, layout, support, targets, sums)
    total = sums.sum(axis=0)
    log_total = by_strength(prior, neighbours, targets).log_total
    return PseudoLikelihood(log_total, score=total[-1], information=total[:-1])


@kernel
def _by_strength(
    layout: Layout,
    first: int,
    last: int,
    neighbours: Array,
    targets: Array,
    field: Array,
    couplings: Couplings,
    sums: Array,
) -> None:
    """Sum the log normalisers, the score, the information and S(z) over each block."""
    scratch = make_scratch(len(field))
    weights, support, _ = scratch
    zero = cast(0, float32)
    for block in range(first, last):
        log_total, score, information, agreement = zero, zero, zero, zero
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            total, shift = conditional_weights(
                layout, couplings, field, neighbours, block, slot, scratch
            )
            observed = zero
            for k in range(len(field)):
                observed += membership(targets, k, slot) * load(support, (k, 0))
            # Deviations from the observed support have no rounding error where a site is certain.
            excess, squares = zero, zero
            for k in range(len(field)):
                deviation = observed - load(support, (k, 0))
                excess += load(weights, (k, 0)) * deviation
                squares += load(weights, (k, 0)) * deviation * deviation
            site = is_site(layout, slot)
            scale = where(site, 1 / total, 0)
            excess = excess * scale
            log_total += where(site, shift + log(total), 0)
            score += excess
            information += squares * scale - excess * excess
            agreement += where(site, observed, 0)
        sums[block, 0], sums[block, 1] = lane_sum(log_total), lane_sum(score)
        sums[block, 2], sums[block, 3] = lane_sum(information), lane_sum(agreement) / 2


@kernel
def _by_pair(
    layout: Layout,
    first: int,
    last: int,
    neighbours: Array,
    targets: Array,
    field: Array,
    couplings: Couplings,
    log_totals: Array,
    sums: Array,
) -> None:
    """Sum three (K, K) arrays over each block, from the conditionals p and neighbours' weights n.

    Their entries (a, b) are (p_a − target_a) n_b, p_a (1 − p_a) n_b² and p_a n_b p_b n_a.
    """
    n_classes = len(field)
    scratch = make_scratch(n_classes)
    p, excess, near = scratch
    totals = empty((3, n_classes, n_classes, LANES), np.float32)
    for block in range(first, last):
        log_total = cast(0, float32)
        clear(totals)
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            total, shift = conditional_weights(
                layout, couplings, field, neighbours, block, slot, scratch
            )
            site = is_site(layout, slot)
            log_total += where(site, shift + log(total), 0)
            for k in range(n_classes):
                store(p, (k, 0), where(site, load(p, (k, 0)) / total, 0))
                observed = where(site, membership(targets, k, slot), 0)
                store(excess, (k, 0), load(p, (k, 0)) - observed)
            for b in range(n_classes):
                n_b = load(near, (b, 0))
                if as_bits(n_b != 0):
                    for a in range(n_classes):
                        p_a = load(p, (a, 0))
                        _add(totals, 0, a, b, load(excess, (a, 0)) * n_b)
                        _add(totals, 1, a, b, p_a * (1 - p_a) * n_b * n_b)
                        _add(totals, 2, a, b, p_a * n_b * load(p, (b, 0)) * load(near, (a, 0)))
        log_totals[block] = lane_sum(log_total)
        for kind, a, b in np.ndindex(totals.shape[:3]):
            sums[block, kind, a, b] = lane_sum(load(totals, (kind, a, b, 0)))


@inlined
def _add(totals: Array, kind: int, a: int, b: int, value: Lanes) -> None:
    store(totals, (kind, a, b, 0), load(totals, (kind, a, b, 0)) + value)


@kernel
def _supports(
    layout: Layout,
    first: int,
    last: int,
    state: Array,
    field: Array,
    couplings: Couplings,
    result: Array,
    as_conditionals: bool,
) -> None:
    """Fill ``result`` with each class's support or, if ``as_conditionals``, its probability."""
    scratch = make_scratch(len(field))
    for block in range(first, last):
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            total, _ = conditional_weights(layout, couplings, field, state, block, slot, scratch)
            for k in range(len(field)):
                if as_conditionals:
                    value = load(scratch.weights, (k, 0)) / total
                else:
                    value = load(scratch.support, (k, 0))
                store(result, (k, slot), where(is_site(layout, slot), value, 0))


@kernel
def _by_type(
    layout: Layout, first: int, last: int, support: Array, targets: Array, sums: Array
) -> None:
    """Sum the information, which is the covariance of the types' supports, and then the score."""
    n_types, n_classes = len(support) - 1, support.shape[1]
    centred = empty((n_types, n_classes, LANES), np.float32)
    totals = empty((1, n_types + 1, n_types, LANES), np.float32)
    for block in range(first, last):
        clear(totals)
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            for t in range(n_types):
                mean = cast(0, float32)
                for k in range(n_classes):
                    mean += load(support, (n_types, k, slot)) * load(support, (t, k, slot))
                for k in range(n_classes):
                    deviation = load(support, (t, k, slot)) - mean
                    store(centred, (t, k, 0), deviation)
                    _add(totals, 0, n_types, t, membership(targets, k, slot) * deviation)
                    weighted = load(support, (n_types, k, slot)) * deviation
                    for other in range(t + 1):
                        _add(totals, 0, t, other, weighted * load(centred, (other, k, 0)))
        for row, t in np.ndindex(n_types + 1, n_types):
            sums[block, row, t] = lane_sum(load(totals, (0, max(row, t), min(row, t), 0)))
