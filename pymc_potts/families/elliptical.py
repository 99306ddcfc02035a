"""What the normal and Student-t families share, with one channel or many."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.checks import Array, Tensor
from pymc_potts.data.observations import Data
from pymc_potts.data.outliers import scattered_outliers
from pymc_potts.data.scales import Clip, bulk_range, find_clips, noise_scale, rounding_step
from pymc_potts.families.base import EMPTY_CLASS, Params
from pymc_potts.families.built_in import BuiltIn
from pymc_potts.kernels.elliptical import CompleteSites, Moments, Shapes
from pymc_potts.kernels.states import memberships
from pymc_potts.kernels.tables import add_to_table

# The likelihood is unbounded as a σ goes to 0. The floor is this share of the noise scale.
SIGMA_FLOOR = 1e-3
# Stands for an invalid σ², which a class may have while it is empty. It attracts no site.
_INVALID = 1e120


class _Pattern(NamedTuple):
    """The sites that have just some of the channels."""

    channels: Array
    sites: Array
    kernels: CompleteSites


class Elliptical(BuiltIn):
    """``mu``, with ``sigma`` for one channel or ``cov`` for many."""

    options = ("covariance", "covariates", "n_components", "additive", "multiplicative")
    link = "identity"
    expects_zeros = False

    def __init__(self, data: Data, n_classes: int, covariance: str) -> None:
        super().__init__(data, n_classes, covariance)
        self._diagonal = covariance == "diagonal"
        self._complete = CompleteSites(data.graph, data.values, self._diagonal)
        self._partial = [
            _Pattern(
                channels,
                sites,
                CompleteSites(None, data.values[np.ix_(channels, sites)], self._diagonal),
            )
            for channels, sites in data.partial_patterns()
        ]

    @abstractmethod
    def first_tails(self) -> Params:
        """Give starting values of any parameters beyond the mean and the spread."""

    @abstractmethod
    def next_tails(self, shapes: Shapes, parts: list[tuple[int, Moments[Array]]]) -> Params:
        """Update those, from the moments of the sites with each number of channels."""

    @cached_property
    def _least_sigma(self) -> Array:
        """With rounded data, the levels' densities add up to more than 1 in any narrower class."""
        rounding = rounding_step(self.data.values, self.n_classes) / np.sqrt(3)
        return np.maximum(SIGMA_FLOOR * noise_scale(self.data.values), rounding)

    @cached_property
    def _clips(self) -> list[Clip]:
        return [] if self.covariance == "tied" else find_clips(self.data.values)

    def _least_variance(self, least: Any, mu: Any, exp: Callable[[Any], Any]) -> Any:
        """Give each class's floor, for arrays or tensors.

        One at a clipped bound keeps its noise.
        """
        variance = least**2
        for channel, bound, noise in self._clips:
            nearness = exp(-(((mu[:, channel, None] - bound) / (2 * noise)) ** 2))
            variance = variance + nearness * (noise**2 * np.eye(self.data.n_channels)[channel])
        return variance

    def _floor(self, mu: Array) -> Array:
        sigma = np.sqrt(self._least_variance(self._least_sigma, mu, np.exp))
        return sigma[..., None] * sigma[..., None, :]

    def canonical(self, params: Params) -> Shapes:
        cov = params["cov"] if self.data.has_channels else params["sigma"][:, None, None] ** 2
        return Shapes(params["mu"].reshape(self.n_classes, -1), cov, params.get("nu", np.empty(0)))

    def for_one_class(self, data: Data) -> BuiltIn:
        """Keep these floors, which are slow to find."""
        family = super().for_one_class(data)
        vars(family).update(_least_sigma=self._least_sigma, _clips=[])
        return family

    def scores(self, params: Params) -> tuple[Array, Array]:
        """Leave out the covariance: every channel has the same covariates, so it cancels."""
        return self.data.values - params["mu"].reshape(-1, 1), np.ones((1, 1))

    def pooled(self, params: Params, sizes: Array, pull: float = 0.0) -> Params:
        """Tie the covariances, or else add ``pull`` sites of their mean to each."""
        mu, cov, _ = self.canonical(params)
        own = 0 * sizes if self.covariance == "tied" else (sizes + 1e-300) / (sizes + pull + 1e-300)
        mean = np.average(cov, axis=0, weights=sizes + 1e-300)
        return params | self.named(mu, mean + own[:, None, None] * (cov - mean))

    def starts(self, params: Params, scales: Mapping[str, Array]) -> Params:
        """Add the spreads, from each covariance's Cholesky factor."""
        found = super().starts(params, scales)
        if "sigma_scale" not in scales:
            return found
        root, scale = np.linalg.cholesky(self.canonical(params).cov), scales["sigma_scale"]
        root = root[:1] if self.covariance == "tied" else root
        own = root.diagonal(axis1=1, axis2=2)
        slopes = root / own[:, None, :] * scale / scale[:, None]
        return found | {
            "sigma_standard": own / scale,
            "slope_standard": slopes[:, *np.tril_indices(scale.size, -1)],
        }

    def named(self, mu: Array, cov: Array) -> Params:
        """Give (K, C) means and their covariances the users' names and shapes."""
        if self.data.has_channels:
            return {"mu": mu, "cov": cov}
        return {"mu": mu[:, 0], "sigma": np.sqrt(cov[:, 0, 0])}

    def tabulate(self, canonical: tuple[Array, ...], base: Array, table: Array) -> float:
        """Use the marginal of the channels that each site has."""
        shapes = Shapes(*canonical)
        shift = self._complete.tabulate(shapes, base, table)
        for channels, sites, kernels in self._partial:
            logs, own_shift = kernels.log_likelihoods(shapes.of(channels))
            shift += own_shift + add_to_table(self.data.graph, table, sites, logs)
        return shift

    def moments(self, state: Array, canonical: tuple[Array, ...]) -> Moments[Array]:
        """Sum the moments of the sites that have every channel."""
        return self._complete.moments(state, Shapes(*canonical))

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Do one EM step, in which missing channels and Student's weights are latent too."""
        if params is None:
            return self._first_estimate(state)
        shapes = self.canonical(params)
        parts = [(self.data.n_channels, self.moments(state, shapes))]
        parts += [
            (each.channels.size, self._completed(state, shapes, each)) for each in self._partial
        ]
        size, weight = sum(m.size for _, m in parts), sum(m.weight for _, m in parts)
        first, second = sum(m.first for _, m in parts), sum(m.second for _, m in parts)
        if not np.isfinite(second).all():
            raise ValueError(
                f"y has values up to {np.nanmax(np.abs(self.data.values)):.3g}, too far from the "
                "rest to compute a class's spread. If they mean missing, name them in nodata=."
            )
        used = np.greater(size, EMPTY_CLASS)
        step = first / np.maximum(weight, 1e-300)[:, None] * (used[:, None] & ("mu" not in fixed))
        scatter = second - step[:, :, None] * np.expand_dims(first, 1)
        if self.covariance == "tied":
            cov = np.broadcast_to(scatter.sum(axis=0) / np.sum(size), scatter.shape)
        else:
            own = scatter / np.maximum(size, 1e-300)[:, None, None]
            cov = np.where(used[:, None, None], own, shapes.cov)
        return (
            self.named(shapes.mu + step, self._floored(shapes.mu + step, cov))
            | self.next_tails(shapes, parts)
            | fixed
        )

    def _first_estimate(self, state: Array) -> Params:
        """Start wide at the centre of the data; repeating recovers float32's precision."""
        low, high = bulk_range(self.data.values)
        mu = np.tile((low + high).T / 2, (self.n_classes, 1))
        cov = np.tile(np.diag(((high - low)[:, 0] / 4) ** 2), (self.n_classes, 1, 1))
        tails = self.first_tails()
        params = self.named(mu, self._floored(mu, cov)) | tails
        for _ in range(
            6
            if tails or self._partial or (high - low > 1e8 * self._least_sigma[:, None]).any()
            else 2
        ):
            params = self.update(state, params, tails)
        return params

    def _completed(self, state: Array, shapes: Shapes, pattern: _Pattern) -> Moments[Array]:
        """Add the expected moments of the missing channels, by regression on the others."""
        weights = memberships(self.data.graph, state, pattern.sites, self.n_classes)
        marginal, cov = shapes.of(pattern.channels), shapes.cov
        seen = pattern.kernels.weighted_moments(weights, marginal)
        slopes = np.linalg.solve(marginal.cov, cov[:, pattern.channels])
        unexplained = cov - slopes.mT @ cov[:, pattern.channels]
        second = slopes.mT @ seen.second @ slopes + seen.size[:, None, None] * unexplained
        return seen._replace(first=(seen.first[:, None] @ slopes)[:, 0], second=second)

    def _floored(self, mu: Array, cov: Array) -> Array:
        floor = self._floor(mu)
        if self._complete.diagonal:
            return np.maximum(cov, floor) * np.eye(cov.shape[1])
        values, vectors = np.linalg.eigh(cov / floor)
        # The second bound keeps the matrix positive definite after rounding.
        values = np.maximum(values, np.maximum(1, 1e-13 * values[:, -1:]))
        floored = (vectors * values[:, None]) @ vectors.mT * floor
        return (floored + floored.mT) / 2

    def at_floor(self, params: Params) -> Array:
        """Test the narrowest direction of each class."""
        mu, cov, _ = self.canonical(params)
        return np.linalg.eigvalsh(cov / self._floor(mu))[:, 0] < 1.01

    def standardise(self, params: Params, reference: Params) -> Array:
        """Measure in units of each class's own spread."""
        return self.standardise_each([params], reference)[0]

    def standardise_each(self, estimates: list[Params], reference: Params) -> Array:
        """Work on all at once, since on a small graph these calls outweigh the sweeps."""
        mu, cov, nu = map(np.array, zip(*map(self.canonical, estimates), strict=True))
        centre, unit, _ = self.canonical(reference)
        sd = np.sqrt(unit.diagonal(axis1=1, axis2=2))
        spread = cov / (2 * sd[:, :, None] * sd[:, None, :])
        columns = [(mu - centre) / sd, spread.reshape(len(mu), self.n_classes, -1)]
        return np.concatenate([*columns, 0.5 / nu[..., None]] if nu.size else columns, axis=2)

    def n_parameters(self, params: Params, fixed: Collection[str]) -> int:
        """Count each symmetric or shared entry once."""
        n, k = self.data.n_channels, self.n_classes
        spread = {"diagonal": k * n, "full": k * n * (n + 1) // 2, "tied": n * (n + 1) // 2}
        counts = {"mu": k * n, "sigma": spread[self.covariance], "cov": spread[self.covariance]}
        return sum(counts.get(name, k) for name in params if name not in fixed)

    def check_parameter(self, name: str, value: Array) -> str | None:
        """Require positive scales."""
        if name == "cov":
            scale = np.sqrt(np.abs(value.diagonal(axis1=1, axis2=2))).clip(1e-150)
            unit = value / (scale[:, :, None] * scale[:, None, :])
            if not np.allclose(unit, unit.mT) or np.linalg.eigvalsh(unit).min() <= 1e-13:
                return "symmetric and positive definite"
            if self._diagonal and np.tril(value, -1).any():
                return "diagonal"
        return "positive" if name in ("sigma", "nu") and (value <= 0).any() else None

    def as_cov(self, spread: Tensor) -> Tensor:
        """Convert a matched variable's σ, or its covariance, to (K, C, C)."""
        import pytensor.tensor as pt

        if not self._diagonal:
            return self.by_class(spread, 2)
        sigma = self.by_class(spread)
        return pt.switch(sigma > 0, sigma**2, _INVALID)[:, :, None] * np.eye(self.data.n_channels)

    def normal_log_density(self, moments: Moments[Tensor], mu: Tensor, cov: Tensor) -> Tensor:
        """Give −½ Σ w log|cov| − ½ Σ u (y − mu)ᵀ cov⁻¹ (y − mu)."""
        import pytensor.tensor as pt

        from pymc_potts.families._normal_op import NormalLogDensity

        move, size = mu - moments.centre, moments.size[:, None]
        half = moments.weight[:, None] * move / 2 - moments.first
        if not self._diagonal:
            cross = move[:, :, None] * half[:, None, :]
            return NormalLogDensity().total(moments.size, moments.second + cross + cross.mT, cov)
        identity = np.eye(self.data.n_channels)
        variance, squares = (cov * identity).sum(axis=2), (moments.second * identity).sum(axis=2)
        terms = -size * pt.log(variance) / 2 - (squares / 2 + move * half) / variance
        return pt.switch((variance < _INVALID) | pt.eq(size, 0), terms, -np.inf).sum()

    def prior(self, name: str, ordered: bool, earlier: Mapping[str, Tensor]) -> Tensor:
        import pymc as pm
        import pytensor.tensor as pt

        n = self.data.n_channels
        centre, scale = _span(self.data)
        if name == "mu":
            return self.location_prior(name, centre, scale, ordered, earlier)
        n_spreads = 1 if self.covariance == "tied" else self.n_classes
        free = pm.HalfNormal("sigma_standard", 0.5, shape=(n_spreads, n)) * pm.Data(
            "sigma_scale", scale
        )
        mu = pt.as_tensor(earlier["mu"]).reshape((self.n_classes, n))
        floor = self._least_variance(pm.Data("sigma_floor", self._least_sigma), mu, pt.exp)
        if name == "sigma":
            sigma = pt.broadcast_to(pt.sqrt(free**2 + floor)[:, 0], (self.n_classes,))
            return pm.Deterministic(name, sigma, dims=self.axis)
        cov = free[:, :, None] ** 2 * np.eye(n)
        if not self._complete.diagonal:
            root = _unit_triangles(n_spreads, n) * pm.Data("slope_scale", scale[:, None] / scale)
            root = root * free[:, None, :]
            cov = (root[:, :, None] * root[:, None]).sum(axis=3)  # compiles faster than a matmul
        cov = pt.broadcast_to(cov + floor[..., None] * np.eye(n), (self.n_classes, n, n))
        return pm.Deterministic(name, cov, dims=(*self.dims, "channel_2"))


def _span(data: Data) -> tuple[Array, Array]:
    """Give the middle and the width of each channel's range, which takes in any rare class."""
    values = data.without(scattered_outliers(data.graph, data.values)).values
    low, high = np.nanmin(values, axis=1), np.nanmax(values, axis=1)
    return (low + high) / 2, np.where(high > low, high - low, noise_scale(values))


def _unit_triangles(batch: int, n: int) -> Tensor:
    """Give each channel's slopes on the earlier channels' own noise, with 1 on the diagonal."""
    import pymc as pm

    below = np.broadcast_to(np.tri(n, k=-1, dtype=int), (batch, n, n))
    slopes = pm.Normal("slope_standard", 0, 2, shape=(batch, n * (n - 1) // 2)).ravel()
    return slopes[(below.cumsum() - 1).clip(0)].reshape(below.shape) * below + np.eye(n)
