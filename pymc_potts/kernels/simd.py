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
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from pymc_potts.graph.layout import LANES
from pymc_potts.kernels import x86

LOOKUP_SIZE = 8  # the float32 values in one 256-bit register


class Lanes(types.Type):
    """``count`` values of one scalar type."""

    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


# A whole group of float32 takes four of AVX2's 16 registers. A loop that holds more than three such
# values can work on half a group at a time, by passing this as ``like``.
HALF = Lanes(types.float32, LANES // 2)


def _count(like: Any) -> int:
    """Give the number of lanes of a type, which is a whole group unless it says otherwise."""
    lanes = getattr(like, "instance_type", like)
    return lanes.count if isinstance(lanes, Lanes) else LANES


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
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), lanes.count)(None))


def _common_type(*operands: Any) -> Lanes | None:
    """Give the one type of lanes among the operands, or None if there is not exactly one."""
    lane_types = {operand for operand in operands if isinstance(operand, Lanes)}
    return lane_types.pop() if len(lane_types) == 1 else None


def _address(context: Any, builder: Any, kind: Any, array: Any, index: list[Any]) -> Any:
    """Emit the address of an element of a C-contiguous array.

    numba's own indexing emits several times as much code, which LLVM must then remove.
    """
    model = context.data_model_manager[kind]
    if context.enable_boundscheck or len(index) > 1:
        shape = cgutils.unpack_tuple(builder, model.get(builder, array, "shape"), kind.ndim)
    if context.enable_boundscheck:
        for position, length in zip(index, shape, strict=True):
            cgutils.do_boundscheck(context, builder, position, length)
    offset = index[0]
    for axis in range(1, kind.ndim):
        offset = builder.add(builder.mul(offset, shape[axis]), index[axis])
    return builder.gep(model.get(builder, array, "data"), [offset])


def _pointer(context: Any, builder: Any, signature: Any, args: Any, width: int) -> Any:
    """Address the ``width`` elements that start at the index ``args[1]`` of ``args[0]``."""
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        parts = zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    else:
        parts = zip([args[1]], [index_type], strict=True)
    index = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    if context.enable_boundscheck:
        last = [*index[:-1], builder.add(index[-1], index[-1].type(width - 1))]
        _address(context, builder, array_type, args[0], last)
    pointer = _address(context, builder, array_type, args[0], index)
    element = context.get_value_type(array_type.dtype)
    return builder.bitcast(pointer, ir.VectorType(element, width).as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any, like: Any = None) -> Any:
    """Read a group of lanes, or as many as ``like`` has, starting at ``array[index]``."""
    lanes = Lanes(array.dtype, _count(like))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, lanes.count), align=1)

    return (lanes(array, index, like or types.none), generate) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Convert and write lanes, or one scalar to every lane, starting at ``array[index]``."""
    count = _count(value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = _as_lanes(context, builder, args[2], value, Lanes(array.dtype, count))
        builder.store(lanes, _pointer(context, builder, signature, args, count), align=1)

    return (types.none(array, index, value), generate) if array.layout == "C" else None


@intrinsic
def clear(_: Any, array: Any) -> Any:
    """Fill an array with zeros. Unlike ``array.fill``, this compiles no function."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        fields = context.make_array(array)(context, builder, args[0])
        cgutils.memset(builder, fields.data, builder.mul(fields.itemsize, fields.nitems), 0)

    return (types.none(array), generate) if array.layout == "C" else None


