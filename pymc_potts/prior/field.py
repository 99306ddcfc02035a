"""Check the external field that a user gives."""

from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import MAX_CELLS, check_limit
from pymc_potts.containers.reading import read
from pymc_potts.data.observations import Data
from pymc_potts.graph import Graph


def as_field(graph: Graph, field: Any, n_classes: int, data: Data | None = None) -> Array:
    """Check a fixed field, and copy it with shape (1, K) or (n_sites, K).

    Given data, it is aligned with them, and may be missing where they are.
    """
    check_limit(graph.n_sites * n_classes, MAX_CELLS, "sites × classes")
    values = np.zeros(n_classes) if field is None else _read_field(graph, field, data)
    if values.shape[-1:] != (n_classes,):
        raise ValueError(
            f"field has shape {values.shape}, but its last axis must have {n_classes} classes."
        )
    values = values[None] if values.ndim == 1 else graph.at_sites(values, "field", 1)
    if data is not None and len(values) > 1 and not data.observed.all():
        values = np.where(np.isnan(values) & ~data.observed[:, None], 0, values)
    if not values.max() < np.inf:
        raise ValueError(
            "field has NaN, a fill value or +inf; use 0 for no preference and -inf to forbid."
        )
    if values.min() == -np.inf and (forbidden := np.isneginf(values).all(axis=1)).any():
        raise ValueError(f"field forbids every class at site {forbidden.argmax()}.")
    return np.array(values[:1] if (values[1:] == values[:-1]).all() else values, order="C")


def _read_field(graph: Graph, field: Any, data: Data | None) -> Array:
    if not graph.is_list_of_parts(field):
        field = read(field, "field")
        if field.ndim <= 1 or 0 < len(field.axes) <= len(graph.axes):  # Its last axis is classes.
            return field.without_fills().floats("field")
    return (data or graph).aligned(field, "field")
