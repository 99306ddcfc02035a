"""A mixture whose channels are independent given one component for them all.

``pm.Mixture`` of a scalar distribution would give each channel a component of its own.
"""

from typing import Any

import pymc as pm
import pytensor.tensor as pt

from pymc_potts.checks import Tensor


def joint_mixture(
    name: str, w: Tensor, kind: Any, arguments: dict[str, Tensor], **options: Any
) -> Tensor:
    """Add the variable, given arguments that broadcast to (..., components, channels)."""

    def components(values: Any) -> Tensor:
        return kind.dist(**dict(zip(arguments, values, strict=False)))

    def logp(y: Tensor, w: Tensor, *values: Tensor) -> Tensor:
        logs = pm.logp(components(values), y[..., None, :]).sum(axis=-1)
        return pt.logsumexp(pt.log(w) + logs, axis=-1)

    def draw(w: Tensor, *values: Tensor) -> Tensor:
        chosen = pt.eq(pm.Categorical.dist(w)[..., None], pt.arange(w.shape[-1]))[..., None]
        return components([(chosen * each).sum(axis=-2) for each in values[:-1]])

    signature = f"(m),{','.join(['(m,c)'] * len(arguments))}->(c)"
    values = pt.broadcast_arrays(*arguments.values())
    return pm.CustomDist(name, w, *values, logp=logp, dist=draw, signature=signature, **options)
