"""Find which site each element of an expression depends on.

A tag is a site's index, or ``FREE``. An expression with any element that depends on two sites is
*coupled*, and so is one that passes through an operation with no rule here. That errs only towards
the slower step.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.sparse import math as sparse
from pytensor.tensor import basic, elemwise, extra_ops, math, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.signal.conv import AbstractConvolveNd

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.symbolic import Point, describe, evaluate, is_random, name_of, tensors
from pymc_potts.families._interval_op import IntervalLogProbability

FREE = -1
_ABOVE_ALL_TAGS = np.iinfo(np.int32).max

# These operations rearrange the elements of their first input, as their other inputs direct.
_REARRANGEMENTS = (
    basic.Alloc,
    basic.ExtractDiag,
    basic.Split,
    elemwise.DimShuffle,
    extra_ops.Repeat,
    JoinDims,
    SplitDims,
    Reshape,
    subtensor.Subtensor,
)
_PRODUCTS = (math.Dot, AbstractConvolveNd, sparse.Dot, sparse.StructuredDot)
_IDENTITIES = (
    basic.ScalarFromTensor,
    basic.TensorFromScalar,
    SpecifyShape,
    CheckAndRaise,
    TypeCastingOp,
)


class Coupled(NamedTuple):
    """The expression in which two sites first met."""

    expression: str


class _SitesMeet(Exception):
    """Two sites meet in one element."""


class Tagger:
    """Tags expressions of the labels ``z``. The point supplies shapes and indices."""

    def __init__(self, outputs: Sequence[Tensor], z: Tensor, point: Point) -> None:
        self._outputs, self._z, self._shape = outputs, z, point[name_of(z)].shape
        dependent, self._nodes = {z}, []
        for node in toposort(outputs):
            if not dependent.isdisjoint(node.inputs):
                self._nodes.append(node)
                dependent.update(tensors(node.outputs))
        used = [variable for node in self._nodes for variable in (*node.inputs, *node.outputs)]
        variables = list(dict.fromkeys([*used, *outputs]))
        self._values = dict(zip(variables, evaluate(variables, point), strict=True))

    def __call__(self, label_tags: Array) -> list[Array | Coupled]:
        """Tag the expressions, given a tag for each site."""
        values = self._values
        tags: dict[Tensor, Any] = {self._z: label_tags.reshape(self._shape)}

        def tag_of(variable: Tensor) -> Any:
            return tags[variable] if variable in tags else _free(values[variable])

        for node in self._nodes:
            inputs = [tag_of(variable) for variable in tensors(node.inputs)]
            coupled = next((tag for tag in inputs if isinstance(tag, Coupled)), None)
            if coupled is None:
                try:
                    results = _apply(node, inputs, [values[variable] for variable in node.inputs])
                except _SitesMeet:
                    coupled = Coupled(describe(node.outputs[0]))
            for index, output in enumerate(tensors(node.outputs)):
                tags[output] = coupled or np.broadcast_to(results[index], np.shape(values[output]))
        return [tag_of(output) for output in self._outputs]


def site_tags(outputs: Sequence[Tensor], z: Tensor, point: Point) -> list[Array | Coupled]:
    """Tag expressions with the index of each site."""
    return Tagger(outputs, z, point)(np.arange(point[name_of(z)].size, dtype=np.int32))


def _free(value: Any) -> Array:
    return np.broadcast_to(np.int32(FREE), np.shape(value))


def _is_free(tags: Array) -> bool:
    return bool(np.max(tags, initial=FREE) == FREE)


def _merge(first: Array, second: Array) -> Array:
    """Tag elements that each read one element of both arrays."""
    if ((first != second) & (first != FREE) & (second != FREE)).any():
        raise _SitesMeet
    return np.asarray(np.maximum(first, second))


def _merge_axes(tags: Array, axis: Any, keepdims: bool = False) -> Array:
    highest = np.max(tags, axis, keepdims=True, initial=FREE)
    _merge(tags, highest)
    return np.asarray(highest if keepdims else highest.squeeze(axis))


def _apply(node: Apply, tags: list[Array], values: list[Any]) -> list[Array]:
    """Tag the outputs of one operation from the tags and values of its inputs."""
    op = node.op
    if isinstance(op, Shape | Shape_i) or all(map(_is_free, tags)):
        return [np.array(FREE, np.int32)] * len(node.outputs)
    if isinstance(op, elemwise.Elemwise):
        return [reduce(_merge, tags)] * len(node.outputs)
    if isinstance(op, elemwise.CAReduce | math.Argmax):
        return [_merge_axes(tags[0], None if op.axis is None else tuple(op.axis))]
    if isinstance(op, extra_ops.CumOp):
        return [_merge_axes(tags[0], op.axis, keepdims=True)]
    core = getattr(op, "core_op", op)
    if isinstance(core, _PRODUCTS) and any(map(_is_free, tags[:2])):
        return [_through_product(node, tags, values)]
    if isinstance(core, math.Dot):
        rows = _merge_axes(tags[0], -1, keepdims=True)
        columns = _merge_axes(tags[1], -2, keepdims=True)
        return [_merge(rows, columns)]
    if isinstance(op, Blockwise | IntervalLogProbability):
        n_batch = op.batch_ndim(node)
        by_batch = (_merge_axes(tag, tuple(range(n_batch, tag.ndim))) for tag in tags)
        merged = reduce(_merge, by_batch)
        return [
            np.expand_dims(merged, tuple(range(n_batch, output.type.ndim)))
            for output in node.outputs
        ]
    if isinstance(op, basic.MakeVector):
        return [np.stack(tags)]
    if isinstance(op, basic.Join):
        return [np.concatenate(tags, op.axis)]
    if isinstance(op, subtensor.AdvancedSubtensor):
        return [_select(node, tags, values)]
    if isinstance(op, subtensor.IncSubtensor | subtensor.AdvancedIncSubtensor):
        return [_write(node, tags, values)]
    if isinstance(op, _IDENTITIES) and all(map(_is_free, tags[1:])):
        return [tags[0]]
    if isinstance(op, _REARRANGEMENTS) and not any(map(is_random, node.inputs[1:])):
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        op.perform(node, [np.array(tags[0]), *values[1:]], storage)
        return [cell[0] for cell in storage]
    raise _SitesMeet


def _through_product(node: Apply, tags: list[Array], values: list[Any]) -> Array:
    """Tag a product or a convolution, of which one factor is free and may have fixed zeros.

    The operation itself sums the tags that each element reads, and their squares. They are all the
    same if their variance is 0.
    """
    tagged, free = (1, 0) if _is_free(tags[0]) else (0, 1)
    if is_random(node.inputs[free]):
        pattern = np.ones(np.shape(values[free]))
    else:
        pattern = (values[free] != 0).astype(float)

    def total(elements: Array) -> Array:
        factors = [elements, pattern] if tagged == 0 else [pattern, elements]
        if isinstance(getattr(node.op, "core_op", node.op), AbstractConvolveNd):
            return _convolved(node, factors, is_full=bool(np.all(values[2])))
        return np.asarray(factors[0] @ factors[1])

    numbers = tags[tagged] + 1.0
    count, first, second = total(1.0 * (numbers > 0)), total(numbers), total(numbers**2)
    mean = np.rint(first / count.clip(1))
    if (second != count * mean**2).any() or (first != count * mean).any():
        raise _SitesMeet
    return (mean - 1).astype(np.int32)


def _convolved(node: Apply, factors: list[Array], is_full: bool) -> Array:
    """Convolve directly, since a Fourier transform would round."""
    from scipy.signal import convolve, convolve2d

    n_batch = factors[0].ndim - getattr(node.op, "core_op", node.op).ndim
    batch = np.broadcast_shapes(*(factor.shape[:n_batch] for factor in factors))
    first, second = (np.broadcast_to(factor, batch + factor.shape[n_batch:]) for factor in factors)
    direct = convolve2d if first.ndim - n_batch == 2 else partial(convolve, method="direct")
    parts = [
        direct(first[at], second[at], "full" if is_full else "valid") for at in np.ndindex(batch)
    ]
    return np.reshape(parts, batch + parts[0].shape)


def _indices(
    node: Apply, first: int, tags: list[Array], values: list[Any]
) -> tuple[list[Any], dict[int, Array]]:
    """Give the index, with 0 for any part that is not fixed, and the tags of those parts."""
    index: list[Any] = list(subtensor.unflatten_index_variables(values[first:], node.op.idx_list))
    entries = list(node.op.idx_list)
    varying = {}
    for number, variable in enumerate(node.inputs[first:]):
        if is_random(variable):
            if number not in entries or variable.type.dtype == "bool":  # these change the shape
                raise _SitesMeet
            position = entries.index(number)
            varying[position] = tags[first + number]
            index[position] = np.zeros(np.shape(index[position]), int)
    if varying and any(np.asarray(entry).dtype == bool for entry in index):
        raise _SitesMeet
    return index, varying


def _placed(
    index_tags: Array, position: int, index: list[Any], array_shape: tuple[int, ...]
) -> Array:
    """Put an index's tags where its results go, by indexing a list of all the tags with them."""
    every = np.arange(FREE, max(index_tags.max(initial=0), 0) + 1, dtype=np.int32)
    sizes = (*array_shape[:position], every.size, *array_shape[position + 1 :])
    n_later_axes = len(sizes) - position - 1
    listed = np.broadcast_to(every.reshape(-1, *[1] * n_later_axes), sizes)
    return np.asarray(listed[(*index[:position], index_tags - FREE, *index[position + 1 :])])


