"""A numba type that holds one value for each of ``LANES`` consecutive sites.

LLVM vectorises a plain loop only when the numbers of classes and of neighbours are compile-time
constants, and then only up to a size. Stating the vectors lets one compiled kernel serve every K
and every stencil. Arithmetic and comparisons work lane by lane, and a scalar operand takes the
type of the lanes. LLVM maps the vectors onto whatever registers the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from pymc_potts.graph.layout import LANES

LOOKUP_SIZE = 8  # the float32 values in one 256-bit register


class Lanes(types.Type):
    """``LANES`` values of one scalar type."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def _convert(context: Any, builder: Any, value: Any, source: Any, lanes: Lanes) -> Any:
    """Emit the conversion of lanes of the scalar type ``source`` to another type."""
    widens = getattr(source, "bitwidth", 1) < lanes.dtype.bitwidth
    signed = getattr(source, "signed", False)
    if isinstance(source, types.Float):
        name = "fpext" if widens else "fptrunc"
    elif isinstance(lanes.dtype, types.Float):
        name = "sitofp" if signed else "uitofp"
    else:
        name = ("sext" if signed else "zext") if widens else "trunc"
    return getattr(builder, name)(value, context.get_value_type(lanes))


def _as_lanes(context: Any, builder: Any, value: Any, source: Any, lanes: Lanes) -> Any:
    """Emit code that converts lanes, or repeats a scalar in every lane."""
    if isinstance(source, Lanes):
        return value if source == lanes else _convert(context, builder, value, source.dtype, lanes)
    empty = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    scalar = context.cast(builder, value, source, lanes.dtype)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), LANES)(None))


def _common_type(*operands: Any) -> Lanes | None:
    """Give the one type of lanes among the operands, or None if there is not exactly one."""
    lane_types = {operand for operand in operands if isinstance(operand, Lanes)}
    return lane_types.pop() if len(lane_types) == 1 else None


def _pointer(context: Any, builder: Any, signature: Any, args: Any, width: int = LANES) -> Any:
    """Address the ``width`` elements that start at an index of a C-contiguous array."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    if isinstance(index_type, types.BaseTuple):
        parts = zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    else:
        parts = zip([args[1]], [index_type], strict=True)
    index = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    if context.enable_boundscheck:
        last = [*index[:-1], builder.add(index[-1], index[-1].type(width - 1))]
        for end in index, last:
            cgutils.get_item_pointer(context, builder, array_type, array, end, boundscheck=True)
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    element = context.get_value_type(array_type.dtype)
    return builder.bitcast(pointer, ir.VectorType(element, width).as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Read the lanes that start at ``array[index]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args), align=1)

    return (Lanes(array.dtype)(array, index), generate) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Convert and write lanes, or one scalar to every lane, starting at ``array[index]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = _as_lanes(context, builder, args[2], value, Lanes(array.dtype))
        builder.store(lanes, _pointer(context, builder, signature, args), align=1)

    return (types.none(array, index, value), generate) if array.layout == "C" else None


@intrinsic
def gather(_: Any, array: Any, row: Any, indices: Any, start: Any) -> Any:
    """Read ``array[row, indices[start:]]``; a 1-D array ignores ``row``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def element(kind: Any, value: Any, index: list[Any]) -> Any:
            data = context.make_array(kind)(context, builder, value)
            check = context.enable_boundscheck
            pointer = cgutils.get_item_pointer(context, builder, kind, data, index, False, check)
            return builder.load(pointer)

        rows = [context.cast(builder, args[1], row, types.intp)] if array.ndim == 2 else []
        first = context.cast(builder, args[3], start, types.intp)
        result = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        for lane in range(LANES):
            index = element(indices, args[2], [builder.add(first, first.type(lane))])
            value = element(array, args[0], [*rows, builder.zext(index, first.type)])
            result = builder.insert_element(result, value, ir.IntType(32)(lane))
        return result

    return Lanes(array.dtype)(array, row, indices, start), generate


@intrinsic
def cast(_: Any, value: Any, scalar_type: Any) -> Any:
    """Convert lanes to another type, or repeat a scalar in every lane."""
    target = Lanes(scalar_type.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_lanes(context, builder, args[0], value, target)

    return target(value, scalar_type), generate


@intrinsic
def view(_: Any, value: Any, scalar_type: Any) -> Any:
    """Reinterpret the bits of each lane as another type of the same width."""
    target = Lanes(scalar_type.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(target))

    return target(value, scalar_type), generate


@intrinsic
def where(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Choose between two values in each lane."""
    lanes = _common_type(chosen, otherwise)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        assert lanes is not None
        first = _as_lanes(context, builder, args[1], chosen, lanes)
        second = _as_lanes(context, builder, args[2], otherwise, lanes)
        return builder.select(args[0], first, second)

    return (lanes(condition, chosen, otherwise), generate) if lanes else None


@intrinsic
def as_bits(_: Any, condition: Any) -> Any:
    """Pack one condition for each lane into the bits of an integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(condition), generate


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    """Add up floating-point lanes, pairwise."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, width = args[0], LANES
        while width > 1:
            width //= 2
            indices = ir.VectorType(ir.IntType(32), width)
            halves = [
                builder.shuffle_vector(vector, vector, indices(list(range(start, start + width))))
                for start in (0, width)
            ]
            vector = builder.fadd(*halves)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return value.dtype(value), generate


def _define(operators: list[Any], emit: Callable[..., Any], result: Lanes | None = None) -> None:
    """Make binary Python operators work on lanes."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        lanes = _common_type(left, right)
        assert lanes is not None

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first = _as_lanes(context, builder, args[0], left, lanes)
            second = _as_lanes(context, builder, args[1], right, lanes)
            return emit(builder, lanes.dtype, first, second)

        return (result or lanes)(left, right), generate

    def implement(left, right):  # type: ignore[no-untyped-def]  # must match the lambda's signature
        return (lambda left, right: apply(left, right)) if _common_type(left, right) else None

    for function in operators:
        overload(function, jit_options={"forceinline": True, "_nrt": False})(implement)


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            # Fused multiply-add is the only liberty taken: infinities and NaN keep their meaning.
            return getattr(builder, f"f{name}")(left, right, flags=["contract"])
        return getattr(builder, name)(left, right)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            return builder.fcmp_ordered(symbol, left, right)
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, left, right)

    return emit


for _functions, _name in [
    ([operator.add, operator.iadd], "add"),
    ([operator.sub, operator.isub], "sub"),
    ([operator.mul], "mul"),
    ([operator.truediv], "div"),
    ([operator.and_], "and_"),
    ([operator.or_], "or_"),
    ([operator.xor, operator.ixor], "xor"),
    ([operator.lshift], "shl"),
    ([operator.rshift], "lshr"),
]:
    _define(_functions, _arithmetic(_name))

for _function, _symbol in [
    (operator.eq, "=="),
    (operator.ne, "!="),
    (operator.le, "<="),
    (operator.gt, ">"),
]:
    _define([_function], _comparison(_symbol), Lanes(types.boolean))


@intrinsic
def lookup(_: Any, values: Any, start: Any, index: Any) -> Any:
    """Read ``values[start:][index]`` for indices below ``LOOKUP_SIZE``, by shuffling a register."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table = builder.load(_pointer(context, builder, signature, args, LOOKUP_SIZE), align=1)
        result = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        for lane in map(ir.IntType(32), range(LANES)):
            value = builder.extract_element(table, builder.extract_element(args[2], lane))
            result = builder.insert_element(result, value, lane)
        return result

    return Lanes(values.dtype)(values, start, index), generate
