"""Rewrite a parameter such as ``sigma[z]`` as one value for each class."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.assumptions import SpecifyAssumptions
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, unflatten_index_variables

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.symbolic import Point, describe, evaluate, is_random, name_of, reads, tensors


class NotClasswise(Exception):
    """An expression depends on more than each site's class. The message says which."""


class _NotShared(NotClasswise):
    """An operand that reads no label differs between sites."""


def _varies(expression: Tensor) -> NotClasswise:
    return NotClasswise(f"{describe(expression)} depends on more than each site's class")


class Classwise(NamedTuple):
    """An expression that equals ``by_class[z.ravel()[sites]]``."""

    sites: Array
    by_class: Tensor


class Reader:
    """Rewrites expressions of one Potts variable ``z`` as :class:`Classwise`, where it can."""

    def __init__(self, z: Tensor, n_classes: int, point: Point) -> None:
        self.z, self._n_classes, self._point = z, n_classes, point
        self._cache: dict[Tensor, Classwise | NotClasswise] = {}

    def together(self, operands: list[Tensor]) -> tuple[Array, list[Tensor]]:
        """Read operands whose leading axes broadcast together; each gets a class axis of 1 or K."""
        classwise = {
            operand: self.read(operand) for operand in operands if reads(operand, {self.z})
        }
        all_sites = [expression.sites for expression in classwise.values()]
        if not all_sites or not all(np.array_equal(sites, all_sites[0]) for sites in all_sites):
            raise NotClasswise(
                f"{' and '.join(map(describe, operands))} do not read the same sites"
            )
        sites = all_sites[0]
        return sites, [
            classwise[operand].by_class if operand in classwise else _shared(operand, sites.ndim)
            for operand in operands
        ]

    def shape_of(self, variable: Tensor) -> tuple[int, ...]:
        """Give an expression's shape."""
        if None in variable.type.shape:
            return evaluate([variable], self._point)[0].shape
        return variable.type.shape

    def fixed_values(self, variables: list[Tensor]) -> list[Array]:
        """Evaluate indices, shapes or data, or raise if any is random."""
        for variable in variables:
            if is_random(variable):
                raise _varies(variable)
        return evaluate(variables, self._point)

    def read(self, variable: Tensor) -> Classwise:
        """Read one expression. The result, or the reason for failing, is cached."""
        if variable not in self._cache:
            try:
                self._cache[variable] = self._read(variable)
            except NotClasswise as reason:
                self._cache[variable] = reason
        result = self._cache[variable]
        if isinstance(result, NotClasswise):
            raise result
        return result

    def _read(self, variable: Tensor) -> Classwise:
        if variable is self.z:
            shape = self._point[name_of(self.z)].shape
            sites = np.arange(np.prod(shape)).reshape(shape)
            return Classwise(sites, by_class=pt.constant(np.arange(self._n_classes)))
        op, inputs = variable.owner.op, list(variable.owner.inputs)
        source, *arguments = inputs
        if isinstance(op, Elemwise | Blockwise):
            try:
                sites, operands = self.together(inputs)
            except _NotShared:
                raise _varies(variable) from None
            if isinstance(op, Blockwise) and op.batch_ndim(variable.owner) < sites.ndim:
                raise _varies(variable)
            return Classwise(sites, op.make_node(*operands).outputs[variable.index])
        if isinstance(op, Join):
            sites, parts = self.together(inputs)
            if op.axis < sites.ndim:
                raise _varies(variable)
            parts = [
                pt.broadcast_to(part, (self._n_classes, *tuple(part.shape)[1:])) for part in parts
            ]
            return Classwise(sites, pt.concatenate(parts, op.axis - sites.ndim + 1))
        if isinstance(op, AdvancedSubtensor) and not reads(source, {self.z}):
            return self._looked_up(variable, op.idx_list, source, arguments)
        if not reads(source, {self.z}):
            raise _varies(variable)
        sites, by_class = self.read(source)
        if isinstance(op, DimShuffle):
            return _shuffled(variable, sites, by_class, list(op.new_order))
        if isinstance(op, CAReduce) and op.axis and min(op.axis) >= sites.ndim:
            axes = tuple(axis - sites.ndim + 1 for axis in op.axis)
            return Classwise(sites, op.clone(axis=axes)(by_class))
        if isinstance(op, OpFromGraph) and len(variable.owner.outputs) == 1:
            return self.read(*tensors(op.fgraph.bind(inputs)))
        if isinstance(op, SpecifyShape | SpecifyAssumptions | ViewOp):
            return Classwise(sites, by_class)
        if isinstance(op, Alloc | Reshape) and by_class.ndim == 1:
            shape = tuple(np.hstack(self.fixed_values(arguments)))
            if isinstance(op, Reshape) or shape == sites.shape:
                return Classwise(sites.reshape(shape), by_class)
        if isinstance(op, Subtensor | AdvancedSubtensor):
            index: Any = unflatten_index_variables(self.fixed_values(arguments), op.idx_list)
            site_index, trailing_index = index[: sites.ndim], index[sites.ndim :]
            if isinstance(op, Subtensor) and all(entry == slice(None) for entry in site_index):
                return Classwise(sites, by_class[(slice(None), *trailing_index)])
            n_indexed = sum(entry.ndim if np.asarray(entry).dtype == bool else 1 for entry in index)
            if n_indexed <= sites.ndim and np.ndim(sites[index]):
                return Classwise(sites[index], by_class)
        raise _varies(variable)

    def _looked_up(
        self,
        variable: Tensor,
        entries: tuple[int | slice, ...],
        table: Tensor,
        indices: list[Tensor],
    ) -> Classwise:
        """Read ``table[labels]``, ``table[labels, :]`` or ``table[labels, 0]``."""
        labels, *columns = indices
        whole = all(entry == slice(None) or isinstance(entry, int) for entry in entries)
        if not whole or entries[0] != 0 or labels.dtype == "bool" or not reads(labels, {self.z}):
            raise _varies(variable)
        if any(column.ndim or reads(column, {self.z}) for column in columns):
            raise _varies(variable)
        sites, classes = self.read(labels)
        if classes.ndim > 1 or (columns and any(isinstance(entry, slice) for entry in entries)):
            raise _varies(variable)
        picked = table[(classes, *columns)]
        evaluate([picked], self._point)  # This raises if the table is too short.
        return Classwise(sites, picked)


