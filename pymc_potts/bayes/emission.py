"""The ready-made model's parameters, bias field and data."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_potts.bayes.recorded import Parts, observe_recorded
from pymc_potts.bayes.spec import HAS_DATA
from pymc_potts.bayes.symbolic import Point, evaluate
from pymc_potts.checks import Array, Tensor
from pymc_potts.data.observations import Data, Group
from pymc_potts.em.bias_field import LINKS, BiasField, prior_scale
from pymc_potts.em.image_levels import by_site, levels_of, without_levels
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.result import EMFit
from pymc_potts.families.base import Declarable, Family, Params
from pymc_potts.families.mixture import Mixture
from pymc_potts.families.partial_volume import PartialVolume
from pymc_potts.graph.surfaces import Surfaces, smooth_surfaces

_MOST_PATTERNS = 64  # of missing channels; each adds a term to compile
MAPS = ("bias", "fractions", "components")


def declare_emission(
    problem: HiddenPotts,
    family: Family,
    z: Tensor,
    like: Params,
    held: Params,
    ordered: bool,
    dims: tuple[str, ...],
    tables: dict[str, Array],
    field: BiasField | None,
) -> None:
    """Observe the sites with all their channels, and then each group that lacks the same ones.

    ``family`` scales the priors. ``tables`` are those of ``held_tables``, if there are mixed sites
    or outliers. ``field`` is a fit's bias field, if the model has one.
    """
    data = problem.data.dense()
    assert isinstance(family, Declarable)
    parameters = family.priors(like, held, ordered)
    channel_dims = ("channel",) if data.has_channels else ()
    effect = _bias(problem, field, (*dims, *channel_dims)) if field else None
    groups, shares = _groups(data), []
    if not data.observed.all():
        pm.Data(HAS_DATA, data.observed.astype(np.int8))
    held_logs = [pm.Data(name, table) for name, table in tables.items()]
    for number, group in enumerate(groups):
        is_whole = group.sites.size == data.graph.n_sites and group.channels.size == data.n_channels
        labels = z if is_whole else z.ravel()[pt.constant(group.sites)]
        at_sites = family.at_sites(parameters, labels, group)
        if effect is not None and problem.bias:
            own = effect if is_whole else _picked(effect, data, group)
            at_sites = family.with_effect(at_sites, LINKS[problem.bias], own)
        name, y = f"y_{number}" if number else "y", data.pick(data.values, group)
        own_dims = dims + channel_dims if is_whole else None
        if tables or data.is_inexact[group.sites].any():
            parts = Parts(
                at_sites, labels, tuple(each[pt.constant(group.sites)] for each in held_logs)
            )
            observe_recorded(name, family, data, group, parts, own_dims)
        else:
            kind, arguments = family.distribution(at_sites)
            kind(name, **arguments, observed=y, dims=own_dims)
        if isinstance(family, Mixture):
            shares.append((group.sites, family.posterior_shares(at_sites, y)))
    if isinstance(family, Mixture):
        _report_mixture(family, parameters, z, shares, dims)


def _picked(effect: Tensor, data: Data, group: Group) -> Tensor:
    if not data.has_channels:
        return effect.ravel()[group.sites]
    return effect.reshape((data.graph.n_sites, -1))[group.sites][:, group.channels]


def _groups(data: Data) -> list[Group]:
    complete, every = ~np.isnan(data.values).any(axis=0), np.arange(data.n_channels)
    if complete.all():
        return [Group(every, np.arange(complete.size).reshape(data.graph.shape))]
    groups = data.partial_patterns()
    if complete.any():
        groups.insert(0, Group(every, np.flatnonzero(complete)))
    if len(groups) > _MOST_PATTERNS:
        raise NotImplementedError(
            f"The data have {len(groups)} patterns of missing channels, past the limit of "
            f"{_MOST_PATTERNS} for hidden_potts_model. fit_em has no such limit."
        )
    return groups


def _design(surfaces: list[Surfaces], n_sites: int) -> tuple[Array, Array]:
    """Give each site's polynomials, padded with zeros, and its image."""
    design = np.zeros((n_sites, max(len(each.values) for each in surfaces)))
    images = np.zeros(n_sites, int)
    for number, (sites, values) in enumerate(surfaces):
        design[sites, : len(values)], images[sites] = values.T, number
    return design, images


