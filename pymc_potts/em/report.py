"""Turn the end of a run into a result, and say what is doubtful about it."""

import time
from typing import NamedTuple

import numpy as np

from pymc_potts.checks import Array, ConvergenceWarning
from pymc_potts.data.scales import thinned
from pymc_potts.em.loop import Outcome, Settings
from pymc_potts.em.model import ADDED, HiddenPotts
from pymc_potts.em.result import EMFit
from pymc_potts.families.base import Params
from pymc_potts.graph.parts import without_edges
from pymc_potts.kernels.states import as_state, by_site, most_probable
from pymc_potts.kernels.statistics import class_pairs
from pymc_potts.prior.coordinates import Coordinates, Pairs

_COMMON_FILLS = (0, -32768, 65535)  # which could also be measurements
_RUNAWAY = 2.5  # critical values


class Findings(NamedTuple):
    """What was learnt on the way to the final run."""

    learns_interaction: bool
    smoothing: str  # how the interaction was chosen, in words
    is_identified: bool  # whether the user's input names the classes
    indistinct: list[tuple[int, int]]
    started: float
    spare: Params  # of an outlier component that the data did not need, but new data may


def _betas_and_costs(
    coordinates: Coordinates, thetas: list[Array], probabilities: Array
) -> tuple[Array, Array]:
    """Give β and C at each θ, with learnt costs scaled to a mean of 1 over the fit's boundaries."""
    graph, k = coordinates.graph, coordinates.n_classes
    interactions = list(map(coordinates.interaction, thetas))
    costs = np.array([each.cost_matrix(k) for each in interactions])
    if not isinstance(coordinates, Pairs):
        return np.array([each.beta for each in interactions]), costs
    pairs = class_pairs(graph, as_state(graph, most_probable(probabilities)), k)[None]
    shares = coordinates.statistics(pairs + 1e-12)
    betas = np.array(thetas) @ shares / shares.sum()
    betas = np.where(betas == 0, 1e-12, betas)
    return betas, np.where(np.isinf(costs), costs, costs / betas[:, None, None])


def _has_run_away(model: HiddenPotts, params: Params, labels: Array, strength: float) -> bool:
    """Say whether a large β, in critical values, has emptied a class or overrules the data."""
    if strength <= _RUNAWAY:
        return False
    if np.bincount(labels, minlength=model.n_classes).min() == 0:
        return True
    sites = thinned(np.flatnonzero(model.data.observed))
    logs, _ = model.part(without_edges(sites.size), sites).log_likelihoods(params)
    # Sites whose data leave no doubt, such as those of a distant background, do not count.
    second, first = np.sort(logs, axis=1)[:, -2:].T
    contested = first < second + 7
    n_overruled = np.sum(logs.argmax(axis=1)[contested] != labels[sites][contested])
    return bool(n_overruled > 0.15 * max(contested.sum(), 0.1 * sites.size))


def _doubts(model: HiddenPotts, labels: Array, indistinct: list[tuple[int, ...]]) -> list[str]:
    """Describe classes that may hold only a fill value, or that the data do not support."""
    doubts, k, values = [], model.n_classes, model.data.values
    for value in () if model.family.expects_zeros else _COMMON_FILLS:
        if (is_flat := (values == value).all(axis=0)).any():
            flat, sizes = (
                np.bincount(labels[each], minlength=k) for each in (is_flat, model.data.observed)
            )
            doubts += [
                f"Class {each} holds only {f'the value {value}' if value else 'zeros'}. If that "
                f"means that there are no data, pass nodata={value}."
                for each in np.flatnonzero((flat > 0.99 * sizes) & (flat > 1))
            ]
    if indistinct:
        pairs = ", ".join(f"{a} and {b}" for a, b in sorted(indistinct)[:3])
        doubts.append(
            f"The data do not support {k} classes: classes {pairs} overlap, and form no pattern "
            "in space, so their estimates need not converge."
        )
    return doubts


def make_fit(
    method: str,
    model: HiddenPotts,
    settings: Settings,
    outcome: Outcome,
    findings: Findings,
    rng: np.random.Generator,
) -> EMFit:
    """Gather the outcome of a run, with its classes in order unless they have names."""
    coordinates, theta = settings.coordinates, outcome.estimate.theta
    probabilities = by_site(model.graph, outcome.step.probabilities(outcome.estimate))
    order = np.arange(model.n_classes)
    if not findings.is_identified:
        order = model.family.class_order(outcome.estimate.params, probabilities)
    params = model.family.reordered(outcome.estimate.params, order)
    betas, costs = _betas_and_costs(
        coordinates, [*(each.theta for each in outcome.history), theta], probabilities
    )
    costs, probabilities = costs[:, order[:, None], order], probabilities[order]
    labels = most_probable(probabilities)
    strength = float(np.abs(betas[-1]).max()) / coordinates.scale

    at_floor = model.family.at_floor(params) & (not {"sigma", "cov"} & settings.fixed.keys())
    at_bound = settings.learns_interaction and strength > 0.99 * Coordinates.bound
    renamed = np.argsort(order)
    doubts = [
        *model.data.notes,
        *_doubts(
            model, labels, [tuple(sorted(renamed[list(pair)])) for pair in findings.indistinct]
        ),
    ]
    runs_away = (
        method != "auto"
        and settings.learns_interaction
        and _has_run_away(model, params, labels, strength)
    )
    notes = [
        *(f"The sigma of class {k} has reached its floor." for k in np.flatnonzero(at_floor)),
        *(f"Class {k} is empty." for k in np.flatnonzero(probabilities.sum(axis=1) < 0.5)),
    ]
    if at_bound:
        notes.append("beta has no finite maximum, and was stopped at its bound.")
    unsettled = []
    if runs_away:
        unsettled.append(
            f"The beta of {method} has run away to {strength:.1f} times the critical value, by "
            "feeding on its own smoothing, so the labels may be too smooth. method='auto' does not."
        )
    if not (outcome.converged or findings.indistinct):  # whose own warning gives the cause
        unsettled.append(
            f"{method} did not converge in {len(outcome.history)} iterations with "
            f"{model.n_classes} classes. Raise max_iter, or look at fit.history."
        )

    n_parameters = (
        model.family.n_parameters(params, settings.fixed) + theta.size * findings.learns_interaction
    )
    if "weights" in params.keys() - settings.fixed.keys():  # they add up to 1
        n_parameters -= 1
    added = {name: params.pop(name) for name in ADDED if name in params}
    added |= {name: value[order] for name, value in findings.spare.items()}
    iterates = [model.family.reordered(each.params, order) for each in outcome.history]
    history = {name: np.array([each[name] for each in iterates]) for name in params}
    history |= {"beta": betas[:-1], "objective": np.array(outcome.objectives)}
    if isinstance(coordinates, Pairs):
        history["costs"] = costs[:-1]
    return EMFit(
        method=method,
        beta=betas[-1] if betas.ndim > 1 else float(betas[-1]),
        costs=costs[-1],
        params=params,
        added_params=added,
        history=history,
        converged=outcome.converged,
        sigma_at_floor=at_floor,
        beta_at_bound=at_bound,
        notes=(*doubts, *notes, *unsettled),
        smoothing=findings.smoothing,
        n_parameters=n_parameters,
        seconds=time.perf_counter() - findings.started,
        model=model.without_buffers(),
        site_probabilities=probabilities,
        seed=int(rng.integers(2**63)),
        labels_by_site=labels,
        to_warn_of=(*map(UserWarning, doubts), *map(ConvergenceWarning, unsettled)),
    )
