"""PyTensor operations: log Z, and the multivariate normal density of class statistics."""

from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import (
    get_numba_type,
    numba_funcify,
    numba_njit,
    register_funcify_default_op_cache_key,
)

from pymc_potts.bayes.spec import PottsSpec
from pymc_potts.bayes.symbolic import Tensor
from pymc_potts.checks import Array
from pymc_potts.kernels.emissions import normal_log_density
from pymc_potts.normalizer.curve import LogNormalizer


class MissingNormalizerError(NotImplementedError):
    """The density of a Potts variable was needed, but only the exchange step can handle it."""


class _PythonOp(Op):
    """Calls back into Python, where tables are built as they are needed."""

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        """Give the outputs."""
        raise NotImplementedError

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Any]]) -> None:
        for storage, value in zip(outputs, self.compute(*inputs), strict=True):
            storage[0] = value


@numba_funcify.register(_PythonOp)
def _call_python(op: _PythonOp, node: Apply, **_: Any) -> Any:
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


class Normalizer(_PythonOp):
    """A :class:`LogNormalizer` or one of its derivatives. It is NaN where β is not valid."""

    __props__ = ("normalizer", "quantity")

    def __init__(self, normalizer: LogNormalizer, quantity: int) -> None:
        self.normalizer = normalizer
        self.quantity = quantity

    def make_node(self, beta: Tensor) -> Apply:
        """Work element by element, in float64."""
        beta = pt.as_tensor(beta).astype("float64")
        return Apply(self, [beta], [beta.type()])

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        """Evaluate each β."""
        (betas,) = inputs
        values = [
            self.normalizer.quantity(beta, self.quantity) if 0 <= beta < np.inf else np.nan
            for beta in np.ravel(betas).tolist()
        ]
        return (np.array(values, float).reshape(np.shape(betas)),)

    def pullback(
        self, inputs: list[Tensor], outputs: Any, cotangents: list[Tensor]
    ) -> list[Tensor]:
        """Differentiate log Z to E[S], and E[S] to Var[S]."""
        if self.quantity > 1:
            return [grad_not_implemented(self, 0, inputs[0])]
        return [cotangents[0] * Normalizer(self.normalizer, self.quantity + 1)(inputs[0])]


class PriorLogZ(_PythonOp):
    """log Z of a Potts variable, with its derivatives in β and in the field."""

    __props__ = ("spec", "random_field")

    def __init__(self, spec: PottsSpec, random_field: bool) -> None:
        self.spec = spec
        self.random_field = random_field

    def make_node(self, beta: Tensor, field: Tensor) -> Apply:
        """Take a scalar β and a (1, K) or (n_sites, K) field."""
        beta, field = beta.astype("float64"), field.astype("float64")
        return Apply(self, [beta, field], [beta.type(), beta.type(), field.type()])

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        """Evaluate, or refuse: a density without its normaliser is never handed out."""
        beta, field, spec = float(inputs[0]), inputs[1], self.spec
        if self.random_field and spec.transfer is None:
            raise MissingNormalizerError(
                "The normaliser of this Potts variable depends on a random field, so its density "
                "cannot be evaluated. Sample with pm.sample() and no step=, which uses the "
                "exchange algorithm, or ask for the approximation normalizer='pseudo'."
            )
        slopes = np.zeros(field.shape)
        if not 0 <= beta < np.inf or not np.isfinite(field.max(axis=1)).all():
            return np.array(np.inf), np.array(0.0), slopes
        if self.random_field and spec.transfer:
            (log_z, mean, _), marginals = spec.transfer.marginals(beta, field)
            slopes = marginals if len(field) > 1 else marginals.sum(axis=0, keepdims=True)
        else:
            table = spec.table(field)
            log_z, mean = table.quantity(beta, 0), table.quantity(beta, 1)
        return np.array(log_z, float), np.array(mean, float), slopes

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        """Use the derivatives that came with log Z."""
        if not all(isinstance(each.type, DisconnectedType) for each in cotangents[1:]):
            return [grad_not_implemented(self, index, each) for index, each in enumerate(inputs)]
        return [cotangents[0] * outputs[1], cotangents[0] * outputs[2]]


class NormalLogDensity(_PythonOp):
    """See ``normal_log_density``. PyTensor's own batched Cholesky takes a minute to compile."""

    __props__ = ()

    def make_node(self, sizes: Tensor, scatter: Tensor, cov: Tensor) -> Apply:
        """Take K sizes and two stacks of K matrices."""
        return Apply(self, [sizes, scatter, cov], [pt.dscalar(), scatter.type(), cov.type()])

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        """Run the kernel."""
        return tuple(map(np.asarray, normal_log_density(*map(np.array, inputs))))

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        """Use the gradients that came with the value; the sizes are data."""
        return [inputs[0].zeros_like(), cotangents[0] * outputs[1], cotangents[0] * outputs[2]]


@register_funcify_default_op_cache_key(NormalLogDensity)
def _call_kernel(op: NormalLogDensity, **_: Any) -> Any:
    @numba_njit
    def call(sizes: Array, scatter: Array, cov: Array) -> tuple[Array, ...]:
        total, by_scatter, by_cov = normal_log_density(sizes.copy(), scatter.copy(), cov.copy())
        return np.array(total), by_scatter, by_cov

    return call
