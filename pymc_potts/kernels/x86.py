"""Two operations on lanes, written in the instructions of AVX2 and AVX-512.

They give the same results as the portable forms in ``simd.py``. LLVM takes the portable lookup to
be too large to unroll a loop round it. Its narrowing moves data between the two halves of an AVX2
register three times where once is enough, and such moves are slow.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from pymc_potts.jit import assembly

# Each instruction set is known by the number of 32-bit values in one of its registers.
AVX2, AVX512 = 8, 16
_PERMUTATIONS = {AVX2: "avx2.permps", AVX512: "avx512.permvar.sf.512"}
_BYTES, _SHORTS, _INTS = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))
_PROBE = """
define <16 x i32> @probe(<16 x i32> %a, <16 x i32> %b) {
  %sum = add <16 x i32> %a, %b
  ret <16 x i32> %sum
}
"""


@cache
def instruction_set() -> int | None:
    """Give ``AVX512`` or ``AVX2`` if numba compiles for it, and otherwise None.

    It asks LLVM to add some integers, because a processor's name may imply features that numba does
    not list.
    """
    additions = "".join(line for line in assembly(_PROBE).splitlines() if "vpaddd" in line)
    if "%zmm" in additions:
        return AVX512
    return AVX2 if "%ymm" in additions else None


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.{name}")
    return builder.call(function, args)


def _shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    indices = ir.VectorType(ir.IntType(32), len(order))(list(order))
    return builder.shuffle_vector(first, second, indices)


def _split(builder: Any, lanes: Any, width: int) -> list[Any]:
    """Cut lanes into registers."""
    starts = range(0, lanes.type.count, width)
    return [_shuffle(builder, lanes, lanes, range(start, start + width)) for start in starts]


def _join(builder: Any, parts: list[Any]) -> Any:
    """Put registers together as lanes, which undoes :func:`_split`."""
    if len(parts) == 1:
        return parts[0]
    low, high = _join(builder, parts[: len(parts) // 2]), _join(builder, parts[len(parts) // 2 :])
    return _shuffle(builder, low, high, range(2 * low.type.count))


def lookup(builder: Any, table: Any, index: Any, width: int) -> Any:
    """Read eight float32 at each int32 index, in the instruction set of some width."""
    table = _shuffle(builder, table, table, range(width))  # AVX-512's register holds it twice.
    parts = _split(builder, index, width)
    values = [_call(builder, _PERMUTATIONS[width], table.type, table, part) for part in parts]
    return _join(builder, values)


def as_bytes(builder: Any, lanes: Any) -> Any:
    """Narrow 32 lanes of int32 below 128, with AVX2."""
    parts = _split(builder, lanes, AVX2)
    low = _call(builder, "avx2.packssdw", _SHORTS, *parts[:2])
    high = _call(builder, "avx2.packssdw", _SHORTS, *parts[2:])
    words = builder.bitcast(_call(builder, "avx2.packsswb", _BYTES, low, high), _INTS)
    # Packing works within each half of a register, which leaves the halves interleaved.
    return builder.bitcast(_shuffle(builder, words, words, [0, 4, 1, 5, 2, 6, 3, 7]), _BYTES)
