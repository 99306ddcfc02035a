"""What the normal and Student-t families share, with one channel or many."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.data.observations import Data
from pymc_potts.data.scales import bulk_range, noise_scale
from pymc_potts.families.base import EMPTY_CLASS, Traits
from pymc_potts.families.built_in import BuiltIn
from pymc_potts.families.effects import Link
from pymc_potts.families.parameters import POSITIVE, Condition, Parameter, Parameters, Params
from pymc_potts.families.symbolic import PriorContext, Tensors
from pymc_potts.kernels.elliptical import ClassDistributions, CompleteSites, Moments
from pymc_potts.kernels.intervals import IntervalSites
from pymc_potts.kernels.states import memberships
from pymc_potts.kernels.tables import add_to_table

# The likelihood is unbounded as a σ goes to 0. The floor is this share of the noise scale.
SIGMA_FLOOR = 1e-3
# Stands for an invalid σ², which a class may have while it is empty. It attracts no site.
_INVALID = 1e120
_NORMAL_TAILS = np.empty(0)  # in place of the degrees of freedom


def _is_covariance(value: Array) -> bool:
    scale = np.sqrt(np.abs(value.diagonal(axis1=1, axis2=2))).clip(1e-150)
    correlation = value / (scale[:, :, None] * scale[:, None, :])
    is_symmetric = np.allclose(correlation, correlation.mT)
    return is_symmetric and np.linalg.eigvalsh(correlation).min() > 1e-13


def _is_diagonal(value: Array) -> bool:
    return not np.tril(value, -1).any()


_COVARIANCE = Condition("symmetric and positive definite", _is_covariance)
_DIAGONAL = Condition("diagonal", _is_diagonal)


class _Pattern(NamedTuple):
    """The sites that have just some of the channels."""

    channels: Array
    sites: Array
    kernels: CompleteSites


class Elliptical(BuiltIn):
    """``mu``, with ``sigma`` for one channel or ``cov`` for many."""

    traits = Traits(
        takes_covariance=True,
        link=Link.IDENTITY,
        bias_links=(Link.IDENTITY, Link.LOG),
        can_be_component=True,
        reads_intervals=True,
        can_blur=True,
        expects_zeros=False,
    )

    def __init__(self, data: Data, n_classes: int, covariance: str) -> None:
        super().__init__(data, n_classes, covariance)
        self._diagonal = covariance == "diagonal"
        n, recording = data.n_channels, data.recording
        self._rounding = np.diag(recording.rounding_variance if recording else np.zeros(n))
        self._intervals, exact = None, data
        if (inexact := np.flatnonzero(data.is_inexact)).size:
            self._intervals = IntervalSites(data.graph, inexact, *data.limits(inexact))
            exact = replace(data, values=data.values.copy())
            exact.values[:, inexact] = np.nan
        self.complete = CompleteSites(data.graph, exact.values, self._diagonal)
        self._partial = [
            _Pattern(
                channels,
                sites,
                CompleteSites(None, data.values[np.ix_(channels, sites)], self._diagonal),
            )
            for channels, sites in exact.partial_patterns()
        ]

    def declare(self) -> Parameters:
        n, k = self.data.n_channels, self.n_classes
        n_free = {"diagonal": k * n, "full": k * n * (n + 1) // 2, "tied": n * (n + 1) // 2}
        spread = partial(Parameter, role="spread", n_free=n_free[self.covariance])
        mu = Parameter(self.class_and_channel, role="mean")
        if not self.data.has_channels:
            return {"mu": mu, "sigma": spread({"class": k}, POSITIVE)}
        constraints = (_COVARIANCE, _DIAGONAL) if self._diagonal else (_COVARIANCE,)
        return {"mu": mu, "cov": spread(mu.sizes | {"channel_2": n}, constraints=constraints)}

    @abstractmethod
    def first_tails(self) -> Params:
        """Give starting values of any parameters beyond the mean and the spread."""

    @abstractmethod
    def next_tails(
        self, shapes: ClassDistributions, parts: list[tuple[int, Moments[Array]]]
    ) -> Params:
        """Update those, from the moments of the sites with each number of channels."""

    @cached_property
    def _noise(self) -> Array:
        return noise_scale(self.data.values)

    @cached_property
    def _least_sigma(self) -> Array:
        """With fine rounding, a variance below step² / 2π gives a level a probability over 1."""
        rounded = np.sqrt(self._rounding.diagonal() * (12 / (2 * np.pi) - 1))
        return np.maximum(SIGMA_FLOOR * self._noise, rounded)

    @cached_property
    def _floor(self) -> Array:
        """The products of each two channels' least deviations."""
        return np.outer(self._least_sigma, self._least_sigma)

    def canonical(self, params: Params) -> ClassDistributions:
        """Describe the recorded values, whose variance includes that of any fine rounding."""
        mu, nu = params["mu"], params.get("nu", _NORMAL_TAILS)
        if self.data.has_channels:
            return ClassDistributions(mu, params["cov"] + self._rounding, nu)
        return ClassDistributions(
            mu[..., None], params["sigma"][..., None, None] ** 2 + self._rounding, nu
        )

    def for_one_class(self, data: Data) -> BuiltIn:
        """Keep the scale of the noise, which is slow to find."""
        family = super().for_one_class(data)
        vars(family).update(_noise=self._noise)
        return family

    def scores(self, params: Params) -> tuple[Array, Array]:
        """Leave out the covariance: every channel has the same covariates, so it cancels."""
        weights = self.precision_factors(params)
        slopes = weights * (self.data.values - params["mu"].reshape(-1, 1))
        if self._intervals:
            inexact = self.data.is_inexact
            slopes[:, inexact], weights[inexact] = self._intervals.scores(self.canonical(params))
        return slopes, weights[None]

    def precision_factors(self, params: Params) -> Array:
        """Give how much each site counts in the estimate of one class's mean."""
        return np.ones(self.data.graph.n_sites)

    def pooled(self, params: Params, sizes: Array, pull: float = 0.0) -> Params:
        """Tie the covariances, or else add ``pull`` sites of their mean to each."""
        mu, cov, _ = self.canonical(params)
        own_share = (
            0 * sizes if self.covariance == "tied" else (sizes + 1e-300) / (sizes + pull + 1e-300)
        )
        mean = np.average(cov, axis=0, weights=sizes + 1e-300)
        return params | self.named(mu, mean + own_share[:, None, None] * (cov - mean))

    def starts(self, params: Params, scales: Mapping[str, Array]) -> Params:
        """Add the spreads, from each covariance's Cholesky factor."""
        starts = super().starts(params, scales)
        if "sigma_scale" not in scales:
            return starts
        root, scale = np.linalg.cholesky(self.canonical(params).cov), scales["sigma_scale"]
        root = root[:1] if self.covariance == "tied" else root
        sigmas = root.diagonal(axis1=1, axis2=2)
        slopes = root / sigmas[:, None, :] * scale / scale[:, None]
        return starts | {
            "sigma_standard": sigmas / scale,
            "slope_standard": slopes[:, *np.tril_indices(scale.size, -1)],
        }

    def named(self, mu: Array, cov: Array) -> Params:
        """Undo :meth:`canonical`, for (K, C) means and their covariances."""
        cov = cov - self._rounding
        if self.data.has_channels:
            return {"mu": mu, "cov": cov}
        return {"mu": mu[:, 0], "sigma": np.sqrt(cov[:, 0, 0])}

    def tabulate(self, canonical: tuple[Array, ...], base: Array, table: Array) -> float:
        """Use the marginal of the channels that each site has."""
        shapes = ClassDistributions(*canonical)
        shift = self.complete.tabulate(shapes, base, table)
        if self._intervals:
            shift += self._intervals.add_to_table(shapes, table)
        for channels, sites, kernels in self._partial:
            logs, pattern_shift = kernels.log_likelihoods(shapes.of(channels))
            shift += pattern_shift + add_to_table(self.data.graph, table, sites, logs)
        return shift

    def moments(self, state: Array, canonical: tuple[Array, ...]) -> Moments[Array]:
        """Sum the moments of the sites that have every channel, or any interval."""
        shapes = ClassDistributions(*canonical)
        exact = self.complete.moments(state, shapes)
        if not self._intervals:
            return exact
        inexact = self._intervals.moments(state, shapes)
        return Moments._make([*map(np.add, exact[:-1], inexact[:-1]), shapes.mu])

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Do one EM step, in which true values and Student's weights are latent too."""
        if params is None:
            return self._first_estimate(state)
        shapes = self.canonical(params)
        parts = [(self.data.n_channels, self.moments(state, shapes))]
        parts += [
            (pattern.channels.size, self._completed(state, shapes, pattern))
            for pattern in self._partial
        ]
        size, weight, first, second = _added([moments for _, moments in parts])
        if not np.isfinite(second).all():
            raise ValueError(
                f"y has values up to {np.nanmax(np.abs(self.data.values)):.3g}, too far from the "
                "rest to compute a class's spread. If they mean missing, name them in nodata=."
            )
        used = np.greater(size, EMPTY_CLASS)
        step = first / np.maximum(weight, 1e-300)[:, None] * (used[:, None] & ("mu" not in fixed))
        scatter = second - step[:, :, None] * first[:, None]
        if self.covariance == "tied":
            cov = np.broadcast_to(scatter.sum(axis=0) / np.sum(size), scatter.shape)
        else:
            class_cov = scatter / np.maximum(size, 1e-300)[:, None, None]
            cov = np.where(used[:, None, None], class_cov, shapes.cov)
        return (
            self.named(shapes.mu + step, self._floored(cov))
            | self.next_tails(shapes, parts)
            | fixed
        )

    @cached_property
    def _uncensored(self) -> "Elliptical | None":
        """The same family with values at a bound taken as they are, to start from.

        A class that lies wholly at a bound could be anywhere beyond it, and so stays at the bound.
        """
        margins = self.data.margins
        if margins is None or np.isfinite(margins).all():
            return None
        data = replace(self.data, margins=np.where(np.isfinite(margins).all(axis=0), margins, 0))
        return type(self)(data, self.n_classes, self.covariance)

    def _first_estimate(self, state: Array) -> Params:
        """Start wide at the centre of the data; repeating recovers float32's precision."""
        if self._uncensored:
            return self._uncensored.update(state, None, {})
        low, high = np.clip(bulk_range(self.data.values), -_INVALID, _INVALID)
        mu = np.tile((low + high).T / 2, (self.n_classes, 1))
        cov = np.tile(np.diag(((high - low)[:, 0] / 4) ** 2), (self.n_classes, 1, 1))
        tails = self.first_tails()
        params = self.named(mu, self._floored(cov)) | tails
        is_slow = tails or self._partial or self._intervals
        for _ in range(6 if is_slow or (high - low > 1e5 * self._noise[:, None]).any() else 2):
            params = self.update(state, params, tails)
        return params

    def _completed(
        self, state: Array, shapes: ClassDistributions, pattern: _Pattern
    ) -> Moments[Array]:
        """Add the expected moments of the missing channels, by regression on the others."""
        weights = memberships(self.data.graph, state, pattern.sites, self.n_classes)
        marginal, cov = shapes.of(pattern.channels), shapes.cov
        seen = pattern.kernels.weighted_moments(weights, marginal)
        slopes = np.linalg.solve(marginal.cov, cov[:, pattern.channels])
        unexplained = cov - slopes.mT @ cov[:, pattern.channels]
        second = slopes.mT @ seen.second @ slopes + seen.size[:, None, None] * unexplained
        return seen._replace(first=(seen.first[:, None] @ slopes)[:, 0], second=second)

    def _floored(self, cov: Array) -> Array:
        floor, cov = self._floor, cov - self._rounding
        if cov.shape[1] == 1:
            return np.maximum(cov, floor) + self._rounding
        if self.complete.diagonal:
            return np.maximum(cov, floor) * np.eye(cov.shape[1]) + self._rounding
        values, vectors = np.linalg.eigh(cov / floor)
        # The second bound keeps the matrix positive definite after rounding.
        values = np.maximum(values, np.maximum(1, 1e-13 * values[:, -1:]))
        floored = (vectors * values[:, None]) @ vectors.mT * floor
        return (floored + floored.mT) / 2 + self._rounding

    def at_floor(self, params: Params) -> Array:
        """Test the narrowest direction of each class."""
        cov = self.canonical(params).cov - self._rounding
        return np.linalg.eigvalsh(cov / self._floor)[:, 0] < 1.01

    def standardise(self, estimates: list[Params], reference: Params) -> Array:
        """Measure in units of each class's own spread."""
        rows = [*estimates, reference]
        stacked = {name: np.array([params[name] for params in rows]) for name in self.parameters}
        mu, cov, nu = self.canonical(stacked)
        variances = cov[-1].diagonal(axis1=1, axis2=2)
        if self._intervals:
            # A class within one interval can narrow without end, and fit no better for it.
            variances = variances + self._noise**2
        sd = np.sqrt(variances)
        spread = cov / (2 * sd[:, :, None] * sd[:, None, :])
        columns = [(mu - mu[-1]) / sd, spread.reshape(len(mu), self.n_classes, -1)]
        return np.concatenate([*columns, 0.5 / nu[..., None]] if nu.size else columns, axis=2)[:-1]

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

    def priors(self, context: PriorContext) -> Tensors:
        """Add the variance of any fine rounding to the spread that the likelihood gets."""
        import pymc as pm

        parameters = super().priors(context)
        if not self._rounding.any():
            return parameters
        rounding = pm.Data("rounding_variance", self._rounding)
        if "cov" in parameters:
            return parameters | {"cov": parameters["cov"] + rounding}
        return parameters | {"sigma": (parameters["sigma"] ** 2 + rounding[0, 0]).sqrt()}

    def prior(self, name: str, context: PriorContext) -> Tensor:
        import pymc as pm
        import pytensor.tensor as pt

        n = self.data.n_channels
        centre, scale = _span(self.data)
        if name == "mu":
            return self.mean_prior(centre, scale, context)
        n_spreads = 1 if self.covariance == "tied" else self.n_classes
        free = pm.HalfNormal("sigma_standard", 0.5, shape=(n_spreads, n)) * pm.Data(
            "sigma_scale", scale
        )
        floor = pm.Data("sigma_floor", self._least_sigma) ** 2
        if name == "sigma":
            sigma = pt.broadcast_to(pt.sqrt(free**2 + floor)[:, 0], (self.n_classes,))
            return pm.Deterministic(name, sigma, dims=context.dims[name])
        cov = free[:, :, None] ** 2 * np.eye(n)
        if not self.complete.diagonal:
            root = _unit_triangles(n_spreads, n) * pm.Data("slope_scale", scale[:, None] / scale)
            root = root * free[:, None, :]
            cov = (root[:, :, None] * root[:, None]).sum(axis=3)  # compiles faster than a matmul
        cov = pt.broadcast_to(cov + floor[..., None] * np.eye(n), (self.n_classes, n, n))
        return pm.Deterministic(name, cov, dims=context.dims[name])


def _added(parts: list[Moments[Array]]) -> tuple[Array, ...]:
    """Add up the sizes, the weights, and the first and second moments of some groups of sites."""
    rows = [(part.size, part.weight, part.first, part.second) for part in parts]
    return tuple(reduce(np.add, column) for column in zip(*rows, strict=True))


def _span(data: Data) -> tuple[Array, Array]:
    """Give the middle and the width of each channel's range, which takes in any rare class."""
    values = data.values
    low, high = np.nanmin(values, axis=1), np.nanmax(values, axis=1)
    return (low + high) / 2, np.where(high > low, high - low, noise_scale(values))


def _unit_triangles(batch: int, n: int) -> Tensor:
    """Give each channel's slopes on the earlier channels' own noise, with 1 on the diagonal."""
    import pymc as pm

    below = np.broadcast_to(np.tri(n, k=-1, dtype=int), (batch, n, n))
    slopes = pm.Normal("slope_standard", 0, 2, shape=(batch, n * (n - 1) // 2)).ravel()
    return slopes[(below.cumsum() - 1).clip(0)].reshape(below.shape) * below + np.eye(n)
