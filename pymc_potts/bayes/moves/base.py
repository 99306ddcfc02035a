"""The interface that every move implements."""

import math
from abc import ABC, abstractmethod
from typing import Any

from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State


class Move(ABC):
    """An update that leaves the posterior invariant once the approach phase is over.

    It is built once for a model. Whatever differs between chains lives in the state.
    """

    def __init__(self, reading: Reading) -> None:
        self.reading = reading

    @staticmethod
    @abstractmethod
    def applies(reading: Reading) -> bool:
        """Say whether a model needs this move."""

    def prepare(self, state: State) -> State:
        """Start or adapt, before the cycles of each draw."""
        return state

    def __call__(self, state: State) -> State:
        """Update, once in each cycle."""
        return state

    def routes(self) -> list[str]:
        """Say what this move does to which variables, and why."""
        return []

    def stat_types(self) -> dict[str, tuple[Any, list[int]]]:
        """Give the type and shape of each sampler statistic."""
        return {}

    def stats(self, state: State) -> dict[str, Any]:
        """Give the sampler statistics of a draw."""
        return {}


def acceptance(log_ratio: float) -> float:
    """Give the Metropolis-Hastings probability; a ratio that overflowed or is NaN gets 0."""
    return math.exp(min(log_ratio, 0.0)) if log_ratio < math.inf else 0.0
