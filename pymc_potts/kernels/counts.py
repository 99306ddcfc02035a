"""The terms of a negative binomial log-likelihood that vanish where the count y is 0.

The counts come as the three arrays of a CSR matrix of sites by channels, and ``exposure`` has an
entry for each stored count. ``mu`` has shape (channels, K), and m is ``mu`` times the exposure.
"""

import math

from pymc_potts.aliases import Array
from pymc_potts.jit import kernel


@kernel
def add_count_logs(
    starts: Array,
    channels: Array,
    counts: Array,
    exposure: Array,
    mu: Array,
    alpha: Array,
    logs: Array,
) -> None:
    """Add y log(m / (α + m)) to (n_sites, K) logs."""
    for site in range(len(logs)):
        for entry in range(starts[site], starts[site + 1]):
            channel = channels[entry]
            odds = alpha[channel] / exposure[entry]
            for k in range(logs.shape[1]):
                logs[site, k] -= counts[entry] * math.log(1 + odds / mu[channel, k])


@kernel
def add_count_sums(
    starts: Array,
    channels: Array,
    counts: Array,
    exposure: Array,
    mu: Array,
    alpha: Array,
    weights: Array,
    sums: Array,
) -> None:
    """Add w y / (α + m) and w y / (α + m)² to (2, channels, K) sums, given (n_sites, K) weights."""
    for site in range(len(weights)):
        for k in range(weights.shape[1]):
            if weights[site, k] > 1e-9:  # smaller memberships are not worth their time
                for entry in range(starts[site], starts[site + 1]):
                    channel = channels[entry]
                    inverse = 1 / (alpha[channel] + mu[channel, k] * exposure[entry])
                    term = weights[site, k] * counts[entry] * inverse
                    sums[0, channel, k] += term
                    sums[1, channel, k] += term * inverse
