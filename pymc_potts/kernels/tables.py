"""Tables of log-weights by class and site, where likelihoods and fields meet the label updates.

A table is float32 of shape (K, slots). It is shifted so that each site's largest entry is 0, and an
outlier therefore cannot make every weight underflow. A *full* table has a column for each slot; one
that is the same at every site has just ``LANES`` columns. A float64 table holds unshifted
log-likelihoods, for uses other than sweeps.
"""

import numpy as np
from numba import float32, float64

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import empty, inlined, kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.lane_math import exp, log, maximum
from pymc_potts.kernels.neighbours import first_slot, groups_of, is_site
from pymc_potts.kernels.simd import Lanes, cast, load, store, where


def make_table(graph: Graph, log_weights: Array) -> Array:
    """Build a table from (n_sites, K) or (1, K) log-weights. NaN counts as -inf."""
    n_classes = log_weights.shape[1]
    if len(log_weights) == 1:
        table, slots = np.zeros((n_classes, LANES), np.float32), np.arange(LANES, dtype=np.int32)
        log_weights = log_weights.repeat(LANES, axis=0)
    else:
        table, slots = graph.layout.zeros(n_classes), graph.layout.slots
    site = fill_table(np.ascontiguousarray(log_weights, float), slots, table)
    if site >= 0:
        raise ValueError(f"No class has a finite, positive probability at site {site}.")
    return table


def blank_table(graph: Graph, n_classes: int, dtype: type = np.float32) -> Array:
    """Allocate zeros for every class and site, to hold a table or class probabilities."""
    return graph.layout.zeros(n_classes, dtype=dtype)


def flat_table(n_classes: int) -> Array:
    """Give the table that favours no class."""
    return np.zeros((n_classes, LANES), np.float32)


def read_table(graph: Graph, table: Array) -> Array:
    """Give a table back as (n_sites, K) log-weights, or (1, K) if it is the same everywhere."""
    return (graph.layout.gather(table) if table.shape[1] > LANES else table[:, :1]).T


def copy_table(base: Array, table: Array) -> None:
    """Copy ``base``, which may be the same at every site, into a full table."""
    table[:] = base if base.shape[1] > LANES else base[:, :1]


def add_to_table(graph: Graph, table: Array, sites: Array, logs: Array) -> float:
    """Add (K, len(sites)) log-likelihoods to a full table, and give the shift taken out."""
    slots = graph.layout.slots[sites]
    logs = np.where(np.isnan(logs), -np.inf, logs) + table[:, slots]
    top = logs.max(axis=0)
    if not np.isfinite(top).all():
        raise ValueError("Some data have no class with a finite, positive likelihood.")
    if table.dtype == np.float64:  # such a table is not shifted
        top = np.zeros_like(top)
    with np.errstate(over="ignore"):
        table[:, slots] = logs - top
    return float(top.sum())


def add_tables(graph: Graph, logs: Array, base: Array, table: Array) -> float:
    """Fill a table with ``base`` plus a float64 table, and give the shift taken out."""
    total = logs + (base if base.shape[1] > LANES else base[:, :1])
    if table.dtype == np.float64:
        table[:] = total
        return 0.0
    top = total.max(axis=0)
    np.subtract(total, top, out=table, casting="same_kind")
    return float(graph.layout.gather(top).sum())


def tabulate_visible(graph: Graph, logs: Array, visible: Array, base: Array, table: Array) -> None:
    """Fill a table with ``base``, plus a float64 table at the slots where ``visible`` is 1."""
    over_blocks(_tabulate_visible, graph.layout, logs, visible, base, table)


@kernel
def _tabulate_visible(
    layout: Layout, first: int, last: int, logs: Array, visible: Array, base: Array, table: Array
) -> None:
    totals = empty((len(logs), LANES))
    for block in range(first, last):
        for group in groups_of(layout, block):
            slot, top = first_slot(layout, group), cast(-np.inf, float64)
            for k in range(len(logs)):
                total = where(load(visible, slot) == 1, load(logs, (k, slot)), 0)
                total += cast(read(base, k, slot), float64)
                store(totals, (k, 0), total)
                top = maximum(total, top)
            store_shifted(layout, totals, top, table, slot)


def log_mixtures(graph: Graph, shares: Array, logs: Array, sites: Array) -> Array:
    """Give log Σ_k shares[k] × exp(logs[k]) at some sites.

    ``shares`` holds class probabilities and ``logs`` is a float64 table. The result stays finite
    even if the sum underflows.
    """
    result = np.empty(logs.shape[1])
    over_blocks(_log_mixtures, graph.layout, shares, logs, result)
    return result.take(graph.layout.slots.take(sites))


@kernel
def _log_mixtures(
    layout: Layout, first: int, last: int, shares: Array, logs: Array, result: Array
) -> None:
    for block in range(first, last):
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            top, total = cast(-np.inf, float64), cast(0, float32)
            for k in range(len(logs)):
                top = maximum(load(logs, (k, slot)), top)
            for k in range(len(logs)):
                total += load(shares, (k, slot)) * exp(cast(load(logs, (k, slot)) - top, float32))
            store(result, slot, top + cast(log(total), float64))


@kernel
def fill_table(log_weights: Array, slots: Array, table: Array) -> int:
    """Write each row of log-weights, less its maximum, to its slot's column of a table.

    Return the index of a row whose maximum is not finite, or -1 if there is none.
    """
    failed = -1
    for site in range(len(log_weights)):
        top = -np.inf
        for k in range(len(table)):
            top = log_weights[site, k] if log_weights[site, k] > top else top
        failed = failed if np.isfinite(top) else site
        for k in range(len(table)):
            shifted = log_weights[site, k] - top
            table[k, np.uint32(slots[site])] = shifted if shifted <= 0 else -np.inf
    return failed


@kernel
def exponentiate(layout: Layout, first: int, last: int, table: Array, weights: Array) -> None:
    """Fill ``weights`` with the exponential of a full table."""
    for block in range(first, last):
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            for k in range(len(table)):
                store(weights, (k, slot), exp(load(table, (k, slot))))


@inlined
def read(table: Array, k: int, slot: int, like: Lanes | None = None) -> Lanes:
    """Read class k's entries for a group, whether or not the table is full."""
    return load(table, (k, slot if table.shape[1] > LANES else 0), like)


@inlined
def store_shifted(layout: Layout, logs: Array, top: Lanes, table: Array, slot: int) -> Lanes:
    """Write a group's entries less their maximum ``top``, and return the shift at each site.

    A float64 table is not shifted.
    """
    if table.itemsize == 8:
        top = cast(0, float64)
    for k in range(len(logs)):
        store(table, (k, slot), load(logs, (k, 0)) - top)
    return where(is_site(layout, slot), top, 0)
