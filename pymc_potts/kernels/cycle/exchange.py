"""Metropolis steps for the parameters of a prior whose normaliser is unknown.

``bayes/moves/exchange.py`` and ``bayes/moves/anchors.py`` explain the method and its terms.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float32, float64

from pymc_potts.aliases import Array
from pymc_potts.graph.layout import LANES, whole_groups
from pymc_potts.jit import inlined
from pymc_potts.kernels.calls import Call, routine, run
from pymc_potts.kernels.cycle.density import BoundDensity
from pymc_potts.kernels.cycle.scalars import acceptance, fill_normal, uniform
from pymc_potts.kernels.cycle.vectors import add, add_step, assign, dot, swap, whiten
from pymc_potts.kernels.lane_math import exp, maximum
from pymc_potts.kernels.simd import cast, lane_sum, load, store

_FARTHEST = 3.5  # deviations from an anchor, beyond which its draws are not trusted
_FEWEST_EFFECTIVE = 50  # the effective sample size that an estimate of log Z needs
_LARGEST_VARIANCE = 0.1  # of the log ratio of two anchors' normalisers, if they count as linked
_RANDOM_WALKS = 0.1  # the share of plain random-walk steps, which keep the tails reachable
_LONGEST_REACH = 1.8
_TARGET_ACCEPTANCE, _LEARNING_RATE = 0.55, 0.05
_LARGEST_SCREENING = 3.0  # nats, which bound what a poor estimate of log Z can cost in acceptance
# A *place* is a vector of these, and then of the natural parameters.
ANCHOR, DISTANCE, LOG_Z, IS_TRUSTED, NATURAL = range(5)


class StackedAnchors(NamedTuple):
    """The fields of every anchor, along a first axis."""

    origin: Array
    mean_score: Array
    information: Array
    root: Array
    whitener: Array
    log_scale: Array
    natural: Array
    leaders: Array


class PooledDraws(NamedTuple):
    """A ``LabelPool``'s arrays, with its draws padded to whole groups, and room for weights."""

    origin: Array
    centre: Array
    statistics: Array
    log_weights: Array
    covariance: Array
    scratch: Array

    @classmethod
    def padded(
        cls, origin: Array, centre: Array, statistics: Array, log_weights: Array, covariance: Array
    ) -> "PooledDraws":
        """Add draws of no weight."""
        padding = 0, whole_groups(log_weights.size) - log_weights.size
        statistics = np.pad(statistics.astype(np.float32), ((0, 0), padding))
        log_weights = np.pad(log_weights.astype(np.float32), padding, constant_values=-np.inf)
        arrays = origin, centre, statistics, log_weights, covariance, np.empty_like(log_weights)
        return cls(*map(np.ascontiguousarray, arrays))


