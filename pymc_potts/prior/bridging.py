"""A one-run estimate of the ratio of two normalisers, for the exchange algorithm."""

from typing import Any

import numpy as np

from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.statistics import table_total
from pymc_potts.kernels.target import Target


class Bridge:
    """The straight path between two priors on one graph."""

    def __init__(self, start: Target, end: Target) -> None:
        self._start, self._end = start, end
        with np.errstate(invalid="ignore"):  # a forbidden class is forbidden at both ends
            self._table_change = np.nan_to_num(end.table - start.table, nan=0, posinf=0, neginf=0)

    def _at(self, share: float) -> Target:
        start, end = self._start, self._end

        def between(first: Any, second: Any, default: Any = None) -> Any:
            if first is None and second is None:
                return None
            first, second = (default if each is None else each for each in (first, second))
            return (1 - share) * first + share * second

        costs = between(start.costs, end.costs, 1 - np.eye(len(start.table)))
        table = start.table + np.float32(share) * self._table_change
        return Target(
            start.graph,
            table,
            between(start.beta, end.beta),
            between(start.factors, end.factors),
            costs,
        )

    def _gain(self, chain: Chain, first: Target, second: Target, share: float) -> float:
        """Give the labels' rise in energy between two targets that lie ``share`` apart."""
        if first.is_plain and second.is_plain:
            edges = (second.beta - first.beta) * chain.agreement()
        else:
            change = second.beta * second.scores - first.beta * first.scores
            edges = float(np.vdot(change, chain.pair_weights(len(first.table))))
        return edges + share * table_total(chain.graph, self._table_change, chain.state)

    def rise(self, chain: Chain) -> float:
        """Give the energy of some labels at the end, less that at the start."""
        return self._gain(chain, self._start, self._end, 1.0)

    def cross(self, chain: Chain, n_steps: int, rng: np.random.Generator) -> float:
        """Drag a draw from the start to the end; exp of the result estimates Z(end) / Z(start).

        This is annealed importance sampling (Neal, 2001). A sweep is not reversible, so the colours
        go forwards or backwards at random: the reverse path is then as likely to be proposed.
        """
        colours = chain.colours()[:: 1 if rng.random() < 0.5 else -1]
        work, current = 0.0, self._start
        for step in range(1, n_steps + 1):
            following = self._at(step / (n_steps + 1))
            work += self._gain(chain, current, following, 1 / (n_steps + 1))
            for colour in colours:
                chain.sweep(following, blocks=colour)
            current = following
        return work + self._gain(chain, current, self._end, 1 / (n_steps + 1))
