"""Known labels, and how much the data weigh against them and against the smoothing."""

from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.families.base import Family
from pymc_potts.families.parameters import Params
from pymc_potts.families.wrapper import Wrapper
from pymc_potts.kernels.states import as_state, memberships
from pymc_potts.kernels.tables import add_tables, blank_table, copy_table, flat_table


class Discounted(Wrapper):
    """A site's data come from its own class with probability ``weight``, and else from any class.

    That bounds the evidence of one site, however sure its likelihood is. So a patch of errors that
    a classifier or a poor emission makes together cannot outvote the region round it.
    """

    def __init__(self, inner: Family, weight: float) -> None:
        super().__init__(inner)
        self._weight = weight
        self._logs = blank_table(self.data.graph, self.n_classes, float)

    def tabulate(self, canonical: Any, base: Array, table: Array) -> float:
        shift = self.inner.tabulate(canonical, flat_table(self.n_classes), self._logs)
        top = self._logs.max(axis=0)
        densities = np.exp(self._logs - top, dtype=np.float32)
        densities = self._weight * densities + (1 - self._weight) * densities.mean(axis=0)
        return shift + add_tables(self.data.graph, np.log(densities) + top, base, table)


class Supervised(Wrapper):
    """Holds each known site in its class. In the M-step, any other site counts as ``weight``."""

    def __init__(self, inner: Family, known: Array, weight: float) -> None:
        super().__init__(inner)
        graph = self.data.graph
        is_other_class = (known >= 0) & (known != np.arange(self.n_classes)[:, None])
        self._forbidden = as_state(graph, np.where(is_other_class, -np.inf, 0))
        self._base = blank_table(graph, self.n_classes)
        self._site_weights = None if weight == 1 else np.where(known >= 0, 1, weight)

    def tabulate(self, canonical: Any, base: Array, table: Array) -> float:
        copy_table(base, self._base)
        self._base += self._forbidden
        return self.inner.tabulate(canonical, self._base, table)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        if params is None or self._site_weights is None:
            return self.inner.update(state, params, fixed)
        graph = self.data.graph
        weights = memberships(graph, state, np.arange(graph.n_sites), self.n_classes)
        weights = weights * self._site_weights
        params = self.inner.update(as_state(graph, weights), params, fixed)
        # A class may have fewer known sites than channels, and would collapse onto them.
        sizes = weights @ self.data.observed
        return self.inner.pooled(params, sizes, pull=self.data.n_channels + 1) | fixed
