"""The interaction between neighbouring labels: β, its factors by edge type, and the costs."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import as_betas, as_floats
from pymc_potts.graph import Graph
from pymc_potts.kernels.target import Target

IMPOSSIBLE = "No labelling was found that both the field and the infinite costs allow."


class Interaction(NamedTuple):
    """The energy strength × S(z), where S = Σ factors[type] × weight × (1 − costs[z_i, z_j]).

    Without ``factors`` each is 1, and without ``costs`` every boundary costs 1.
    """

    strength: float
    factors: Array | None = None
    costs: Array | None = None

    @classmethod
    def of(cls, beta: Any, costs: Array | None = None) -> Self:
        """Build an interaction from a β that is a number or a vector, without checking it.

        Costs that are 1 for every boundary are dropped, so that the faster kernels apply.
        """
        if costs is not None and np.array_equal(costs, 1 - np.eye(len(costs))):
            costs = None
        if np.ndim(beta):
            return cls(1.0, factors=np.asarray(beta, float), costs=costs)
        return cls(float(beta), costs=costs)

    @classmethod
    def checked(cls, graph: Graph, n_classes: int, beta: Any, costs: Any) -> Self:
        """Check a user's β and costs, and build their interaction."""
        return cls.of(as_beta(graph, beta), as_costs(n_classes, costs))

    @property
    def beta(self) -> Any:
        """β as one number, or as one for each edge type."""
        return self.strength if self.factors is None else self.strength * self.factors

    def cost_matrix(self, n_classes: int) -> Array:
        """Give the (K, K) costs, even if they are the default."""
        return 1 - np.eye(n_classes) if self.costs is None else self.costs

    def at(self, strength: float) -> Self:
        """Give the same interaction at another strength."""
        return self._replace(strength=strength)

    def is_parallel(self, other: "Interaction") -> bool:
        """Say whether another interaction has the same factors and costs."""
        pairs = (self.factors, other.factors), (self.costs, other.costs)
        return all(np.array_equal(np.asarray(ours), np.asarray(theirs)) for ours, theirs in pairs)

    @property
    def is_finite(self) -> bool:
        """Whether β is finite, and no cost is NaN or −inf."""
        finite = math.isfinite(self.strength if self.factors is None else self.beta.sum())
        return finite and (self.costs is None or bool(self.costs.min() > -np.inf))

    def target(self, graph: Graph, table: Array, buffer: Array | None = None) -> Target:
        """Combine the interaction with a table of log-weights, in the form that kernels take."""
        return Target(graph, table, self.strength, self.factors, self.costs, buffer)

    @property
    def attracts(self) -> bool:
        """Whether every boundary lowers the energy, so that one class throughout is best."""
        if self.costs is not None and (self.costs + np.eye(len(self.costs)) <= 0).any():
            return False
        return bool(np.min(self.beta) > 0)

    @property
    def unit(self) -> float:
        """The typical size of a boundary's cost, at a strength of 1."""
        size = 1.0 if self.factors is None else float(np.abs(self.factors).mean())
        if self.costs is not None:
            between = self.costs[np.triu_indices(len(self.costs), 1)]
            between = np.abs(between[np.isfinite(between) & (between != 0)])
            size *= float(np.median(between)) if between.size else 1.0
        return size or 1.0


def check_beta_shape(graph: Graph, shape: tuple[int | None, ...], name: str = "beta") -> None:
    """Require one number, or one for each edge type."""
    if shape not in ((), (None,), (graph.n_edge_types,)):
        raise ValueError(
            f"{name} must be one number, or a vector with an entry for each of the graph's "
            f"{graph.n_edge_types} edge types, got shape {shape}. A lattice has a type for each "
            "direction, and Graph.from_edges(..., types=) sets others. There is no batch axis."
        )


def as_beta(graph: Graph, beta: Any, name: str = "beta") -> Array:
    """Check a user's β."""
    values = as_betas(beta, name)
    check_beta_shape(graph, values.shape, name)
    return values.copy()


def as_costs(n_classes: int, costs: Any) -> Array | None:
    """Check a user's matrix of costs, and make it exactly symmetric."""
    if costs is None:
        return None
    values = as_floats(costs, "costs")
    if values.shape != (n_classes, n_classes):
        raise ValueError(f"costs must have shape ({n_classes}, {n_classes}), got {values.shape}.")
    if not values.min() > -np.inf:
        raise ValueError("costs has NaN or -inf; use +inf to forbid a boundary.")
    if not np.allclose(values, values.T, rtol=1e-6, atol=1e-12):
        a, b = np.argwhere(~np.isclose(values, values.T, rtol=1e-6, atol=1e-12))[0]
        raise ValueError(
            f"costs must be symmetric, since edges have no direction, but entry ({a}, {b}) is "
            f"{values[a, b]:g} and ({b}, {a}) is {values[b, a]:g}. Give one value to each pair, "
            "or pass (costs + costs.T) / 2."
        )
    if values.diagonal().any():
        raise ValueError(
            "costs must have a zero diagonal, since equal neighbours have no boundary. To favour "
            "a class, use field."
        )
    return (values + values.T) / 2


def critical_scale(graph: Graph, n_classes: int) -> float:
    """Guess the critical β. It is exact on the square lattice, and up to 60% high on others.

    The square lattice's value, log(1 + √K), is scaled by its degree of 4 over this graph's.
    """
    degree = graph.max_degree if graph.grid else 2 * graph.total_weight / graph.n_sites
    return math.log1p(math.sqrt(n_classes)) * 4 / (degree or 1)
