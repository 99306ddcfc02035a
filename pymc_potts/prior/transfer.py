"""Exact log Z, moments of S and marginals, on graphs that are narrow or tiny."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.kernels.tables import flat_table
from pymc_potts.kernels.transfer import FrontierSteps, plan_frontier, transfer
from pymc_potts.prior.interaction import IMPOSSIBLE, Interaction

# Work is sites × frontier labellings. One unit takes a few tens of nanoseconds.
MAX_WORK = 10**9
MAX_MARGINAL_WORK = 10**8  # marginals store one float for each unit
_MAX_STATES = 2**24  # labellings of the frontier, each of which stores three floats
_WORK_PER_CALL = 4 * 10**6  # a compiled call cannot be interrupted, so each is kept short
_EMPTY = np.empty((0, 0))


class ExactMoments(NamedTuple):
    """log Z, and the mean and variance of S."""

    log_z: float
    mean: float
    variance: float


class ExactExpectations(NamedTuple):
    """The moments of S, and the expected labels and boundaries."""

    moments: ExactMoments
    labels: Array  # (n_sites, K) probabilities
    pairs: Array  # symmetric (T, K, K) weights of the edges, by type and pair of classes


@dataclass(frozen=True, eq=False)
class TransferMatrix:
    """An order in which to add a graph's sites that keeps the frontier narrow."""

    graph: Graph
    n_classes: int
    order: Array
    steps: FrontierSteps

    @property
    def n_states(self) -> int:
        """The number of labellings of the frontier."""
        return int(self.n_classes ** self.steps.weights.shape[1])

    def moments(
        self, interaction: Interaction, field: Array, forward_logs: Array = _EMPTY
    ) -> ExactMoments:
        """Sum over all labellings. ``field`` has shape (1, K) or (n_sites, K)."""
        log_weights, means, variances = self._run(interaction, field, forward_logs).T
        if log_weights.max() == -np.inf:
            raise ValueError(IMPOSSIBLE)
        weights = np.exp(log_weights - log_weights.max())
        total = weights.sum()
        mean = weights @ means / total
        # Each position began with a dummy site, whose K labels were counted.
        log_z = log_weights.max() + math.log(total / self.n_states)
        return ExactMoments(log_z, mean, weights @ (variances + (means - mean) ** 2) / total)

    def expectations(self, interaction: Interaction, field: Array) -> ExactExpectations:
        """Find the moments, the marginals and the expected boundaries, by forward-backward."""
        forward_logs, k = np.empty((self.order.size, self.n_states)), self.n_classes
        moments = self.moments(interaction, field, forward_logs)
        forward_logs -= moments.log_z + math.log(self.n_states)
        by_step, pairs = np.zeros((self.order.size, k)), np.zeros((self.graph.n_edge_types, k, k))
        self._run(interaction, field, forward_logs, by_step, pairs)
        by_site = np.empty_like(by_step)
        by_site[self.order] = by_step / by_step.sum(axis=1, keepdims=True)
        return ExactExpectations(moments, by_site, (pairs + pairs.mT) / 2)

    def _run(
        self,
        interaction: Interaction,
        field: Array,
        forward_logs: Array,
        labels: Array = _EMPTY,
        pairs: Array = _EMPTY[None],
    ) -> Array:
        """Run forward or, if there are ``labels`` to fill, backward. Return the last frontier."""
        frontier, backward = np.zeros((self.n_states, 3)), labels.size > 0
        field = np.array(field[self.order] if len(field) > 1 else field, float, order="C")
        order = np.arange(self.order.size)
        if backward:
            order = order[::-1].copy()
        target = interaction.target(self.graph, flat_table(self.n_classes))
        model = (self.steps, field, target.energies, target.scores)
        steps_per_call = 1 + _WORK_PER_CALL // self.n_states
        for start in range(0, order.size, steps_per_call):
            transfer(
                frontier,
                order[start : start + steps_per_call],
                *model,
                backward,
                forward_logs,
                labels,
                pairs,
            )
        return frontier


def plan_transfer(graph: Graph, n_classes: int, max_work: int) -> TransferMatrix | None:
    """Find the narrowest of a few orders, or None if none stays within ``max_work``."""
    widest = int(math.log(min(max_work / graph.n_sites, _MAX_STATES), n_classes) + 1e-9)
    # A full lattice's frontier must hold a cross-section, which rules out most graphs at once.
    cross_section = graph.n_sites // max(graph.shape) if graph.mask is None else 1
    if cross_section > widest:
        return None
    # The planner is given each edge's number in place of its weight, so that both the weight and
    # the type can be looked up afterwards. Number 0 stands for no edge.
    adjacency = graph.edge_matrix(np.arange(1.0, graph.n_edges + 1))
    weights, types = np.append(0.0, graph.weights), np.append(0, graph.edge_types)
    csr = adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int64), adjacency.data
    best = None
    for order in _orders(graph, adjacency):
        width, positions, numbers = plan_frontier(*csr, order, widest)
        if width <= widest:
            edges = numbers[:, :width].astype(np.int64)
            steps = FrontierSteps(positions, weights[edges], types[edges])
            best = TransferMatrix(graph, n_classes, order, steps)
            widest = width - 1
        if widest == 0:
            break
    return best


def require_transfer(graph: Graph, n_classes: int, max_work: int, what: str) -> TransferMatrix:
    """Plan an exact calculation, or raise an error that names it as ``what``."""
    plan = plan_transfer(graph, n_classes, max_work)
    if plan is None:
        raise ValueError(
            f"{what} needs a narrow or tiny graph: sites × n_classes ** width must stay within "
            f"the limit of {max_work:,}, and {graph} with {n_classes} classes is past it. "
            "Use a Monte Carlo method."
        )
    return plan


def _orders(graph: Graph, adjacency: object) -> Iterator[Array]:
    """Yield the orders of the sites that are likely to keep the frontier narrow."""
    from scipy.sparse import csgraph

    numbers = np.arange(graph.n_sites)
    if graph.grid and not graph.parts:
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
