"""Turn the end of a run into a result, and say what is doubtful about it."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import ConvergenceWarning
from pymc_potts.data.scales import thinned
from pymc_potts.em.estimates import Estimates
from pymc_potts.em.loop import Outcome, Settings
from pymc_potts.em.maps import Maps
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.plan import FitPlan
from pymc_potts.em.record import RunRecord
from pymc_potts.em.result import EMFit
from pymc_potts.em.segmentation import Segmentation
from pymc_potts.em.start import WEIGHTS
from pymc_potts.families.parameters import (
    Dims,
    Params,
    count_free,
    dims_of,
    name_with_role,
    reordered,
    without,
)
from pymc_potts.kernels.states import as_state, by_site, most_probable
from pymc_potts.kernels.statistics import class_pairs
from pymc_potts.prior.coordinates import Coordinates, Pairs

_COMMON_FILLS = (0, -32768, 65535)  # which could also be measurements
_RUNAWAY = 2.5  # critical values


class FinishedRun(NamedTuple):
    """The final run of a fit, with what was decided on the way to it."""

    model: HiddenPotts  # with only the parts that the data needed
    settings: Settings
    outcome: Outcome
    smoothing: str  # how the interaction was chosen, in words
    indistinct: list[tuple[int, int]]  # the pairs of classes that the data do not tell apart
    spare_params: Params  # of an outlier component that the data did not need, but new data may
    started: float


def make_fit(plan: FitPlan, run: FinishedRun, rng: np.random.Generator) -> EMFit:
    """Gather the outcome of a run, with its classes in order unless they have names."""
    model, outcome, coordinates = run.model, run.outcome, run.settings.coordinates
    family, final = model.family, outcome.estimate
    probabilities = by_site(model.graph, outcome.step.probabilities(final))
    order = np.arange(model.n_classes)
    if not plan.names_classes:
        order = family.class_order(final.params, probabilities)

    thetas = [estimate.theta for estimate in (*outcome.history, final)]
    betas, costs = _betas_and_costs(coordinates, thetas, probabilities)
    costs = costs[:, order[:, None], order]
    params = reordered(final.params, dims_of(family.parameters), order)
    segmentation = Segmentation(model.without_buffers(), params, probabilities[order], plan.bias)

    strength = float(np.abs(betas[-1]).max()) / coordinates.scale
    at_bound = run.settings.learns_interaction and strength > 0.99 * Coordinates.bound
    holds_spread = name_with_role(family.parameters, "spread") in plan.given.fixed
    at_floor = family.at_floor(params) & (not holds_spread)
    new_class = np.argsort(order)
    indistinct = [tuple(sorted(new_class[list(pair)])) for pair in run.indistinct]
    doubts = [*model.data.notes, *_doubts(model, segmentation.labels, indistinct)]
    unsettled = _unsettled(plan.method, run, segmentation, strength)
    degeneracies = _degeneracies(segmentation.probabilities, at_floor, at_bound)

    class_params = {name: params[name] for name in params if name in model.classes.parameters}
    spare_params = {name: value[order] for name, value in run.spare_params.items()}
    estimates = Estimates(
        spec=replace(model.spec, settings=plan.spec.settings),
        method=plan.method,
        params=class_params,
        dims=dims_of(model.classes.parameters),
        added_params=without(params, *class_params) | spare_params,
        weights=None if final.weights is None else final.weights[order],
        beta=betas[-1] if betas.ndim > 1 else float(betas[-1]),
        costs=costs[-1],
        field=model.field,
        graph=model.graph,
        form=plan.form,
        frame=model.data.frame,
        seed=int(rng.integers(2**63)),
        notes=(*doubts, *degeneracies, *unsettled),
    )
    history = _history(outcome, estimates.dims, order)
    history |= {"beta": betas[:-1], "objective": np.array(outcome.objectives)}
    if isinstance(coordinates, Pairs):
        history["costs"] = costs[:-1]
    record = RunRecord(
        history=history,
        converged=outcome.converged,
        sigma_at_floor=at_floor,
        beta_at_bound=at_bound,
        smoothing=run.smoothing,
        n_parameters=_count_parameters(plan, run),
        n_sites=model.graph.n_sites,
        seconds=time.perf_counter() - run.started,
        to_warn_of=(*map(UserWarning, doubts), *map(ConvergenceWarning, unsettled)),
    )
    return EMFit(estimates, Maps.of(segmentation, plan.spec), record, segmentation)


def _history(outcome: Outcome, dims: Dims, order: Array) -> dict[str, Array]:
    """Stack the iterates of some parameters and of any class weights, in the classes' new order."""
    names = [name for name in outcome.estimate.params if name in dims]
    history = {name: np.array([step.params[name] for step in outcome.history]) for name in names}
    history = reordered(history, {name: ("iteration", *dims[name]) for name in names}, order)
    if outcome.estimate.weights is not None:
        history[WEIGHTS] = np.array([step.weights for step in outcome.history])[:, order]
    return history


