"""A ready-made model, with priors scaled to the data."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_potts.bayes.distribution import Potts
from pymc_potts.bayes.emission import declare_emission, starting_values
from pymc_potts.bayes.first_fit import (
    first_fit,
    fitted_tables,
    interaction_to_hold,
    is_in_order,
    means_are_apart,
    segmentations,
    tables_under,
    without_outliers,
)
from pymc_potts.bayes.spec import Hints
from pymc_potts.checks import Array, Tensor, as_n_classes, check_choice
from pymc_potts.data.masks import graph_of
from pymc_potts.data.reading import Form, read_data
from pymc_potts.em.model import HiddenPotts, read_interaction
from pymc_potts.em.result import EMFit
from pymc_potts.em.start import Known, estimate_from
from pymc_potts.families.base import Params
from pymc_potts.families.registry import families
from pymc_potts.graph import Graph
from pymc_potts.prior.coordinates import Coordinates, Directions, Pairs, Strength
from pymc_potts.prior.curve import LogNormalizer
from pymc_potts.prior.interaction import Interaction
from pymc_potts.search.matching import match_clusters

_RESERVED = ("y", "z", "beta", "channel", "costs", "edge_type", "bias", "fractions", "volumes")


def hidden_potts_model(
    y: Any,
    n_classes: int,
    *,
    graph: Graph | None = None,
    mask: Any = None,
    emission: str = "normal",
    covariance: str = "full",
    beta: Any = None,
    costs: Any = None,
    interaction: str | None = None,
    boundaries: str = "auto",
    fixed: Mapping[str, Any] | None = None,
    field: Any = None,
    exposure: Any = None,
    covariates: Any = None,
    n_components: int | None = None,
    bias: str | None = None,
    channel_axis: int | str | None = None,
    nodata: Any = None,
    categories: Any = None,
    normalizer: str | LogNormalizer = "auto",
    start: EMFit | None = None,
) -> pm.Model:
    """Build a hidden Potts model that ``pm.sample`` can sample and that you can extend.

    Parameters
    ----------
    y, n_classes, graph, emission, covariance, beta, costs, interaction, fixed, field, exposure
        As in :func:`fit_em`. By default β is inferred, unless one β predicts held-out sites
        clearly worse than that function's choice, which is then held. ``interaction="potts"``
        always infers it.
    mask, boundaries, covariates, n_components, bias, channel_axis, nodata
        As in :func:`fit_em`.
    categories : array_like, optional
        With ``"categorical"``, every category, if ``y`` may lack some.
    normalizer : str or LogNormalizer
        As in :class:`Potts`.
    start : EMFit, optional
        Start every chain from this fit's labels and estimates.

    Returns
    -------
    pymc.Model
        With ``beta``, ``z``, the emission's parameters under :func:`fit_em`'s names, and the data
        ``y``. Classes are ordered by their first channel's mean, unless ``field``, ``costs`` or
        ``fixed`` tells them apart, or two of those means are too close to order. Sites that lack
        some channels are observed as ``y_1``, ``y_2`` and so on.
        The maps ``bias``, ``fractions`` and ``components`` are Deterministics, which
        :func:`sample` leaves out unless they are small.

    Warns
    -----
    UserWarning
        If a fill value was guessed, as in :func:`fit_em`.
    """
    check_choice(emission, "emission", families())
    if categories is not None and emission != "categorical":
        raise ValueError(f"categories needs emission='categorical', got {emission!r}.")
    levels = None if categories is None else np.unique(np.asarray(categories).tolist())
    data = read_data(
        y,
        graph_of(graph, mask, y),
        Form(families()[emission].kind, channel_axis, nodata, levels),
        exposure,
        covariates,
    )
    problem = HiddenPotts.checked(
        data, as_n_classes(n_classes), emission, covariance, field, n_components, bias
    )
    coordinates, learns = read_interaction(problem, interaction, beta, costs, None)
    may_hold = learns and interaction is None and normalizer == "auto"
    fit = first_fit(
        problem,
        start,
        may_hold,
        beta=beta,
        costs=costs,
        interaction=interaction,
        boundaries=boundaries,
        fixed=fixed,
    )
    tables = fitted_tables(problem, fit)
    for note in problem.data.notes:
        warnings.warn(note, stacklevel=2)
    graph, family = problem.graph, problem.family
    like = fit.params if fit else estimate_from(problem, np.zeros(graph.n_sites))
    held = family.as_params(fixed or {}, like, "fixed")
    chosen = interaction_to_hold(fit, coordinates.rest, held) if may_hold and fit else None
    is_named = (
        bool(Known(held, held, family.shared(held)).distinct)
        or problem.field.any()
        or bool(tables and fit and not is_in_order(fit))
        or (chosen or coordinates.rest).costs is not None
    )
    ordered = not is_named and (fit is None or means_are_apart(fit))
    labels = (
        None
        if start is None
        else _starting_labels(start, fit, ordered, bool(chosen or tables) and not ordered)
    )
    hints = Hints(
        segmentations(fit, ordered) if fit else [],
        values={},
        has_beta=chosen is not None or learns,
        costs=coordinates.rest.costs,
        means=next((like[name] for name in ("mu", "rate") if name in like), None),
        bias=problem.bias,
        tables_under=partial(tables_under, problem.without_buffers(), fit)
        if fit and tables
        else None,
    )
    dims, coords = _dims_and_coords(problem, like)
    declared = without_outliers(problem, fit).classes

    with pm.Model(coords=coords) as model:
        strength: Any
        matrix: Any
        if chosen:
            strength, matrix = _held_interaction(chosen)
        elif learns:
            strength, matrix = _interaction_prior(coordinates, start)
        else:
            strength, matrix = coordinates.rest.beta, coordinates.rest.costs
        z = Potts(
            "z",
            strength,
            problem.n_classes,
            graph,
            problem.field.squeeze(),
            normalizer,
            costs=matrix,
            dims=dims,
            initval=labels,
            hints=hints,
        )
        if isinstance(coordinates, Pairs):
            _report_pairs(graph, z, matrix)
        declare_emission(
            problem, declared, z, like, held, ordered, dims, tables, fit.bias_field if fit else None
        )
    if fit:
        hints.values.update(starting_values(model, problem, fit))
    return model


def _dims_and_coords(
    problem: HiddenPotts, like: Params
) -> tuple[tuple[str, ...], dict[str, Array]]:
    """Name the sites' axes, and give the coordinates of those and of every parameter's."""
    graph, axes = problem.graph, problem.data.axes
    coords = {"class": np.arange(problem.n_classes)}
    for name, value in like.items():
        coords |= dict(
            zip(problem.family.dims_of(name, value.ndim), map(np.arange, value.shape), strict=True)
        )
    if problem.data.levels is not None:
        coords["category"] = problem.data.levels
    if problem.data.has_channels:
        coords |= dict.fromkeys(("channel", "channel_2"), np.arange(problem.data.n_channels))
    given = axes.dims if graph.mask is None else ("site",)
    # PyMC lets no dimension share a variable's name, and rasters call theirs "y" and "x".
    dims = tuple(f"{dim}_dim" if dim in {*like, *coords, *_RESERVED} else dim for dim in given)
    for dim, name, size in zip(dims, given, graph.shape, strict=True):
        coords[dim] = np.asarray(axes.coords[name]) if name in axes.coords else np.arange(size)
    return dims, coords


def _interaction_prior(coordinates: Coordinates, start: EMFit | None) -> tuple[Any, Any]:
    """Give β and the costs, with each learnt coordinate uniform up to three critical values."""
    model, rest, highest = pm.modelcontext(None), coordinates.rest, 3 * coordinates.scale
    if isinstance(coordinates, Strength):
        first = (
            None if start is None else np.clip(np.mean(start.beta), 0.01 * highest, 0.99 * highest)
        )
        return pm.Uniform("beta", 0, highest, initval=first), rest.costs
    if isinstance(coordinates, Directions):
        model.add_coord("edge_type", np.arange(coordinates.graph.n_edge_types))
        return pm.Uniform("beta", 0, highest, dims="edge_type"), rest.costs
    model.add_coord("class_2", np.arange(coordinates.n_classes))
    n_pairs = coordinates.read(rest).size
    numbers = coordinates.interaction(np.arange(1.0, n_pairs + 1)).cost_matrix(
        coordinates.n_classes
    )
    values = pt.concatenate([pt.zeros(1), pm.Uniform("pair_costs", 0, highest, shape=n_pairs)])
    return 1.0, values[np.nan_to_num(numbers, posinf=0).astype(int)] + np.where(
        np.isinf(numbers), np.inf, 0
    )


def _report_pairs(graph: Graph, z: Tensor, products: Tensor) -> None:
    """Split β × C as ``fit_em`` does, so that each draw's boundaries cost 1 on average."""
    first, second = (z.ravel()[each] for each in graph.edges.T)
    weights = pt.neq(first, second) * graph.weights.copy()
    mean = (weights * products[first, second]).sum() / pt.maximum(weights.sum(), 1e-300)
    beta = pm.Deterministic("beta", pt.switch(mean > 0, mean, 1.0))
    pm.Deterministic("costs", products / beta, dims=("class", "class_2"))


def _held_interaction(chosen: Interaction) -> tuple[Any, Any]:
    """Hold β and the costs. The prior reads the reported variables, so ``pm.do`` acts on it."""
    beta, costs = pm.Deterministic("beta", pm.Data("held_beta", chosen.beta).copy()), None
    if chosen.costs is not None:
        pm.modelcontext(None).add_coord("class_2", np.arange(len(chosen.costs)))
        held = pm.Data("held_costs", chosen.costs)
        costs = pm.Deterministic("costs", held.copy(), dims=("class", "class_2"))
    return beta, costs


def _starting_labels(start: EMFit, fit: EMFit | None, ordered: bool, holds: bool) -> Array:
    """Give the user's start, with the class names of the ordering or of the held costs."""
    if holds and fit is not None:
        return match_clusters(start.site_probabilities @ fit.site_probabilities.T)[
            start.labels_by_site
        ]
    order = start.model.without_buffers().classes.class_order(
        start.params, start.site_probabilities
    )
    return np.argsort(order)[start.labels_by_site] if ordered else start.labels_by_site