@intrinsic
def gather(_: Any, array: Any, row: Any, indices: Any, start: Any) -> Any:
    """Read ``array[row, indices[start:]]``; a 1-D array ignores ``row``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [context.cast(builder, args[1], row, types.intp)] if array.ndim == 2 else []
        first = context.cast(builder, args[3], start, types.intp)
        result = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        for lane in range(LANES):
            position = builder.add(first, first.type(lane))
            index = builder.load(_address(context, builder, indices, args[2], [position]))
            index = builder.zext(index, first.type)
            value = builder.load(_address(context, builder, array, args[0], [*rows, index]))
            result = builder.insert_element(result, value, ir.IntType(32)(lane))
        return result

    contiguous = array.layout == indices.layout == "C"
    return (Lanes(array.dtype)(array, row, indices, start), generate) if contiguous else None


@intrinsic
def cast(_: Any, value: Any, scalar_type: Any, like: Any = None) -> Any:
    """Convert lanes to another type, or repeat a scalar in as many lanes as :func:`load` reads."""
    target = Lanes(scalar_type.instance_type, _count(value if isinstance(value, Lanes) else like))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_lanes(context, builder, args[0], value, target)

    return target(value, scalar_type, like or types.none), generate


@intrinsic
def view(_: Any, value: Any, scalar_type: Any) -> Any:
    """Reinterpret the bits of each lane as another type of the same width."""
    target = Lanes(scalar_type.instance_type, value.count)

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
        return builder.zext(builder.bitcast(args[0], ir.IntType(condition.count)), ir.IntType(64))

    return types.int64(condition), generate


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    """Add up floating-point lanes, pairwise."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, width = args[0], value.count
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


def _define(operators: list[Any], emit: Callable[..., Any], compares: bool = False) -> None:
    """Make binary Python operators work on lanes.

    They emit their instruction in place. numba's ``overload`` would compile a function for each.
    """

    def result_type(left, right):  # type: ignore[no-untyped-def]  # numba reads this signature
        lanes = _common_type(left, right)
        return Lanes(types.boolean, lanes.count) if lanes and compares else lanes

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _common_type(*signature.args)
        assert lanes is not None
        first = _as_lanes(context, builder, args[0], signature.args[0], lanes)
        second = _as_lanes(context, builder, args[1], signature.args[1], lanes)
        return emit(builder, lanes.dtype, first, second)

    for function in operators:
        type_callable(function)(lambda _: result_type)
        for operands in (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes):
            lower_builtin(function, *operands)(generate)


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
    _define([_function], _comparison(_symbol), compares=True)


@intrinsic
def as_labels(_: Any, classes: Any) -> Any:
    """Turn the numbers of classes from int32 into bytes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if x86.instruction_set() == x86.AVX2:
            return x86.as_bytes(builder, args[0])
        return _as_lanes(context, builder, args[0], classes, signature.return_type)

    return Lanes(types.uint8)(classes), generate


@intrinsic(prefer_literal=True)
def stack_rows(_: Any, rows: Any, scalar_type: Any) -> Any:
    """Make a small array of shape (rows, LANES) on the stack. ``rows`` is a constant or a tuple.

    Nothing else can refer to it, so the compiler may keep it, and other values, in registers.
    """
    n_rows = rows.literal_value if isinstance(rows, types.Literal) else len(rows)
    array_type = types.Array(scalar_type.instance_type, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row = context.get_value_type(Lanes(array_type.dtype))
        memory = cgutils.alloca_once(builder, ir.ArrayType(row, n_rows))
        size = array_type.dtype.bitwidth // 8
        array = context.make_array(array_type)(context, builder)
        context.populate_array(
            array,
            data=builder.bitcast(memory, array.data.type),
            shape=[cgutils.intp_t(n_rows), cgutils.intp_t(LANES)],
            strides=[cgutils.intp_t(LANES * size), cgutils.intp_t(size)],
            itemsize=size,
            meminfo=None,
        )
        return array._getvalue()

    return array_type(rows, scalar_type), generate


@intrinsic
def lookup(_: Any, values: Any, start: Any, index: Any) -> Any:
    """Read ``values[start:][index]`` for indices below ``LOOKUP_SIZE``, by shuffling a register."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table = builder.load(_pointer(context, builder, signature, args, LOOKUP_SIZE), align=1)
        if width := x86.instruction_set():
            return x86.lookup(builder, table, args[2], width)
        result = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        for lane in map(ir.IntType(32), range(index.count)):
            value = builder.extract_element(table, builder.extract_element(args[2], lane))
            result = builder.insert_element(result, value, lane)
        return result

    return Lanes(values.dtype, index.count)(values, start, index), generate
