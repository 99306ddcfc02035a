"""The exact normaliser."""

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.normalizer.curve import Knot, LogNormalizer, Piece
from pymc_potts.normalizer.transfer import Moments, TransferMatrix


class ExactNormalizer(LogNormalizer):
    """Evaluates each β directly. Samplers use a spline through exact knots, which is far faster."""

    method = "exact"

    def __init__(self, graph: Graph, n_classes: int, field: Array, plan: TransferMatrix) -> None:
        super().__init__(graph, n_classes, field)
        self._plan = plan
        self._last: tuple[float, Moments] | None = None

    def quantity(self, beta: float, which: int) -> float:
        """Run the transfer matrix, unless the last call was for the same β."""
        if which == 3:
            return 0.0
        last = self._last
        if last is None or last[0] != beta:
            self._last = last = beta, self._plan.moments(beta, self.field)
        return last[1][which]

    def _measure(self, beta: float) -> Knot:
        return Knot(self.quantity(beta, 1), self.quantity(beta, 2), 0.0)

    def _fit(self, betas: Array, knots: Array, last_chance: bool) -> Piece | None:
        means, variances, errors = knots.T
        # A Hermite cubic errs by about 1/384 of the fourth difference: here 1e-4 sd(S).
        if last_chance or abs(np.diff(means, 4)[0]) <= 0.04 * np.sqrt(variances.mean()) + 1e-9:
            return Piece.through(betas, means, variances, errors)
        return None
