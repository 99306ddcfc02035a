"""Voxels that may hold two tissues, and whose class is the one that they hold more of."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise, permutations
from typing import Any

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.observations import Data
from pymc_potts.families.base import StandIn, Traits
from pymc_potts.families.effects import Link
from pymc_potts.families.mixture import Mixture
from pymc_potts.families.normal import Normal
from pymc_potts.families.parameters import (
    SAME_IN_EVERY_CLASS,
    Parameters,
    Params,
    declare_shares,
    stack_estimates,
)
from pymc_potts.families.symbolic import ObservedGroup, PriorContext, Tensors
from pymc_potts.kernels.smoothing import neighbour_sums

_LEVELS = (np.arange(4) + 0.5) / 8  # the lesser tissue's share, which is uniform up to a half
_UNEVENNESS = 0.2  # the squared distance of fractions from their neighbours' mean, at a boundary
_MOST_MIXING = 8  # classes, where every pair may mix
_FIRST_STEPS = 8
# Of the sites. In noise the likelihood is nearly flat in ``mixing``, and lets the Potts prior
# sharpen every boundary, so this many are shared out between the pure and the mixed kinds
# beforehand.
_PRIOR_SHARE = 0.01


class PartialVolume(Mixture, name="partial-volume"):
    """Pure tissues have means ``mu``, and one noise ``sigma`` or ``cov``.

    ``mixing[k, l]`` is the share of class k's sites that also hold l, or are pure if l is k. With
    one channel, only tissues with adjacent means mix, since other mixtures look like a third
    tissue.
    """

    traits = Traits(
        takes_covariance=True,
        bias_links=(Link.IDENTITY, Link.LOG),
        reads_intervals=True,
        expects_zeros=False,
        simpler_family="normal",
        maps={"fractions": "class"},
        volume_map="fractions",
        needs_first_fit=True,
    )

    def __init__(self, data: Data, n_classes: int, covariance: str) -> None:
        if covariance == "diagonal" and data.n_channels > 1:
            raise ValueError(
                "emission='partial-volume' has one full covariance for all the tissues."
            )
        if data.n_channels > 1 and n_classes > _MOST_MIXING:
            raise ValueError(
                f"With several channels, emission='partial-volume' takes at most {_MOST_MIXING} "
                "classes."
            )
        n_pairs = 2 * (n_classes - 1) if data.n_channels == 1 else n_classes * (n_classes - 1)
        self._tissues = Normal(data, n_classes + n_pairs * _LEVELS.size, "tied")
        super().__init__(self._tissues, n_classes)
        # The means that the ready-made model takes its pairs from.
        self._declared: Array = np.arange(n_classes)

    @cached_property
    def _pure(self) -> Normal:
        return Normal(self.data, self.n_classes, "tied")

    def declare(self) -> Parameters:
        n_pairs = (self.n_components - self.n_classes) // _LEVELS.size
        parameters = dict(self._pure.parameters)
        name = "cov" if self.data.has_channels else "sigma"
        constraints = (SAME_IN_EVERY_CLASS, *parameters[name].constraints)
        parameters[name] = replace(parameters[name], constraints=constraints)
        return parameters | {
            "mixing": declare_shares(self.n_classes, "class_2", self.n_classes, n_pairs)
        }

    def _kinds(self, mu: Any) -> tuple[Array, Array, Array]:
        """Give each component's class, its other tissue, and its (M, K) fractions."""
        k = self.n_classes
        pairs = list(permutations(range(k), 2))
        if self.data.n_channels == 1:
            order = np.argsort(
                np.ravel(mu if isinstance(mu, np.ndarray) else self._declared), kind="stable"
            )
            pairs = [pair for low, high in pairwise(order) for pair in ((low, high), (high, low))]
        major, minor = np.hstack(
            [np.tile(np.arange(k), (2, 1)), np.repeat(pairs, _LEVELS.size, axis=0).T]
        )
        lesser = np.append(np.zeros(k), np.tile(_LEVELS, len(pairs)))[:, None]
        return major, minor, (1 - lesser) * np.eye(k)[major] + lesser * np.eye(k)[minor]

    def fractions(self, params: Mapping[str, Any]) -> Array:
        """Give each component's share of each tissue."""
        return self._kinds(params["mu"])[2]

    def site_map(self, name: str, params: Params, probabilities: Array) -> Array:
        """Give each tissue's expected share of each site.

        Labels tell a site's neighbours only which tissue it has most of. So where its own value
        leaves doubt, a linear Bayes step moves it towards their fractions.
        """
        fractions, graph = self.fractions(params), self.data.graph
        chances = self.component_probabilities(params, probabilities)
        mean = chances @ fractions
        doubt = chances @ (fractions**2).sum(axis=1) - (mean**2).sum(axis=1)
        sums = neighbour_sums(graph, mean.T).T
        totals = sums.sum(axis=1, keepdims=True)
        gap = np.where(totals > 0, sums / totals.clip(1e-30) - mean, 0)
        # Neighbours say least where they disagree most with a site.
        spread = doubt + (gap**2).sum(axis=1) + _UNEVENNESS
        return mean + (doubt / spread)[:, None] * gap

    def split(self, params: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        major, minor, fractions = self._kinds(params["mu"])
        shares = (
            params["mixing"][major, minor] * np.where(major == minor, 1, 1 / _LEVELS.size) + 1e-12
        )
        proportions = shares[None] * (major == np.arange(self.n_classes)[:, None])
        name = "cov" if self.data.has_channels else "sigma"
        mu = (params["mu"].T[..., None, :] * fractions).sum(axis=-1).T
        return proportions / proportions.sum(axis=1, keepdims=True), {
            "mu": mu,
            name: params[name][0 * major],
        }

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Regress the components' free means on their fractions; the misfit adds to the noise."""
        if params is None:
            params = self._pure.update(state, None, {}) | {
                "mixing": (np.eye(self.n_classes) + 0.5) / 2
            }
            for _ in range(_FIRST_STEPS):
                params = self.update(state, params, {})
            return params
        (major, minor, fractions), k = self._kinds(params["mu"]), self.n_classes
        free, counts = self.update_components(state, params, {})
        (means, cov, _), sizes = self._tissues.canonical(free), counts.sum(axis=0) + 1e-9
        weighted = fractions.T * sizes
        mu = (
            fixed["mu"].reshape(k, -1)
            if "mu" in fixed
            else np.linalg.solve(weighted @ fractions, weighted @ means)
        )
        misfit = means - fractions @ mu
        noise = np.tile(cov[0] + (misfit.T * sizes) @ misfit / sizes.sum(), (k, 1, 1))
        mixing = np.bincount(major * k + minor, sizes, k * k).reshape(k, k) + self._prior_counts(
            params["mu"]
        )
        return (
            self._pure.named(mu, noise)
            | {"mixing": mixing / mixing.sum(axis=1, keepdims=True)}
            | fixed
        )

    def stand_in(self) -> StandIn:
        return StandIn(self.data, "normal", "tied")

    def standardise(self, estimates: list[Params], reference: Params) -> Array:
        mixing = 2 * np.sqrt(stack_estimates(estimates, "mixing"))
        return np.concatenate([self._pure.standardise(estimates, reference), mixing], axis=2)

    def at_floor(self, params: Params) -> Array:
        return self._pure.at_floor(params)

    def _prior_counts(self, mu: Array) -> Array:
        allowed = self._allowed(mu)
        return allowed * _PRIOR_SHARE * self.data.observed.sum() / allowed.sum()

    def _allowed(self, mu: Array) -> Array:
        allowed = np.zeros((self.n_classes,) * 2)
        allowed[self._kinds(mu)[:2]] = 1
        return allowed

    def priors(self, context: PriorContext) -> Tensors:
        """Give ``mixing`` its Dirichlet prior on the pairs that may mix."""
        import pymc as pm
        import pytensor.tensor as pt

        self._declared = context.estimates["mu"]
        parameters = self._pure.priors(context)
        if "mixing" in context.held:
            return parameters | {"mixing": pt.constant(context.held["mixing"])}
        allowed = self._allowed(self._declared)
        counts = 1 + self._prior_counts(self._declared)[allowed > 0]
        parts = pm.Gamma("mixing_standard", counts, counts)
        shares = parts[(allowed.cumsum() - 1).astype(int).reshape(allowed.shape)] * allowed
        mixing = pm.Deterministic(
            "mixing", shares / shares.sum(axis=1, keepdims=True), dims=("class", "class_2")
        )
        return parameters | {"mixing": mixing}

    def starts(self, params: Params, scales: Mapping[str, Array]) -> Params:
        allowed = self._allowed(params["mu"])
        parts = (params["mixing"] * allowed.sum(axis=1, keepdims=True))[allowed > 0] + 1e-3
        return self._pure.starts(params, scales) | {"mixing_standard": parts}

    def report_maps(
        self, parameters: Tensors, z: Tensor, groups: list[ObservedGroup], dims: tuple[str, ...]
    ) -> None:
        """Add each site's fractions, and their expected sums over the sites with data."""
        import pymc as pm
        import pytensor.tensor as pt

        proportions, fractions = self.split(parameters)[0], self.fractions(parameters)
        site_fractions = self.posterior_shares(parameters, z, groups) @ fractions
        site_fractions = site_fractions.reshape((*self.data.graph.shape, -1))
        pm.Deterministic("fractions", site_fractions, dims=(*dims, "class"))

        sites = np.concatenate([observed.group.sites for observed in groups], axis=None)
        labels = z.ravel()[pt.constant(sites)]
        sizes = pt.eq(labels, np.arange(self.n_classes)[:, None]).sum(axis=1)
        class_fractions = (proportions[:, :, None] * fractions).sum(axis=1)
        pm.Deterministic("volumes", (sizes[:, None] * class_fractions).sum(axis=0), dims="class")
