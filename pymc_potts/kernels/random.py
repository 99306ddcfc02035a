"""Random numbers in lanes: xoshiro128+ (Blackman and Vigna), one stream for each lane.

Each block of sites owns its streams, so results do not depend on the number of threads.
"""

import numpy as np
from numba import float32, int32

from pymc_potts.aliases import Array
from pymc_potts.graph.layout import LANES
from pymc_potts.jit import inlined
from pymc_potts.kernels.simd import Lanes, cast, load, store, view


def seed_streams(rng: np.random.Generator, n_blocks: int) -> Array:
    """Draw the four words of state of every stream."""
    return rng.integers(2**64, size=(n_blocks, 2 * LANES), dtype=np.uint64).view(np.uint32)


@inlined
def next_bits(streams: Array, block: int) -> Lanes:
    """Advance a block's streams and return 32 bits from each."""
    # The words are loaded as late as possible, so that they fit in 16 registers.
    a, d = load(streams, (block, 0)), load(streams, (block, 3 * LANES))
    result = a + d
    d ^= load(streams, (block, LANES))
    store(streams, (block, 0), a ^ d)
    store(streams, (block, 3 * LANES), (d << 11) | (d >> 21))
    b, c = load(streams, (block, LANES)), load(streams, (block, 2 * LANES)) ^ a
    store(streams, (block, LANES), b ^ c)
    store(streams, (block, 2 * LANES), c ^ (b << 9))
    return result


@inlined
def next_uniform(streams: Array, block: int) -> Lanes:
    """Draw float32 in [0, 1) from the top 24 bits, since this generator's low bits are weak."""
    return cast(view(next_bits(streams, block) >> 8, int32), float32) * 2.0**-24
