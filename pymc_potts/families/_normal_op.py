"""The multivariate normal density of class statistics, as a PyTensor operation."""

from pathlib import Path
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from pymc_potts.aliases import Array, Tensor
from pymc_potts.graph.graph import digest
from pymc_potts.jit import source_stamp
from pymc_potts.kernels.elliptical import normal_log_density
from pymc_potts.prior.ops import PythonOp


class NormalLogDensity(PythonOp):
    """See ``normal_log_density``. PyTensor's own batched Cholesky takes a minute to compile."""

    __props__ = ()

    def total(self, sizes: Tensor, scatter: Tensor, cov: Tensor) -> Tensor:
        """Give the density alone."""
        return pt.as_tensor(self.make_node(sizes, scatter, cov).outputs[0])

    def make_node(self, *inputs: Any) -> Apply:
        """Take K sizes and two stacks of K matrices."""
        _, scatter, cov = inputs
        return Apply(self, inputs, [pt.dscalar(), scatter.type(), cov.type()])

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        """Run the kernel."""
        return tuple(map(np.asarray, normal_log_density(*map(np.array, inputs))))

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """Use the gradients that came with the value; the sizes are data."""
        return [inputs[0].zeros_like(), cotangents[0] * outputs[1], cotangents[0] * outputs[2]]


@register_funcify_and_cache_key(NormalLogDensity)
def _call_kernel(op: NormalLogDensity, **_: Any) -> tuple[Any, str]:
    @numba_njit
    def call(sizes: Array, scatter: Array, cov: Array) -> tuple[Array, ...]:
        total, by_scatter, by_cov = normal_log_density(sizes.copy(), scatter.copy(), cov.copy())
        return np.array(total), by_scatter, by_cov

    # PyTensor caches the machine code of whole graphs, with this kernel inside them.
    return call, digest(source_stamp(), Path(__file__).read_bytes())
