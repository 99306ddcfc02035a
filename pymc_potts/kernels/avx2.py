"""Two operations on lanes, written in AVX2's own instructions.

They give the same results as the portable forms in ``simd.py``. LLVM takes the portable lookup to
be too large to unroll a loop round it. Its narrowing moves data between the two halves of a
register three times where once is enough, and AVX2 does that slowly.
"""

from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from pymc_potts.jit import assembly

_WIDTH = 8  # the 32-bit values in a register
_INT = ir.IntType(32)
_BYTES, _SHORTS, _INTS = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))

_PROBE = """
define <64 x i8> @probe(<64 x i8> %a, <64 x i8> %b) {
  %sum = add <64 x i8> %a, %b
  ret <64 x i8> %sum
}
"""


@cache
def is_target() -> bool:
    """Say whether AVX2's are the widest integer registers that numba compiles for.

    It asks LLVM, because a processor's name may imply features that numba does not list.
    """
    return "%ymm" in assembly(_PROBE) and "%zmm" not in assembly(_PROBE)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.avx2.{name}")
    return builder.call(function, args)


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(order))(list(order)))


def _split(builder: Any, lanes: Any) -> list[Any]:
    """Cut 32-bit lanes into their four registers."""
    starts = range(0, lanes.type.count, _WIDTH)
    return [_shuffle(builder, lanes, lanes, range(start, start + _WIDTH)) for start in starts]


def _join(builder: Any, parts: list[Any]) -> Any:
    """Put registers together as lanes, which undoes :func:`_split`."""
    if len(parts) == 1:
        return parts[0]
    low, high = _join(builder, parts[: len(parts) // 2]), _join(builder, parts[len(parts) // 2 :])
    return _shuffle(builder, low, high, range(2 * low.type.count))


def lookup(builder: Any, table: Any, index: Any) -> Any:
    """Read a register of float32 at each index."""
    parts = [_call(builder, "permps", table.type, table, part) for part in _split(builder, index)]
    return _join(builder, parts)


def as_bytes(builder: Any, lanes: Any) -> Any:
    """Narrow 32-bit lanes that are below 128."""
    parts = _split(builder, lanes)
    low = _call(builder, "packssdw", _SHORTS, *parts[:2])
    high = _call(builder, "packssdw", _SHORTS, *parts[2:])
    words = builder.bitcast(_call(builder, "packsswb", _BYTES, low, high), _INTS)
    # Packing works within each half of a register, which leaves the halves interleaved.
    return builder.bitcast(_shuffle(builder, words, words, [0, 4, 1, 5, 2, 6, 3, 7]), _BYTES)
