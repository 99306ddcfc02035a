"""The interface that every move implements."""

from abc import ABC, abstractmethod
from typing import Any

from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call


class Move(ABC):
    """An update that leaves the posterior invariant once the approach phase is over.

    It is built once for a model. Whatever differs between chains lives in the state.
    """

    bound: Any = None  # what :meth:`bind` made, which serves only this process

    def __init__(self, reading: Reading) -> None:
        self.reading = reading

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is bound."""
        return vars(self) | {"bound": None}

    @staticmethod
    @abstractmethod
    def applies(reading: Reading) -> bool:
        """Say whether a model needs this move."""

    def bind(self, workspace: Workspace) -> Call | None:
        """Give the update to do in each cycle, if there is one."""
        return None

    def prepare(self, state: State) -> State:
        """Start or adapt, and hand the chain's tuning to the bound update, before the cycles."""
        return state

    def finish(self, state: State) -> State:
        """Update, or collect what the cycles have learnt, once before the draw is stored."""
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
