"""Voxels that may hold two tissues, and whose class is the one that they hold more of."""

from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import pairwise, permutations
from typing import Any

import numpy as np

from pymc_potts.checks import Array, Tensor
from pymc_potts.data.observations import Data
from pymc_potts.families.base import Params, check_shares
from pymc_potts.families.mixture import Mixture
from pymc_potts.families.normal import Normal
from pymc_potts.kernels.smoothing import neighbour_sums

_LEVELS = (np.arange(4) + 0.5) / 8  # the lesser tissue's share, which is uniform up to a half
_UNEVENNESS = 0.2  # the squared distance of fractions from their neighbours' mean, at a boundary
_MOST_MIXING = 8  # classes, where every pair may mix
_FIRST_STEPS = 8
# Of the sites. In noise the likelihood is nearly flat in ``mixing``, and lets the Potts prior
# sharpen every boundary, so this many are shared out between the pure and the mixed kinds
# beforehand.
_PRIOR_SHARE = 0.01


class PartialVolume(Mixture):
    """Pure tissues have means ``mu``, and one noise ``sigma`` or ``cov``.

    ``mixing[k, l]`` is the share of class k's sites that also hold l, or are pure if l is k. With
    one channel, only tissues with adjacent means mix, since other mixtures look like a third
    tissue.
    """

    name = "partial-volume"
    options = ("covariance", "additive", "multiplicative")
    expects_zeros = False
    reads_intervals = True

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
        super().__init__(Normal(data, n_classes + n_pairs * _LEVELS.size, "tied"), n_classes)
        # The means that the ready-made model takes its pairs from.
        self._declared: Array = np.arange(n_classes)

    @cached_property
    def _pure(self) -> Normal:
        return Normal(self.data, self.n_classes, "tied")

    def _kinds(self, mu: Any) -> tuple[Array, Array, Array]:
        """Give each component's class, its other tissue, and its (M, K) fractions."""
        k = self.n_classes
        pairs = list(permutations(range(k), 2))
        if self.data.n_channels == 1:
            order = np.argsort(
                np.ravel(mu if isinstance(mu, np.ndarray) else self._declared), kind="stable"
            )
            pairs = [pair for low, high in pairwise(order) for pair in ((low, high), (high, low))]
        own, other = np.hstack(
            [np.tile(np.arange(k), (2, 1)), np.repeat(pairs, _LEVELS.size, axis=0).T]
        )
        lesser = np.append(np.zeros(k), np.tile(_LEVELS, len(pairs)))[:, None]
        return own, other, (1 - lesser) * np.eye(k)[own] + lesser * np.eye(k)[other]

    def fractions(self, params: Mapping[str, Any]) -> Array:
        """Give each component's share of each tissue."""
        return self._kinds(params["mu"])[2]

    def expected_fractions(self, params: Params, shares: Array) -> Array:
        """Give (n_sites, K) fractions, from each site's probability of each component.

        Labels tell a site's neighbours only which tissue it has most of. So where its own value
        leaves doubt, a linear Bayes step moves it towards their fractions.
        """
        fractions, graph = self.fractions(params), self.data.graph
        mean = shares @ fractions
        doubt = shares @ (fractions**2).sum(axis=1) - (mean**2).sum(axis=1)
        sums = neighbour_sums(graph, mean.T).T
        totals = sums.sum(axis=1, keepdims=True)
        gap = np.where(totals > 0, sums / totals.clip(1e-30) - mean, 0)
        # Neighbours say least where they disagree most with a site.
        spread = doubt + (gap**2).sum(axis=1) + _UNEVENNESS
        return mean + (doubt / spread)[:, None] * gap

    def split(self, params: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        own, other, fractions = self._kinds(params["mu"])
        shares = params["mixing"][own, other] * np.where(own == other, 1, 1 / _LEVELS.size) + 1e-12
        proportions = shares[None] * (own == np.arange(self.n_classes)[:, None])
        name = "cov" if self.data.has_channels else "sigma"
        mu = (params["mu"].T[..., None, :] * fractions).sum(axis=-1).T
        return proportions / proportions.sum(axis=1, keepdims=True), {
            "mu": mu,
            name: params[name][0 * own],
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
        (own, other, fractions), k = self._kinds(params["mu"]), self.n_classes
        free, counts = self.update_components(state, params, {})
        (means, cov, _), sizes = self.components.canonical(free), counts.sum(axis=0) + 1e-9
        weighted = fractions.T * sizes
        mu = (
            fixed["mu"].reshape(k, -1)
            if "mu" in fixed
            else np.linalg.solve(weighted @ fractions, weighted @ means)
        )
        misfit = means - fractions @ mu
        noise = np.tile(cov[0] + (misfit.T * sizes) @ misfit / sizes.sum(), (k, 1, 1))
        mixing = np.bincount(own * k + other, sizes, k * k).reshape(k, k) + self._prior_counts(
            params["mu"]
        )
        return (
            self._pure.named(mu, noise)
            | {"mixing": mixing / mixing.sum(axis=1, keepdims=True)}
            | fixed
        )

    def stand_in(self) -> tuple[Data, str, str]:
        return self.data, "normal", "tied"

    def dims_of(self, name: str, ndim: int) -> tuple[str, ...]:
        return ("class", "class_2") if name == "mixing" else self._pure.dims_of(name, ndim)

    def standardise(self, params: Params, reference: Params) -> Array:
        return np.hstack([self._pure.standardise(params, reference), 2 * np.sqrt(params["mixing"])])

    def at_floor(self, params: Params) -> Array:
        return self._pure.at_floor(params)

    def n_parameters(self, params: Params, fixed: Collection[str]) -> int:
        own = {name: value for name, value in params.items() if name != "mixing"}
        n_pairs = (self.components.n_classes - self.n_classes) // _LEVELS.size
        return self._pure.n_parameters(own, fixed) + n_pairs * ("mixing" not in fixed)

    def check_parameter(self, name: str, value: Array) -> str | None:
        if name in ("sigma", "cov") and np.ptp(value, axis=0).any():
            return "the same for every class"
        return check_shares(value) if name == "mixing" else self._pure.check_parameter(name, value)

    def _prior_counts(self, mu: Array) -> Array:
        allowed = self._allowed(mu)
        return allowed * _PRIOR_SHARE * self.data.observed.sum() / allowed.sum()

    def _allowed(self, mu: Array) -> Array:
        allowed = np.zeros((self.n_classes,) * 2)
        allowed[self._kinds(mu)[:2]] = 1
        return allowed

    def priors(
        self, like: Params, held: Params, ordered: bool, **given: Tensor
    ) -> dict[str, Tensor]:
        """Give ``mixing`` its Dirichlet prior on the pairs that may mix."""
        import pymc as pm
        import pytensor.tensor as pt

        self._declared = like["mu"]
        parameters = self._pure.priors(
            {k: v for k, v in like.items() if k != "mixing"}, held, ordered
        )
        if "mixing" in held:
            return parameters | {"mixing": pt.constant(held["mixing"])}
        allowed = self._allowed(like["mu"])
        counts = 1 + self._prior_counts(like["mu"])[allowed > 0]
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