def _count_parameters(plan: FitPlan, run: FinishedRun) -> int:
    final = run.outcome.estimate
    count = count_free(run.model.family.parameters, plan.given.fixed)
    if plan.learns_interaction:
        count += final.theta.size
    if final.weights is not None and not plan.given.holds_weights:
        count += final.weights.size - 1
    return count + (plan.bias.n_parameters if plan.bias else 0)


def _betas_and_costs(
    coordinates: Coordinates, thetas: list[Array], probabilities: Array
) -> tuple[Array, Array]:
    """Give β and C at each θ, with learnt costs scaled to a mean of 1 over the fit's boundaries."""
    graph, k = coordinates.graph, coordinates.n_classes
    interactions = list(map(coordinates.interaction, thetas))
    costs = np.array([interaction.cost_matrix(k) for interaction in interactions])
    if not isinstance(coordinates, Pairs):
        return np.array([interaction.beta for interaction in interactions]), costs
    pairs = class_pairs(graph, as_state(graph, most_probable(probabilities)), k)[None]
    shares = coordinates.statistics(pairs + 1e-12)
    betas = np.array(thetas) @ shares / shares.sum()
    betas = np.where(betas == 0, 1e-12, betas)
    return betas, np.where(np.isinf(costs), costs, costs / betas[:, None, None])


def _degeneracies(probabilities: Array, at_floor: Array, at_bound: bool) -> list[str]:
    notes = [f"The sigma of class {k} has reached its floor." for k in np.flatnonzero(at_floor)]
    notes += [f"Class {k} is empty." for k in np.flatnonzero(probabilities.sum(axis=1) < 0.5)]
    if at_bound:
        notes.append("beta has no finite maximum, and was stopped at its bound.")
    return notes


def _unsettled(
    method: str, run: FinishedRun, segmentation: Segmentation, strength: float
) -> list[str]:
    """Describe a β that has run away, and a run that did not converge."""
    notes = []
    may_run_away = method != "auto" and run.settings.learns_interaction and strength > _RUNAWAY
    if may_run_away and _overrules_data(segmentation):
        notes.append(
            f"The beta of {method} has run away to {strength:.1f} times the critical value, by "
            "feeding on its own smoothing, so the labels may be too smooth. method='auto' does not."
        )
    if not (run.outcome.converged or run.indistinct):  # The latter's own warning gives the cause.
        notes.append(
            f"{method} did not converge in {len(run.outcome.history)} iterations with "
            f"{run.model.n_classes} classes. Raise max_iter, or look at fit.history."
        )
    return notes


def _overrules_data(segmentation: Segmentation) -> bool:
    """Say whether the smoothing has emptied a class, or overrules many sites' own data."""
    model, labels = segmentation.model, segmentation.labels
    if np.bincount(labels, minlength=model.n_classes).min() == 0:
        return True
    sites = thinned(np.flatnonzero(model.data.observed))
    logs, _ = model.unconnected(sites).log_likelihoods(segmentation.params)
    # Sites whose data leave no doubt, such as those of a distant background, do not count.
    second, first = np.sort(logs, axis=1)[:, -2:].T
    contested = first < second + 7
    n_overruled = np.sum(logs.argmax(axis=1)[contested] != labels[sites][contested])
    return bool(n_overruled > 0.15 * max(contested.sum(), 0.1 * sites.size))


def _doubts(model: HiddenPotts, labels: Array, indistinct: list[tuple[int, ...]]) -> list[str]:
    """Describe classes that may hold only a fill value, or that the data do not support."""
    doubts, n_classes = [], model.n_classes
    for value in () if model.traits.expects_zeros else _COMMON_FILLS:
        if (has_value := (model.data.values == value).all(axis=0)).any():
            counts = np.bincount(labels[has_value], minlength=n_classes)
            sizes = np.bincount(labels[model.data.observed], minlength=n_classes)
            words = f"the value {value}" if value else "zeros"
            doubts += [
                f"Class {k} holds only {words}. If that means that there are no data, pass "
                f"nodata={value}."
                for k in np.flatnonzero((counts > 0.99 * sizes) & (counts > 1))
            ]
    if indistinct:
        pairs = ", ".join(f"{a} and {b}" for a, b in sorted(indistinct)[:3])
        doubts.append(
            f"The data do not support {n_classes} classes: classes {pairs} overlap, and form no "
            "pattern in space, so their estimates need not converge."
        )
    return doubts
