"""The ready-made model's emission: its parameters, its data and its maps."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.ready_made.first_fit import segmentation_of
from pymc_potts.bayes.recorded import Parts, observe_recorded
from pymc_potts.bayes.symbolic import Point, evaluate
from pymc_potts.data.observations import Data, Group
from pymc_potts.data.site_size import site_size_of
from pymc_potts.data.stored_names import has_data_name, held_name, site_size_name
from pymc_potts.em.result import EMFit
from pymc_potts.families.parameters import Params
from pymc_potts.families.symbolic import NEVER, Declarable, ObservedGroup, PriorContext

DATA_WEIGHT = "data_weight"
_MOST_PATTERNS = 64  # of missing channels; each adds a term to compile


def declare_emission(
    family: Declarable, data: Data, z: Tensor, context: PriorContext, tables: dict[str, Array]
) -> None:
    """Observe the sites with all their channels, and then each group that lacks the same ones.

    The family's own data scale the priors. ``tables`` are those of any mixed sites and outliers.
    """
    parameters, groups, observed_groups = family.priors(context), _groups(data), []
    _report_sites(data, z)
    held_logs = [pm.Data(name, table) for name, table in tables.items()]
    all_dims = (*context.site_dims, "channel") if data.has_channels else context.site_dims
    for number, group in enumerate(groups):
        name, y = f"y_{number}" if number else "y", data.pick(data.values, group)
        sites = pt.constant(group.sites)
        labels, dims = (z, all_dims) if data.is_whole(group) else (z.ravel()[sites], None)
        arguments = family.at_sites(parameters, labels, group)
        if tables or data.is_inexact[group.sites].any():
            parts = Parts(arguments, labels, tuple(table[sites] for table in held_logs))
            observe_recorded(name, family, data, group, parts, dims)
        else:
            distribution, keywords = family.distribution(arguments)
            distribution(name, **keywords, observed=y, dims=dims)
        observed_groups.append(ObservedGroup(group, arguments, y))
    family.report_maps(parameters, z, observed_groups, context.site_dims)


def declare_held_emission(fit: EMFit, z: Tensor) -> None:
    """Hold the classes at a fit's estimates, so that the data are one table of log-likelihoods."""
    segmentation, estimates = segmentation_of(fit), fit.estimates
    model = segmentation.model.with_labels(None)
    _report_sites(model.data, z)
    held = estimates.params | ({DATA_WEIGHT: fit.data_weight} if fit.data_weight < 1 else {})
    for name, value in held.items():
        dims = estimates.dims.get(name, ())
        pm.Deterministic(name, pm.Data(held_name(name), value).copy(), dims=dims)
    logs, _ = model.log_likelihoods(segmentation.params)
    logs = logs + np.reshape(model.family.site_constants(slice(None)), (-1, 1))
    sites = pt.constant(np.flatnonzero(model.data.observed))
    is_class = pt.eq(z.ravel()[sites][:, None], np.arange(model.n_classes))
    table = pm.Data("log_likelihoods", logs[model.data.observed].clip(NEVER))
    pm.Potential("y", (table * is_class).sum(axis=1))


def _report_sites(data: Data, z: Tensor) -> None:
    """Record what ``class_sizes`` needs: the size of a site, and which sites have data."""
    if site := site_size_of(data.frame, data.graph):
        pm.Data(site_size_name(str(z.name), site.measure), site.size)
    if not data.observed.all():
        pm.Data(has_data_name(str(z.name)), data.observed.astype(np.int8))


def _groups(data: Data) -> list[Group]:
    is_complete, channels = ~np.isnan(data.values).any(axis=0), np.arange(data.n_channels)
    if is_complete.all():
        return [Group(channels, np.arange(is_complete.size).reshape(data.graph.shape))]
    groups = data.partial_patterns()
    if is_complete.any():
        groups.insert(0, Group(channels, np.flatnonzero(is_complete)))
    if len(groups) > _MOST_PATTERNS:
        raise NotImplementedError(
            f"The data have {len(groups)} patterns of missing channels, past the limit of "
            f"{_MOST_PATTERNS} for hidden_potts_model. fit_em has no such limit."
        )
    return groups


def starting_values(model: pm.Model, family: Declarable, estimates: Params) -> Point:
    """Give a fit's estimates as value variables. From the labels alone, a climb may stop short."""
    scales = {variable.name: variable.get_value() for variable in model.data_vars}
    values, point = family.starts(estimates, scales), {}
    for rv in model.free_RVs:
        if rv.name not in values:
            continue
        value, transform = pt.constant(values[rv.name]), model.rvs_to_transforms[rv]
        value = transform.forward(value, *rv.owner.inputs) if transform else value.copy()
        (start,) = evaluate([value])
        if np.isfinite(start).all():
            point[model.rvs_to_values[rv].name] = start.astype(rv.dtype)
    return point
