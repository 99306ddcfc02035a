"""Classes that are mixtures of components, which another family describes."""

import pickle
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.observations import Group
from pymc_potts.families.base import Family, OutlierScale
from pymc_potts.families.built_in import with_component_axis
from pymc_potts.families.effects import Link
from pymc_potts.families.parameters import Params, without
from pymc_potts.families.symbolic import Matchable, ObservedGroup, Tensors
from pymc_potts.kernels.states import as_state, by_site, memberships
from pymc_potts.kernels.tables import add_to_table, copy_table

_TINY = 1e-35
_NEGLIGIBLE = 1e-12  # products of smaller numbers could be subnormal, which is many times slower


class Densities(NamedTuple):
    """The density of each site under each component."""

    relative: Array  # (M, n_sites), as a share of each site's highest
    log_highest: Array
    shift: float  # that the sum of the logs lacks


class Mixture(Matchable):
    """Its canonical parameters are the (K, M) proportions, and then the components' own."""

    is_drawn = is_slow = True

    def __init__(self, components: Family, n_classes: int) -> None:
        super().__init__(components.data, n_classes)
        # EM needs only a Family. The sampler and the ready-made model bring one that does more.
        self.components = cast(Matchable, components)
        self.n_components = components.n_classes
        self._sites = np.arange(self.data.graph.n_sites)
        self._latest: dict[bytes, Densities] = {}

    @abstractmethod
    def split(self, params: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Give the proportions and the components' parameters, as arrays or tensors."""

    def canonical(self, params: Params) -> tuple[Any, ...]:
        proportions, components = self.split(params)
        return proportions, *self.components.canonical(components)

    def densities(self, canonical: Sequence[Any]) -> Densities:
        """Evaluate the components. The result is kept, since an update follows each table."""
        key = pickle.dumps(tuple(canonical[1:]))
        if key not in self._latest:
            logs, shift = self.components.logs_at(canonical[1:])
            highest = logs.T.max(axis=0)
            relative = np.exp(logs.T - highest, dtype=np.float32)
            self._latest = {key: Densities(relative, highest, shift)}
        return self._latest[key]

    def tabulate(self, canonical: Sequence[Any], base: Array, table: Array) -> float:
        relative, log_highest, shift = self.densities(canonical)
        logs = np.log(canonical[0].astype(np.float32) @ relative + _TINY) + log_highest
        copy_table(base, table)
        return shift + add_to_table(self.data.graph, table, self._sites, logs)

    def site_constants(self, sites: Array | slice) -> Array | float:
        return self.components.site_constants(sites)

    def features(self) -> Array:
        return self.components.features()

    def outlier_scale(self) -> OutlierScale | None:
        return self.components.outlier_scale()

    def shares(self, canonical: Sequence[Any], weights: Array) -> tuple[Array, Array]:
        """Give each site's (M, n_sites) share in each component, and the (K, M) expected counts."""
        proportions, densities = canonical[0].astype(np.float32), self.densities(canonical).relative
        densities = np.where(densities > _NEGLIGIBLE, densities, 0)
        weights = np.where(weights > _NEGLIGIBLE, weights, 0)
        ratios = weights / (proportions @ densities + _TINY)
        counts = canonical[0] * ((ratios * self.data.observed) @ densities.T)
        return densities * (proportions.T @ ratios), counts

    def component_probabilities(self, params: Params, probabilities: Array) -> Array:
        """Give the (n_sites, M) probabilities of the components, from those of the classes."""
        site_shares = self.shares(self.canonical(params), probabilities)[0] + 1e-30
        return (site_shares / site_shares.sum(axis=0, dtype=float)).T

    def update_components(
        self, state: Array, params: Params, fixed: Params
    ) -> tuple[Params, Array]:
        """Do the components' own M-step, and give the (K, M) expected counts too."""
        graph = self.data.graph
        weights = memberships(graph, state, self._sites, self.n_classes)
        site_shares, counts = self.shares(self.canonical(params), weights)
        updated = self.components.update(as_state(graph, site_shares), self.split(params)[1], fixed)
        return updated, counts

    def drawn(
        self, state: Array, canonical: Sequence[Array], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw each site's component, given which the parameters have sufficient statistics."""
        labels = by_site(self.data.graph, state)
        cumulative = (self.densities(canonical).relative * canonical[0].T[:, labels]).cumsum(axis=0)
        return labels, (cumulative[:-1] < rng.random(labels.size) * cumulative[-1]).sum(axis=0)

    def statistics(
        self, state: tuple[Array, Array], canonical: Sequence[Array]
    ) -> tuple[Array, ...]:
        (labels, components), shape = state, canonical[0].shape
        cells = np.ravel_multi_index((labels, components), shape)[self.data.observed]
        counts = np.bincount(cells, minlength=canonical[0].size).reshape(shape).astype(float)
        component_state = as_state(self.data.graph, components)
        return counts, *self.components.statistics(component_state, canonical[1:])

    def expected_statistics(self, weights: Array, canonical: Any) -> tuple[Array, ...]:
        graph = self.data.graph
        site_shares, counts = self.shares(canonical, by_site(graph, weights))
        return counts, *self.components.statistics(as_state(graph, site_shares), canonical[1:])

    def log_density(self, statistics: list[Tensor], canonical: tuple[Tensor, ...]) -> Tensor:
        import pytensor.tensor as pt

        counts, proportions = statistics[0], canonical[0]
        logs = pt.log(pt.switch(counts > 0, proportions, 1.0))
        return (counts * logs).sum() + self.components.log_density(statistics[1:], canonical[1:])

    def at_sites(self, parameters: Tensors, z: Tensor, group: Group) -> Tensors:
        proportions, components = self.split(parameters)
        return {"w": proportions[z], **self.components.as_components(components, group)}

    def with_effect(self, arguments: Tensors, link: Link, effect: Tensor) -> Tensors:
        return self.components.with_effect(arguments, link, with_component_axis(effect, self.data))

    def _has_separate_channels(self, arguments: Tensors) -> bool:
        """Say whether the components' distribution takes each channel as a variable of its own."""
        return self.data.has_channels and "cov" not in arguments

    def distribution(self, arguments: Tensors) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        from pymc_potts.families._joint_mixture import JointMixture

        kind, keywords = self.components.distribution(without(arguments, "w"))
        if self._has_separate_channels(arguments):
            return JointMixture, {"w": arguments["w"], "kind": kind, "arguments": keywords}
        return pm.Mixture, {"w": arguments["w"], "comp_dists": kind.dist(**keywords)}

    def posterior_shares(
        self, parameters: Tensors, z: Tensor, groups: list[ObservedGroup]
    ) -> Tensor:
        """Give the (n_sites, M) probabilities of the components, given the labels and the data."""
        import pymc as pm
        import pytensor.tensor as pt

        site_shares = self.split(parameters)[0][z.ravel()]  # which sites with no data keep
        for group, arguments, y in groups:
            kind, keywords = self.components.distribution(without(arguments, "w"))
            logs = pm.logp(kind.dist(**keywords), with_component_axis(pt.constant(y), self.data))
            if self._has_separate_channels(arguments):
                logs = logs.sum(axis=-1)
            given_data = pt.special.softmax(pt.log(arguments["w"]) + logs, axis=-1)
            sites = pt.constant(group.sites.ravel())
            site_shares = site_shares[sites].set(given_data.reshape((group.sites.size, -1)))
        return site_shares
