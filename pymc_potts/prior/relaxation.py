"""How many cycles a chain needs to forget its start.

A trapped run looks stationary, so it cannot vouch for itself. It is raced against a disordered and
an ordered start instead. The time until all three have met is a transient plus an exponential tail,
and the tail's scale, which sets the spread of those times, is the relaxation time.
"""

import math
from itertools import combinations

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.statistics import table_total
from pymc_potts.kernels.target import Target
from pymc_potts.prior.equilibrium import cycle, ordered_chain

_SHORTEST = 3


def meeting_time(chain: Chain, target: Target, rng: np.random.Generator, most: int) -> int | None:
    """Count the cycles until each two starts have crossed in S(z) and in the field's energy."""
    chains = [chain.fork(rng), Chain.disordered(target, rng), ordered_chain(target, rng)]

    def signs() -> Array:
        readings = np.array(
            [(c.statistic(target), table_total(c.graph, target.table, c.state)) for c in chains]
        )
        return np.sign([first - second for first, second in combinations(readings, 2)])

    apart = np.ones((3, 2), bool)
    before = None
    for n_cycles in range(1, most + 1):
        for each in chains:
            cycle(each, target)
        now = signs()
        apart &= now * (now if before is None else before) > 0
        before = now
        if not apart.any():
            return n_cycles
    return None


def run_length(meeting_times: list[int]) -> int:
    """Give about four relaxation times, after which a start's influence is 2%."""
    return math.ceil(
        max(4 * float(np.std(meeting_times)), float(np.mean(meeting_times)), _SHORTEST)
    )
