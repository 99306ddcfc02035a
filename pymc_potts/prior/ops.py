"""Python functions as PyTensor operations. This module is imported only when one is needed."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import get_numba_type, numba_funcify, numba_njit

from pymc_potts.aliases import Array


class PythonOp(Op):
    """An operation that calls back into Python, where tables can be built as they are needed."""

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        """Compute the outputs from NumPy inputs."""
        raise NotImplementedError

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        """Store the outputs."""
        for storage, value in zip(outputs, self.compute(*inputs), strict=True):
            storage[0] = value


@numba_funcify.register(PythonOp)
def _call_python(op: PythonOp, node: Apply, **_: Any) -> Any:
    """Call the operation in object mode, as PyTensor's fallback does, but without its warning."""
    result_type = numba.types.Tuple([get_numba_type(output.type) for output in node.outputs])

    def compute(inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        return op.compute(*inputs)

    @numba_njit
    def call(*inputs: Array) -> Any:
        with numba.objmode(result=result_type):
            result = compute(inputs)
        return result

    return call if len(node.outputs) > 1 else numba_njit(lambda *inputs: call(*inputs)[0])


class Curve(PythonOp):
    """An elementwise function of β, which is NaN where β is not finite.

    ``derivatives`` holds the function itself, and then its successive derivatives.
    """

    __props__ = ("derivatives",)

    def __init__(self, derivatives: tuple[Callable[[float], float], ...]) -> None:
        self.derivatives = derivatives

    def make_node(self, *inputs: Any) -> Apply:
        """Take β as float64, and give an output of the same shape."""
        beta = pt.as_tensor(inputs[0]).astype("float64")
        return Apply(self, [beta], [beta.type()])

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        """Evaluate each β."""
        (betas,), function = inputs, self.derivatives[0]
        values = [function(b) if np.isfinite(b) else np.nan for b in np.ravel(betas).tolist()]
        return (np.array(values, float).reshape(np.shape(betas)),)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """Multiply the output's gradient by the next derivative."""
        if len(self.derivatives) == 1:
            return [grad_not_implemented(self, 0, inputs[0])]
        return [cotangents[0] * Curve(self.derivatives[1:])(inputs[0])]
