"""A ready-made model, with priors scaled to the data."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pymc as pm

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.distribution import Potts
from pymc_potts.bayes.ready_made.emission import (
    declare_emission,
    declare_held_emission,
    starting_values,
)
from pymc_potts.bayes.ready_made.first_fit import (
    check_start,
    class_order,
    first_estimates,
    first_fit,
    held_tables,
    interaction_to_hold,
    means_are_apart,
    segmentation_of,
    without_outliers,
)
from pymc_potts.bayes.ready_made.interaction import (
    held_interaction,
    interaction_prior,
    report_pairs,
)
from pymc_potts.bayes.ready_made.record import ReadyMadeRecord
from pymc_potts.bayes.rivals import renamed_like, segmentations
from pymc_potts.checks import as_n_classes, check_choice
from pymc_potts.data.inputs import Inputs
from pymc_potts.data.observations import ValueKind
from pymc_potts.em.auto import BY_LABELS
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.plan import FitPlan, read_plan
from pymc_potts.em.result import EMFit
from pymc_potts.em.start import GivenValues, are_classes_named
from pymc_potts.families.parameters import dims_of
from pymc_potts.families.spec import EmissionSpec, families
from pymc_potts.families.symbolic import Declarable, PriorContext
from pymc_potts.graph import Graph
from pymc_potts.prior.coordinates import Pairs
from pymc_potts.prior.curve import LogNormalizer
from pymc_potts.prior.interaction import Interaction

_RESERVED = ("y", "z", "beta", "channel", "costs", "edge_type", "volumes")


def hidden_potts_model(
    y: Any,
    n_classes: int,
    *,
    graph: Graph | None = None,
    mask: Any = None,
    labels: Any = None,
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
    **options: Any,
) -> pm.Model:
    """Build a hidden Potts model that ``pm.sample`` can sample and that you can extend.

    Parameters
    ----------
    y, n_classes, graph, emission, covariance, beta, costs, interaction, fixed, field, exposure
        As in :func:`fit_em`. By default β is inferred, unless one β predicts held-out sites
        clearly worse than that function's choice, which is then held. ``interaction="potts"``
        always infers it.
    mask, labels, boundaries, covariates, n_components, bias, channel_axis, nodata
        As in :func:`fit_em`.
    categories : array_like, optional
        With ``"categorical"``, every category, if ``y`` may lack some.
    normalizer : str or LogNormalizer
        As in :class:`Potts`.
    start : EMFit, optional
        Start every chain from this fit's labels and estimates.
    **options
        As in :func:`fit_em`.

    Returns
    -------
    pymc.Model
        With ``beta``, ``z``, the emission's parameters under :func:`fit_em`'s names, and the data
        ``y``. Classes are ordered by their first channel's mean, unless ``labels``, ``field``,
        ``costs`` or ``fixed`` tells them apart, or two of those means are too close to order. Sites
        that lack some channels are observed as ``y_1``, ``y_2`` and so on. If known labels show
        that the emission is poor, its parameters are held at the fit's, and ``y`` is a Potential,
        as it is for ``"probabilities"``.
        The maps ``bias``, ``fractions`` and ``components`` are Deterministics, which
        :func:`sample` leaves out unless they are small.

    Warns
    -----
    UserWarning
        If a fill value was guessed, as in :func:`fit_em`.
    """
    check_choice(emission, "emission", families())
    options |= {"covariates": covariates, "n_components": n_components, "bias": bias}
    spec = EmissionSpec.checked(emission, covariance, exposure is not None, options)
    if categories is not None and spec.traits.kind is not ValueKind.CATEGORIES:
        raise ValueError(f"categories needs emission='categorical', got {emission!r}.")
    levels = None if categories is None else np.unique(np.asarray(categories).tolist())
    inputs = Inputs.given(
        y,
        graph,
        mask,
        channel_axis=channel_axis,
        nodata=nodata,
        field=field,
        exposure=exposure,
        covariates=covariates,
        labels=labels,
    ).read_as(spec.traits.kind)
    problem = HiddenPotts.read(inputs, as_n_classes(n_classes), spec, levels)
    if start is not None:
        check_start(start, problem)
    plan = read_plan(
        problem,
        beta=beta,
        costs=costs,
        interaction=interaction,
        boundaries=boundaries,
        fixed=fixed,
        start=start,
    )
    for note in problem.data.notes:
        warnings.warn(note, stacklevel=2)
    may_hold = plan.learns_interaction and interaction is None and normalizer == "auto"
    plan = replace(plan, may_weigh=plan.may_weigh and interaction is None)
    return _build(plan, may_hold, normalizer, start)


def _build(
    plan: FitPlan, may_hold: bool, normalizer: str | LogNormalizer, start: EMFit | None
) -> pm.Model:
    problem, coordinates, held = plan.model, plan.coordinates, plan.given.fixed
    fit = first_fit(plan, may_hold)
    # The classes of such a fit hold only under its own weights, and so are not sampled again.
    holds_classes = fit is not None and (fit.unlabelled_weight < 1 or not fit.params)
    tables = held_tables(segmentation_of(fit)) if fit and not holds_classes else {}
    chosen = None
    if fit and (may_hold or fit.smoothing == BY_LABELS):
        chosen = interaction_to_hold(fit, coordinates.rest, held)
    ordered = _orders_classes(plan, fit, chosen or coordinates.rest, bool(tables))
    # Held costs and tables have the first fit's names for the classes.
    naming_fit = fit if chosen or tables else None
    first_labels = _starting_labels(problem, start, ordered, naming_fit) if start else None
    record = ReadyMadeRecord(
        segmentations=segmentations(fit, ordered) if fit else [],
        starts={},
        problem=problem.without_buffers(),
        estimates=fit.estimates if fit else None,
        holds_classes=holds_classes,
        reports_beta=plan.learns_interaction,
        costs=coordinates.rest.costs,
    )
    site_dims, coords = _dims_and_coords(problem)
    context = PriorContext(
        dims=dims_of(problem.classes.parameters),
        site_dims=site_dims,
        estimates=first_estimates(problem, fit) if fit else {},
        held=held,
        ordered=ordered,
    )
    with pm.Model(coords=coords) as model:
        beta, costs = coordinates.rest.beta, coordinates.rest.costs
        if chosen:
            beta, costs = held_interaction(chosen)
        elif plan.learns_interaction:
            beta, costs = interaction_prior(coordinates, start)
        z = Potts(
            "z",
            beta,
            problem.n_classes,
            problem.graph,
            problem.field.squeeze(),
            normalizer,
            costs=costs,
            dims=site_dims,
            initval=first_labels,
            known=problem.data.known_labels,
            record=record,
        )
        if isinstance(coordinates, Pairs):
            report_pairs(problem.graph, z, cast(Tensor, costs))
        if fit and holds_classes:
            declare_held_emission(fit, z)
            return model
        family = cast(Declarable, without_outliers(problem, fit).classes)
        declare_emission(family, problem.data.dense(), z, context, tables)
    if fit:
        record.starts.update(
            starting_values(model, cast(Declarable, problem.classes), context.estimates)
        )
    return model


def _orders_classes(
    plan: FitPlan, fit: EMFit | None, interaction: Interaction, holds_tables: bool
) -> bool:
    """Say whether to name the classes by the order of their means."""
    problem = plan.model
    held = GivenValues.read(problem, plan.given.fixed, {}, has_weights=False)
    if are_classes_named(problem, held, interaction.costs):
        return False
    if fit is None:
        return True
    if holds_tables and (np.diff(class_order(problem, fit)) < 0).any():
        return False
    return means_are_apart(fit)


def _starting_labels(
    problem: HiddenPotts, start: EMFit, ordered: bool, naming_fit: EMFit | None
) -> Array:
    """Give the user's start, with the class names of the ordering or of another fit."""
    if ordered:
        return np.argsort(class_order(problem, start))[start.labels_by_site]
    return renamed_like(naming_fit, start) if naming_fit else start.labels_by_site


def _dims_and_coords(problem: HiddenPotts) -> tuple[tuple[str, ...], dict[str, Array]]:
    """Name the sites' axes, and give the coordinates of those and of every parameter's."""
    graph, data, parameters = problem.graph, problem.data, problem.classes.parameters
    coords = {"class": np.arange(problem.n_classes)}
    for parameter in parameters.values():
        coords |= {dim: np.arange(size) for dim, size in parameter.sizes.items()}
    if data.levels is not None:
        coords["category"] = data.levels
    if data.has_channels:
        coords |= dict.fromkeys(("channel", "channel_2"), np.arange(data.n_channels))
    # PyMC lets no dimension share a variable's name, and rasters call theirs "y" and "x".
    taken = {*parameters, *problem.traits.maps, *coords, *_RESERVED}
    dims = []
    for name, size in zip(
        data.frame.dims if graph.mask is None else ["site"], graph.shape, strict=True
    ):
        dims.append(f"{name}_dim" if name in taken else str(name))
        coords[dims[-1]] = np.asarray(data.frame.coords.get(name, np.arange(size)))
    return tuple(dims), coords