def as_lookup(value: Tensor, z: Tensor) -> tuple[Tensor, list[Tensor]] | None:
    """Split ``table[i, j]`` into a table that reads no label, and integers for each of its axes."""
    if not (value.owner and isinstance(value.owner.op, AdvancedSubtensor)):
        return None
    table, *indices = value.owner.inputs
    is_whole = tuple(value.owner.op.idx_list) == tuple(range(table.ndim))
    if not is_whole or reads(table, {z}) or any(index.dtype == "bool" for index in indices):
        return None
    return table, indices


def _shared(operand: Tensor, n_site_axes: int) -> Tensor:
    """Give an operand that is the same at every site a class axis of length 1."""
    if operand.ndim < n_site_axes or not all(operand.type.broadcastable[:n_site_axes]):
        raise _NotShared(*_varies(operand).args)
    return operand.dimshuffle("x", *range(n_site_axes, operand.ndim))


def _shuffled(
    variable: Tensor, sites: Array, by_class: Tensor, order: list[int | str]
) -> Classwise:
    """Allow the site axes to be permuted among themselves, and the others likewise."""
    n = sites.ndim
    if set(order[:n]) != set(range(n)):
        raise _varies(variable)
    trailing = [axis if isinstance(axis, str) else axis - n + 1 for axis in order[n:]]
    return Classwise(sites.transpose(order[:n]), by_class.dimshuffle(0, *trailing))  # type: ignore[arg-type]
