"""log p(y) at given parameters, in one way for every method."""

import math

import numpy as np

from pymc_potts.em.estimates import Estimates
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.record import Evidence
from pymc_potts.em.segmentation import Segmentation
from pymc_potts.families.parameters import Params
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.tables import make_table
from pymc_potts.kernels.target import Target
from pymc_potts.prior.transfer import plan_transfer
from pymc_potts.progress import progress

_EXACT_WORK = 3 * 10**7
_SEGMENTS = 32
_PROHIBITIVE = 30.0  # nats beyond anything that the data can offer


def evidence_of(estimates: Estimates, segmentation: Segmentation, n_parameters: int) -> Evidence:
    """Give the log-likelihood of a fit's own data, and its BIC."""
    model, rng = segmentation.model.without_buffers(), np.random.default_rng(estimates.seed)
    value, error = _log_likelihood(model, segmentation.params, estimates, rng)
    value += float(np.sum(segmentation.bias.log_jacobian)) if segmentation.bias else 0.0
    penalty = n_parameters * math.log(np.count_nonzero(model.data.observed))
    return Evidence(value, error, penalty - 2 * value)


def _log_likelihood(
    model: HiddenPotts, params: Params, estimates: Estimates, rng: np.random.Generator
) -> tuple[float, float]:
    """Give log Z with the likelihood as a field, less log Z without it, and the standard error."""
    from scipy.special import logsumexp

    graph, interaction = model.graph, estimates.interaction
    prior = model.weighted_field(estimates.weights)
    beta, target = interaction.strength, interaction.target(graph, model.field_table)

    logs, shift = model.log_likelihoods(params)
    posterior = logs + prior
    at_zero = shift + logsumexp(posterior, axis=1).sum()
    if beta == 0 and not target.forbids:
        return float(at_zero - logsumexp(prior, axis=1).mean() * graph.n_sites), 0.0
    if plan := plan_transfer(graph, model.n_classes, _EXACT_WORK):
        with_data, without_data = (
            plan.moments(interaction, logs).log_z for logs in (posterior, prior)
        )
        return shift + with_data - without_data, 0.0
    target = interaction.target(graph, make_table(graph, posterior))
    if target.forbids:  # the path must start from independent sites
        rise, error = _along_finite_costs(target, rng)
    else:
        rise, error = _integrate(target, rng)
    log_z = model.normalizer(interaction, "mc")
    return float(at_zero + rise - log_z(beta)), math.hypot(error, log_z.error(beta))


def _along_finite_costs(target: Target, rng: np.random.Generator) -> tuple[float, float]:
    """Forbid the boundaries by making them ever more costly, and then turn on the rest."""
    assert target.costs is not None
    largest = float(np.abs(target.table[np.isfinite(target.table)]).max())
    prohibitive = (_PROHIBITIVE + largest) / target.graph.weights.min()
    soft = Target(target.graph, target.table, prohibitive, None, np.isinf(target.costs) * 1.0)
    (first, first_error), (second, error) = _integrate(soft, rng, power=4), _integrate(target, rng)
    return first - prohibitive * target.graph.total_weight + second, math.hypot(first_error, error)


def _integrate(target: Target, rng: np.random.Generator, power: int = 1) -> tuple[float, float]:
    """Integrate the posterior E[S] from 0 to β, by raising β slowly and lowering it again.

    The chain lags behind on both legs, so their mean cancels the lag and their gap bounds it. A
    ``power`` above 1 spends more of the steps near 0.
    """
    steps = int(np.clip(6e7 / target.graph.n_sites, 320, 6400)) // _SEGMENTS
    edges = target.beta * np.linspace(0, 1, steps * _SEGMENTS + 1) ** power
    betas = (edges[1:] + edges[:-1]) / 2
    chain = Chain.disordered(target, rng)
    readings = []
    with progress("Estimating the log-likelihood") as report:
        for step, value in enumerate([*betas, *betas[::-1]]):
            current = target.with_beta(value)
            if step % 16 == 0:
                chain.update_clusters(current)
                report(f"step {step} of {2 * betas.size}")
            chain.sweep(current)
            readings.append(chain.statistic(current))
    legs = np.array([readings[: betas.size], readings[betas.size :][::-1]]) * np.diff(edges)
    up, down = legs.reshape(2, _SEGMENTS, steps).sum(axis=2)
    half_gaps = (down - up) / 2
    return (up.sum() + down.sum()) / 2, math.hypot(np.linalg.norm(half_gaps), half_gaps.sum() / 2)
