"""Counts that vary more than Poisson counts do.

With m = mu × exposure, log p(y) = y log(m / (α + m)) − α log(1 + m / α) + a constant of y and α.
Only nonzero counts have the first and last terms. The middle one is smooth in the log of the
exposure, so its sum over many channels is interpolated from a few exposures.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.observations import Data, Group
from pymc_potts.families.base import EMPTY_CLASS
from pymc_potts.families.built_in import OneClass
from pymc_potts.families.counts import Counted
from pymc_potts.families.parameters import (
    POSITIVE,
    SAME_IN_EVERY_CLASS,
    Parameter,
    Parameters,
    Params,
)
from pymc_potts.families.symbolic import PriorContext, Tensors
from pymc_potts.kernels.counts import add_count_logs, add_count_sums
from pymc_potts.kernels.states import memberships
from pymc_potts.kernels.tables import add_to_table, copy_table

ALPHA_RANGE = (1e-3, 1e5)
_FEW_CHANNELS = 4


class NegativeBinomial(Counted, name="negative-binomial"):
    """Mean ``mu × exposure``, and variance ``mean + mean² / alpha``.

    The classes share ``alpha``.
    """

    is_sufficient = False
    is_slow = True

    def __init__(self, data: Data, n_classes: int, covariance: str) -> None:
        super().__init__(data, n_classes, covariance)
        known, gaps, exposure = self.counts
        self.totals, self._sites = self.sparse_totals(), np.arange(data.graph.n_sites)
        self._entries = (
            known.indptr.astype(np.int64),
            known.indices.astype(np.int32),
            known.data,
            self.counts.exposure_of(known),
        )
        self._gap_sites, self._gap_exposure = gaps.tocoo().row, self.counts.exposure_of(gaps)
        self._nodes, self._from_nodes = _exposure_nodes(exposure, data.n_channels)
        pairs, self._kind = np.unique(
            known.data * data.n_channels + known.indices, return_inverse=True
        )
        self._kind_count, channels = np.divmod(pairs, data.n_channels)
        self._kind_channel = channels.astype(int)

    def declare(self) -> Parameters:
        sizes, n_channels = self.class_and_channel, self.data.n_channels
        return {
            "mu": Parameter(sizes, POSITIVE, role="mean"),
            "alpha": Parameter(sizes, POSITIVE, (SAME_IN_EVERY_CLASS,), n_free=n_channels),
        }

    def canonical(self, params: Params) -> tuple[Array, Array]:
        mu, alpha = (params[name].reshape(self.n_classes, -1) for name in ("mu", "alpha"))
        return mu, alpha[0]

    def _for_kernels(self, mu: Array, alpha: Array) -> tuple[Array, ...]:
        return *self._entries, np.ascontiguousarray(mu.T.clip(1e-100)), np.array(alpha)

    def _logs(self, mu: Array, alpha: Array) -> Array:
        """Give (K, n_sites) log-likelihoods."""
        from scipy.special import gammaln

        logs, channels = np.zeros((self._sites.size, len(mu))), self.counts.gaps.indices
        add_count_logs(*self._for_kernels(mu, alpha), logs)
        y, kind_alpha = self._kind_count, alpha[self._kind_channel]
        constants = self.counts.by_site(
            (gammaln(y + kind_alpha) - gammaln(kind_alpha) - gammaln(y + 1))[self._kind]
        )
        of_zeros = np.einsum("c,kcj->kj", alpha, np.log1p((mu / alpha)[..., None] * self._nodes))
        of_gaps = alpha[channels] * np.log1p((mu / alpha)[:, channels] * self._gap_exposure)
        np.add.at(logs, self._gap_sites, of_gaps.T)
        return logs.T + constants - of_zeros @ self._from_nodes

    def tabulate(self, canonical: tuple[Array, Array], base: Array, table: Array) -> float:
        copy_table(base, table)
        return add_to_table(self.data.graph, table, self._sites, self._logs(*canonical))

    def _derivatives(
        self, weights: Array, mu: Array, alpha: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Give Σ y / (α + m) and Σ m / (α + m) by class, and the slope and curvature in each α."""
        from scipy.special import digamma, polygamma

        by_count, channels = np.zeros((2, *mu.T.shape)), self.counts.gaps.indices
        add_count_sums(*self._for_kernels(mu, alpha), np.ascontiguousarray(weights.T), by_count)
        at_nodes = _zero_derivatives(mu[..., None] * self._nodes, alpha[:, None])
        sums = np.einsum("dkcj,kj->cdk", at_nodes, weights @ self._from_nodes.T)
        at_gaps = _zero_derivatives(mu[:, channels] * self._gap_exposure, alpha[channels])
        np.subtract.at(sums, channels, np.moveaxis(at_gaps * weights[:, self._gap_sites], 2, 0))
        times = np.bincount(self._kind, weights.sum(axis=0).repeat(np.diff(self._entries[0])))
        y, kind_alpha = self._kind_count, alpha[self._kind_channel]
        slope, curve = (
            np.bincount(self._kind_channel, times * (f(y + kind_alpha) - f(kind_alpha)), alpha.size)
            for f in (digamma, lambda x: polygamma(1, x))
        )
        count_shares, count_curves = by_count
        mean_shares, zero_slopes, zero_curves = sums.swapaxes(0, 1)
        slope = slope + (zero_slopes - count_shares).sum(axis=1)
        curve = curve + (zero_curves + count_curves).sum(axis=1)
        return count_shares.T, mean_shares.T, slope, curve

    def _weights(self, state: Array) -> Array:
        return memberships(self.data.graph, state, self._sites, self.n_classes).astype(float)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Take a scoring step in ``mu``, and a bounded Newton step in log ``alpha``."""
        weights = self._weights(state)
        if params is None:
            known, gaps, exposure = self.counts
            mu = self.first_rates(
                weights @ known, weights @ exposure.T - (weights * exposure[0]) @ gaps
            )
            first = self._named(mu, np.full(self.data.n_channels, 5.0))
            for _ in range(3):
                first["alpha"] = self.update(state, first, {})["alpha"]
            return first
        mu, alpha = self.canonical(params)
        counts, means, slope, curve = self._derivatives(weights, mu, alpha)
        used = (weights.sum(axis=1, keepdims=True) > EMPTY_CLASS) & (means > 0)
        mu = np.where(
            used, (mu * counts / np.where(used, means, 1)).clip(1e-9 / self.totals[1]), mu
        )
        return self._named(mu, _next_alpha(alpha, slope, curve)) | fixed

    def joined(self, classes: list[OneClass], weights: Array, previous: Params) -> Params:
        """Take one step in ``alpha`` for all the classes."""
        _, alpha = self.canonical(previous)
        slope, curve = np.zeros((2, alpha.size))
        for (family, class_params), shares in zip(classes, weights.astype(float), strict=True):
            *_, own_slope, own_curve = family._derivatives(
                shares[None], family.canonical(class_params)[0], alpha
            )
            slope, curve = slope + own_slope, curve + own_curve
        params = super().joined(classes, weights, previous)
        return params | self._named(self.canonical(params)[0], _next_alpha(alpha, slope, curve))

    def _named(self, mu: Array, alpha: Array) -> Params:
        params = {"mu": mu, "alpha": np.tile(alpha, (len(mu), 1))}
        return params if self.data.has_channels else {k: v[:, 0] for k, v in params.items()}

    def variance(self, mean: Array, params: Params) -> Array:
        return mean + mean**2 / params["alpha"].reshape(-1, 1)

    def pooled(self, params: Params, sizes: Array, pull: float = 0.0) -> Params:
        inverse = np.average(1 / params["alpha"], axis=0, weights=sizes + 1e-300)
        return params | {"alpha": np.broadcast_to(1 / inverse, params["alpha"].shape).copy()}

    def statistics(self, state: Array, canonical: tuple[Array, Array]) -> tuple[Array, ...]:
        """Give the density and its gradient at these very parameters."""
        weights, (mu, alpha) = self._weights(state), canonical
        counts, means, slope, _ = self._derivatives(weights, mu, alpha)
        return (
            np.array(np.vdot(weights, self._logs(mu, alpha))),
            alpha * (counts - means) / mu,
            slope,
            mu,
            alpha,
        )

    def log_density(self, statistics: list[Tensor], canonical: tuple[Tensor, Tensor]) -> Tensor:
        (value, by_mu, by_alpha, old_mu, old_alpha), (mu, alpha) = statistics, canonical
        return value + (by_mu * (mu - old_mu)).sum() + (by_alpha * (alpha - old_alpha)).sum()

    @classmethod
    def distributions(cls) -> dict[type, str]:
        from pytensor.tensor.random.basic import NegBinomialRV

        return {NegBinomialRV: "full"}

    @classmethod
    def natural_arguments(cls, arguments: list[Tensor]) -> list[Tensor] | None:
        """Recover the mean from p = sigmoid(log α − log mean), as PyMC writes it."""
        import pytensor.scalar as ps
        from pytensor.scalar.math import Sigmoid
        from pytensor.tensor.elemwise import DimShuffle

        def bare(value: Tensor) -> Tensor:
            return (
                bare(value.owner.inputs[0])
                if value.owner and isinstance(value.owner.op, DimShuffle)
                else value
            )

        def operands(value: Tensor, kind: type) -> list[Tensor]:
            node = bare(value).owner
            return (
                node.inputs
                if node and isinstance(getattr(node.op, "scalar_op", None), kind)
                else []
            )

        alpha, p = arguments
        logs = [log for operand in operands(p, Sigmoid) for log in operands(operand, ps.Sub)]
        logged = [value for operand in logs for value in operands(operand, ps.Log)]
        is_match = len(logged) == 2 and bare(logged[0]) is bare(alpha) and logged[1].ndim == p.ndim
        return [logged[1], alpha] if is_match else None

    def from_arguments(self, *arguments: Tensor) -> tuple[Tensor, Tensor] | None:
        mu, alpha = arguments
        return (self.by_class(mu), self.by_class(alpha)[0]) if alpha.type.shape[0] == 1 else None

    def prior(self, name: str, context: PriorContext) -> Tensor:
        import pymc as pm

        if name == "mu":
            return self.rate_prior(context)
        return pm.LogNormal(name, 2, 2, dims=context.dims[name][1:])

    def priors(self, context: PriorContext) -> Tensors:
        """Give ``alpha`` one row, which every class shares."""
        shared = {"alpha": context.held["alpha"][0]} if "alpha" in context.held else {}
        parameters = super().priors(replace(context, held=context.held | shared))
        return parameters | {"alpha": parameters["alpha"][None]}

    def at_sites(self, parameters: Tensors, z: Tensor, group: Group) -> Tensors:
        by_class = self.of_channels(parameters, group.channels)
        return {"mu": by_class["mu"][z], "alpha": by_class["alpha"][0]} | self.exposure_at(group)

    def distribution(self, arguments: Tensors) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        mu = arguments["mu"] * arguments["exposure"] if "exposure" in arguments else arguments["mu"]
        return pm.NegativeBinomial, {"mu": mu, "alpha": arguments["alpha"]}


def _next_alpha(alpha: Array, slope: Array, curve: Array) -> Array:
    information = np.maximum(-alpha * (slope + alpha * curve), np.abs(alpha * slope) + 1e-12)
    return (alpha * np.exp(alpha * slope / information)).clip(*ALPHA_RANGE)


def _zero_derivatives(mean: Array, alpha: Array) -> Array:
    """Give m / (α + m), and the first two derivatives in α of log p(0)."""
    share = mean / (alpha + mean)
    return np.array([share, share - np.log1p(mean / alpha), share**2 / alpha])


def _exposure_nodes(exposure: Array, n_channels: int) -> tuple[Array, Any]:
    """Give some exposures, and the (nodes, n_sites) weights that interpolate from them."""
    from scipy import sparse
    from scipy.interpolate import BarycentricInterpolator

    used = exposure[0] > 0
    low, high = np.log([exposure[0, used].min(), exposure[0, used].max()]) if used.any() else (0, 0)
    if len(exposure) == 1 and low == high:
        return np.exp([[low]]), 1.0 * used[None]
    if len(exposure) > 1 or n_channels <= _FEW_CHANNELS:
        return exposure, sparse.eye_array(used.size, format="csr")
    n_nodes = int(10 + 4 * (high - low))  # which leaves a relative error below 1e-10
    nodes = low + (high - low) * (1 + np.cos(np.linspace(0, np.pi, n_nodes))) / 2
    weights = BarycentricInterpolator(nodes, np.eye(n_nodes), rng=0)(
        np.log(exposure[0].clip(np.exp(low)))
    )
    return np.exp(nodes)[None], weights.T * used
