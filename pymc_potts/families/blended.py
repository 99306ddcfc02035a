"""A family whose likelihood is mixed with an alternative density, by a learnt weight."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.families.base import Family
from pymc_potts.families.parameters import Params
from pymc_potts.families.wrapper import Wrapper
from pymc_potts.kernels.blend import Blend
from pymc_potts.kernels.states import by_site
from pymc_potts.kernels.tables import flat_table


class Blended(Wrapper):
    """p(y | class) = (1 − w) × the inner family's density + w × the alternative's.

    The inner family is estimated from its share of each site. Convergence is judged by that family
    alone, since any drift in w that matters would move it.
    """

    weight_name: ClassVar[str]  # of w, which has a value for each class

    def __init__(self, inner: Family) -> None:
        super().__init__(inner)
        self.blend = Blend(inner.data.graph, inner.n_classes)
        self._tabulated: Params | None = None  # the parameters at which the blend was last filled

    @abstractmethod
    def fill_alternative(self, params: Params) -> None:
        """Bring ``blend.alternative`` up to date. This may overwrite ``blend.logs``."""

    @abstractmethod
    def next_weights(self, taken: Array, offered: Array) -> Array:
        """Estimate w, from the sites that the alternative explains and the sites that have one."""

    @abstractmethod
    def first_estimate(self, state: Array) -> Params:
        """Start every parameter from some labels."""

    def canonical(self, params: Params) -> tuple[Params]:
        return (params,)

    def tabulate(self, canonical: tuple[Params], base: Array, table: Array) -> float:
        (params,) = canonical
        self.fill_alternative(params)
        inner = self.inner.canonical(self.inner_params(params))
        constant = self.inner.tabulate(inner, flat_table(self.n_classes), self.blend.logs)
        self._tabulated = params
        return constant + self.blend.tabulate(params[self.weight_name], base, table)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        if params is None:
            return self.first_estimate(state)
        if not self._is_tabulated_at(params):
            self.tabulate((params,), flat_table(self.n_classes), self.blend.logs)
        weights, taken, offered = self.blend.split(state)
        inner = self.inner.update(weights, self.inner_params(params), self.inner_params(fixed))
        added = {name: params[name] for name in self.added}
        return inner | added | {self.weight_name: self.next_weights(taken, offered)} | fixed

    def _is_tabulated_at(self, params: Params) -> bool:
        last = self._tabulated
        return last is not None and all(params.get(name) is value for name, value in last.items())

    def combined(self, estimates: list[Params], weights: Array) -> Params:
        """Combine w on the logit scale, which no extrapolation leaves."""
        from scipy.special import expit, logit

        inner = self.inner.combined([self.inner_params(params) for params in estimates], weights)
        added = {name: estimates[0][name] for name in self.added}
        log_odds = logit([params[self.weight_name] for params in estimates])
        return inner | added | {self.weight_name: expit(weights @ log_odds)}

    def blend_logs(self, params: Params) -> tuple[Array, Array]:
        inner_kept, inner_other = self.inner.blend_logs(params)
        self.fill_alternative(params)
        alternative = by_site(self.data.graph, self.blend.alternative)
        weight = params[self.weight_name][:, None]
        kept = np.where(alternative > -np.inf, np.log1p(-weight), 0)
        return kept + inner_kept, np.logaddexp(np.log(weight) + alternative, kept + inner_other)
