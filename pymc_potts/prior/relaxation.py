"""Estimate how many cycles a chain needs to forget its start.

A trapped chain looks stationary, so its own trace cannot show this. Instead it is run beside a
disordered and an ordered start. The time until all three have met is a transient plus an
exponential tail. The tail's scale is the relaxation time, and is also the standard deviation of
those times.
"""

import math
from itertools import combinations

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.statistics import table_total
from pymc_potts.kernels.target import Target
from pymc_potts.prior.equilibrium import cycle, ordered_chain

_FEWEST_CYCLES = 3


def meeting_time(chain: Chain, target: Target, rng: np.random.Generator, most: int) -> int | None:
    """Count the cycles until every two of the three chains have crossed.

    They must cross both in S(z) and in the field's energy. Returns None if that takes more than
    ``most`` cycles.
    """
    chains = [chain.fork(rng), Chain.disordered(target, rng), ordered_chain(target, rng)]

    def signs() -> Array:
        readings = np.array(
            [
                (run.statistic(target), table_total(run.graph, target.table, run.state))
                for run in chains
            ]
        )
        return np.sign([first - second for first, second in combinations(readings, 2)])

    uncrossed = np.ones((3, 2), bool)  # by pair of chains and statistic
    previous = None
    for n_cycles in range(1, most + 1):
        for run in chains:
            cycle(run, target)
        current = signs()
        uncrossed &= np.abs(current) > 0
        if previous is not None:
            uncrossed &= current == previous
        previous = current
        if not uncrossed.any():
            return n_cycles
    return None


def run_length(meeting_times: list[int]) -> int:
    """Give a run of about four relaxation times, which leaves e⁻⁴ = 2% of a start's influence."""
    relaxation_time = float(np.std(meeting_times))
    return math.ceil(max(4 * relaxation_time, float(np.mean(meeting_times)), _FEWEST_CYCLES))
