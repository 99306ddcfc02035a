"""Python functions as PyTensor operations. This loads only once a tensor has been seen."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import get_numba_type, numba_funcify, numba_njit

from pymc_potts.checks import Array


class PythonOp(Op):
    """Calls back into Python, where tables are built as they are needed."""

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        """Give the outputs."""
        raise NotImplementedError

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        """Store the outputs."""
        for storage, value in zip(outputs, self.compute(*inputs), strict=True):
            storage[0] = value


@numba_funcify.register(PythonOp)
def _call_python(op: PythonOp, node: Apply, **_: Any) -> Any:
    """Do what PyTensor's fallback does, without its warning."""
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
    """A function of β, followed by its known derivatives. It is NaN where β is not finite."""

    __props__ = ("derivatives",)

    def __init__(self, derivatives: tuple[Callable[[float], float], ...]) -> None:
        self.derivatives = derivatives

    def make_node(self, *inputs: Any) -> Apply:
        """Work element by element, in float64."""
        beta = pt.as_tensor(inputs[0]).astype("float64")
        return Apply(self, [beta], [beta.type()])

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        """Evaluate each β."""
        (betas,), function = inputs, self.derivatives[0]
        values = [function(b) if np.isfinite(b) else np.nan for b in np.ravel(betas).tolist()]
        return (np.array(values, float).reshape(np.shape(betas)),)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """Use the next derivative."""
        if len(self.derivatives) == 1:
            return [grad_not_implemented(self, 0, inputs[0])]
        return [cotangents[0] * Curve(self.derivatives[1:])(inputs[0])]
