"""``fit_em`` and ``select_n_classes``."""

import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pymc_potts.checks import (
    Array,
    ConvergenceWarning,
    Seed,
    as_count,
    as_floats,
    as_n_classes,
    check_choice,
)
from pymc_potts.data.observations import read_data, without_wild_values
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.loop import METHODS, Outcome, Settings, run_em
from pymc_potts.em.model import HiddenPotts, read_interaction
from pymc_potts.em.result import EMFit
from pymc_potts.families.base import Params
from pymc_potts.families.custom import Emission
from pymc_potts.graph import Graph
from pymc_potts.kernels.states import as_state, by_site
from pymc_potts.kernels.statistics import pair_weights
from pymc_potts.prior.coordinates import Coordinates, Pairs
from pymc_potts.progress import progress
from pymc_potts.search.matching import match_clusters, match_costs, sum_by_cluster
from pymc_potts.search.starts import cluster_sites


@dataclass(frozen=True)
class _Request:
    """A checked call, which is all that a worker needs."""

    model: HiddenPotts
    method: str
    coordinates: Coordinates  # whose ``rest`` is where the interaction starts, or is held
    learns_interaction: bool
    fixed: Mapping[str, Any]
    start: Mapping[str, Any]
    max_iter: int
    tol: float | None
    progressbar: bool


def fit_em(
    y: Any,
    n_classes: int,
    *,
    graph: Graph | None = None,
    method: str = "gibbsian",
    emission: str | Emission = "normal",
    covariance: str = "full",
    beta: Any = None,
    costs: Any = None,
    interaction: str | None = None,
    fixed: Mapping[str, Any] | None = None,
    start: Mapping[str, Any] | None = None,
    field: Any = None,
    exposure: Any = None,
    channel_axis: int | str | None = None,
    n_init: int = 1,
    max_iter: int = 3000,
    tol: float | None = None,
    n_jobs: int | None = None,
    progressbar: bool = True,
    random_seed: Seed = None,
) -> EMFit:
    """Estimate a hidden Potts model by EM, and segment the data.

    Parameters
    ----------
    y : array_like
        Data at each site, full-size or as ``y[mask]``. NaN is a missing value.
    n_classes : int
        The number of classes K, from 2 to 64.
    graph : Graph, optional
        By default, the first-order lattice of the data's shape.
    method : str
        ``"gibbsian"``, ``"mc2em"``, ``"simulated-field"``, ``"mean-field"``, ``"mcvem"``,
        ``"icm"``, ``"independent"`` or, on narrow graphs, ``"vem"`` and ``"exact"``.
    emission : {"normal", "student-t", "poisson", "bernoulli", "gamma"} or Emission
        The likelihood of a site's data given its class.
    covariance : {"full", "diagonal", "tied"}
        ``"tied"`` shares one σ or covariance matrix between the classes.
    beta : float or array_like of shape (graph.n_edge_types,), optional
        Hold β at this value, of either sign. By default it is estimated.
    costs : array_like of shape (K, K), optional
        Hold the cost of a boundary between each two classes; ``inf`` forbids one. With
        ``interaction="pairs"`` the finite costs are only a start.
    interaction : {"potts", "directions", "pairs"}, optional
        What is learnt: one β, a β for each edge type, or β and a cost for each pair of classes.
    fixed : dict, optional
        Emission parameters to hold, such as ``{"mu": [0, 1]}``.
    start : dict, optional
        Starting values of ``"beta"`` or of emission parameters. The rest come from k-means.
    field : array_like of shape (K,) or sites + (K,), optional
        Log prior weights, such as the log of an atlas. ``-inf`` forbids a class at a site.
    exposure : array_like, optional
        Multiplies the Poisson rate at each site.
    channel_axis : int or str, optional
        The axis of ``y`` that holds channels. Given a graph, an extra last axis is taken as one.
    n_init : int
        The number of starts. The fit of highest :attr:`~EMFit.log_likelihood` is kept.
    max_iter : int
        The most iterations of each start.
    tol : float, optional
        How little the estimates may move, in units of a class's spread, to count as converged.
    n_jobs : int, optional
        Passed to ``joblib.Parallel`` for the restarts.
    progressbar : bool
        Whether a long fit shows its progress.
    random_seed : int or numpy.random.Generator, optional
        Makes the fit reproducible.

    Returns
    -------
    EMFit
        Classes are sorted by their first channel's mean, unless ``field``, ``costs``, ``start`` or
        ``fixed`` tells them apart.

    Warns
    -----
    ConvergenceWarning
        If the estimates had not settled after ``max_iter`` iterations.
    """
    n_classes = as_n_classes(n_classes)
    check_choice(method, "method", METHODS)
    if tol is not None and not as_floats(tol, "tol") > 0:
        raise ValueError(f"tol must be positive, got {tol!r}.")
    data = read_data(y, graph, channel_axis, exposure)
    data = without_wild_values(data) if emission == "normal" else data
    model = HiddenPotts.checked(data, n_classes, emission, covariance, field)
    fixed, start = dict(fixed or {}), dict(start or {})
    beta = fixed.pop("beta", None) if beta is None else beta
    costs = fixed.pop("costs", None) if costs is None else costs
    if method == "independent":
        if np.any(beta) or costs is not None or interaction not in (None, "potts"):
            raise ValueError(
                "method='independent' has no interaction, so it takes no beta or costs."
            )
        beta = 0.0
    coordinates, learns = read_interaction(model, interaction, beta, costs, start.pop("beta", None))
    if both := start.keys() & fixed.keys():
        raise ValueError(f"{both.pop()} is both held fixed and given a start.")
    max_iter = as_count(max_iter, "max_iter")
    request = _Request(model, method, coordinates, learns, fixed, start, max_iter, tol, progressbar)
    rngs = np.random.default_rng(random_seed).spawn(as_count(n_init, "n_init"))
    if len(rngs) == 1:
        fit = _fit_once(request, 0, rngs[0])
    else:
        jobs = (partial(_fit_once, request, *attempt) for attempt in enumerate(rngs))
        fit = max(_run_jobs(jobs, n_jobs), key=lambda fit: fit.log_likelihood)
    _warn_unless_converged(fit)
    return fit


