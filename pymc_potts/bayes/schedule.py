"""Which moves a model gets, and what one stored draw consists of."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_potts.bayes.gaussian import LARGEST_DENSE
from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.moves.exchange import Exchange
from pymc_potts.bayes.moves.imputation import Imputation
from pymc_potts.bayes.moves.labels import Labels
from pymc_potts.bayes.moves.parameters import Parameters
from pymc_potts.bayes.moves.start import Start
from pymc_potts.bayes.moves.stock import StockSteps
from pymc_potts.bayes.moves.swap import Swap
from pymc_potts.bayes.moves.windows import NormalizerWindows
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State, Windowing
from pymc_potts.bayes.symbolic import Point
from pymc_potts.bayes.warmup import Clock, build_warm_up

# The moves run in this order.
MOVES: tuple[type[Move], ...] = (
    Start,
    Labels,
    Swap,
    NormalizerWindows,
    Exchange,
    Parameters,
    Imputation,
    StockSteps,
)
# With statistics in place of the labels, a cycle costs far less than PyMC's work for a draw.
_CYCLES = 5


@dataclass(frozen=True)
class Progress:
    """What a chain keeps between draws, besides its point and its generator. It is plain data."""

    n_tune: int = 0
    draw: int = 0
    windows: Windowing = field(default_factory=dict)
    memory: dict[type | str, Any] = field(default_factory=dict)


class Schedule:
    """The moves of one model."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.moves = [move(reading) for move in MOVES if move.applies(reading)]
        alternates = reading.sampled and (reading.smooth or reading.exchanged)
        is_cheap = reading.is_collapsed and reading.size(reading.smooth) <= LARGEST_DENSE
        self.n_cycles = _CYCLES if alternates and is_cheap else 1

    def draw(
        self, point: Point, progress: Progress, tuning: bool, rng: np.random.Generator
    ) -> tuple[Point, Progress, dict[str, Any]]:
        """Do the updates of one draw, and give its statistics."""
        chains = {potts.name: potts.chain(point, rng) for potts in self.reading.potts}
        others = {name: value for name, value in point.items() if name not in chains}
        warm_up = build_warm_up(progress.n_tune, uses_exchange=bool(self.reading.exchanged))
        clock = Clock(warm_up, progress.draw, tuning, cycle=0, n_cycles=self.n_cycles)
        state = State(others, chains, progress.windows, progress.memory, clock, rng, evaluated={})
        for move in self.moves:
            state = move.prepare(state)
        for cycle in range(self.n_cycles):
            state = state.at(Clock(warm_up, progress.draw, tuning, cycle, self.n_cycles))
            for move in self.moves:
                state = move(state)
        stats = {name: value for move in self.moves for name, value in move.stats(state).items()}
        progress = Progress(progress.n_tune, progress.draw + 1, state.windows, state.memory)
        return state.values(list(point)), progress, stats

    def __str__(self) -> str:
        """Say which route each variable got, and why."""
        lines = [line for move in self.moves for line in move.routes()]
        for potts in self.reading.potts:
            if potts.prior.is_random:
                lines.append(f"normaliser of {potts.name}: {potts.prior.normalizer.describe()}")
            for rv, collapsed in potts.collapsed.items():
                lines.append(f"{rv.name} given {potts.name}: {collapsed.route}")
            for rv, reason in potts.slow.items():
                lines.append(
                    f"{rv.name} given {potts.name}: the general route (slow), since {reason}"
                )
        return "\n".join(lines)
