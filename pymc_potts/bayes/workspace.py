"""The arrays on which a schedule's compiled cycles work."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.packed import Packed
from pymc_potts.bayes.state import State, Windowing
from pymc_potts.bayes.symbolic import Point
from pymc_potts.kernels.calls import Call, callback, in_order
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.cycle.scalars import fill_bits
from pymc_potts.kernels.cycle.sums import bind_labels, bind_set_labels
from pymc_potts.kernels.cycle.vectors import if_changed


class Workspace:
    """One state at fixed addresses. The chains of a process take turns in it, a draw at a time.

    Attributes
    ----------
    position
        The parameters that the cycles update, as one vector.
    chains
        The labels of each Potts variable.
    seed
        The state of the moves' generator of single numbers.
    n_cycles
        The number of cycles in a draw, which the schedule sets once every move is bound.
    has_slow_part
        Whether a cycle needs Python for a density, a table or a statistic, or has a slow
        PyTensor function.
    """

    def __init__(self, state: State, parameters: Sequence[str]) -> None:
        self.chains, self._state = state.chains, state
        self._values = {name: np.array(value, order="C") for name, value in state.point.items()}
        self.position = np.zeros(sum(self._values[name].size for name in parameters))
        self._dtypes = {name: value.dtype for name, value in self._values.items()}
        self._slices, start = {}, 0
        for name in parameters:
            self._slices[name] = slice(start, start := start + self._values[name].size)
            self._values[name] = self.position[self._slices[name]].reshape(self._values[name].shape)
        self.seed = np.zeros(1, np.uint64)
        streams = (chain.streams.view(np.uint64).ravel() for chain in self.chains.values())
        self._seed_streams = in_order(*(fill_bits(self.seed, words) for words in streams))
        self.n_cycles, self.has_slow_part = 1, False
        self._state_position: bytes | None = None
        self._shared: dict[Any, Any] = {}
        self._last_positions: list[Array] = []
        self._log_z_calls: list[tuple[str, Call]] = []

    def reseed(self, rng: np.random.Generator) -> None:
        """Seed every stream from a chain's generator, which is then all its random state."""
        self.seed[0] = rng.bit_generator.random_raw()
        self._seed_streams()

    def take_labels(self, name: str, labels: Array, n_classes: int) -> bool:
        """Set a variable's labels, and say whether they were valid integers of its shape."""
        chain, (_, copy) = self.chains[name], self.labels(name)
        if labels.shape != copy.shape or labels.dtype.kind not in "iub":
            return False
        copy[...] = labels
        return bool(self.shared(("set", name), lambda: bind_set_labels(chain, copy, n_classes))())

    def give_labels(self, name: str) -> Array:
        """Give a variable's labels, as a point holds them."""
        update, labels = self.labels(name)
        update()
        return labels.copy()

    def load(self, state: State) -> None:
        """Take a chain's state."""
        self.set_point(state.point)
        for name, chain in self.chains.items():
            if (given := state.chains[name]) is not chain:
                chain.state[:] = given.state
        self._state, self._state_position = state, None
        self.set_windows(state.windows)

    def set_point(self, point: Point) -> None:
        """Set every variable but the Potts ones."""
        for name, value in self._values.items():
            value[...] = point[name]
        self.forget()

    def forget(self) -> None:
        """Make every :meth:`cached` call run again."""
        for position in self._last_positions:
            position.fill(np.nan)

    def set_windows(self, windows: Windowing) -> None:
        """Change the windows on log Z."""
        if windows is not self._state.windows:
            self._state = self._state._replace(windows=windows)
        for name, call in self._log_z_calls:
            call.update(spline=windows[name].spline)

    def follow_window(self, name: str, call: Call) -> Call:
        """Keep a call's ``spline`` equal to that of a variable's window."""
        self._log_z_calls.append((name, call))
        return call

    def state(self) -> State:
        """Give the current state, for Python code. It shares the labels, and copies the rest."""
        if (position := self.position.tobytes()) != self._state_position:
            values = {name: self._values[name].astype(self._dtypes[name]) for name in self._slices}
            old = self._state
            self._state = State(
                old.point | values, self.chains, old.windows, old.memory, old.clock, old.rng, {}
            )
            self._state_position = position
        return self._state

    def rng(self) -> np.random.Generator:
        """Give the current chain's generator."""
        return self._state.rng

    def span(self, names: Sequence[str]) -> slice:
        """Find some consecutive parameters in ``position``."""
        return slice(self._slices[names[0]].start, self._slices[names[-1]].stop)

    def shared[T](self, key: Any, build: Callable[[], T]) -> T:
        """Build something once for all the moves that ask for it."""
        if key not in self._shared:
            self._shared[key] = build()
        return self._shared[key]

    def in_python(self, function: Callable[[State], Any]) -> Call:
        """Bind a function of the state, for a part of the cycle that has no compiled form."""
        self.has_slow_part = True
        return callback(lambda: function(self.state()))

    def cached(self, call: Call, watched: Array) -> Call:
        """Skip a call while a part of ``position`` is as it was when the call last ran."""
        self._last_positions.append(np.full(max(watched.size, 1), np.nan))
        return if_changed(watched if watched.size else np.zeros(1), self._last_positions[-1], call)

    def labels(self, name: str) -> tuple[Call, Array]:
        """Bind a copy of a variable's labels as PyTensor takes them, and give that copy."""

        def build() -> tuple[Call, Array]:
            labels = np.zeros(self.chains[name].graph.shape, np.int64)
            return bind_labels(self.chains[name], labels), labels

        return self.shared(("labels", name), build)

    def copy_labels(self, names: Sequence[str]) -> list[Call]:
        """Bind :meth:`labels` for the Potts variables among some names."""
        return [self.labels(name)[0] for name in names if name in self.chains]

    def bind(
        self,
        function: Packed,
        result: Array,
        leading: Sequence[Array] = (),
        given: Mapping[str, Array] | None = None,
    ) -> Call:
        """Bind a function to the variables, or to ``given`` arrays in the place of some.

        It sees labels as of the last :meth:`copy_labels`.
        """
        arrays = {name: self.labels(name)[1] for name in function.names if name in self.chains}
        arrays = self._values | arrays | dict(given or {})
        values = [arrays[name] for name in function.names]
        dtypes = [self._dtypes.get(name, arrays[name].dtype) for name in function.names]
        self.has_slow_part |= function.is_slow
        needs_no_cast = dtypes == [value.dtype for value in values]
        if needs_no_cast and (call := function.bind(result, [*leading, *values])):
            return call
        self.has_slow_part = True
        return callback(lambda: function.fill(result, [*leading, *map(np.asarray, values, dtypes)]))

    def evaluated(self, function: Packed) -> tuple[Call, list[Array]]:
        """Bind a function of the variables, which runs at most once for each point."""

        def build() -> tuple[Call, list[Array]]:
            result, copies = np.zeros(function.size), self.copy_labels(function.names)
            call = self.bind(function, result) if function.size else in_order()
            call = in_order(*copies, call) if copies else self.cached(call, self.position)
            return call, function.unpacked(result)

        return self.shared(function, build)

    def spare_chain(self, name: str) -> Chain:
        """Give a chain for a copy of a variable's labels. It draws from the variable's streams."""
        return self.chains[name].renamed(np.empty(0, np.uint8))
