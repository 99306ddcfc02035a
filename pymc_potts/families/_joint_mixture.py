"""A mixture whose channels are independent given one component for them all.

``pm.Mixture`` of a scalar distribution would give each channel a component of its own.
"""

from typing import Any

import pymc as pm
import pytensor.tensor as pt

from pymc_potts.aliases import Tensor


class JointMixture:
    """Acts as a PyMC distribution. Its arguments broadcast to (..., components, channels)."""

    def __new__(
        cls, name: str, w: Tensor, kind: Any, arguments: dict[str, Tensor], **options: Any
    ) -> Any:
        """Add the variable to the current model."""
        values = pt.broadcast_arrays(*arguments.values())
        return pm.CustomDist(name, w, *values, **_definition(kind, list(arguments)), **options)

    @staticmethod
    def dist(w: Tensor, kind: Any, arguments: dict[str, Tensor]) -> Tensor:
        """Give the distribution alone."""
        values = pt.broadcast_arrays(*arguments.values())
        return pm.CustomDist.dist(w, *values, **_definition(kind, list(arguments)))


def _definition(kind: Any, names: list[str]) -> dict[str, Any]:
    def components(values: Any) -> Tensor:
        return kind.dist(**dict(zip(names, values, strict=False)))

    def logp(y: Tensor, w: Tensor, *values: Tensor) -> Tensor:
        logs = pm.logp(components(values), y[..., None, :]).sum(axis=-1)
        return pt.logsumexp(pt.log(w) + logs, axis=-1)

    def draw(w: Tensor, *values: Tensor) -> Tensor:
        chosen = pt.eq(pm.Categorical.dist(w)[..., None], pt.arange(w.shape[-1]))[..., None]
        return components([(chosen * value).sum(axis=-2) for value in values[:-1]])

    signature = f"(m),{','.join(['(m,c)'] * len(names))}->(c)"
    return {"logp": logp, "dist": draw, "signature": signature}