def select_n_classes(
    y: Any, n_classes: Iterable[int] = range(2, 7), *, n_jobs: int | None = None, **kwargs: Any
) -> Any:
    """Fit several numbers of classes, and rank them by BIC.

    Parameters
    ----------
    y : array_like
        The data.
    n_classes : iterable of int
        The values of K to try.
    n_jobs : int, optional
        Passed to ``joblib.Parallel``.
    **kwargs
        Passed to :func:`fit_em`.

    Returns
    -------
    pandas.DataFrame
        Indexed by ``n_classes``, best first, with the fits in the column ``fit``.
    """
    import pandas as pd

    if not isinstance(n_classes, Iterable) or not (
        sizes := sorted(set(map(as_n_classes, n_classes)))
    ):
        raise ValueError(
            f"n_classes must list the values to try, such as range(2, 7); got {n_classes!r}."
        )
    rngs = np.random.default_rng(kwargs.pop("random_seed", None)).spawn(len(sizes))
    jobs = (
        partial(fit_em, y, k, random_seed=rng, **kwargs) for k, rng in zip(sizes, rngs, strict=True)
    )
    fits = _run_jobs(jobs, n_jobs)
    columns = ("bic", "log_likelihood", "log_likelihood_error", "n_parameters", "beta", "converged")
    table = {name: [getattr(fit, name) for fit in fits] for name in columns} | {"fit": fits}
    return pd.DataFrame(table, pd.Index(sizes, name="n_classes")).sort_values("bic")


def _run_jobs(jobs: Iterable[Callable[[], EMFit]], n_jobs: int | None) -> list[EMFit]:
    from joblib import Parallel, delayed

    return list(Parallel(n_jobs)(delayed(_with_log_likelihood)(job) for job in jobs))


def _with_log_likelihood(job: Callable[[], EMFit]) -> EMFit:
    """Pay for the log-likelihood in the worker."""
    fit = job()
    fit.log_likelihood  # noqa: B018
    return fit


def _warn_unless_converged(fit: EMFit) -> None:
    if not fit.converged:
        warnings.warn(
            f"{fit.method} did not converge in {len(fit.history['beta'])} iterations with "
            f"{fit.n_classes} classes. Raise max_iter, or look at fit.history.",
            ConvergenceWarning,
            stacklevel=3,
        )


def _fit_once(request: _Request, attempt: int, rng: np.random.Generator) -> EMFit:
    started = time.perf_counter()
    model, coordinates = request.model, request.coordinates
    labels, params, fixed, identified = _start(request, attempt, rng)
    settings = Settings(
        request.method,
        coordinates,
        request.learns_interaction,
        fixed,
        request.max_iter,
        request.tol,
    )
    estimate = Estimate(params, coordinates.read(coordinates.rest))
    with progress(f"Fitting {request.method}", request.progressbar) as report:
        outcome = run_em(model, settings, labels, estimate, rng, report)
    probabilities = by_site(model.graph, outcome.step.probabilities(outcome.estimate))
    order = np.arange(model.n_classes)
    if not identified:
        order = model.family.class_order(outcome.estimate.params, probabilities)
    return _result(
        model, settings, outcome, probabilities, order, started, int(rng.integers(2**63))
    )


