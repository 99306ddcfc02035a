"""Estimates of β from one labelling, which need no table of log Z."""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.kernels.chain import Chain
from pymc_potts.prior.coordinates import Coordinates
from pymc_potts.prior.equilibrium import ordered_chain
from pymc_potts.prior.interaction import Interaction, critical_scale

_HALVINGS = 8
_SWEEPS = 40


def rough_strength(
    chain: Chain, interaction: Interaction, field: Array, rng: np.random.Generator
) -> float:
    """Solve E[S] = S(labels) for β by bisection, between 0 and three times the critical β.

    E[S] is estimated by one short run from an ordered start. Such a run settles within a few sweeps
    at every β except near the transition, whereas a disordered start takes ever longer to coarsen
    as β grows.
    """
    graph = chain.graph
    target = interaction.at(1.0).target(graph, field)
    observed, ordered = chain.statistic(target), ordered_chain(target, rng)
    low, high = 0.0, 3 * critical_scale(graph, len(field)) / interaction.unit
    for _ in range(_HALVINGS):
        middle, run = (low + high) / 2, ordered.fork(rng)
        run.gibbs(target.with_beta(middle), _SWEEPS)
        low, high = (middle, high) if run.statistic(target) < observed else (low, middle)
    return (low + high) / 2


def pseudo_likelihood_strength(
    coordinates: Coordinates, labels: Array, field: Array, highest: float
) -> float:
    """Find the maximum pseudo-likelihood estimate of one β, to about 0.01%.

    It is limited to ``highest`` in size. ``labels`` is a state, and ``field`` is a table.
    """
    theta = np.array([highest])
    for _ in range(30):
        prior = coordinates.interaction(theta).target(coordinates.graph, field)
        _, score, information, _ = coordinates.pseudo_likelihood(prior, labels, labels)
        previous = theta
        theta = coordinates.newton_step(theta, score, information).clip(-highest, highest)
        if abs(theta - previous) <= 0.01 * abs(theta):  # Newton's error is about its step squared
            break
    return float(theta[0])
