"""Write an expression as known columns times coefficients, which may differ by class."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.replace import graph_replace
from pytensor.tensor import basic, elemwise, subtensor
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, SpecifyShape

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.reader.classwise import NotClasswise, Reader, as_lookup
from pymc_potts.bayes.symbolic import (
    Interpreted,
    Point,
    describe,
    evaluate,
    is_random,
    unnamed,
    value_ancestors,
)

_MOST_COLUMNS = 128
_MOST_CELLS = 10**8
# These operations are linear in their first input.
_LINEAR_OPS = (
    basic.Alloc, elemwise.DimShuffle, JoinDims, Reshape, SpecifyShape, SplitDims, Sum,
    subtensor.AdvancedSubtensor, subtensor.Subtensor, ViewOp,
)  # fmt: skip


class Term(NamedTuple):
    """Known columns, and their coefficients for each class or for all."""

    columns: Array  # (P, observations)
    coefficients: Tensor | None  # (K or 1, P); None for one column that is simply added


class Expansion:
    """Writes an expression as a sum of :class:`Term`."""

    def __init__(self, reader: Reader, shape: tuple[int, ...], point: Point) -> None:
        self._reader, self._shape, self._point = reader, shape, point

    def terms(self, value: Tensor) -> list[Term]:
        """Multiply out sums and products, and read what is left numerically."""
        value = unnamed(value)
        is_elementwise = value.owner and isinstance(value.owner.op, elemwise.Elemwise)
        if is_elementwise and is_random(value) and not self._as_coefficient(value):
            operation, operands = value.owner.op.scalar_op, value.owner.inputs
            if isinstance(operation, ps.Add):
                return [term for operand in operands for term in self.terms(operand)]
            if isinstance(operation, ps.Sub):
                return [*self.terms(operands[0]), *self.terms(-1.0 * operands[1])]
            if isinstance(operation, ps.Mul):
                return reduce(self._product, map(self.terms, operands))
        return self._by_group(value) or self._read_off(value)

    def _by_group(self, value: Tensor) -> list[Term]:
        """Read ``table[group, labels]`` as a column for each group, or else give no term."""
        reader, lookup = self._reader, as_lookup(value, self._reader.z)
        if lookup is None:
            return []
        table, indices = lookup
        known = [index for index in indices if not is_random(index)]
        if not known or not all(
            reader.z in value_ancestors(index) for index in {*indices} - {*known}
        ):
            return []
        positions = [np.broadcast_to(at, self._shape).ravel() for at in reader.fixed_values(known)]
        groups, membership = np.unique(positions, axis=1, return_inverse=True)
        self.check_size(groups.shape[1])
        by_group = dict(zip(known, groups, strict=True))
        cells = [
            by_group[index] if index in by_group else value_by_class(index, reader)[:, None]
            for index in indices
        ]
        columns = np.arange(groups.shape[1])[:, None] == membership.ravel()
        coefficients = pt.atleast_2d(table[tuple(cells)]).astype("float64")
        evaluate([coefficients], self._point)  # This raises if the table is too short.
        return [Term(columns.astype(float), coefficients)]

    def check_size(self, n_columns: int) -> None:
        """Refuse more columns than would repay their memory."""
        if n_columns > _MOST_COLUMNS or n_columns * math.prod(self._shape) > _MOST_CELLS:
            raise NotClasswise("its mean has too many terms")

    def _product(self, first: list[Term], second: list[Term]) -> list[Term]:
        self.check_size(_n_columns(first) * _n_columns(second))
        return [_times(a, b) for a in first for b in second]

    def _as_coefficient(self, value: Tensor) -> tuple[Tensor, int] | None:
        """Give a coefficient's (K or 1, ...) values and its number of site axes, or else None."""
        if self._reader.z in value_ancestors(value):
            try:
                sites, by_class = self._reader.read(value)
            except NotClasswise:
                return None
            return by_class, sites.ndim
        largest = min(_MOST_COLUMNS, math.prod(self._shape) // 2)
        is_small = math.prod(self._reader.shape_of(value)) <= largest
        return (value[None], 0) if is_small else None

    def _coefficients(self, value: Tensor) -> dict[Tensor, tuple[Tensor, int]]:
        """Find the coefficients that an expression is linear in."""
        if not is_random(value):
            return {}
        if coefficient := self._as_coefficient(value):
            return {value: coefficient}
        node = value.owner
        random = [operand for operand in node.inputs if is_random(operand)] if node else []
        op = node and getattr(node.op, "core_op", node.op)
        operation = op.scalar_op if isinstance(op, elemwise.Elemwise) else None
        is_sum = isinstance(operation, ps.Add | ps.Sub | ps.Neg) or isinstance(op, basic.Join)
        is_product = len(random) == 1 and (isinstance(operation, ps.Mul) or isinstance(op, Dot))
        is_move = (
            node
            and random == node.inputs[:1]
            and (isinstance(op, _LINEAR_OPS) or isinstance(operation, ps.TrueDiv))
        )
        if not (is_sum or is_product or is_move):
            raise NotClasswise(f"{describe(value)} is not linear in a few coefficients")
        coefficients: dict[Tensor, tuple[Tensor, int]] = {}
        for operand in random:
            coefficients |= self._coefficients(operand)
        return coefficients

    def _read_off(self, value: Tensor) -> list[Term]:
        """Find the columns by evaluating with every coefficient at 0, and then with each at 1."""
        leaves = self._coefficients(value)
        inputs, shapes = [leaf.type() for leaf in leaves], list(map(self._reader.shape_of, leaves))
        core_shapes = [
            shape[n_axes:] for shape, (_, n_axes) in zip(shapes, leaves.values(), strict=True)
        ]
        self.check_size(sum(map(math.prod, core_shapes)))
        replaced: Any = graph_replace(value, list(zip(leaves, inputs, strict=True)), strict=False)
        function = Interpreted([replaced.copy()], inputs)
        settings = [
            np.zeros(shape, tensor.dtype) for shape, tensor in zip(core_shapes, inputs, strict=True)
        ]

        def column() -> Array:
            (result,) = function(self._point.__getitem__, *map(np.broadcast_to, settings, shapes))
            return np.broadcast_to(result, self._shape).astype(float).ravel()

        known = column()
        terms = [Term(known[None], None)] if known.any() else []
        for setting, (values, _) in zip(settings, leaves.values(), strict=True):
            columns = np.empty((setting.size, known.size))
            for row, index in zip(columns, np.ndindex(setting.shape), strict=True):
                setting[index] = 1
                row[:] = column() - known
                setting[index] = 0
            terms.append(Term(columns, _rows(values.astype("float64"), setting.size)))
        return terms


def value_by_class(value: Tensor, reader: Reader) -> Tensor:
    """Give a value for each class, or one for all of them."""
    if reader.z in value_ancestors(value):
        _, by_class = reader.read(value)
        if by_class.ndim == 1:
            return by_class
    elif math.prod(reader.shape_of(value)) == 1:
        return value.reshape((1,))
    raise NotClasswise(f"{describe(value)} depends on more than each site's class")


def _n_columns(terms: list[Term]) -> int:
    return sum(len(term.columns) for term in terms)


def _rows(values: Tensor, size: int) -> Tensor:
    return values.reshape((1 if values.type.shape[0] == 1 else -1, size))


def _times(first: Term, second: Term) -> Term:
    columns = (first.columns[:, None] * second.columns).reshape(-1, first.columns.shape[1])
    if first.coefficients is None:
        return Term(columns, second.coefficients)
    if second.coefficients is None:
        return Term(columns, first.coefficients)
    products = first.coefficients[:, :, None] * second.coefficients[:, None, :]
    return Term(columns, _rows(products, len(columns)))
