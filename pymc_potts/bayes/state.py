"""Everything that changes as a chain runs."""

from typing import Any, NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.packed import Packed
from pymc_potts.bayes.symbolic import Point
from pymc_potts.bayes.warmup import Clock, build_warm_up
from pymc_potts.kernels.chain import Chain
from pymc_potts.prior.window import Parabola, Window

type Windowing = dict[str, Window | Parabola]


class State(NamedTuple):
    """One chain. A move may overwrite the labels and the memory of the state that it is given."""

    point: Point  # the value of every variable but the Potts ones
    chains: dict[str, Chain]  # the labels of each Potts variable
    windows: Windowing  # the stretch of each tabulated log Z that the chain has needed
    memory: dict[type | str, Any]  # plain data that each move or reader keeps between calls
    clock: Clock
    rng: np.random.Generator
    evaluated: dict[Packed, list[Array]]  # cached outputs of functions that read no labels

    @classmethod
    def detached(cls, point: Point, chains: dict[str, Chain], rng: np.random.Generator) -> "State":
        """Make a state that belongs to no run, for evaluating densities and tables."""
        clock = Clock(build_warm_up(n_tune=0))
        return cls(point, chains, windows={}, memory={}, clock=clock, rng=rng, evaluated={})

    def value(self, name: str) -> Array:
        """Give any variable's value, labels included."""
        if (chain := self.chains.get(name)) is None:
            return self.point[name]
        return chain.labels().reshape(chain.graph.shape).astype(np.int64)

    def values(self, names: list[str]) -> Point:
        """Give some variables' values, as a point."""
        return {name: self.value(name) for name in names}

    def evaluate(self, function: Packed) -> list[Array]:
        """Call a function of the variables, at most once for each point."""
        if (outputs := self.evaluated.get(function)) is None:
            outputs = function(self.value)
            if self.chains.keys().isdisjoint(function.names):  # Labels change in place.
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
