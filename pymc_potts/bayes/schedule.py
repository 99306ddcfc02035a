"""Which moves a model gets, and what one stored draw consists of."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.bayes.gaussian import LARGEST_DENSE
from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.moves.effects import Effects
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
from pymc_potts.bayes.symbolic import Point, name_of
from pymc_potts.bayes.warmup import Clock, WarmUp, build_warm_up
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call, Repeated, in_order

# The moves run in this order.
MOVES: tuple[type[Move], ...] = (
    Start,
    Labels,
    Effects,
    Swap,
    NormalizerWindows,
    Exchange,
    Parameters,
    Imputation,
    StockSteps,
)
# With statistics in place of the labels, a cycle costs far less than storing the labels.
_CYCLES_WITH_STATISTICS = 5
_CYCLES_WITH_COSTLY_GRADIENTS = 3  # Such a cycle costs more than storing the labels does.
# These costs are in sites of a compiled cycle with statistics, each of about 8 ns.
_COST_OF_CYCLES = 32_000  # A small model's cycles take about twice the Python work of a draw.
_COST_OF_CALLS = 1000  # in a cycle of any size
_COST_OF_A_TERM = 10  # which PyTensor evaluates for a table, with its share of the gradients


@dataclass(frozen=True)
class Progress:
    """What a chain keeps between draws, besides its point and its generator. It is plain data."""

    n_tune: int = 0
    draw: int = 0
    windows: Windowing = field(default_factory=dict)
    memory: dict[type | str, Any] = field(default_factory=dict)


class _Cycles(NamedTuple):
    """The compiled cycles of a draw, and the arrays on which they work."""

    workspace: Workspace
    run: Call


class Schedule:
    """The moves of one model."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.moves = [move(reading) for move in MOVES if move.applies(reading)]

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cycles, which another process must bind again."""
        return {name: value for name, value in vars(self).items() if name != "cycles"}

    @cached_property
    def cycles(self) -> _Cycles:
        """Compile and bind the moves' updates."""
        reading, rng = self.reading, np.random.default_rng(0)
        chains = {potts.name: potts.chain(reading.default_point, rng) for potts in reading.potts}
        others = {name: value for name, value in reading.point.items() if name not in chains}
        parameters = list(map(name_of, reading.exchanged + reading.smooth))
        workspace = Workspace(State.detached(others, chains, rng), parameters)
        cycle = in_order(*(move.bind(workspace) for move in self.moves))
        workspace.n_cycles = _count_cycles(reading, workspace.has_slow_part)
        return _Cycles(workspace, Repeated(cycle, workspace.n_cycles).call)

    def draw(
        self, point: Point, progress: Progress, tuning: bool, rng: np.random.Generator
    ) -> tuple[Point, Progress, dict[str, Any]]:
        """Do the updates of one draw, and give its statistics."""
        workspace, run_cycles = self.cycles
        chains = workspace.chains
        workspace.reseed(rng)
        for potts in self.reading.potts:
            potts.load_labels(point, workspace)
        others = {name: value for name, value in point.items() if name not in chains}
        clock = Clock(self._warm_up(progress.n_tune), progress.draw, tuning)
        state = State(others, chains, progress.windows, progress.memory, clock, rng, evaluated={})
        for move in self.moves:
            state = move.prepare(state)
        workspace.load(state)
        run_cycles()
        state = workspace.state()
        for move in self.moves:
            state = move.finish(state)
        if state.chains is not chains:
            workspace.load(state)
        stats: dict[str, Any] = {}
        for move in self.moves:
            stats |= move.stats(state)
        progress = Progress(progress.n_tune, progress.draw + 1, state.windows, state.memory)
        labels = {name: workspace.give_labels(name) for name in chains if name in point}
        return point | state.point | labels, progress, stats

    def approach(self, point: Point, n_tune: int) -> None:
        """Run a chain up to its first exact draw, for the sake of the caches that this fills."""
        progress, rng = Progress(n_tune), np.random.default_rng(0)
        for _ in range(self._warm_up(n_tune).adaptation.start + 1):
            point, progress, _ = self.draw(point, progress, n_tune > 0, rng)

    def _warm_up(self, n_tune: int) -> WarmUp:
        return build_warm_up(n_tune, uses_exchange=bool(self.reading.exchanged))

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
        for rv in self.reading.series:
            lines.append(f"{rv.name}: each site's series is reduced to its regression statistics")
        return "\n".join(lines)


def _count_cycles(reading: Reading, has_slow_part: bool) -> int:
    """Choose how often the labels and the parameters alternate in a draw."""
    alternates = reading.sampled and (reading.smooth or reading.exchanged)
    n_values = reading.size(reading.smooth)
    if not alternates or n_values > LARGEST_DENSE:
        return 1
    fewest = _CYCLES_WITH_STATISTICS if reading.is_collapsed else 1
    likelihoods = [reduced for potts in reading.sampled for reduced in potts.collapsed.values()]
    if any(reduced.has_costly_gradient for reduced in likelihoods):
        fewest = min(fewest, _CYCLES_WITH_COSTLY_GRADIENTS)
    if has_slow_part:
        return fewest
    cost = _COST_OF_CALLS + n_values**2
    for potts in reading.sampled:
        cost += potts.graph.n_sites + _COST_OF_A_TERM * potts.n_terms
    # A prior with several random parameters takes many more cycles to forget its labels.
    budget = 2 * _COST_OF_CYCLES if reading.exchanged else _COST_OF_CYCLES
    return max(fewest, budget // cost)
