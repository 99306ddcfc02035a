"""Distributions of labels whose table and β are rewritten in place, and the updates under them.

The lookup sweeps serve the Potts model with one β on a graph of common size. In any other case the
same calls go through Python, to :class:`Chain`, which chooses a kernel and shares out the threads.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES
from pymc_potts.kernels.blocks import bind_over_blocks, is_large
from pymc_potts.kernels.bridge import cross_bridge
from pymc_potts.kernels.calls import Call, callback, either, in_order, interruption, routine, run
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.conditionals import LARGEST_UNSHIFTED
from pymc_potts.kernels.cycle.clusters import swendsen_wang_kernel
from pymc_potts.kernels.cycle.scalars import uniform
from pymc_potts.kernels.cycle.sums import bind_agreement, bind_table_total
from pymc_potts.kernels.lane_math import exp
from pymc_potts.kernels.simd import load, store
from pymc_potts.kernels.tables import exponentiate
from pymc_potts.kernels.target import Target


class BoundTarget:
    """A :class:`Target` that follows some arrays.

    ``current`` builds that target from them. ``beta`` holds one value, or is None if the
    interaction is not plain.
    """

    def __init__(
        self, graph: Graph, table: Array, beta: Array | None, current: Callable[[], Target]
    ) -> None:
        self.graph, self.table, self.beta, self.current = graph, table, beta, current
        self.largest_beta = LARGEST_UNSHIFTED / (graph.max_degree or 1.0)
        self.energies = None
        if beta is not None and not is_large(graph.layout):
            self.energies = _energies(Target(graph, table, self.largest_beta / 2))

    @cached_property
    def weights(self) -> Array:
        """Room for the exponential of the table."""
        if self.table.shape[1] == LANES:
            return np.zeros_like(self.table)
        return self.graph.layout.zeros(len(self.table))

    def sweeps(self, chain: Chain, n_sweeps: int) -> Call:
        """Bind some Gibbs sweeps."""
        by_python = callback(lambda: chain.gibbs(self.current(), n_sweeps))
        if self.energies is None:
            return by_python
        boosts, fits = np.zeros(self.energies.shape, np.float32), np.zeros(1, bool)
        if self.table.shape[1] == LANES:
            flat = self.table.ravel()
            weigh = _weigh(self.weights.ravel(), flat, flat, np.zeros(1))
        else:
            weigh = bind_over_blocks(exponentiate, chain.layout, self.table, self.weights)
        by_lookup = in_order(
            _boost(boosts.ravel(), self.energies.ravel(), self.beta),
            weigh,
            _bind_lookup(chain, self.weights, boosts, (0, chain.layout.n_blocks), n_sweeps),
        )
        check = _are_within(fits, self.beta, self.beta, self.largest_beta)
        return in_order(check, either(fits, by_lookup, by_python))

    def cycle(self, chain: Chain, n_sweeps: int) -> Call:
        """Bind a cluster update and some Gibbs sweeps."""
        clusters = callback(lambda: chain.update_clusters(self.current()))
        weight = self.graph.common_weight
        if self.energies is not None and weight:
            ends, chance = self.graph.edge_ends, np.zeros(LANES, np.float32)
            arguments = chain.layout, ends, chance, chain.state, self.table, chain.streams
            by_kernel = Call(swendsen_wang_kernel, *arguments)
            clusters = _if_attracting(self.beta, float(weight), chance, by_kernel, clusters)
        return in_order(interruption(), clusters, self.sweeps(chain, n_sweeps))


@routine
def _if_attracting(beta: Array, weight: float, chance: Array, chosen: int, otherwise: int) -> None:
    """Set the chance of a bond and run one call if neighbours attract, or else run the other."""
    store(chance, 0, -math.expm1(-beta[0] * weight))
    run(chosen if beta[0] >= 0 else otherwise)


def _energies(target: Target) -> Array | None:
    """Give what β multiplies in the log of each boost, or None if lookups do not apply."""
    if target.boosts is None:
        return None
    # An entry that no site can reach may be 0.
    return np.log(np.where(target.boosts > 0, target.boosts, 1), dtype=float) / target.beta


def _bind_lookup(
    chain: Chain, weights: Array, boosts: Array, blocks: tuple[int, int], n_sweeps: int
) -> Call:
    sweep, arguments = chain.lookup_sweep(weights, boosts)
    return Call(sweep, chain.layout, *blocks, chain.state, *arguments, n_sweeps)


@routine
def if_valid(beta: Array, costs: Array, fill_table: int, then: int) -> bool:
    """Fill a table, and run another call, unless the interaction or the table is invalid."""
    for index in range(beta.size):
        if not math.isfinite(beta[index]):
            return False
    for index in range(costs.size):
        if not costs[index] > -math.inf:
            return False
    if run(fill_table):
        return False
    run(then)
    return True


@routine
def require(is_valid: int, refuse: int) -> None:
    """Run a call, and then another if the first gives false."""
    if not run(is_valid):
        run(refuse)


@routine
def _are_within(result: Array, first: Array, second: Array, bound: float) -> None:
    result[0] = abs(first[0]) <= bound and abs(second[0]) <= bound


@routine
def _boost(boosts: Array, energies: Array, beta: Array) -> None:
    for index in range(boosts.size):
        boosts[index] = math.exp(beta[0] * energies[index])


@routine
def _weigh(weights: Array, table: Array, change: Array, share: Array) -> None:
    """Exponentiate a flattened table, after adding a share of a change."""
    for start in range(0, weights.size, LANES):
        store(weights, start, exp(load(table, start) + load(change, start) * share[0]))


def bind_bridge(
    chain: Chain,
    start: BoundTarget,
    end: BoundTarget,
    n_steps: int,
    seed: Array,
    rng: Callable[[], np.random.Generator],
) -> Call:
    """Bind :func:`cross_bridge`, whose result is the work."""
    by_python = callback(
        lambda: cross_bridge(chain, start.current(), end.current(), n_steps, rng())
    )
    if start.energies is None:
        return by_python
    boosts = np.zeros(start.energies.shape, np.float32)
    change, beta, share, fits = (
        np.zeros_like(start.table),
        np.zeros(1),
        np.zeros(1),
        np.zeros(1, bool),
    )
    move_target = in_order(
        _weigh(start.weights.ravel(), start.table.ravel(), change.ravel(), share),
        _boost(boosts.ravel(), start.energies.ravel(), beta),
    )
    colours = [_bind_lookup(chain, start.weights, boosts, blocks, 1) for blocks in chain.colours()]
    forwards = _bind_lookup(chain, start.weights, boosts, (0, chain.layout.n_blocks), 1)
    agreement, table_total = np.zeros(1), np.zeros(1)
    cross = _cross(
        first_beta=start.beta,
        last_beta=end.beta,
        n_steps=n_steps,
        beta=beta,
        share=share,
        forwards=in_order(move_target, forwards),
        backwards=in_order(move_target, *reversed(colours)),
        measure=in_order(
            bind_agreement(chain, agreement), bind_table_total(chain, change, table_total)
        ),
        agreement=agreement,
        table_total=table_total,
        interruption=interruption(),
        seed=seed,
    )
    by_lookup = in_order(_subtract(change.ravel(), end.table.ravel(), start.table.ravel()), cross)
    check = _are_within(fits, start.beta, end.beta, start.largest_beta)
    return in_order(check, either(fits, by_lookup, by_python))


@routine
def _subtract(change: Array, end: Array, start: Array) -> None:
    """Subtract flattened tables. A forbidden class is forbidden at both ends, so it gets 0."""
    for index in range(change.size):
        difference = end[index] - start[index]
        change[index] = difference if abs(difference) < math.inf else 0


@routine
def _cross(
    first_beta: Array,
    last_beta: Array,
    n_steps: int,
    beta: Array,
    share: Array,
    forwards: int,
    backwards: int,
    measure: int,
    agreement: Array,
    table_total: Array,
    interruption: int,
    seed: Array,
) -> float:
    """Sweep at evenly spaced shares of the way, and average the rise in energy over the labels."""
    run(interruption)
    sweep = backwards if uniform(seed) < 0.5 else forwards
    rise, work = last_beta[0] - first_beta[0], 0.0
    for step in range(n_steps + 1):
        if step:
            share[0] = step / (n_steps + 1)
            beta[0] = first_beta[0] + share[0] * rise
            run(sweep)
        run(measure)
        work += rise * agreement[0] + table_total[0]
    return work / (n_steps + 1)
