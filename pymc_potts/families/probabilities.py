"""The output of a classifier, which has no parameters to estimate."""

from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.observations import Data, ValueKind
from pymc_potts.families.base import Family, Traits
from pymc_potts.families.parameters import Parameters, Params
from pymc_potts.kernels.states import as_state
from pymc_potts.kernels.tables import add_tables, blank_table

# A forest's 0 only says that no tree voted for a class, so it must not forbid that class.
_LEAST = 1e-3
_ROUNDING = 0.005  # of each probability, if it was stored with two decimals
_MOST_ROUNDING = 0.05  # of their sum


class Probabilities(Family, name="probabilities"):
    """The likelihood of class k is channel k. With no smoothing, a fit gives the data back."""

    traits = Traits(ValueKind.PROBABILITIES, needs_first_fit=True)

    def __init__(self, data: Data, n_classes: int, covariance: str) -> None:
        super().__init__(data, n_classes)
        _check(data.values[:, data.observed], n_classes)
        # A gap beside other values is a 0 that the container took for its fill value.
        logs = np.where(data.observed, np.log(np.fmax(data.values, _LEAST)), 0)
        self._logs = blank_table(data.graph, n_classes, float)
        self._logs[:] = as_state(data.graph, logs)

    @property
    def names_classes(self) -> bool:
        return True

    def declare(self) -> Parameters:
        return {}

    def canonical(self, params: Params) -> tuple[()]:
        return ()

    def tabulate(self, canonical: Any, base: Array, table: Array) -> float:
        return add_tables(self.data.graph, self._logs, base, table)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        return {}

    def standardise(self, estimates: list[Params], reference: Params) -> Array:
        return np.empty((len(estimates), self.n_classes, 0))


def _check(values: Array, n_classes: int) -> None:
    """Refuse (channels, sites) values that are not each class's probability."""
    prefix = "emission='probabilities' needs"
    if len(values) != n_classes:
        raise ValueError(
            f"{prefix} a channel for each of the {n_classes} classes, but y has {len(values)}. For "
            "one probability p of two classes, pass np.stack([1 - p, p], axis=-1)."
        )
    if (values < 0).any():
        raise ValueError(
            f"{prefix} probabilities, but y has the negative value {np.nanmin(values):.3g}. If "
            "these are logits or logs, pass scipy.special.softmax(y, axis=-1)."
        )
    sums = np.nansum(values, axis=0)
    errors = np.abs(sums - 1)
    if errors.max(initial=0) > min(_ROUNDING * n_classes, _MOST_ROUNDING) + 1e-6:
        raise ValueError(
            f"{prefix} rows that sum to 1, but one sums to {sums[errors.argmax()]:.4g}. Divide "
            "scores or percentages by their sum, apply a softmax to logits, and give a site with "
            "no data NaN."
        )
