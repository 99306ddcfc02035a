"""Everything that changes as a chain runs."""

from typing import Any, NamedTuple

import numpy as np

from pymc_potts.bayes.symbolic import Compiled, Point
from pymc_potts.checks import Array
from pymc_potts.kernels.chain import Chain
from pymc_potts.prior.window import Parabola, Window

type Windowing = dict[str, Window | Parabola]


class Clock(NamedTuple):
    """Where a chain is in its run. A stored draw is one or more cycles of the moves."""

    draw: int
    cycle: int
    n_cycles: int
    n_tune: int
    tuning: bool
    settled: int  # until this draw the moves only approach the posterior, and build no normaliser

    @property
    def is_last_cycle(self) -> bool:
        """Whether the draw is stored after this cycle."""
        return self.cycle == self.n_cycles - 1

    def affords(self, period: int) -> bool:
        """Say whether to add a costly move, which cheap cycles need only every so many draws."""
        return self.n_cycles == 1 or self.draw % period == 0

    @property
    def is_exploring(self) -> bool:
        """Whether an adaptation is still to come."""
        return self.tuning and self.draw < self.n_tune - self.n_tune // 6

    @property
    def adapts(self) -> bool:
        """Whether to adapt now: at doubling times, leaving the last sixth of tuning alone."""
        if not self.tuning:
            return False
        last = self.n_tune - self.n_tune // 6
        doublings, rest = divmod(self.draw - self.settled, 12)
        if doublings < 1 or self.draw == last:
            return doublings >= 1
        return not rest and doublings.bit_count() == 1 and self.settled + 18 * doublings <= last


class State(NamedTuple):
    """One chain. A move may overwrite the labels and the memory of the state that it is given."""

    point: Point  # of every variable but the Potts ones
    chains: dict[str, Chain]  # the labels of each Potts variable
    windows: Windowing  # on each tabulated normaliser
    memory: dict[type | str, Any]  # plain data that each move or reader keeps between calls
    clock: Clock
    rng: np.random.Generator
    evaluated: dict[Compiled, list[Array]]  # functions of this point alone

    @classmethod
    def detached(cls, point: Point, chains: dict[str, Chain], rng: np.random.Generator) -> "State":
        """Make a state that belongs to no run, to evaluate something at."""
        clock = Clock(draw=0, cycle=0, n_cycles=1, n_tune=0, tuning=False, settled=0)
        return cls(point, chains, windows={}, memory={}, clock=clock, rng=rng, evaluated={})

    def value(self, name: str) -> Array:
        """Give any variable's value, labels included."""
        if (chain := self.chains.get(name)) is None:
            return self.point[name]
        return chain.labels().reshape(chain.graph.shape).astype(np.int64)

    def values(self, names: list[str]) -> Point:
        """Give some variables' values, as a point."""
        return {name: self.value(name) for name in names}

    def evaluate(self, function: Compiled) -> list[Array]:
        """Call a function of the variables, at most once for each point."""
        if (outputs := self.evaluated.get(function)) is None:
            outputs = function(self.value)
            if self.chains.keys().isdisjoint(function.names):  # labels change in place
                self.evaluated[function] = outputs
        return outputs

    def at(self, clock: Clock) -> "State":
        """Change the clock."""
        return State(
            self.point, self.chains, self.windows, self.memory, clock, self.rng, self.evaluated
        )

    def moved(self, values: Point) -> "State":
        """Change some variables other than the Potts ones."""
        return State(
            self.point | values, self.chains, self.windows, self.memory, self.clock, self.rng, {}
        )
