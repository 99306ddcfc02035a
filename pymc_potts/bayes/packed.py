"""PyTensor functions that write their outputs into one vector, for compiled code to call."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import get_mode
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.symbolic import Lookup, Options, compile_function, inputs_of, name_of
from pymc_potts.graph.graph import digest
from pymc_potts.kernels.calls import Call
from pymc_potts.prior.ops import PythonOp

_LAST = 210  # This comes after PyTensor has begun to allow operations in place.
_SLOW_OPS = PythonOp, Scan, Blockwise
_MANY_DATA = 30_000


class Store(Op):
    """Writes an array's values to a range of a vector. It compiles faster than a concatenation."""

    __props__ = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace
        self.destroy_map = {0: [0]} if inplace else {}

    def make_node(self, *inputs: Any) -> Apply:
        """Take the vector, the start and the end of the range, and the array."""
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        """Use NumPy."""
        vector, (start, stop), values = inputs
        outputs[0][0] = vector if self.inplace else vector.copy()
        outputs[0][0][start:stop] = np.ravel(values)


@register_funcify_and_cache_key(Store)
def _compiled_store(op: Store, **_: Any) -> tuple[Any, str]:
    @numba_njit
    def store(vector: Array, bounds: Array, values: Array) -> Array:
        if values.size != bounds[1] - bounds[0]:
            raise ValueError("The shape of an expression in the model has changed.")
        # numba's ``flat`` would read the wrong memory for a scalar that is a strided view.
        for offset, index in enumerate(np.ndindex(values.shape)):
            vector[bounds[0] + offset] = values[index]
        return vector

    @numba_njit
    def store_in_copy(vector: Array, bounds: Array, values: Array) -> Array:
        return store(vector.copy(), bounds, values)

    return store if op.inplace else store_in_copy, digest(op.inplace, Path(__file__).read_bytes())


@node_rewriter([Store], inplace=True)
def _in_place(_: Any, node: Any) -> Any:
    return None if node.op.inplace else Store(inplace=True).make_node(*node.inputs).outputs


class Packed:
    """A function of some ``leading`` inputs and of the model's variables, with float64 outputs."""

    def __init__(
        self,
        outputs: Sequence[Tensor],
        shapes: Sequence[tuple[int, ...]],
        options: Options,
        leading: Sequence[Tensor] = (),
    ) -> None:
        named = [variable for variable in inputs_of(outputs) if variable not in leading]
        self.names, self._shapes = list(map(name_of, named)), shapes
        self._ranges = list(pairwise(accumulate(map(math.prod, shapes), initial=0)))
        self.size = sum(map(math.prod, shapes))
        vector = filled = pt.dvector()
        for output, bounds in zip(outputs, self._ranges, strict=True):
            filled = Store().make_node(filled, pt.constant(np.array(bounds)), output).outputs[0]
        mode = get_mode(options.get("mode")).register((dfs_rewriter(_in_place), _LAST))
        self._function = compile_function(
            [pytensor.In(vector, mutable=True, borrow=True), *leading, *named],
            [pytensor.Out(filled, borrow=True)],
            {**options, "mode": mode},
        )

    @property
    def is_slow(self) -> bool:
        """Whether it has many data, or an operation whose cost their number says nothing about."""
        graph = self._function.maker.fgraph
        for node in graph.apply_nodes:
            if isinstance(node.op, _SLOW_OPS) or "linalg" in type(node.op).__module__:
                return True
        shared = [value.get_value(borrow=True) for value in self._function.get_shared()]
        constants = [value.data for value in graph.variables if isinstance(value, Constant)]
        return sum(map(np.size, shared + constants)) > _MANY_DATA

    def unpacked(self, vector: Array) -> list[Array]:
        """Give each output as a view of the vector."""
        ranges = zip(self._ranges, self._shapes, strict=True)
        return [vector[start:stop].reshape(shape) for (start, stop), shape in ranges]

    def fill(self, vector: Array, arguments: Sequence[Array]) -> None:
        """Evaluate into a vector. The leading arguments come first, and then those of ``names``."""
        (filled,) = self._function(vector, *arguments)
        if filled is not vector:
            vector[:] = filled

    def __call__(self, value: Lookup, *leading: Array) -> list[Array]:
        """Evaluate every output."""
        vector = np.empty(self.size)
        self.fill(vector, [*leading, *map(value, self.names)])
        return self.unpacked(vector)

    def bind(self, vector: Array, arguments: Sequence[Array]) -> Call | None:
        """Give :meth:`fill` as a compiled call, or None if numba did not compile the function."""
        compiled, graph = getattr(self._function.vm, "jit_fn", None), self._function.maker.fgraph
        data = [storage.data for storage in self._function.input_storage[1 + len(arguments) :]]
        stores = [node.op for node in graph.apply_nodes if isinstance(node.op, Store)]
        is_plain = all(type(value) is np.ndarray for value in data) and len(graph.outputs) == 1
        if not (hasattr(compiled, "overloads") and is_plain and all(op.inplace for op in stores)):
            return None
        return Call(compiled, vector, *arguments, *data)
