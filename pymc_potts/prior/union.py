"""log Z of a union, which is the sum of its parts'."""

import math
from collections.abc import Callable

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.graph import digest
from pymc_potts.prior.curve import Knot, LogNormalizer
from pymc_potts.prior.interaction import Interaction
from pymc_potts.prior.monte_carlo import MonteCarloNormalizer


class UnionNormalizer(MonteCarloNormalizer):
    """Adds up each distinct part's knots, times its number of copies.

    n copies multiply a knot's error by n, but sd(S) only by √n. So their one table is measured
    n / 4 to n times as long, which keeps the error within twice the usual share of sd(S).
    """

    def __init__(
        self,
        graph: Graph,
        n_classes: int,
        field: Array,
        interaction: Interaction,
        curve_of: Callable[[Graph], LogNormalizer],
    ) -> None:
        super().__init__(graph, n_classes, field, interaction)
        copies: dict[str, list[Graph]] = {}
        for part in (each for each in graph.parts if each.n_edges):
            types = "" if interaction.factors is None else digest(part.edge_types)
            copies.setdefault(part.fingerprint + types, []).append(part)
        self._parts = [(len(each), curve_of(each[0])) for each in copies.values()]
        for n_copies, curve in self._parts:
            if isinstance(curve, MonteCarloNormalizer):
                curve.effort = 4 ** max(math.ceil(math.log2(n_copies) / 2) - 1, 0)

    def _measure(self, beta: float) -> Knot:
        knots = [(n, curve.knot(beta)) for n, curve in self._parts]
        return Knot(
            sum(n * each.mean for n, each in knots),
            sum(n * each.variance for n, each in knots),
            math.hypot(*(n * each.error for n, each in knots)),
        )