def _start(
    request: _Request, attempt: int, rng: np.random.Generator
) -> tuple[Array, Params, Params, bool]:
    """Give labels, parameters, the fixed ones, and whether anything tells the classes apart."""
    model, family = request.model, request.model.family
    k = model.n_classes
    labels = cluster_sites(model.graph, family.features(), k, rng, attempt)
    params = family.update(as_state(model.graph, labels), None, {})
    if request.method == "independent":
        params["weights"] = (np.bincount(labels, minlength=k) + 1) / (labels.size + k)
    fixed = family.as_params(request.fixed, params, "fixed")
    given = family.as_params(request.start, params, "start") | fixed
    if request.method == "independent" and "weights" in given:
        weights = given["weights"]
        if weights.min() <= 0 or abs(weights.sum() - 1) > 1e-6:
            raise ValueError(f"weights must be positive and add up to 1, got {weights}.")

    distinct = [name for name in params if name in given and np.ptp(given[name], axis=0).any()]
    if distinct:
        offsets = params[distinct[0]][:, None] - given[distinct[0]]
        gain = -(offsets.reshape(k, k, -1) ** 2).sum(axis=2)
    elif model.field.any():
        prior = np.exp(model.field)
        prior /= prior.sum(axis=1, keepdims=True)
        gain = sum_by_cluster(labels, np.broadcast_to(prior, (labels.size, k)))
    elif (costs := request.coordinates.rest.costs) is not None:
        boundaries = pair_weights(model.graph, as_state(model.graph, labels), k).sum(axis=0)
        gain = np.eye(k)[match_costs(boundaries, costs)]
    else:
        return labels, params | given, fixed, False
    classes = match_clusters(gain)
    params = {name: value[np.argsort(classes)] for name, value in params.items()}
    return classes[labels], params | given, fixed, True


def _betas_and_costs(
    coordinates: Coordinates, thetas: list[Array], probabilities: Array
) -> tuple[Array, Array]:
    """Give β and C at each θ, with learnt costs scaled to a mean of 1 over the fit's boundaries."""
    graph, k = coordinates.graph, coordinates.n_classes
    interactions = list(map(coordinates.interaction, thetas))
    costs = np.array([each.cost_matrix(k) for each in interactions])
    if not isinstance(coordinates, Pairs):
        return np.array([each.beta for each in interactions]), costs
    pairs = pair_weights(graph, as_state(graph, probabilities.argmax(axis=0)), k)
    shares = coordinates.statistics(pairs + 1e-12)
    betas = np.array(thetas) @ shares / shares.sum()
    betas = np.where(betas == 0, 1e-12, betas)
    return betas, np.where(np.isinf(costs), costs, costs / betas[:, None, None])


def _result(
    model: HiddenPotts,
    settings: Settings,
    outcome: Outcome,
    probabilities: Array,
    order: Array,
    started: float,
    seed: int,
) -> EMFit:
    """Gather the outcome of a run, with its classes in a new order."""
    coordinates, theta = settings.coordinates, outcome.estimate.theta
    params = {name: value[order] for name, value in outcome.estimate.params.items()}
    betas, costs = _betas_and_costs(
        coordinates, [*(each.theta for each in outcome.history), theta], probabilities
    )
    costs, probabilities = costs[:, order[:, None], order], probabilities[order]
    at_floor = model.family.at_floor(params) & (not {"sigma", "cov"} & settings.fixed.keys())
    at_bound = settings.learns_interaction and bool(
        np.abs(betas[-1]).max() > 0.99 * coordinates.largest
    )
    notes = [
        *model.data.notes,
        *(f"The sigma of class {k} has reached its floor." for k in np.flatnonzero(at_floor)),
        *(f"Class {k} is empty." for k in np.flatnonzero(probabilities.sum(axis=1) < 0.5)),
    ]
    if at_bound:
        notes.append("beta has no finite maximum, and was stopped at its bound.")
    n_parameters = model.family.n_parameters(params, settings.fixed)
    if settings.learns_interaction:
        n_parameters += theta.size
    if "weights" in params.keys() - settings.fixed.keys():  # they add up to 1
        n_parameters -= 1
    history = {
        name: np.array([each.params[name][order] for each in outcome.history]) for name in params
    }
    history |= {"beta": betas[:-1], "objective": np.array(outcome.objectives)}
    if isinstance(coordinates, Pairs):
        history["costs"] = costs[:-1]
    return EMFit(
        method=settings.method,
        beta=betas[-1] if betas.ndim > 1 else float(betas[-1]),
        costs=costs[-1],
        params=params,
        history=history,
        converged=outcome.converged,
        sigma_at_floor=at_floor,
        beta_at_bound=at_bound,
        notes=tuple(notes),
        n_parameters=n_parameters,
        seconds=time.perf_counter() - started,
        model=model.without_buffers(),
        site_probabilities=probabilities,
        seed=seed,
    )
