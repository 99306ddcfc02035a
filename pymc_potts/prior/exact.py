"""The exact normaliser, which runs a transfer matrix."""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.prior.curve import Knot, LogNormalizer, Piece
from pymc_potts.prior.interaction import Interaction
from pymc_potts.prior.transfer import ExactMoments, TransferMatrix


class ExactNormalizer(LogNormalizer):
    """A normaliser that runs the transfer matrix for each β.

    Samplers instead use its spline through exact knots, which is far faster.
    """

    method = "exact"

    def __init__(
        self,
        graph: Graph,
        n_classes: int,
        field: Array,
        interaction: Interaction,
        plan: TransferMatrix,
    ) -> None:
        super().__init__(graph, n_classes, field, interaction)
        self._plan = plan
        self._last: tuple[float, ExactMoments] | None = None

    def _moments(self, beta: float) -> ExactMoments:
        """Run the transfer matrix, unless the last call was for the same β."""
        last = self._last
        if last is None or last[0] != beta:
            self._last = last = beta, self._plan.moments(self.interaction.at(beta), self.field)
        return last[1]

    def _log_z(self, beta: float) -> float:
        return self._moments(beta).log_z

    def _mean(self, beta: float) -> float:
        return self._moments(beta).mean

    def _variance(self, beta: float) -> float:
        return self._moments(beta).variance

    def _measure(self, beta: float) -> Knot:
        return Knot(self._mean(beta), self._variance(beta), 0.0)

    def _fit(self, betas: Array, knots: Array, last_chance: bool) -> Piece | None:
        means, variances, errors = knots.T
        # A Hermite cubic's error is about 1/384 of the fourth difference, so this allows 1e-4
        # sd(S).
        if last_chance or abs(np.diff(means, 4)[0]) <= 0.04 * np.sqrt(variances.mean()) + 1e-9:
            return Piece.through(betas, means, variances, errors)
        return None
