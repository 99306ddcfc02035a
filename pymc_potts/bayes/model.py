"""A ready-made model, with priors scaled to the data."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_potts.bayes.distribution import Potts
from pymc_potts.bayes.first_fit import (
    first_fit,
    interaction_to_hold,
    means_are_apart,
    segmentations,
)
from pymc_potts.bayes.spec import Hints
from pymc_potts.checks import Array, Tensor, as_n_classes, check_choice
from pymc_potts.data.observations import read_data
from pymc_potts.em.model import HiddenPotts, read_interaction
from pymc_potts.em.result import EMFit
from pymc_potts.families.base import BuiltIn
from pymc_potts.families.registry import families
from pymc_potts.graph import Graph
from pymc_potts.kernels.states import as_state
from pymc_potts.prior.coordinates import Coordinates, Directions, Pairs, Strength
from pymc_potts.prior.curve import LogNormalizer
from pymc_potts.prior.interaction import Interaction
from pymc_potts.search.matching import match_clusters

_RESERVED = ("y", "z", "beta", "class", "channel", "costs", "edge_type")
_MOST_PATTERNS = 64  # of missing channels; each adds a term to compile


def hidden_potts_model(
    y: Any,
    n_classes: int,
    *,
    graph: Graph | None = None,
    emission: str = "normal",
    covariance: str = "full",
    beta: Any = None,
    costs: Any = None,
    interaction: str | None = None,
    fixed: Mapping[str, Any] | None = None,
    field: Any = None,
    exposure: Any = None,
    channel_axis: int | str | None = None,
    nodata: Any = None,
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
    channel_axis, nodata
        As in :func:`fit_em`.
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

    Warns
    -----
    UserWarning
        If fill values or scattered outliers were treated as missing, as in :func:`fit_em`.
    """
    check_choice(emission, "emission", families())
    data = read_data(y, graph, channel_axis, exposure, nodata)
    problem = HiddenPotts.checked(data, as_n_classes(n_classes), emission, covariance, field)
    coordinates, learns = read_interaction(problem, interaction, beta, costs, None)
    may_hold = learns and interaction is None and normalizer == "auto"
    fit = first_fit(
        problem, start, may_hold, beta=beta, costs=costs, interaction=interaction, fixed=fixed
    )
    problem = problem if fit is None else fit.model
    for note in problem.data.notes:
        warnings.warn(note, stacklevel=2)
    graph, k, family = problem.graph, problem.n_classes, problem.family
    assert isinstance(family, BuiltIn)
    like = family.update(as_state(graph, np.zeros(graph.n_sites)), None, {})
    held = family.as_params(fixed or {}, like, "fixed")
    distinct = any(np.ptp(value, axis=0).any() for value in held.values())
    chosen = interaction_to_hold(fit, coordinates.rest, held) if may_hold and fit else None
    fixed_costs = (chosen or coordinates.rest).costs
    ordered = not (distinct or problem.field.any() or fixed_costs is not None)
    ordered = ordered and (fit is None or means_are_apart(fit))
    labels = (
        None
        if start is None
        else _starting_labels(start, fit, ordered, bool(chosen) and not ordered)
    )
    hints = None if fit is None or start else Hints(segmentations(fit, ordered), {})
    given = data.axes.dims if graph.mask is None else ("site",)
    # PyMC lets no dimension share a variable's name, and rasters call theirs "y" and "x".
    dims = tuple(f"{dim}_dim" if dim in {*like, *_RESERVED} else dim for dim in given)
    coords = {
        dim: np.asarray(data.axes.coords[name]) if name in data.axes.coords else np.arange(size)
        for dim, name, size in zip(dims, given, graph.shape, strict=True)
    }
    coords["class"] = np.arange(k)
    if data.has_channels:
        coords |= dict.fromkeys(("channel", "channel_2"), np.arange(len(data.values)))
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
            k,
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
        parameters: dict[str, Tensor] = {}
        for name in like:
            parameters[name] = (
                pt.constant(held[name]) if name in held else family.prior(name, ordered, parameters)
            )
        _observe(family, z, parameters, dims)
    return model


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
    """Hold β and the costs, and keep them in the trace."""
    pm.Deterministic("beta", pm.Data("held_beta", chosen.beta).copy())
    if chosen.costs is not None:
        pm.modelcontext(None).add_coord("class_2", np.arange(len(chosen.costs)))
        pm.Deterministic(
            "costs", pm.Data("held_costs", chosen.costs).copy(), dims=("class", "class_2")
        )
    return chosen.beta, chosen.costs


def _starting_labels(start: EMFit, fit: EMFit | None, ordered: bool, holds: bool) -> Array:
    """Give the user's start, with the class names of the ordering or of the held costs."""
    if holds and fit is not None:
        return match_clusters(start.site_probabilities @ fit.site_probabilities.T)[
            start.labels_by_site
        ]
    order = start.model.without_buffers().family.class_order(start.params, start.site_probabilities)
    return np.argsort(order)[start.labels_by_site] if ordered else start.labels_by_site


def _observe(
    family: BuiltIn, z: Tensor, parameters: dict[str, Tensor], dims: tuple[str, ...]
) -> None:
    """Observe the sites with all their channels, and then each group that lacks the same ones."""
    data = family.data
    complete, every = ~np.isnan(data.values).any(axis=0), np.arange(len(data.values))
    if complete.all():
        sites = np.arange(complete.size).reshape(data.graph.shape)
        _emit("y", family, z, parameters, every, sites, dims=dims + family.dims[1:])
        return
    groups = data.partial_patterns()
    if complete.any():
        groups.insert(0, (every, np.flatnonzero(complete)))
    if len(groups) > _MOST_PATTERNS:
        raise NotImplementedError(
            f"The data have {len(groups)} patterns of missing channels, past the limit of "
            f"{_MOST_PATTERNS} for hidden_potts_model. fit_em has no such limit."
        )
    for number, (channels, sites) in enumerate(groups):
        _emit(
            f"y_{number}" if number else "y", family, z.ravel()[sites], parameters, channels, sites
        )


def _emit(
    name: str,
    family: BuiltIn,
    z: Tensor,
    parameters: dict[str, Tensor],
    channels: Array,
    sites: Array,
    **options: Any,
) -> None:
    data = family.data

    def at_sites(values: Array) -> Array:
        picked = np.moveaxis(np.broadcast_to(values, data.values.shape)[channels][:, sites], 0, -1)
        return picked if data.has_channels else picked[..., 0]

    def of_channels(value: Tensor) -> Tensor:
        if channels.size == len(data.values) or value.ndim == 1:
            return value
        return value[:, channels] if value.ndim == 2 else value[:, channels[:, None], channels]

    by_class = family.arguments({name: of_channels(value) for name, value in parameters.items()})
    by_site = {name: value[z] for name, value in by_class.items()}
    if data.exposure is not None:
        by_site["exposure"] = pt.constant(at_sites(data.exposure))
    family.observe(name, by_site, observed=at_sites(data.values), **options)
