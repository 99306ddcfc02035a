"""The density of some continuous variables given the rest, with log Z supplied from outside."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.blocking import DictToArrayBijection
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad

from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Compiled, Options, Point, inputs_of, name_of
from pymc_potts.checks import Array, Tensor
from pymc_potts.prior.curve import LogNormalizer

NOT_FINITE = (
    "Check that the data are finite and possible under the likelihood, "
    "and that any infinity in a field or in costs is added as a constant, not scaled by a random "
    "variable."
)


class Statistics(ABC):
    """Sums over the labels, which stand for them in a density."""

    inputs: list[Tensor]
    is_sufficient = True  # or else they hold only at the parameters that they were taken at
    is_drawn = False  # whether they come from a fresh draw of further latent variables

    @abstractmethod
    def compute(self, state: State) -> Sequence[Array]:
        """Give a value for each input."""


class Table(NamedTuple):
    """A Potts variable whose log Z is a curve in β."""

    name: str
    beta: Tensor
    normalizer: LogNormalizer


class Density:
    """logp and its gradient, compiled as functions of one vector."""

    def __init__(
        self,
        variables: Sequence[Tensor],
        logp: Tensor,
        statistics: Sequence[Statistics],
        tables: Sequence[Table],
        point: Point,
        options: Options,
    ) -> None:
        self.variables, self.tables = list(variables), list(tables)
        own = {name_of(each): point[name_of(each)] for each in variables}
        self.map_info = DictToArrayBijection.map(own).point_map_info
        self.slices, self.size = {}, 0
        for name, value in own.items():
            self.slices[name] = slice(self.size, self.size + value.size)
            self.size += value.size
        rows = []
        for value in rewrite_pregrad([logp, *(table.beta for table in tables)]):
            slopes: Any = pytensor.grad(value, self.variables, disconnected_inputs="ignore")
            rows.append(pt.concatenate([value[None], *(each.ravel() for each in slopes)]))
        (joined,), vector = join_nonshared_inputs(
            point, [pt.stack(rows).astype("float64")], self.variables
        )
        self.dtype = vector.dtype
        used = set(inputs_of([joined]))
        needed = [each for each in statistics if used.intersection(each.inputs)]
        self.moving = [each for each in needed if not each.is_sufficient]
        self.sufficient = [each for each in needed if each.is_sufficient]
        inputs = [x for each in self.moving + self.sufficient for x in each.inputs]
        self.compiled = Compiled([joined], options, [vector, *inputs])

    def position(self, state: State) -> Array:
        """Give the variables' values as a vector."""
        return np.concatenate([state.point[name].ravel() for name in self.slices], dtype=float)

    def moved(self, state: State, q: Array) -> State:
        """Set the variables from a vector."""
        values = {
            name: q[self.slices[name]].astype(dtype).reshape(shape)
            for name, shape, _, dtype in self.map_info
        }
        return state.moved(values)


class Evaluation(NamedTuple):
    """A density at one position."""

    logp: float
    gradient: Array
    betas: list[float]  # of the tables


class Conditional:
    """A density with everything but its own variables held at one state."""

    def __init__(self, density: Density, state: State) -> None:
        self._density, self._state = density, state
        self._arguments = [x for each in density.sufficient for x in each.compute(state)]
        self._arguments += density.compiled.arguments(state.value)
        self._windows = [state.windows[table.name] for table in density.tables]

    def evaluate(self, q: Array) -> Evaluation:
        """Evaluate. Each table's β comes with its own gradient, for the chain rule."""
        density, arguments = self._density, self._arguments
        if density.moving:
            there = density.moved(self._state, q)
            arguments = [x for each in density.moving for x in each.compute(there)] + arguments
        rows = density.compiled.function(q.astype(density.dtype, copy=False), *arguments)[0]
        logp, *betas = rows[:, 0].tolist()
        gradient = rows[0, 1:]
        for row, (window, beta) in enumerate(zip(self._windows, betas, strict=True), 1):
            if not math.isfinite(beta):
                return Evaluation(-math.inf, np.zeros_like(gradient), betas)
            log_z, mean = window(beta)
            logp, gradient = logp - log_z, gradient - mean * rows[row, 1:]
        return Evaluation(logp if logp < math.inf else -math.inf, gradient, betas)

    def __call__(self, q: Array) -> tuple[float, Array]:
        """Give logp and its gradient."""
        return self.evaluate(q)[:2]

    def widened(self, found: Evaluation) -> State | None:
        """Give the state with wider windows, if an evaluation fell outside any."""
        wider = {}
        for table, window, beta in zip(
            self._density.tables, self._windows, found.betas, strict=True
        ):
            if (new := window.towards(table.normalizer, beta)) is not window:
                wider[table.name] = new
        return self._state._replace(windows=self._state.windows | wider) if wider else None
