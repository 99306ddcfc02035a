"""log p(y) at given parameters, in one way for every method."""

import math

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.base import Params
from pymc_potts.graph import Graph
from pymc_potts.kernels.chain import Chain, Target
from pymc_potts.kernels.tables import make_table
from pymc_potts.prior.transfer import plan_transfer
from pymc_potts.progress import progress

_EXACT_WORK = 3 * 10**7
_SEGMENTS = 32


def log_likelihood(
    model: HiddenPotts, params: Params, beta: float, rng: np.random.Generator
) -> tuple[float, float]:
    """Give log Z with the likelihood as a field, less log Z without it, and the standard error."""
    from scipy.special import logsumexp

    graph, prior = model.graph, model.field
    if beta == 0 and "weights" in params:
        prior = prior + np.log(params["weights"])
    logs, shift = model.log_likelihoods(params)
    posterior = logs + prior
    at_zero = shift + logsumexp(posterior, axis=1).sum()
    if beta == 0:
        return float(at_zero - logsumexp(prior, axis=1).mean() * graph.n_sites), 0.0
    if plan := plan_transfer(graph, model.n_classes, _EXACT_WORK):
        return shift + plan.moments(beta, posterior).log_z - plan.moments(beta, prior).log_z, 0.0
    rise, error = _integrate_agreement(graph, make_table(graph, posterior), beta, rng)
    log_z = model.normalizer("mc")
    return float(at_zero + rise - log_z(beta)), math.hypot(error, log_z.error(beta))


def _integrate_agreement(
    graph: Graph, table: Array, beta: float, rng: np.random.Generator
) -> tuple[float, float]:
    """Integrate the posterior E[S] from 0 to β, by raising β slowly and lowering it again.

    The chain lags behind on both legs, so their mean cancels the lag and their gap bounds it.
    """
    steps = int(np.clip(6e7 / graph.n_sites, 320, 6400)) // _SEGMENTS
    betas = beta * (np.arange(steps * _SEGMENTS) + 0.5) / (steps * _SEGMENTS)
    chain = Chain.independent(graph, table, rng)
    readings = []
    with progress("Estimating the log-likelihood") as report:
        for step, value in enumerate([*betas, *betas[::-1]]):
            target = Target(graph, table, value)
            if step % 16 == 0:
                chain.swendsen_wang(target)
                report(f"step {step} of {2 * betas.size}")
            chain.sweep(target)
            readings.append(chain.agreement())
    up, down = np.reshape(readings, (2, _SEGMENTS, steps)).mean(axis=2) * beta / _SEGMENTS
    half_gaps = (down[::-1] - up) / 2
    return (up.sum() + down.sum()) / 2, math.hypot(np.linalg.norm(half_gaps), half_gaps.sum() / 2)
