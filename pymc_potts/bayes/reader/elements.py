"""Rewrite a log-likelihood with a term for each observation as a function of a few vectors.

One vector holds classes. The others are *keys*: what else tells observations apart, such as the
observed value, an exposure or a channel. The new function takes any rows of these.
"""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.reader.classwise import NotClasswise, Reader, as_lookup
from pymc_potts.bayes.symbolic import describe, is_random, reads, value_ancestors

# Each observation's position along some leading axes. On a broadcast axis it is the scalar 0.
type Index = tuple[Any, ...]


class RowRewriter:
    """Rewrites the expressions behind observations of one shape, as functions of rows."""

    def __init__(self, reader: Reader, shape: tuple[int, ...]) -> None:
        self._reader, self.shape = reader, shape
        self.classes, self.inputs = pt.lvector(), list[Tensor]()
        self.keys: list[Array] = []  # each input's value for each observation
        self.sites: Array | None = None
        self._done: dict[tuple[Tensor, tuple[int, ...]], tuple[Index, Tensor]] = {}
        self._everywhere = np.indices(shape, sparse=True)

    def rewritten(self, value: Tensor) -> Tensor:
        """Rewrite an expression whose leading axes broadcast to the observations' shape."""
        value = pt.atleast_Nd(value, n=len(self.shape))
        sizes = zip(self._reader.shape_of(value), self.shape, strict=False)
        if not all(size in (1, wanted) for size, wanted in sizes):
            raise NotClasswise(f"{describe(value)} does not have a value for each observation")
        return self._operand(value, self._everywhere)

    def _operand(self, value: Tensor, index: Index) -> Tensor:
        """Give :meth:`_rows`, from a cache."""
        flags = zip(index, value.type.broadcastable, strict=False)
        index = tuple(0 if is_broadcast else positions for positions, is_broadcast in flags)
        key = value, tuple(map(id, index))
        if key not in self._done:
            # Storing the index keeps its arrays alive, so that their ids are not reused.
            self._done[key] = index, self._rows(value, index)
        return self._done[key][1]

    def _rows(self, value: Tensor, index: Index) -> Tensor:
        """Rewrite a value to shape (rows or 1, ...). The axes past the index stay as they are."""
        reader = self._reader
        if reader.z in value_ancestors(value):
            try:
                return self._by_class(*reader.read(value), index)
            except NotClasswise:
                return self._through(value, index)
        if not any(map(np.ndim, index)):
            reads_only_the_shape = reads(value, {reader.z}) and not is_random(value)
            if reads_only_the_shape:
                value = pt.constant(*reader.fixed_values([value]))
            return value[index][None]
        if is_random(value):
            if math.prod(reader.shape_of(value)[: len(index)]) <= math.prod(self.shape) // 2:
                return value[tuple(map(self._key, index))]
            return self._through(value, index)
        # Functions of one array, such as log y, must stay functions of it between its values.
        is_elementwise = value.owner and isinstance(
            value.owner.op, Elemwise | DimShuffle | TypeCastingOp
        )
        if is_elementwise and len(_source_arrays(value) - {reader.z}) == 1:
            return self._through(value, index)
        (known,) = reader.fixed_values([value])
        if math.prod(known.shape[len(index) :]) > 1:
            raise NotClasswise(f"{describe(value)} has several values for each observation")
        by_observation = known.reshape(known.shape[: len(index)])[index]
        return pt.shape_padright(self._key(by_observation), known.ndim - len(index))

    def _key(self, values: Any) -> Any:
        """Give the input that stands for some values by observation, adding one if they are new."""
        if not np.ndim(values):
            return values
        values = np.broadcast_to(values, self.shape).ravel()
        values = values.astype(float) if values.dtype.kind == "f" else values
        for key, key_input in zip(self.keys, self.inputs, strict=True):
            if key.dtype == values.dtype and np.array_equal(key, values):
                return key_input
        self.keys.append(values)
        self.inputs.append(pt.vector(dtype=values.dtype.name))
        return self.inputs[-1]

    def _by_class(self, sites: Array, by_class: Tensor, index: Index) -> Tensor:
        if sites.ndim > len(index):
            raise NotClasswise("an observation reads several sites")
        sites_read = np.broadcast_to(sites[index[: sites.ndim]], self.shape)
        if self.sites is not None and not np.array_equal(sites_read, self.sites):
            raise NotClasswise("an observation reads several sites")
        self.sites = sites_read
        return by_class[(self.classes, *map(self._key, index[sites.ndim :]))]

    def _through(self, value: Tensor, index: Index) -> Tensor:
        """Rewrite the operation that made a value."""
        node, n_indexed = value.owner, len(index)
        op = node and node.op
        if isinstance(op, Elemwise):
            operands = [self._operand(operand, index) for operand in node.inputs]
            return op.make_node(*operands).outputs[value.index]
        if isinstance(op, SpecifyShape | TypeCastingOp):
            return self._operand(node.inputs[0], index)
        if isinstance(op, CAReduce) and op.axis and min(op.axis) >= n_indexed:
            reduction = op.clone(axis=tuple(axis - n_indexed + 1 for axis in op.axis))
            return reduction(self._operand(node.inputs[0], index))
        if isinstance(op, Join) and op.axis >= n_indexed:
            zeros = pt.shape_padright(
                pt.zeros_like(self.classes, dtype="int8"), value.ndim - n_indexed
            )
            parts = [self._operand(part, index) + zeros for part in node.inputs]
            return pt.concatenate(parts, op.axis - n_indexed + 1)
        if isinstance(op, DimShuffle):
            places = dict.fromkeys(op.drop, 0) | dict(zip(op.new_order, index, strict=False))
            leading, trailing = op.new_order[:n_indexed], op.new_order[n_indexed:]
            n_source = 1 + max((axis for axis in leading if axis != "x"), default=-1)
            if set(range(n_source)) <= places.keys():
                source_index = tuple(places[axis] for axis in range(n_source))
                order = [axis if axis == "x" else axis - n_source + 1 for axis in trailing]
                return self._operand(node.inputs[0], source_index).dimshuffle(0, *order)
        if isinstance(op, Alloc) and value.ndim > n_indexed:
            rows = self._operand(pt.atleast_Nd(node.inputs[0], n=value.ndim), index)
            return rows + np.zeros(self._reader.shape_of(value)[n_indexed:], "int8")
        lookup = as_lookup(value, self._reader.z)
        if lookup and any(map(is_random, lookup[1])):
            table, positions = lookup
            padded = (pt.atleast_Nd(position, n=value.ndim) for position in positions)
            return table[tuple(self._operand(position, index) for position in padded)]
        rearrangements = Alloc | Reshape | Subtensor | AdvancedSubtensor
        if (
            isinstance(op, rearrangements)
            and value.ndim == n_indexed
            and not any(map(is_random, node.inputs[1:]))
        ):
            shape = self._reader.shape_of(node.inputs[0])
            numbers = pt.constant(np.arange(math.prod(shape)).reshape(shape))
            (moved,) = self._reader.fixed_values(op.make_node(numbers, *node.inputs[1:]).outputs)
            return self._operand(
                node.inputs[0], np.unravel_index(moved[index], shape) if shape else ()
            )
        raise NotClasswise(f"{describe(value)} depends on more than each site's class and data")


def _source_arrays(value: Tensor) -> set[Any]:
    """Collect the roots of an expression, apart from constants with at most one element."""
    roots = (ancestor for ancestor in ancestors([value]) if not ancestor.owner)
    return {root for root in roots if not hasattr(root, "data") or np.size(root.data) > 1}
