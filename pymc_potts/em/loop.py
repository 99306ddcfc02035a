"""The EM loop, and the label step and β step that make up each method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.em import label_steps
from pymc_potts.em.convergence import Estimate, Momentum, Monitor, average
from pymc_potts.em.label_steps import Expectation, LabelStep
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.base import Params
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.prior.interaction import largest_beta
from pymc_potts.prior.pseudo import newton_step

type BetaStep = Callable[[float, Expectation], float]


class Method(NamedTuple):
    """An estimator."""

    label_step: type[LabelStep]
    normalizer: str | None  # for β: "pseudo", a method of log_normalizer, or None for class weights


METHODS = {
    "independent": Method(label_steps.Responsibilities, None),
    "mean-field": Method(label_steps.MeanField, "pseudo"),
    "simulated-field": Method(label_steps.SimulatedField, "pseudo"),
    "mcvem": Method(label_steps.MeanField, "auto"),
    "mc2em": Method(label_steps.GibbsDraws, "auto"),
    "gibbsian": Method(label_steps.GibbsDraws, "pseudo"),
    "vem": Method(label_steps.BoundedMeanField, "exact"),
    "exact": Method(label_steps.ExactMarginals, "exact"),
    "icm": Method(label_steps.Modes, "pseudo"),
}


@dataclass(frozen=True)
class Settings:
    """How to run the loop."""

    method: str
    estimate_beta: bool
    fixed: Params
    max_iter: int
    tol: float | None


class Outcome(NamedTuple):
    """The end of a run."""

    estimate: Estimate
    history: list[Estimate]  # what each iteration began with
    objectives: list[float]
    converged: bool


def _beta_step(model: HiddenPotts, settings: Settings) -> BetaStep:
    graph, n_classes = model.graph, model.n_classes
    kind = METHODS[settings.method].normalizer
    if kind is None or not settings.estimate_beta:
        return lambda beta, _: beta
    if kind == "pseudo":
        return lambda beta, found: newton_step(graph, n_classes, beta, found.pseudo)
    normalizer, largest = model.normalizer(kind), largest_beta(graph, n_classes)
    return lambda beta, found: normalizer.solve(found.pseudo.agreement, beta, largest)


def _next_weights(model: HiddenPotts, weights: Array, state: Array) -> Array:
    """Scale each class weight by its posterior over its prior size, which allows for a field."""
    sizes = class_sizes(model.graph, state, model.n_classes)
    prior = np.exp(model.field) * weights
    expected = (prior / prior.sum(axis=1, keepdims=True)).mean(axis=0)
    weights = weights * sizes / expected.clip(1e-300) + 1e-300
    return weights / weights.sum()


def run_em(
    model: HiddenPotts,
    settings: Settings,
    labels: LabelStep,
    estimate: Estimate,
    report: Callable[[str], None],
) -> Outcome:
    """Alternate the label step with the M-steps until the estimates settle."""
    beta_step = _beta_step(model, settings)
    monitor = Monitor(model, settings.tol, labels.stochastic)
    momentum = Momentum(model) if labels.accelerated else lambda _, updated: updated
    history: list[Estimate] = []
    objectives: list[float] = []
    converged = False
    updated = estimate
    while not converged and len(history) < settings.max_iter:
        found = labels.expect(*estimate)
        history.append(estimate)
        objectives.append(found.objective)
        params = model.family.update(found.weights, estimate.params, settings.fixed)
        if settings.method == "independent" and "weights" not in settings.fixed:
            params["weights"] = _next_weights(model, estimate.params["weights"], found.weights)
        updated = Estimate(params, beta_step(estimate.beta, found))
        estimate = momentum(estimate, updated)
        converged = monitor.has_settled(history, objectives, found.weights)
        report(f"iteration {len(history)}, β = {estimate.beta:.3f}")
    if labels.stochastic:  # the iterates are a Markov chain, so the estimate is their mean
        params, beta = average(history[len(history) // 2 :])
        updated = Estimate(
            params | settings.fixed, beta if settings.estimate_beta else updated.beta
        )
    return Outcome(updated, history, objectives, converged)
