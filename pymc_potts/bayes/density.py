"""The density of some continuous variables given the others, with log Z added outside the graph."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.packed import Packed
from pymc_potts.bayes.rewrites import before_gradient
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Options, Point, inputs_of, name_of
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call, callback, in_order, interruption
from pymc_potts.kernels.cycle.density import BoundDensity, log_density, subtract_log_z
from pymc_potts.prior.curve import LogNormalizer
from pymc_potts.prior.window import Parabola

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

    def bind(self, workspace: Workspace, results: list[Array]) -> Call:
        """Bind :meth:`compute`, to fill an array for each input. An override avoids Python."""

        def fill(state: State) -> None:
            for result, value in zip(results, self.compute(state), strict=True):
                result[...] = value

        return workspace.in_python(fill)

    @property
    def shapes(self) -> list[tuple[int, ...]] | None:
        """The shapes of the arrays that :meth:`bind` fills, or None if no fixed shapes serve."""
        return [tensor.type.shape for tensor in self.inputs]


def statistics_at(statistics: Iterable[Statistics], state: State) -> list[Array]:
    """Compute several sets of statistics, in the order of their inputs."""
    return [value for sums in statistics for value in sums.compute(state)]


class TabulatedPrior(NamedTuple):
    """A Potts variable whose log Z is a curve in β."""

    name: str
    beta: Tensor
    normalizer: LogNormalizer


class Density:
    """A log density and its gradient, as a function of one vector.

    The compiled function fills a matrix. Its first row is the log density without the tabulated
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
        self._examples = {name_of(variable): point[name_of(variable)] for variable in variables}
        self.slices, self.size = {}, 0
        for name, value in self._examples.items():
            self.slices[name] = slice(self.size, self.size + value.size)
            self.size += value.size
        outputs = []
        for value in before_gradient([logp, *(table.beta for table in tables)]):
            slopes: Any = pytensor.grad(value, self.variables, disconnected_inputs="ignore")
            outputs += [value, *slopes]
        shapes = [(), *(value.shape for value in self._examples.values())] * (1 + len(tables))
        used = set(inputs_of(outputs))
        needed = [sums for sums in statistics if used.intersection(sums.inputs)]
        self.moving = [sums for sums in needed if not sums.is_sufficient]
        self.sufficient = [sums for sums in needed if sums.is_sufficient]
        inputs = [tensor for sums in self.moving + self.sufficient for tensor in sums.inputs]
        self.function = Packed(outputs, shapes, options, inputs)

    def position(self, state: State) -> Array:
        """Give the variables' values as a vector."""
        return np.concatenate([state.point[name].ravel() for name in self.slices], dtype=float)

    def moved(self, state: State, q: Array) -> State:
        """Set the variables from a vector."""
        values = {
            name: q[self.slices[name]].astype(example.dtype).reshape(example.shape)
            for name, example in self._examples.items()
        }
        return state.moved(values)

    def blank_rows(self) -> Array:
        """Allocate the matrix that the compiled function fills."""
        return np.zeros((1 + len(self.tables), 1 + self.size))

    def fill(self, rows: Array, state: State, sufficient: list[Array]) -> None:
        """Evaluate the compiled function, given the values of the sufficient statistics."""
        values = map(state.value, self.function.names)
        self.function.fill(rows.ravel(), [*statistics_at(self.moving, state), *sufficient, *values])

    def bind(self, workspace: Workspace) -> BoundDensity:
        """Give the density as the compiled moves see it."""
        return workspace.shared(self, lambda: self._bound(workspace))

    def _bound(self, workspace: Workspace) -> BoundDensity:
        rows, is_outside = self.blank_rows(), np.zeros(1, bool)
        if all(sums.shapes for sums in self.moving + self.sufficient):
            refresh, fill = self._bind_function(workspace, rows)
        else:
            refresh, fill = self._bind_through_python(workspace, rows)
        any_spline = Parabola(0.0, 0.0, 0.0).spline
        subtractions = [
            workspace.follow_window(
                table.name, subtract_log_z(rows[0], row, any_spline, is_outside)
            )
            for table, row in zip(self.tables, rows[1:], strict=True)
        ]

        def widen() -> None:
            windows = dict(workspace.state().windows)
            for (name, _, normalizer), beta in zip(self.tables, rows[1:, 0].tolist(), strict=True):
                windows[name] = windows[name].towards(normalizer, beta)
            workspace.set_windows(windows)

        return BoundDensity(
            position=workspace.position[workspace.span(list(self.slices))],
            values=rows[0],
            is_outside=is_outside,
            refresh=refresh,
            evaluate=log_density(
                in_order(interruption(), fill, *subtractions), rows[0], is_outside
            ),
            widen=callback(widen),
            commit=in_order(),
        )

    def _bind_function(self, workspace: Workspace, rows: Array) -> tuple[Call, Call]:
        """Bind the update of the sufficient statistics, and the evaluation given them."""
        calls, arguments = {}, []
        for sums in self.moving + self.sufficient:
            dtypes = (tensor.dtype for tensor in sums.inputs)
            results = list(map(np.zeros, sums.shapes or (), dtypes))
            calls[sums] = sums.bind(workspace, results)
            arguments += results
        copies = workspace.copy_labels(self.function.names)
        fill = workspace.bind(self.function, rows.ravel(), arguments)
        return (
            in_order(*copies, *map(calls.get, self.sufficient)),
            in_order(*map(calls.get, self.moving), fill),
        )

    def _bind_through_python(self, workspace: Workspace, rows: Array) -> tuple[Call, Call]:
        """Bind the same two steps, for statistics whose shapes vary."""
        sufficient: list[Array] = []

        def refresh(state: State) -> None:
            sufficient[:] = statistics_at(self.sufficient, state)

        fill = workspace.in_python(lambda state: self.fill(rows, state, sufficient))
        return workspace.in_python(refresh), fill


class Conditional:
    """A density with everything but its own variables held at one state, for Python code."""

    def __init__(self, density: Density, state: State) -> None:
        labels = state.values([name for name in density.function.names if name in state.chains])
        self._density, self._sufficient = density, statistics_at(density.sufficient, state)
        self._state = state if density.moving else state.moved(labels)._replace(chains={})

    def __call__(self, q: Array) -> tuple[float, Array]:
        """Give logp and its gradient, less each log Z(β) and its share of the gradient."""
        density, rows = self._density, self._density.blank_rows()
        density.fill(rows, density.moved(self._state, q), self._sufficient)
        logp, gradient = float(rows[0, 0]), rows[0, 1:]
        for table, row in zip(density.tables, rows[1:], strict=True):
            if not math.isfinite(row[0]):
                return -math.inf, np.zeros_like(gradient)
            log_z, mean = self._state.windows[table.name](float(row[0]))
            logp, gradient = logp - log_z, gradient - mean * row[1:]
        return logp if logp < math.inf else -math.inf, gradient
