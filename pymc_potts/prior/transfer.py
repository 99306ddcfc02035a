"""Exact log Z, moments of S and marginals, on graphs that are narrow or tiny."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.kernels.transfer import plan_frontier, transfer

# Work is sites × frontier labellings. One unit takes a few tens of nanoseconds.
MAX_WORK = 10**9
MAX_MARGINAL_WORK = 10**8  # marginals store one float for each unit
_MAX_STATES = 2**24
_WORK_PER_CALL = 4 * 10**6
_NOTHING = np.empty((0, 0))


class Moments(NamedTuple):
    """log Z, and the mean and variance of S."""

    log_z: float
    mean: float
    variance: float


@dataclass(frozen=True, eq=False)
class TransferMatrix:
    """An order in which to add a graph's sites that keeps the frontier narrow."""

    n_classes: int
    order: Array
    positions: Array
    couplings: Array

    @property
    def n_states(self) -> int:
        """The number of labellings of the frontier."""
        return int(self.n_classes ** self.couplings.shape[1])

    def moments(self, beta: float, field: Array, kept: Array = _NOTHING) -> Moments:
        """Sum over all labellings. ``field`` has shape (1, K) or (n_sites, K)."""
        log_weights, means, variances = self._run(beta, field, False, kept, _NOTHING).T
        weights = np.exp(log_weights - log_weights.max())
        total = weights.sum()
        mean = weights @ means / total
        # Each position began with a dummy site, whose K labels were counted.
        log_z = log_weights.max() + math.log(total / self.n_states) + beta * self.couplings.sum()
        return Moments(log_z, mean, weights @ (variances + (means - mean) ** 2) / total)

    def marginals(self, beta: float, field: Array) -> tuple[Moments, Array]:
        """Also find the (n_sites, K) probability of each label."""
        kept = np.empty((self.order.size, self.n_states))
        moments = self.moments(beta, field, kept)
        by_step = np.zeros((self.order.size, self.n_classes))
        self._run(beta, field, True, kept, by_step)
        by_site = np.empty_like(by_step)
        by_site[self.order] = by_step / by_step.sum(axis=1, keepdims=True)
        return moments, by_site

    def _run(self, beta: float, field: Array, backward: bool, kept: Array, out: Array) -> Array:
        frontier = np.zeros((self.n_states, 3))
        field = np.array(field[self.order] if len(field) > 1 else field, float, order="C")
        steps = np.arange(self.order.size)[:: -1 if backward else 1].copy()
        model = (self.positions, self.couplings, field, float(beta))
        for some in np.array_split(steps, 1 + steps.size * self.n_states // _WORK_PER_CALL):
            transfer(frontier, some, *model, backward, kept, out)
        return frontier


def plan_transfer(graph: Graph, n_classes: int, max_work: int) -> TransferMatrix | None:
    """Find the narrowest of a few orders, or None if none stays within ``max_work``."""
    widest = int(math.log(min(max_work / graph.n_sites, _MAX_STATES), n_classes) + 1e-9)
    cross_section = graph.n_sites // max(graph.shape) if graph.mask is None else 1
    if cross_section > widest:
        return None
    adjacency = graph.adjacency()
    csr = adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int64), adjacency.data
    best = None
    for order in _orders(graph, adjacency):
        width, positions, couplings = plan_frontier(*csr, order, widest)
        if width <= widest:
            best = TransferMatrix(n_classes, order, positions, couplings[:, :width].copy())
            widest = width - 1
        if widest == 0:
            break
    return best


def require_transfer(graph: Graph, n_classes: int, max_work: int, what: str) -> TransferMatrix:
    """Plan an exact calculation, or refuse it by name."""
    plan = plan_transfer(graph, n_classes, max_work)
    if plan is None:
        raise ValueError(
            f"{what} needs a narrow or tiny graph: sites × n_classes ** width must stay within "
            f"the limit of {max_work:,}, and {graph} with {n_classes} classes is past it. "
            "Use a Monte Carlo method."
        )
    return plan


def _orders(graph: Graph, adjacency: object) -> Iterator[Array]:
    from scipy.sparse import csgraph

    numbers = np.arange(graph.n_sites)
    if graph.grid:
        grid = graph.unmask(numbers)
        longest_first = grid.transpose(np.argsort(grid.shape, kind="stable")[::-1]).ravel()
        yield longest_first[longest_first >= 0]
    else:
        yield numbers
    yield csgraph.reverse_cuthill_mckee(adjacency, symmetric_mode=True).astype(np.int64)
    if graph.n_edges < graph.n_sites:  # a tree is narrow depth first, however bushy it is
        reached = csgraph.depth_first_order(adjacency, 0, return_predecessors=False)
        if reached.size == graph.n_sites:
            yield reached.astype(np.int64)
