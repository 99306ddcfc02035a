"""Single random numbers, from SplitMix64 (Steele, Lea and Flood, 2014), and Metropolis tests."""

import math

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.jit import inlined
from pymc_potts.kernels.calls import routine

_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MIXER, _SECOND_MIXER = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@inlined
def _next_bits(seed: Array) -> int:
    """Draw 64 bits, and advance the one uint64 in ``seed``."""
    seed[0] += _GAMMA
    bits = (seed[0] ^ (seed[0] >> np.uint64(30))) * _FIRST_MIXER
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MIXER
    return bits ^ (bits >> np.uint64(31))


@routine
def fill_bits(seed: Array, words: Array) -> None:
    """Fill a vector of uint64."""
    for index in range(words.size):
        words[index] = _next_bits(seed)


@inlined
def uniform(seed: Array) -> float:
    """Draw from [0, 1)."""
    return (_next_bits(seed) >> np.uint64(11)) * 2.0**-53


@inlined
def fill_normal(seed: Array, values: Array) -> None:
    """Draw standard normal values, by the Box-Muller transform."""
    for index in range(values.size):
        radius = math.sqrt(-2 * math.log(1 - uniform(seed)))
        values[index] = radius * math.cos(2 * math.pi * uniform(seed))


@inlined
def acceptance(log_ratio: float) -> float:
    """Give the Metropolis-Hastings probability; a ratio that overflowed or is NaN gets 0."""
    if log_ratio < 0:
        return math.exp(log_ratio)
    return 1.0 if log_ratio < math.inf else 0.0
