"""Stand-ins for two operations that take numba several seconds each to compile.

PyTensor's sums sort their axes at run time, and its splits build lists. Most gradients have both.
"""

import math
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.link.numba.linker import NumbaLinker
from pytensor.tensor.basic import Split
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.math import local_batched_matmul_to_core_matmul_with_reshape

from pymc_potts.aliases import Array
from pymc_potts.graph.graph import digest

_LARGEST = 10_000  # Past this many values, PyTensor's sum in memory order repays its compilation.
_LAST = 200  # These run after PyTensor's rewrites, so that it has fused all that it can.


class LastAxesSum(Op):
    """Sums all but the first ``n_kept`` axes, in one plain loop."""

    __props__ = ("n_kept",)

    def __init__(self, n_kept: int) -> None:
        self.n_kept = n_kept

    def make_node(self, *inputs: Any) -> Apply:
        """Take one float64 array."""
        sums = pt.tensor(dtype="float64", shape=inputs[0].type.shape[: self.n_kept])
        return Apply(self, inputs, [sums])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        """Use NumPy."""
        (values,) = inputs
        outputs[0][0] = np.asarray(values.sum(axis=tuple(range(self.n_kept, values.ndim))))


@register_funcify_and_cache_key(LastAxesSum)
def _compiled_sum(op: LastAxesSum, **_: Any) -> tuple[Any, str]:
    n_kept = op.n_kept

    @numba_njit
    def last_axes_sum(values: Array) -> Array:
        sums = np.empty(values.shape[:n_kept])
        for kept in np.ndindex(values.shape[:n_kept]):
            total: Any = 0.0
            for summed in np.ndindex(values.shape[n_kept:]):
                total += values[kept + summed]
            sums[kept] = total
        return sums

    return last_axes_sum, digest(n_kept, Path(__file__).read_bytes())


@node_rewriter([Sum])
def _plain_sum(_: Any, node: Any) -> Any:
    (values,) = node.inputs
    if values.ndim < 2 or not values.dtype == node.outputs[0].dtype == "float64":
        return None
    if math.prod(filter(None, values.type.shape)) > _LARGEST:
        return None
    summed = range(values.ndim) if node.op.axis is None else node.op.axis
    kept = [axis for axis in range(values.ndim) if axis not in summed]
    return [LastAxesSum(len(kept))(values.transpose(*kept, *summed))]


@node_rewriter([Split])
def _slices(_: Any, node: Any) -> Any:
    values, sizes = node.inputs
    if not isinstance(sizes, Constant):
        return None
    before = (slice(None),) * (node.op.axis % values.ndim)
    bounds = [0, *sizes.data.cumsum()]
    return [values[*before, start:stop] for start, stop in pairwise(map(int, bounds))]


def before_gradient(outputs: list[Any]) -> Any:
    """Do PyMC's rewrites, and turn a stack of matrices times one vector into a single product.

    PyTensor does the second only after differentiating, which leaves a slow sum of small products.
    """
    merge_stack = dfs_rewriter(local_batched_matmul_to_core_matmul_with_reshape)
    return rewrite_graph(rewrite_pregrad(outputs), include=(), custom_rewrite=merge_stack)


def quick_to_compile(mode: Any) -> Mode:
    """Add these rewrites to a mode that uses numba."""
    mode = get_mode(mode)
    if not isinstance(mode.linker, NumbaLinker):
        return mode
    return mode.register((dfs_rewriter(_plain_sum, _slices), _LAST))
