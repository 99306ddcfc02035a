"""Elementary functions of lanes, since calls into the C library do not vectorise."""

import math

from numba import float32, int32

from pymc_potts.jit import inlined
from pymc_potts.kernels.simd import Lanes, cast, view, where

_LOG_2 = math.log(2)
# Adding this rounds a float32 to an integer, which then sits in the low bits of the sum.
_ROUNDER = 1.5 * 2**23
# A float32 has 23 bits of mantissa, below an exponent that is biased by 127.
_MANTISSA_MASK = 0x007FFFFF
_BITS_OF_ONE = 0x3F800000
_BITS_OF_ROOT_HALF = 0x3F3504F3


@inlined
def maximum(first: Lanes, second: Lanes) -> Lanes:
    """Take the larger value; ``second`` where ``first`` is NaN."""
    return where(first > second, first, second)


@inlined
def exp(x: Lanes) -> Lanes:
    """Exponentiate float32 below 88. Gives exactly 0 below -88.1, for -inf and for NaN.

    It writes exp(x) as 2**n × 2**fraction, and adds the integer n to the bits of the exponent.
    """
    power = maximum(x * (1 / _LOG_2), -127.0)
    rounded = power + _ROUNDER
    fraction = power - (rounded - _ROUNDER)
    # This is a minimax fit of 2**fraction on [-0.5, 0.5], with a relative error of 1e-7.
    tail = 0.0555073374 + fraction * (0.00967151264 + fraction * 0.00132647272)
    mantissa = 1.0 + fraction * (0.693146978 + fraction * (0.240222421 + fraction * tail))
    return view(view(mantissa, int32) + (view(rounded, int32) << 23), float32)


@inlined
def log(x: Lanes) -> Lanes:
    """Take the logarithm of positive float32. Gives about -88 for 0."""
    # Write x as 2**exponent × mantissa, with the mantissa in [√½, √2).
    shifted = view(x, int32) + (_BITS_OF_ONE - _BITS_OF_ROOT_HALF)
    exponent = cast((shifted >> 23) - 127, float32)
    mantissa = view((shifted & _MANTISSA_MASK) + _BITS_OF_ROOT_HALF, float32)
    # log(mantissa) = 2 artanh(s), whose series converges quickly because |s| < 0.172.
    s = (mantissa - 1.0) / (mantissa + 1.0)
    t = s * s
    return exponent * _LOG_2 + s * (2.0 + t * (2 / 3 + t * (2 / 5 + t * (2 / 7 + t * (2 / 9)))))
