"""The density of some continuous variables given the others, with log Z added outside the graph."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.blocking import DictToArrayBijection
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Compiled, Options, Point, inputs_of, name_of
from pymc_potts.prior.curve import LogNormalizer

NOT_FINITE = (
    "Check that the data are finite and possible under the likelihood, "
    "and that any infinity in a field or in costs is added as a constant, not scaled by a random "
    "variable."
)


class Statistics(ABC):
    """Sums over the labels, which take the labels' place in a density."""

    inputs: list[Tensor]
    is_sufficient = True  # If not, they must be computed again whenever the parameters move.
    is_drawn = False  # whether they come from a fresh draw of further latent variables

    @abstractmethod
    def compute(self, state: State) -> Sequence[Array]:
        """Give a value for each input."""


def statistics_at(statistics: Iterable[Statistics], state: State) -> list[Array]:
    """Compute several sets of statistics, in the order of their inputs."""
    return [value for sums in statistics for value in sums.compute(state)]


class TabulatedPrior(NamedTuple):
    """A Potts variable whose log Z is a curve in β."""

    name: str
    beta: Tensor
    normalizer: LogNormalizer


class Density:
    """A log density and its gradient, compiled as a function of one vector.

    The function returns a matrix. Its first row is the log density without the tabulated
    normalisers, followed by the gradient. Each later row is one normaliser's β and its gradient.
    """

    def __init__(
        self,
        variables: Sequence[Tensor],
        logp: Tensor,
        statistics: Sequence[Statistics],
        tables: Sequence[TabulatedPrior],
        point: Point,
        options: Options,
    ) -> None:
        self.variables, self.tables = list(variables), list(tables)
        values = {name_of(variable): point[name_of(variable)] for variable in variables}
        self.map_info = DictToArrayBijection.map(values).point_map_info
        self.slices, self.size = {}, 0
        for name, value in values.items():
            self.slices[name] = slice(self.size, self.size + value.size)
            self.size += value.size
        rows = []
        for value in rewrite_pregrad([logp, *(table.beta for table in tables)]):
            slopes: Any = pytensor.grad(value, self.variables, disconnected_inputs="ignore")
            rows.append(pt.concatenate([value[None], *(slope.ravel() for slope in slopes)]))
        (joined,), vector = join_nonshared_inputs(
            point, [pt.stack(rows).astype("float64")], self.variables
        )
        self.dtype = vector.dtype
        used = set(inputs_of([joined]))
        needed = [sums for sums in statistics if used.intersection(sums.inputs)]
        self.moving = [sums for sums in needed if not sums.is_sufficient]
        self.sufficient = [sums for sums in needed if sums.is_sufficient]
        inputs = [tensor for sums in self.moving + self.sufficient for tensor in sums.inputs]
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
    betas: list[float]  # one for each tabulated normaliser


class Conditional:
    """A density with everything but its own variables held at one state."""

    def __init__(self, density: Density, state: State) -> None:
        self._density, self._state = density, state
        self._arguments = statistics_at(density.sufficient, state)
        self._arguments += density.compiled.arguments(state.value)
        self._windows = [state.windows[table.name] for table in density.tables]

    def evaluate(self, q: Array) -> Evaluation:
        """Evaluate at a position, subtracting each log Z(β) and its share of the gradient."""
        density, arguments = self._density, self._arguments
        if density.moving:
            arguments = statistics_at(density.moving, density.moved(self._state, q)) + arguments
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
        logp, gradient, _ = self.evaluate(q)
        return logp, gradient

    def widened(self, evaluation: Evaluation) -> State | None:
        """Give the state with wider windows on log Z, or None if every β was inside its window."""
        wider = {}
        for table, window, beta in zip(
            self._density.tables, self._windows, evaluation.betas, strict=True
        ):
            widened = window.towards(table.normalizer, beta)
            if widened is not window:
                wider[table.name] = widened
        return self._state._replace(windows=self._state.windows | wider) if wider else None
