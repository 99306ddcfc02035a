"""Classes that are mixtures of components, which another family describes."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_potts.checks import Array, Tensor
from pymc_potts.data.observations import Group
from pymc_potts.families.base import Matchable, OutlierScale, Params
from pymc_potts.families.built_in import BuiltIn
from pymc_potts.kernels.states import as_state, by_site, memberships
from pymc_potts.kernels.tables import add_to_table, copy_table

_TINY = 1e-35
_NEGLIGIBLE = 1e-12  # products of smaller numbers could be subnormal, which is many times slower


class Mixture(Matchable):
    """Its canonical parameters are the (K, M) proportions, and then the components' own."""

    name = "mixture"
    is_drawn = is_slow = True

    def __init__(self, components: BuiltIn, n_classes: int) -> None:
        super().__init__(components.data, n_classes)
        self.components, components.axis = components, "component"
        self._sites = np.arange(self.data.graph.n_sites)
        # A table and then an update need the same components' densities.
        self._last: tuple[list[Array], tuple[Array, Array, float]] | None = None

    @abstractmethod
    def split(self, params: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Give the proportions and the components' parameters, as arrays or tensors."""

    def canonical(self, params: Params) -> tuple[Array, ...]:
        proportions, own = self.split(params)
        return proportions, *self.components.canonical(own)

    def densities(self, canonical: tuple[Array, ...]) -> tuple[Array, Array, float]:
        """Give (M, n_sites) densities relative to each site's highest, its log, and a constant."""
        own = [np.array(each) for each in canonical[1:]]
        if not (self._last and all(map(np.array_equal, own, self._last[0]))):
            logs, shift = self.components.logs_at(own)
            top = logs.T.max(axis=0)
            self._last = own, (np.exp(logs.T - top, dtype=np.float32), top, shift)
        return self._last[1]

    def tabulate(self, canonical: tuple[Array, ...], base: Array, table: Array) -> float:
        densities, top, shift = self.densities(canonical)
        logs = np.log(canonical[0].astype(np.float32) @ densities + _TINY) + top
        copy_table(base, table)
        return shift + add_to_table(self.data.graph, table, self._sites, logs)

    def site_constants(self, sites: Array | slice) -> Array | float:
        return self.components.site_constants(sites)

    def features(self) -> Array:
        return self.components.features()

    def outlier_scale(self) -> OutlierScale | None:
        return self.components.outlier_scale()

    def shares(self, canonical: tuple[Array, ...], weights: Array) -> tuple[Array, Array]:
        """Give each site's (M, n_sites) share in each component, and the (K, M) expected counts."""
        proportions, (densities, _, _) = canonical[0].astype(np.float32), self.densities(canonical)
        densities, weights = (
            np.where(each > _NEGLIGIBLE, each, 0) for each in (densities, weights)
        )
        ratios = weights / (proportions @ densities + _TINY)
        counts = canonical[0] * ((ratios * self.data.observed) @ densities.T)
        return densities * (proportions.T @ ratios), counts

    def update_components(
        self, state: Array, params: Params, fixed: Params
    ) -> tuple[Params, Array]:
        """Do the components' own M-step, and give those counts."""
        graph = self.data.graph
        shares, counts = self.shares(
            self.canonical(params), memberships(graph, state, self._sites, self.n_classes)
        )
        return self.components.update(as_state(graph, shares), self.split(params)[1], fixed), counts

    def drawn(
        self, state: Array, canonical: tuple[Array, ...], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw each site's component, given which the parameters have sufficient statistics."""
        labels = by_site(self.data.graph, state)
        cumulative = (self.densities(canonical)[0] * canonical[0].T[:, labels]).cumsum(axis=0)
        return labels, (cumulative[:-1] < rng.random(labels.size) * cumulative[-1]).sum(axis=0)

    def statistics(
        self, state: tuple[Array, Array], canonical: tuple[Array, ...]
    ) -> tuple[Array, ...]:
        (labels, components), shape = state, canonical[0].shape
        cells = np.ravel_multi_index((labels, components), shape)[self.data.observed]
        counts = np.bincount(cells, minlength=canonical[0].size).reshape(shape).astype(float)
        return counts, *self.components.statistics(
            as_state(self.data.graph, components), canonical[1:]
        )

    def expected_statistics(self, weights: Array, canonical: Any) -> tuple[Array, ...]:
        graph = self.data.graph
        shares, counts = self.shares(canonical, by_site(graph, weights))
        return counts, *self.components.statistics(as_state(graph, shares), canonical[1:])

    def log_density(self, statistics: list[Tensor], canonical: tuple[Tensor, ...]) -> Tensor:
        import pytensor.tensor as pt

        counts, proportions = statistics[0], canonical[0]
        logs = pt.log(pt.switch(counts > 0, proportions, 1.0))
        return (counts * logs).sum() + self.components.log_density(statistics[1:], canonical[1:])

    def _by_component(self, value: Tensor) -> Tensor:
        return value[..., None, :] if self.data.has_channels else value[..., None]

    def at_sites(self, parameters: dict[str, Tensor], z: Tensor, group: Group) -> dict[str, Tensor]:
        proportions, own = self.split(parameters)
        exposure = {k: self._by_component(v) for k, v in self.components.exposure_at(group).items()}
        return {"w": proportions[z], **self.components.of_channels(own, group.channels), **exposure}

    def with_effect(
        self, by_site: dict[str, Tensor], link: str, effect: Tensor
    ) -> dict[str, Tensor]:
        return self.components.with_effect(by_site, link, self._by_component(effect))

    def _component_distribution(
        self, by_site: Mapping[str, Tensor]
    ) -> tuple[Any, dict[str, Any], bool]:
        """Give the components' distribution, its arguments, and whether channels are separate."""
        kind, arguments = self.components.distribution(
            {k: v for k, v in by_site.items() if k != "w"}
        )
        return kind, arguments, self.data.has_channels and "cov" not in by_site

    def distribution(self, by_site: Mapping[str, Tensor]) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        kind, arguments, is_by_channel = self._component_distribution(by_site)
        if is_by_channel:
            from pymc_potts.families._joint_mixture import JointMixture

            return JointMixture, {"w": by_site["w"], "kind": kind, "arguments": arguments}
        return pm.Mixture, {"w": by_site["w"], "comp_dists": kind.dist(**arguments)}

    def posterior_shares(self, by_site: Mapping[str, Tensor], y: Array) -> Tensor:
        """Give each component's probability at some sites, given their labels and data."""
        import pymc as pm
        import pytensor.tensor as pt

        kind, arguments, is_by_channel = self._component_distribution(by_site)
        logs = pm.logp(kind.dist(**arguments), self._by_component(pt.constant(y)))
        return pt.special.softmax(
            pt.log(by_site["w"]) + (logs.sum(axis=-1) if is_by_channel else logs), axis=-1
        )
