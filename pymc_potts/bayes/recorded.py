"""The ready-made model's data, where they are not simply draws from their classes.

A site's probability is kept × f + other. Here f is its class's density, or the probability of its
intervals. The other two come from a fit, by site and class, and stand for mixed sites and outliers.
They are held, so that only pure sites inform the classes, as in the fit.
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from pymc_potts.checks import Array, Tensor
from pymc_potts.data.observations import Data, Group
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families._interval_op import IntervalLogProbability
from pymc_potts.families.base import Declarable, Params
from pymc_potts.families.blended import Blended
from pymc_potts.kernels.states import as_state, by_site

KEPT, OTHER = "log_kept", "log_other"
_NEVER = -1e30  # a log that stays finite when it is multiplied by 0


class Parts(NamedTuple):
    """The inputs of a recorded variable."""

    arguments: dict[str, Tensor]  # of the classes' distribution, by site
    labels: Tensor
    tables: tuple[Tensor, ...]  # the logs of kept and other, with the classes last; or neither


class Recorded(NamedTuple):
    """What a variable's operation carries, so that the sampler can take it apart."""

    family: Declarable
    names: tuple[str, ...]  # of the arguments
    margins: Array | None  # (2, the group's channels, n_sites)

    def parts(self, inputs: Any) -> Parts:
        """Name the operation's parameters."""
        n = len(self.names)
        return Parts(dict(zip(self.names, inputs, strict=False)), inputs[n], tuple(inputs[n + 1 :]))

    def own(self, parts: Parts) -> Tensor:
        """Give the distribution of the classes' own values."""
        kind, arguments = self.family.distribution(parts.arguments)
        return kind.dist(**arguments)


def held_tables(
    model: HiddenPotts, params: Params, labels: Array, log_jacobian: Array | float
) -> dict[str, Array]:
    """Give the (n_sites, K) logs of kept and other, for a model without bias and its labels."""
    family, shape = model.family, (model.n_classes, model.graph.n_sites)
    family.look_around(as_state(model.graph, labels))
    kept, other = np.zeros(shape), np.full(shape, _NEVER)
    while isinstance(family, Blended):  # from the outermost part inwards
        family.fill_alternative(params)
        logs, weight = (
            by_site(model.graph, family.blend.alternative),
            params[family.added[0]][:, None],
        )
        other = np.logaddexp(other, kept + np.log(weight) + logs)
        kept += np.where(logs > -np.inf, np.log1p(-weight), 0)
        family = family.inner
    return {KEPT: kept.T, OTHER: (other + family.site_constants(slice(None)) + log_jacobian).T}


def observe_recorded(
    name: str, family: Declarable, data: Data, group: Group, parts: Parts, dims: Any
) -> Tensor:
    """Observe a group of sites. Replicates are the classes' own values, rounded and clipped."""
    margins = None if data.margins is None else data.margins[:, group.channels]
    recorded, y = Recorded(family, tuple(parts.arguments), margins), data.pick(data.values, group)

    def logp(value: Tensor, *inputs: Tensor) -> Tensor:
        parts = recorded.parts(inputs)
        logs = pm.logp(recorded.own(parts), value)
        logs = logs.sum(axis=-1) if logs.ndim > group.sites.ndim else logs
        logs = _with_intervals(logs, parts.arguments, data, group)
        if parts.tables:
            is_class = pt.eq(parts.labels[..., None], np.arange(family.n_classes))
            kept, other = ((each * is_class).sum(axis=-1) for each in parts.tables)
            logs = pt.logaddexp(kept + logs, other)
        return check_parameters(
            logs, pt.eq(value, y), msg=f"{name} has the data that it was built for"
        )

    def draw(*inputs: Tensor) -> Tensor:
        return _as_recorded(recorded.own(recorded.parts(inputs[:-1])), data, group)

    inputs = [*map(pt.as_tensor, parts.arguments.values()), parts.labels, *parts.tables]
    signature = ",".join(_core(f"in{number}", each.ndim) for number, each in enumerate(inputs))
    signature += "->" + _core("out", y.ndim)
    rv = pm.CustomDist(
        name, *inputs, logp=logp, dist=draw, signature=signature, observed=y, dims=dims
    )
    rv.owner.op.recorded = recorded
    return rv


def _core(prefix: str, ndim: int) -> str:
    return f"({','.join(f'{prefix}_{axis}' for axis in range(ndim))})"


def _as_recorded(values: Tensor, data: Data, group: Group) -> Tensor:
    if data.recording is None:
        return values
    step, is_coarse, low, _, high, _ = np.array(data.recording)[
        :, group.channels if data.has_channels else 0
    ]
    level = np.nanmax(data.values, axis=1)[group.channels if data.has_channels else 0]
    rounded = level + step * pt.round((values - level) / np.where(is_coarse, step, 1))
    return pt.switch(is_coarse, rounded, values).clip(np.fmax(low, -np.inf), np.fmin(high, np.inf))


def _with_intervals(logs: Tensor, arguments: dict[str, Tensor], data: Data, group: Group) -> Tensor:
    """Replace the densities of the sites that have intervals by their probabilities."""
    inexact = np.flatnonzero(data.is_inexact[group.sites])
    if not inexact.size:
        return logs
    is_mixture, n_channels = "w" in arguments, group.channels.size

    def rows(value: Any, *core: int) -> Tensor:
        """List an argument for each inexact site, and for each component of a mixture."""
        leading = (*group.sites.shape, *([arguments["w"].shape[-1]] if is_mixture else []))
        whole = pt.broadcast_to(value, (*leading, *core)).reshape((group.sites.size, -1))
        return whole[pt.constant(inexact)].reshape((-1, *core))

    by_channel = {
        name: value if data.has_channels else value[..., None]
        for name, value in arguments.items()
        if name in ("mu", "sigma")
    }
    if "cov" in arguments:
        cov = rows(arguments["cov"], n_channels, n_channels)
    else:
        cov = rows(by_channel["sigma"], n_channels)[..., None] ** 2 * np.eye(n_channels)
    limits: list[Any] = [
        each[group.channels].T for each in data.limits(group.sites.ravel()[inexact])
    ]
    if is_mixture:
        limits = [pt.repeat(each, arguments["w"].shape[-1], axis=0) for each in limits]
    nu = rows(arguments.get("nu", np.inf))
    found = (
        IntervalLogProbability()
        .make_node(*limits, rows(by_channel["mu"], n_channels), cov, nu)
        .outputs[0]
    )
    if is_mixture:
        found = pt.logsumexp(
            (found + pt.log(rows(arguments["w"]))).reshape((inexact.size, -1)), axis=1
        )
    return logs.ravel()[pt.constant(inexact)].set(found).reshape(group.sites.shape)
