"""Random numbers in lanes: xoshiro128+ (Blackman and Vigna), one stream for each lane.

Each block of sites owns its streams, so results do not depend on the number of threads.
"""

import numpy as np
from numba import float32, int32

from pymc_potts.aliases import Array
from pymc_potts.graph.layout import LANES, aligned_zeros
from pymc_potts.jit import inlined
from pymc_potts.kernels.simd import Lanes, cast, load, store, view

type Words = tuple[Lanes, Lanes, Lanes, Lanes]


def seed_streams(rng: np.random.Generator, n_blocks: int) -> Array:
    """Draw the four words of state of every stream."""
    streams = aligned_zeros((n_blocks, 2 * LANES), np.uint64)
    streams[:] = rng.integers(2**64, size=streams.shape, dtype=np.uint64)
    return streams.view(np.uint32)


@inlined
def load_words(streams: Array, block: int, lane: int, like: Lanes | None) -> Words:
    """Read the state of as many of a block's streams as ``like`` has lanes, from ``lane`` on."""
    return (
        load(streams, (block, lane), like),
        load(streams, (block, lane + LANES), like),
        load(streams, (block, lane + 2 * LANES), like),
        load(streams, (block, lane + 3 * LANES), like),
    )


@inlined
def store_words(streams: Array, block: int, lane: int, words: Words) -> None:
    """Write back the state that :func:`load_words` read."""
    store(streams, (block, lane), words[0])
    store(streams, (block, lane + LANES), words[1])
    store(streams, (block, lane + 2 * LANES), words[2])
    store(streams, (block, lane + 3 * LANES), words[3])


@inlined
def advance(words: Words) -> tuple[Lanes, Words]:
    """Give 32 random bits for each lane, and the next state."""
    a, b, c, d = words
    bits = a + d
    c, d = c ^ a, d ^ b
    return bits, (a ^ d, b ^ c, c ^ (b << 9), (d << 11) | (d >> 21))


@inlined
def as_uniform(bits: Lanes) -> Lanes:
    """Make float32 in [0, 1) from the top 24 bits, since this generator's low bits are weak."""
    return cast(view(bits >> 8, int32), float32) * 2.0**-24


@inlined
def next_bits(streams: Array, block: int) -> Lanes:
    """Advance a block's streams and return 32 bits from each."""
    bits, words = advance(load_words(streams, block, 0, None))
    store_words(streams, block, 0, words)
    return bits


@inlined
def next_uniform(streams: Array, block: int) -> Lanes:
    """Draw a float32 in [0, 1) from each of a block's streams."""
    return as_uniform(next_bits(streams, block))