def _bias_scales(
    problem: HiddenPotts, field: BiasField, surfaces: list[Surfaces]
) -> tuple[Array, Array]:
    """Give each channel's prior deviation of a polynomial's effect, and of an image's level."""
    levels = levels_of(field.effect, surfaces)
    scale = prior_scale(without_levels(problem, by_site(levels, surfaces)))
    return scale, np.maximum(scale, 2 * np.abs(levels).max(axis=0))


def _bias(problem: HiddenPotts, field: BiasField, dims: tuple[str, ...]) -> Tensor:
    """Give the field's effect, shaped as the data. The images' own levels add up to 0."""
    graph = problem.graph
    n_channels = problem.data.n_channels
    surfaces = smooth_surfaces(problem.graph)
    design, images = _design(surfaces, graph.n_sites)
    term_scale, level_scale = _bias_scales(problem, field, surfaces)
    scale, terms = pm.Data("bias_scale", term_scale), pt.constant(design)
    standard = pm.Normal("bias_standard", shape=(len(surfaces), n_channels, design.shape[1]))
    # The classes' means carry the constant term, until ``sample_labels`` holds them.
    factors = pm.Data("bias_factors", 1.0 * (np.arange(design.shape[1]) > 0))
    coefficients = standard * scale[:, None] * factors
    if len(surfaces) == 1:
        effect = pt.stack([terms @ coefficients[0, each] for each in range(n_channels)], axis=1)
    else:
        levels = pm.ZeroSumNormal("bias_standard_others", shape=(n_channels, len(surfaces))).T
        levels = levels * pm.Data("bias_level_scale", level_scale)
        effect = (coefficients[images] * terms[:, None]).sum(axis=2) + levels[images]
    effect = (
        effect.reshape((*graph.shape, n_channels))
        if problem.data.has_channels
        else effect[:, 0].reshape(graph.shape)
    )
    pm.Deterministic("bias", effect if problem.bias == "additive" else pt.exp(effect), dims=dims)
    return effect


def _report_mixture(
    family: Mixture,
    parameters: dict[str, Tensor],
    z: Tensor,
    groups: list[tuple[Array, Tensor]],
    dims: tuple[str, ...],
) -> None:
    """Add each site's likeliest component, or its fractions and their sums."""
    proportions, _ = family.split(parameters)
    shares = proportions[z.ravel()]  # of the sites with no data
    for sites, own in groups:
        shares = shares[sites.ravel()].set(own.reshape((sites.size, -1)))
    if not isinstance(family, PartialVolume):
        pm.Deterministic(
            "components", shares.argmax(axis=1).reshape(family.data.graph.shape), dims=dims
        )
        return
    fractions = family.fractions(parameters)
    pm.Deterministic(
        "fractions",
        (shares @ fractions).reshape((*family.data.graph.shape, -1)),
        dims=(*dims, "class"),
    )
    counted = z.ravel()[pt.constant(np.concatenate([each for each, _ in groups], axis=None))]
    sizes = pt.eq(counted, np.arange(family.n_classes)[:, None]).sum(axis=1)
    pm.Deterministic(
        "volumes",
        (sizes[:, None] * (proportions[:, :, None] * fractions).sum(axis=1)).sum(axis=0),
        dims="class",
    )


def starting_values(model: pm.Model, problem: HiddenPotts, fit: EMFit) -> Point:
    """Give a fit's estimates as value variables. From the labels alone, a climb may stop short."""
    family = problem.classes
    assert isinstance(family, Declarable)
    found = family.starts(fit.params, {each.name: each.get_value() for each in model.data_vars})
    if fit.bias_field is not None:
        surfaces = smooth_surfaces(problem.graph)
        term_scale, level_scale = _bias_scales(problem, fit.bias_field, surfaces)
        levels = levels_of(fit.bias_field.effect, surfaces)
        effect = (fit.bias_field.effect - by_site(levels, surfaces)) / term_scale[:, None]
        design, _ = _design(surfaces, problem.graph.n_sites)
        found["bias_standard"] = np.array(
            [effect[:, sites] @ design[sites] / sites.size for sites, _ in surfaces]
        )
        found["bias_standard"][..., 0] = 0
        found["bias_standard_others"] = (levels / level_scale).T
    point = {}
    for rv in (each for each in model.free_RVs if each.name in found):
        value, transform = pt.constant(found[rv.name]), model.rvs_to_transforms[rv]
        (start,) = evaluate(
            [transform.forward(value, *rv.owner.inputs) if transform else value.copy()]
        )
        if np.isfinite(start).all():
            point[model.rvs_to_values[rv].name] = start.astype(rv.dtype)
    return point
