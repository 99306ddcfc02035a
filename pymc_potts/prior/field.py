"""Check the external field that a user gives."""

from typing import Any

import numpy as np

from pymc_potts.checks import MAX_CELLS, Array, as_floats, check_limit
from pymc_potts.data.fills import without_fills
from pymc_potts.graph import Graph
from pymc_potts.graph.axes import axes_of


def as_field(graph: Graph, field: Any, n_classes: int, observed: Array | None = None) -> Array:
    """Check a fixed field, and copy it with shape (1, K) or (n_sites, K).

    It may be missing at sites that are not ``observed``.
    """
    check_limit(graph.n_sites * n_classes, MAX_CELLS, "sites × classes")
    values = np.zeros(n_classes) if field is None else as_floats(_aligned(graph, field), "field")
    if values.shape[-1:] != (n_classes,):
        raise ValueError(
            f"field has shape {values.shape}, but its last axis must have {n_classes} classes."
        )
    values = values[None] if values.ndim == 1 else graph.at_sites(values, "field", 1)
    if observed is not None and len(values) > 1 and not observed.all():
        values = np.where(np.isnan(values) & ~observed[:, None], 0, values)
    if not values.max() < np.inf:
        raise ValueError(
            "field has NaN, a fill value or +inf; use 0 for no preference and -inf to forbid."
        )
    if values.min() == -np.inf and (forbidden := np.isneginf(values).all(axis=1)).any():
        raise ValueError(f"field forbids every class at site {forbidden.argmax()}.")
    return np.array(values[:1] if (values[1:] == values[:-1]).all() else values, order="C")


def _aligned(graph: Graph, field: Any) -> Any:
    field = without_fills(field)
    is_by_class = 0 < len(axes_of(field)) <= len(graph.axes)
    return field if is_by_class else graph.aligned(field, "field")
