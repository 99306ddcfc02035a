"""Each site's distribution given its neighbours, under any interaction."""

from typing import NamedTuple

import numpy as np
from numba import float32

from pymc_potts.aliases import Array
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import empty, inlined, kernel
from pymc_potts.kernels.lane_math import exp, maximum
from pymc_potts.kernels.neighbours import find_support
from pymc_potts.kernels.simd import Lanes, as_bits, cast, load, store
from pymc_potts.kernels.tables import read

# While the neighbours' energy spans at most this range, its exponential fits in float32 without
# subtracting the maximum, and a table entry that underflows is too small to have mattered.
LARGEST_UNSHIFTED = 60.0
# These are the costs of a neighbour across a forbidden boundary. They are finite, so that a sweep
# can repair an impossible labelling. Mean field gives every class some weight at every site, so its
# cost must also be moderate.
_FORBIDDEN, _FORBIDDEN_ON_AVERAGE = 1e30, 30.0


class Couplings(NamedTuple):
    """A neighbour of class l adds β × its edge's weight × affinity[k, l] to class k's energy."""

    beta: float
    affinity: Array  # empty for the identity
    forbidden: Array  # 1 for each forbidden pair; empty if there is none
    needs_shift: bool  # whether to subtract each site's largest energy before exponentiating


class Scratch(NamedTuple):
    """A kernel's working arrays for one group of sites, each of shape (K, LANES)."""

    weights: Array  # the unnormalised conditional probabilities
    support: Array  # each class's energy from the neighbours, divided by β
    neighbours: Array  # the weight of the neighbours in each class; filled only with an affinity


@kernel
def make_scratch(n_classes: int) -> Scratch:
    """Allocate the working arrays for one kernel call."""
    buffer = empty((3, n_classes, LANES), np.float32)
    return Scratch(buffer[0], buffer[1], buffer[2])


@inlined
def _add_product(matrix: Array, scale: float, values: Array, result: Array) -> None:
    """Add ``scale × matrix @ values`` to ``result``.

    Rows of zeros are skipped, since most classes are absent from most groups' neighbours.
    """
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
    """Compute a group's unnormalised conditionals, and return their sum and the shift.

    ``scratch.weights`` is filled with exp(table + energy − shift).
    """
    weights, support, neighbours = scratch
    beta, n_classes = couplings.beta, len(table)
    if couplings.needs_shift:
        for k in range(n_classes):
            store(weights, (k, 0), read(table, k, slot))
    # Pass 0 counts the neighbours, and is needed only to penalise forbidden boundaries. Pass 1
    # weighs them. They are a loop so that find_support is inlined only once.
    first_pass = 0 if couplings.forbidden.size else 1
    for pass_number in range(first_pass, 2):
        by_weight = pass_number == 1
        by_class = neighbours if couplings.affinity.size else support
        find_support(layout, state, block, slot, by_class, by_weight)
        if not by_weight:
            cost = _FORBIDDEN if state.ndim == 1 else _FORBIDDEN_ON_AVERAGE
            _add_product(couplings.forbidden, -cost, neighbours, weights)
    if couplings.affinity.size:
        for k in range(n_classes):
            store(support, (k, 0), 0)
        _add_product(couplings.affinity, 1.0, neighbours, support)
    total, shift = cast(0, float32), cast(0, float32)
    if not couplings.needs_shift:
        for k in range(n_classes):
            weight = exp(read(table, k, slot) + load(support, (k, 0)) * beta)
            store(weights, (k, 0), weight)
            total += weight
        return total, shift
    shift = cast(-3e38, float32)  # about the lowest finite float32
    for k in range(n_classes):
        store(weights, (k, 0), load(weights, (k, 0)) + load(support, (k, 0)) * beta)
        shift = maximum(load(weights, (k, 0)), shift)
    for k in range(n_classes):
        weight = exp(load(weights, (k, 0)) - shift)
        store(weights, (k, 0), weight)
        total += weight
    return total, shift
