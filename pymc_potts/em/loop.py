"""The EM loop, and the label step and β step that make up each method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.em import label_steps
from pymc_potts.em.convergence import Estimate, Momentum, Monitor, average
from pymc_potts.em.label_steps import LabelStep
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.prior_steps import (
    PriorStep,
    StochasticNewton,
    by_likelihood,
    by_pseudo_likelihood,
    held,
)
from pymc_potts.families.parameters import Params
from pymc_potts.prior.coordinates import Coordinates


class Method(NamedTuple):
    """An estimator."""

    label_step: type[LabelStep]
    normalizer: str | None  # a method of log_normalizer, or None for the pseudo-likelihood


QUICK = Method(label_steps.QuickDraws, None)
METHODS = {
    "auto": Method(label_steps.WarmDraws, None),
    "independent": Method(label_steps.Responsibilities, None),
    "mean-field": Method(label_steps.MeanField, None),
    "simulated-field": Method(label_steps.SimulatedField, None),
    "mcvem": Method(label_steps.MeanField, "auto"),
    "mc2em": Method(label_steps.GibbsDraws, "auto"),
    "gibbsian": Method(label_steps.GibbsDraws, None),
    "vem": Method(label_steps.BoundedMeanField, "exact"),
    "exact": Method(label_steps.ExactMarginals, "exact"),
    "icm": Method(label_steps.Modes, None),
}


@dataclass(frozen=True)
class Settings:
    """How to run the loop."""

    method: Method
    coordinates: Coordinates
    learns_interaction: bool
    fixed: Params
    max_iter: int
    tol: float | None = None
    holds_weights: bool = False


class Outcome(NamedTuple):
    """The end of a run."""

    estimate: Estimate
    history: list[Estimate]  # what each iteration began with
    objectives: list[float]
    converged: bool
    step: LabelStep  # which holds the last labels


def _prior_step(model: HiddenPotts, settings: Settings, rng: np.random.Generator) -> PriorStep:
    if not settings.learns_interaction:
        return held
    if (normalizer := settings.method.normalizer) is None:
        return by_pseudo_likelihood(settings.coordinates)
    return by_likelihood(model, settings.coordinates, normalizer, rng)


def run_em(
    model: HiddenPotts,
    settings: Settings,
    labels: Array,
    estimate: Estimate,
    rng: np.random.Generator,
    report: Callable[[str], None] = lambda _: None,
) -> Outcome:
    """Alternate the label step with the M-steps until the estimates settle."""
    method, coordinates = settings.method, settings.coordinates
    needs: Any = "score" if method.normalizer is None else "statistics"
    step = method.label_step(
        model, coordinates, labels, rng, needs if settings.learns_interaction else "nothing"
    )
    prior_step = _prior_step(model, settings, rng)
    noisy_prior = isinstance(prior_step, StochasticNewton)
    stochastic = step.stochastic or noisy_prior
    monitor = Monitor(model, coordinates, settings.tol, stochastic, step.is_warm)
    momentum = Momentum(model, coordinates) if step.accelerated and not noisy_prior else None
    history: list[Estimate] = []
    objectives: list[float] = []
    converged = False
    updated = estimate
    while not converged and len(history) < settings.max_iter:
        expectation = step.expect(estimate)
        history.append(estimate)
        objectives.append(expectation.objective)
        params = model.family.update(expectation.state, estimate.params, settings.fixed)
        weights = estimate.weights
        if weights is not None and not settings.holds_weights:
            weights = step.next_weights(estimate, expectation.state)
        updated = Estimate(params, prior_step(estimate.theta, expectation), weights)
        estimate = momentum(estimate, updated) if momentum else updated
        converged = monitor.has_settled(history, objectives, expectation.state)
        report(f"iteration {len(history)}")
    if stochastic:  # the iterates are a Markov chain, so the estimate is their mean
        mean = average(model, history[len(history) // 2 :])
        theta = mean.theta if settings.learns_interaction else updated.theta
        updated = Estimate(mean.params | settings.fixed, theta, mean.weights)
    return Outcome(updated, history, objectives, converged, step)
