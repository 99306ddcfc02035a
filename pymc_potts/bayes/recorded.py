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

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.observations import Data, Group
from pymc_potts.families._interval_op import with_intervals
from pymc_potts.families.symbolic import Declarable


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

    def class_distribution(self, parts: Parts) -> Tensor:
        """Give the distribution of the classes' own values."""
        kind, arguments = self.family.distribution(parts.arguments)
        return kind.dist(**arguments)


def observe_recorded(
    name: str, family: Declarable, data: Data, group: Group, parts: Parts, dims: Any
) -> Tensor:
    """Observe a group of sites. Replicates are the classes' own values, rounded and clipped."""
    margins = None if data.margins is None else data.margins[:, group.channels]
    recorded, y = Recorded(family, tuple(parts.arguments), margins), data.pick(data.values, group)

    def logp(value: Tensor, *inputs: Tensor) -> Tensor:
        parts = recorded.parts(inputs)
        logs = pm.logp(recorded.class_distribution(parts), value)
        logs = logs.sum(axis=-1) if logs.ndim > group.sites.ndim else logs
        logs = with_intervals(logs, parts.arguments, data, group)
        if parts.tables:
            is_class = pt.eq(parts.labels[..., None], np.arange(family.n_classes))
            kept, other = ((table * is_class).sum(axis=-1) for table in parts.tables)
            logs = pt.logaddexp(kept + logs, other)
        return check_parameters(
            logs, pt.eq(value, y), msg=f"{name} has the data that it was built for"
        )

    def draw(*inputs: Tensor) -> Tensor:
        return _as_recorded(recorded.class_distribution(recorded.parts(inputs[:-1])), data, group)

    inputs = [*map(pt.as_tensor, parts.arguments.values()), parts.labels, *parts.tables]
    signature = ",".join(_core(f"in{number}", tensor.ndim) for number, tensor in enumerate(inputs))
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
    channels = group.channels if data.has_channels else 0
    step, is_coarse, low, _, high, _ = np.array(data.recording)[:, channels]
    level = np.nanmax(data.values, axis=1)[channels]  # Any recorded value lies on the grid.
    rounded = level + step * pt.round((values - level) / np.where(is_coarse, step, 1))
    return pt.switch(is_coarse, rounded, values).clip(np.fmax(low, -np.inf), np.fmin(high, np.inf))
