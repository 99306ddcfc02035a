"""Each site's distribution given its neighbours, under any interaction."""

from typing import NamedTuple

import numpy as np
from numba import float32

from pymc_potts.checks import Array
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import inlined, kernel
from pymc_potts.kernels.lane_math import exp, maximum
from pymc_potts.kernels.neighbours import find_support
from pymc_potts.kernels.simd import Lanes, as_bits, cast, load, store
from pymc_potts.kernels.tables import read

# Up to this range of the neighbours' energy, float32 holds the weights without a shift, and a table
# entry that underflows could not have mattered.
LARGEST_UNSHIFTED = 60.0
# What a neighbour across a forbidden boundary costs. It is finite, so that a sweep mends impossible
# labels. Mean field gives every class some weight, so there the cost must also be moderate.
_FORBIDDEN, _FORBIDDEN_ON_AVERAGE = 1e30, 30.0


class Couplings(NamedTuple):
    """A neighbour of class l adds β × its edge's weight × affinity[k, l] to class k's energy."""

    beta: float
    affinity: Array  # empty for the identity
    forbidden: Array  # 1 for each forbidden pair; empty if there is none
    needs_shift: bool


class Scratch(NamedTuple):
    """A kernel's room for one group, each of shape (K, LANES)."""

    weights: Array
    support: Array  # what β multiplies
    neighbours: Array  # their weight in each class


@kernel
def make_scratch(n_classes: int) -> Scratch:
    """Allocate it."""
    room = np.empty((3, n_classes, LANES), np.float32)
    return Scratch(room[0], room[1], room[2])


@inlined
def _mix(matrix: Array, scale: float, values: Array, result: Array) -> None:
    """Add ``scale × matrix @ values``. Most classes are absent from most groups' neighbours."""
    for column in range(len(values)):
        value = load(values, (column, 0)) * scale
        if as_bits(value != 0):
            for k in range(len(values)):
                store(result, (k, 0), load(result, (k, 0)) + value * matrix[k, column])


@inlined
def conditional_weights(
    layout: Layout,
    couplings: Couplings,
    table: Array,
    state: Array,
    block: int,
    slot: int,
    scratch: Scratch,
) -> tuple[Lanes, Lanes]:
    """Fill ``scratch``, with weights of exp(table + energy − shift); give their sum and shift."""
    weights, support, neighbours = scratch
    beta, n_classes = couplings.beta, len(table)
    if couplings.needs_shift:
        for k in range(n_classes):
            store(weights, (k, 0), read(table, k, slot))
    # The neighbours are read by weight, after being counted if some boundaries are forbidden.
    for by_weight in range(0 if couplings.forbidden.size else 1, 2):
        find_support(
            layout,
            state,
            block,
            slot,
            neighbours if couplings.affinity.size else support,
            by_weight == 1,
        )
        if not by_weight:
            cost = _FORBIDDEN if state.ndim == 1 else _FORBIDDEN_ON_AVERAGE
            _mix(couplings.forbidden, -cost, neighbours, weights)
    if couplings.affinity.size:
        for k in range(n_classes):
            store(support, (k, 0), 0)
        _mix(couplings.affinity, 1.0, neighbours, support)
    total, shift = cast(0, float32), cast(0, float32)
    if not couplings.needs_shift:
        for k in range(n_classes):
            weight = exp(read(table, k, slot) + load(support, (k, 0)) * beta)
            store(weights, (k, 0), weight)
            total += weight
        return total, shift
    shift = cast(-3e38, float32)
    for k in range(n_classes):
        store(weights, (k, 0), load(weights, (k, 0)) + load(support, (k, 0)) * beta)
        shift = maximum(load(weights, (k, 0)), shift)
    for k in range(n_classes):
        weight = exp(load(weights, (k, 0)) - shift)
        store(weights, (k, 0), weight)
        total += weight
    return total, shift
