"""How neighbouring labels pull on each other."""

import math
from dataclasses import dataclass

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.kernels.chain import Target

# Below this β × degree no graph orders, so single-site updates mix by themselves.
_ORDERING = 1.5


@dataclass(frozen=True)
class Interaction:
    """The energy β S(z)."""

    beta: float

    def target(self, graph: Graph, table: Array, buffer: Array | None = None) -> Target:
        """Give the kernels' couplings, beside a table of log-weights."""
        return Target(graph, table, self.beta, buffer)

    def attracts(self, graph: Graph) -> bool:
        """Say whether neighbours pull hard enough for cluster updates to be worth their cost."""
        return self.beta * graph.max_degree > _ORDERING


def critical_scale(graph: Graph, n_classes: int) -> float:
    """Guess the critical β. It is exact on the square lattice, and up to 60% high on others."""
    degree = graph.max_degree if graph.grid else 2 * graph.total_weight / graph.n_sites
    return math.log1p(math.sqrt(n_classes)) * 4 / (degree or 1)


def largest_beta(graph: Graph, n_classes: int) -> float:
    """Bound estimates of β, which have no finite maximum when the labels are smooth enough."""
    return 10 * critical_scale(graph, n_classes)