@routine
def natural_couplings(natural: Array, beta: Array, costs: Array) -> None:
    """Give what multiplies the weight of each edge type's pairs of classes, from flat costs."""
    for index in range(natural.size):
        cost = costs[index % costs.size]
        factor = beta[index // costs.size if beta.size > 1 else 0]
        natural[index] = 0.0 if cost == math.inf else factor * (1 - cost)


@routine
def natural_field(natural: Array, favourite: Array, field: Array) -> None:
    """Give what multiplies the class sizes, and the class that the field favours."""
    best = 0
    for k in range(field.size):
        best = k if field[k] > field[best] else best
    favourite[0] = best
    for k in range(field.size):
        natural[k] = field[k] - field[best] if field[k] > -math.inf else 0.0


@inlined
def _pooled_log_z(pool: PooledDraws, natural: Array) -> tuple[float, float]:
    """Estimate log Z up to a constant, and give the effective size of the sample."""
    logs, tops = pool.scratch, cast(-np.inf, float32)
    for start in range(0, logs.size, LANES):
        log_weight = load(pool.log_weights, start)
        for row in range(natural.size):
            log_weight += load(pool.statistics, (row, start)) * (natural[row] - pool.origin[row])
        store(logs, start, log_weight)
        tops = maximum(log_weight, tops)
    # The largest of the lanes is found in the first group's memory, which is then put back.
    first_group, top = load(logs, 0), -math.inf
    store(logs, 0, tops)
    for lane in range(LANES):
        top = logs[lane] if logs[lane] > top else top
    store(logs, 0, first_group)
    totals, squares = cast(0, float32), cast(0, float32)
    for start in range(0, logs.size, LANES):
        weight = exp(maximum(load(logs, start) - top, -30.0))  # Squares must not be subnormal.
        totals, squares = totals + weight, squares + weight * weight
    total = lane_sum(cast(totals, float64))
    log_z = top + math.log(total) + dot(natural, pool.centre) - dot(pool.origin, pool.centre)
    return log_z, total**2 / lane_sum(cast(squares, float64))


@inlined
def _squared_distance(
    anchors: StackedAnchors, anchor: int, position: Array, natural: Array, n_sites: int
) -> float:
    total = 0.0
    for row in range(position.size):
        white = 0.0
        for column in range(row + 1):
            offset = position[column] - anchors.origin[anchor, column]
            white += anchors.whitener[anchor, row, column] * offset
        total += white * white
    # An anchor among frozen labels has seen no variation, and must not claim distant places.
    for index in range(natural.size):
        change = anchors.natural[anchor, index] - natural[index]
        total += 0.01 * n_sites * change * change
    return total


@routine
def locate(
    place: Array,
    position: Array,
    favourites: Array,
    anchors: StackedAnchors,
    pool: PooledDraws,
    n_sites: int,
) -> None:
    """Complete a place whose natural parameters are filled in."""
    natural, nearest, least = place[NATURAL:], 0, math.inf
    for anchor in range(len(anchors.origin)):
        square = _squared_distance(anchors, anchor, position, natural, n_sites)
        if square < least:
            nearest, least = anchor, square
    place[ANCHOR], place[DISTANCE] = nearest, math.sqrt(least)
    place[LOG_Z], n_effective = math.nan, 0.0
    if pool.log_weights.size:
        place[LOG_Z], n_effective = _pooled_log_z(pool, natural)
    is_trusted = least < _FARTHEST**2 and n_effective >= _FEWEST_EFFECTIVE
    # Draws that one class fills say nothing of a field that favours another, however near.
    for index in range(anchors.leaders.shape[1]):
        leader = anchors.leaders[nearest, index]
        is_trusted &= leader == -1 or leader == favourites[index]
    place[IS_TRUSTED] = is_trusted


@routine
def if_far(place: Array, spacing: float, uncovered_spacing: float, call: int) -> None:
    """Run a call if a place is far from its anchor. An untrusted place has its own spacing."""
    if place[DISTANCE] > (spacing if place[IS_TRUSTED] else uncovered_spacing):
        run(call)


@inlined
def _are_linked(covariance: Array, first: int, second: int) -> bool:
    """Say whether the draws determine the ratio of two anchors' normalisers well enough."""
    if first >= len(covariance) or second >= len(covariance):
        return False
    variance = covariance[first, first] + covariance[second, second] - 2 * covariance[first, second]
    return variance <= _LARGEST_VARIANCE


@routine
def chance_with_prior(
    gain: Array,
    old: Array,
    new: Array,
    covariance: Array,
    count: int,
    statistics: Array,
    exchange: int,
    seed: Array,
) -> float:
    """Give the chance of acceptance, from a log ratio that lacks the prior of the labels.

    Where the stored draws are not trusted, their estimate still screens the proposal, so that few
    hopeless ones cost an auxiliary run. This delayed acceptance (Christen and Fox, 2005) is exact
    whatever the estimate. Every test here is symmetric, as Metropolis needs.
    """
    run(count)
    estimate = gain[0] + dot(new[NATURAL:], statistics) - dot(old[NATURAL:], statistics)
    estimate -= new[LOG_Z] - old[LOG_Z]
    are_trusted = old[IS_TRUSTED] > 0 and new[IS_TRUSTED] > 0
    if are_trusted and _are_linked(covariance, int(old[ANCHOR]), int(new[ANCHOR])):
        return acceptance(estimate)
    screening = 0.0 if math.isnan(estimate) else estimate
    if abs(screening) > _LARGEST_SCREENING:
        screening = math.copysign(_LARGEST_SCREENING, screening)
    if uniform(seed) >= acceptance(screening):
        return 0.0
    return acceptance(gain[0] + run(exchange) - screening)


@routine
def at_position(position: Array, other: Array, call: int) -> float:
    """Run a call with the parameters at another position."""
    swap(position, other)
    result = run(call)
    swap(position, other)
    return result


@routine
def bridged_gain(tabulate_old: int, tabulate_new: int, work: int, rise: int) -> float:
    """Give a bridge's work less the rise in the energy of labels that stay, or −inf if invalid."""
    if not (run(tabulate_old) and run(tabulate_new)):
        return -math.inf
    unmoved = run(rise)
    return run(work) - unmoved


@routine
def total(first: int, second: int) -> float:
    """Add the results of two calls."""
    return run(first) + run(second)


class Proposal(NamedTuple):
    """What a step needs, to weigh a proposal of all the parameters against the current ones."""

    position: Array  # of all the parameters, at which the proposal is made
    old_position: Array
    place: Array  # the current place
    new_place: Array
    locate: Call  # fills ``new_place``
    gain: Array  # the log ratio of everything but the prior of the labels
    chance: Call  # adds that prior to ``gain``, and gives the chance of acceptance
    keep_place: Call  # makes ``new_place`` the current one


@inlined
def _white_slope(
    slope: Array,
    density: BoundDensity,
    energy: BoundDensity,
    scored: Array,
    anchors: StackedAnchors,
    anchor: int,
    scratch: Array,
) -> None:
    """Give the whitened Newton step to the mode, from the evaluated density and an anchor."""
    position, origin, gradient = density.position, anchors.origin[anchor], scratch[0]
    if scored[0] != anchor:
        assign(scratch[1], position)
        assign(position, origin)
        run(energy.evaluate)
        assign(position, scratch[1])
        scored[0] = anchor
    for row in range(position.size):
        gradient[row] = density.values[1 + row] + energy.values[1 + row]
        gradient[row] -= anchors.mean_score[anchor, row]
        for column in range(position.size):
            offset = position[column] - origin[column]
            gradient[row] -= anchors.information[anchor, row, column] * offset
    whiten(slope, anchors.root[anchor], gradient)


@routine
def step(
    density: BoundDensity,
    energy: BoundDensity,
    scored: Array,
    labels_change: bool,
    proposal: Proposal,
    anchors: StackedAnchors,
    reach: Array,
    is_tuning: bool,
    last_chance: Array,
    seed: Array,
    scratch: Array,
) -> None:
    """Do a Metropolis-Hastings step towards or across the nearest anchor's approximate mode.

    ``energy`` is that of the labels, and ``density`` has all the other terms. ``scored`` holds the
    anchor at which the energy was last evaluated, or -1. ``scratch`` has four rows.
    """
    position, noise, slope = density.position, scratch[2], scratch[3]
    drift, spread = reach[0], math.sqrt(reach[0] * (2 - reach[0]))
    if uniform(seed) < _RANDOM_WALKS:
        drift, spread = 0.0, 1 / math.sqrt(position.size)
    assign(proposal.old_position, proposal.position)
    run(density.refresh)
    if labels_change or scored[0] < 0:
        run(energy.refresh)
        scored[0] = -1
    old = int(proposal.place[ANCHOR])
    gain = anchors.log_scale[old] - run(density.evaluate)
    _white_slope(slope, density, energy, scored, anchors, old, scratch)
    fill_normal(seed, noise)
    add_step(position, drift, anchors.root[old], slope)
    add_step(position, spread, anchors.root[old], noise)
    gain += run(density.evaluate) + dot(noise, noise) / 2

    if math.isfinite(gain):
        run(proposal.locate)
        new = int(proposal.new_place[ANCHOR])
        _white_slope(slope, density, energy, scored, anchors, new, scratch)
        # The slope becomes the noise that would lead back, times −spread.
        for row in range(position.size):
            slope[row] *= drift
        assign(noise, position)
        add(noise, -1.0, proposal.old_position)
        add_step(slope, 1.0, anchors.whitener[new], noise)
        gain -= anchors.log_scale[new] + dot(slope, slope) / (2 * spread**2)
    proposal.gain[0] = gain
    last_chance[0] = run(proposal.chance) if math.isfinite(gain) else 0.0
    if is_tuning and drift > 0:
        reach[0] *= math.exp(_LEARNING_RATE * (last_chance[0] - _TARGET_ACCEPTANCE))
        reach[0] = reach[0] if reach[0] < _LONGEST_REACH else _LONGEST_REACH
    if uniform(seed) < last_chance[0]:
        if not density.is_outside[0]:
            run(proposal.keep_place)
            return
        run(density.widen)
    assign(proposal.position, proposal.old_position)