def _select(node: Apply, tags: list[Array], values: list[Any]) -> Array:
    """Tag an indexing. An index that is random could pick anything along its axis."""
    index, varying = _indices(node, 1, tags, values)
    source = _merge_axes(tags[0], tuple(varying), keepdims=True)
    placed = (_placed(tag, position, index, source.shape) for position, tag in varying.items())
    return reduce(_merge, placed, np.asarray(source[tuple(index)]))


def _write(node: Apply, tags: list[Array], values: list[Any]) -> Array:
    """Tag a set or an increment. An index that is random could write anywhere along its axis."""
    index, varying = _indices(node, 2, tags, values)
    old = np.array(tags[0])
    if node.op.set_instead_of_inc and not varying:
        old[tuple(index)] = FREE
    sizes = tuple(1 if axis in varying else size for axis, size in enumerate(old.shape))
    placed = (_placed(tag, position, index, sizes) for position, tag in varying.items())
    written = reduce(_merge, placed, tags[1])
    highest, lowest = np.full(sizes, FREE, np.int32), np.full(sizes, _ABOVE_ALL_TAGS, np.int32)
    np.maximum.at(highest, tuple(index), written)
    np.minimum.at(lowest, tuple(index), np.where(written == FREE, _ABOVE_ALL_TAGS, written))
    if (lowest < highest).any():
        raise _SitesMeet
    return _merge(old, highest)
