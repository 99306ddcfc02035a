"""Rewrite a parameter such as ``sigma[z]`` as one value for each class."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.assumptions import SpecifyAssumptions
from pytensor.compile.builders import OpFromGraph
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, unflatten_index_variables

from pymc_potts.bayes.symbolic import Point, describe, evaluate, is_random, name_of, reads, tensors
from pymc_potts.checks import Array, Tensor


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
    """Reads expressions of one Potts variable."""

    def __init__(self, z: Tensor, n_classes: int, point: Point) -> None:
        self.z, self._n_classes, self._point = z, n_classes, point
        self._found: dict[Tensor, Classwise | NotClasswise] = {}

    def together(self, operands: list[Tensor]) -> tuple[Array, list[Tensor]]:
        """Read operands whose leading axes broadcast together; each gets a class axis of 1 or K."""
        found = {each: self.read(each) for each in operands if reads(each, {self.z})}
        sites = next((each.sites for each in found.values()), None)
        if sites is None or not all(np.array_equal(each.sites, sites) for each in found.values()):
            raise NotClasswise(
                f"{' and '.join(map(describe, operands))} do not read the same sites"
            )
        return sites, [
            found[each].by_class if each in found else _shared(each, sites.ndim)
            for each in operands
        ]

    def shape_of(self, variable: Tensor) -> tuple[int, ...]:
        """Give an expression's shape."""
        if None in variable.type.shape:
            return evaluate([variable], self._point)[0].shape
        return variable.type.shape

    def fixed_values(self, variables: list[Tensor]) -> list[Array]:
        """Evaluate indices, shapes or data."""
        for each in filter(is_random, variables):
            raise _varies(each)
        return evaluate(variables, self._point)

    def read(self, variable: Tensor) -> Classwise:
        """Read one expression, once."""
        if variable not in self._found:
            try:
                self._found[variable] = self._read(variable)
            except NotClasswise as reason:
                self._found[variable] = reason
        if isinstance(found := self._found[variable], NotClasswise):
            raise found
        return found

    def _read(self, variable: Tensor) -> Classwise:
        if variable is self.z:
            shape = self._point[name_of(self.z)].shape
            return Classwise(
                np.arange(np.prod(shape)).reshape(shape), pt.constant(np.arange(self._n_classes))
            )
        op, (source, *rest) = variable.owner.op, variable.owner.inputs
        if isinstance(op, Elemwise | Blockwise):
            try:
                sites, operands = self.together([source, *rest])
            except _NotShared:
                raise _varies(variable) from None
            if isinstance(op, Blockwise) and op.batch_ndim(variable.owner) < sites.ndim:
                raise _varies(variable)
            return Classwise(sites, op.make_node(*operands).outputs[variable.index])
        if isinstance(op, Join):
            sites, parts = self.together([source, *rest])
            if op.axis < sites.ndim:
                raise _varies(variable)
            parts = [
                pt.broadcast_to(each, (self._n_classes, *tuple(each.shape)[1:])) for each in parts
            ]
            return Classwise(sites, pt.concatenate(parts, op.axis - sites.ndim + 1))
        if isinstance(op, AdvancedSubtensor) and not reads(source, {self.z}):
            return self._looked_up(variable, op.idx_list, source, rest)
        if not reads(source, {self.z}):
            raise _varies(variable)
        sites, by_class = self.read(source)
        if isinstance(op, DimShuffle):
            return _shuffled(variable, sites, by_class, list(op.new_order))
        if isinstance(op, CAReduce) and op.axis and min(op.axis) >= sites.ndim:
            return Classwise(
                sites, op.clone(axis=tuple(each - sites.ndim + 1 for each in op.axis))(by_class)
            )
        if isinstance(op, OpFromGraph) and len(variable.owner.outputs) == 1:
            return self.read(*tensors(op.fgraph.bind([source, *rest])))
        if isinstance(op, SpecifyShape | SpecifyAssumptions):
            return Classwise(sites, by_class)
        if isinstance(op, Alloc | Reshape) and by_class.ndim == 1:
            shape = tuple(np.hstack(self.fixed_values(rest)))
            if isinstance(op, Reshape) or shape == sites.shape:
                return Classwise(sites.reshape(shape), by_class)
        if isinstance(op, Subtensor | AdvancedSubtensor):
            index: Any = unflatten_index_variables(self.fixed_values(rest), op.idx_list)
            if isinstance(op, Subtensor) and all(
                each == slice(None) for each in index[: sites.ndim]
            ):
                return Classwise(sites, by_class[(slice(None), *index[sites.ndim :])])
            used = sum(each.ndim if np.asarray(each).dtype == bool else 1 for each in index)
            if used <= sites.ndim and np.ndim(sites[index]):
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
        if any(each.ndim or reads(each, {self.z}) for each in columns):
            raise _varies(variable)
        sites, classes = self.read(labels)
        if classes.ndim > 1 or (columns and any(isinstance(entry, slice) for entry in entries)):
            raise _varies(variable)
        picked = table[(classes, *columns)]
        evaluate([picked], self._point)  # which raises if the table is too short
        return Classwise(sites, picked)


def _shared(operand: Tensor, n_site_axes: int) -> Tensor:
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
