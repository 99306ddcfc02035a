"""Normal and Student-t emissions, with one channel or many."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.em.data import Data, bulk_range, noise_scale
from pymc_potts.em.emission import EMPTY_CLASS, Likelihood, Params, add_at_slots
from pymc_potts.graph.layout import LANES, Layout, unconnected
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.emissions import elliptical_moments, elliptical_table

# The likelihood is unbounded as a σ goes to 0. The floor is this share of the noise scale.
SIGMA_FLOOR = 1e-3
NU_RANGE = (1.0, 100.0)
NORMAL = np.empty(0)  # in place of the degrees of freedom


class Moments(NamedTuple):
    """Weighted sums by class, about the class's mean μ. A normal has u = w."""

    size: Array  # Σw
    weight: Array  # Σu
    weight_squares: Array  # Σu²/w
    log_kernel: Array  # Σw log(1 + d²/ν)
    first: Array  # Σu (y − μ)
    second: Array  # Σu (y − μ)(y − μ)ᵀ


class Part:
    """The sites that have all of some channels, and the kernels' view of them."""

    def __init__(self, layout: Layout, values: Array, diagonal: bool) -> None:
        self.layout = layout
        self.diagonal = diagonal or len(values) == 1
        complete = ~np.isnan(values).any(axis=0)
        self.present = layout.scatter(complete, np.uint8)
        self.present &= layout.active
        self.y = layout.scatter(values if complete.all() else np.where(complete, values, 0), float)
        n = len(values)
        self.pairs = np.diag_indices(n) if self.diagonal else np.tril_indices(n)

    def tabulate(self, mu: Array, cov: Array, nu: Array, base: Array, table: Array) -> Array:
        """Fill a table from (K, C) means and (K, C, C) covariances; give each block's shift."""
        shifts = np.empty(self.layout.n_blocks)
        model = (np.ascontiguousarray(mu), np.ascontiguousarray(cov), nu, self.diagonal)
        over_blocks(
            elliptical_table, self.layout, self.y, self.present, *model, base, table, shifts
        )
        return shifts

    def sums(self, state: Array, mu: Array, cov: Array, nu: Array) -> Array:
        """Give the sufficient statistics that EM and the posterior sampler share, packed."""
        blocks = np.empty((self.layout.n_blocks, len(mu), 4 + len(self.y) + self.pairs[0].size))
        model = (np.ascontiguousarray(mu), np.ascontiguousarray(cov), nu, self.diagonal)
        over_blocks(elliptical_moments, self.layout, self.y, self.present, state, *model, blocks)
        return np.add.reduce(blocks)

    def moments(self, state: Array, mu: Array, cov: Array, nu: Array) -> Moments:
        """Unpack the statistics."""
        sums, n, (rows, columns) = self.sums(state, mu, cov, nu), len(self.y), self.pairs
        second = np.zeros(cov.shape)
        second[:, rows, columns] = second[:, columns, rows] = sums[:, 4 + n :]
        weight = sums[:, 1 if nu.size else 0]
        return Moments(sums[:, 0], weight, sums[:, 2], sums[:, 3], sums[:, 4 : 4 + n], second)


class Elliptical(Likelihood):
    """``mu`` with ``sigma`` for one channel or ``cov`` for many, and ``nu`` for Student's t."""

    def __init__(self, data: Data, n_classes: int, covariance: str, student: bool) -> None:
        super().__init__(data, n_classes)
        self.covariance = covariance
        self.student = student
        self.spread = "cov" if data.has_channels else "sigma"
        self._diagonal = covariance == "diagonal"
        self._complete = Part(self.layout, data.values, self._diagonal)
        self._partial = [
            (channels, self.layout.slots[sites], self._part(channels, sites))
            for channels, sites in data.partial_patterns()
        ]

    def _part(self, channels: Array, sites: Array) -> Part:
        values = self.data.values[np.ix_(channels, sites)]
        return Part(unconnected(sites.size), values, self._diagonal)

    @cached_property
    def _floor(self) -> Array:
        floor = SIGMA_FLOOR * noise_scale(self.data.values)
        return np.outer(floor, floor)

    def _unpack(self, params: Params) -> tuple[Array, Array, Array]:
        cov = params["cov"] if self.data.has_channels else params["sigma"][:, None, None] ** 2
        return params["mu"].reshape(self.n_classes, -1), cov, params.get("nu", NORMAL)

    def _pack(self, mu: Array, cov: Array, nu: Array) -> Params:
        if self.data.has_channels:
            params = {"mu": mu, "cov": cov}
        else:
            params = {"mu": mu[:, 0], "sigma": np.sqrt(cov[:, 0, 0])}
        return params | {"nu": nu} if self.student else params

    def tabulate(self, params: Params, base: Array, table: Array) -> float:
        """Use the marginal of the channels that each site has."""
        mu, cov, nu = self._unpack(params)
        shift = self._complete.tabulate(mu, cov, nu, base, table).sum()
        for channels, slots, part in self._partial:
            logs = part.layout.zeros(self.n_classes, dtype=float)
            no_field = np.zeros((self.n_classes, LANES), base.dtype)
            shift += part.tabulate(mu[:, channels], _block(cov, channels), nu, no_field, logs).sum()
            shift += add_at_slots(logs[:, : slots.size], slots, table)
        return float(shift)

    def update(self, state: Array, params: Params | None, fixed: Params) -> Params:
        """Do one EM step, in which missing channels and Student's weights are latent too."""
        if params is None:
            return self._first_estimate(state)
        mu, cov, nu = self._unpack(params)
        parts = [(mu.shape[1], self._complete.moments(state, mu, cov, nu))]
        for channels, slots, part in self._partial:
            parts.append(
                (channels.size, self._completed(state, mu, cov, nu, channels, slots, part))
            )
        total = Moments._make(map(sum, zip(*(moments for _, moments in parts), strict=True)))
        used = total.size > EMPTY_CLASS
        step = (
            total.first / total.weight.clip(1e-300)[:, None] * (used[:, None] & ("mu" not in fixed))
        )
        scatter = total.second - step[:, :, None] * total.first[:, None, :]
        if self.covariance == "tied":
            cov = np.broadcast_to(scatter.sum(axis=0) / total.size.sum(), cov.shape)
        else:
            cov = np.where(
                used[:, None, None], scatter / total.size.clip(1e-300)[:, None, None], cov
            )
        nu = _next_nu(nu, parts) if self.student else nu
        return self._pack(mu + step, self._floored(cov), nu) | fixed

    def _first_estimate(self, state: Array) -> Params:
        """Start wide at the centre of the data; repeating recovers float32's precision."""
        low, high = bulk_range(self.data.values)
        mu = np.tile((low + high).T / 2, (self.n_classes, 1))
        cov = np.tile(np.diag(((high - low)[:, 0] / 4) ** 2), (self.n_classes, 1, 1))
        params = self._pack(mu, self._floored(cov), np.full(self.n_classes, 5.0))
        held = {"nu": params["nu"]} if self.student else {}
        for _ in range(6 if self.student or self._partial else 2):
            params = self.update(state, params, held)
        return params

    def _completed(
        self,
        state: Array,
        mu: Array,
        cov: Array,
        nu: Array,
        channels: Array,
        slots: Array,
        part: Part,
    ) -> Moments:
        """Add the expected moments of the missing channels, by regression on the others."""
        weights = part.layout.scatter(self.weights_at(state, slots), np.float32)
        seen = part.moments(weights, mu[:, channels], _block(cov, channels), nu)
        slopes = np.linalg.solve(_block(cov, channels), cov[:, channels])
        unexplained = cov - slopes.mT @ cov[:, channels]
        second = slopes.mT @ seen.second @ slopes + seen.size[:, None, None] * unexplained
        return seen._replace(first=(seen.first[:, None] @ slopes)[:, 0], second=second)

    def _floored(self, cov: Array) -> Array:
        if self._complete.diagonal:
            return np.maximum(cov, self._floor) * np.eye(len(self._floor))
        values, vectors = np.linalg.eigh(cov / self._floor)
        # The second bound keeps the matrix positive definite after rounding.
        values = np.maximum(values, np.maximum(1, 1e-13 * values[:, -1:]))
        floored = (vectors * values[:, None]) @ vectors.mT * self._floor
        return (floored + floored.mT) / 2

    def at_floor(self, params: Params) -> Array:
        """Test the narrowest direction of each class."""
        return np.linalg.eigvalsh(self._unpack(params)[1] / self._floor)[:, 0] < 1.01

    def standardise(self, params: Params, reference: Params) -> Array:
        """Measure in units of each class's own spread."""
        mu, cov, nu = self._unpack(params)
        centre, unit, _ = self._unpack(reference)
        sd = np.sqrt(unit.diagonal(axis1=1, axis2=2))
        spread = cov / (2 * sd[:, :, None] * sd[:, None, :])
        columns = [(mu - centre) / sd, spread.reshape(self.n_classes, -1)]
        return np.hstack([*columns, 0.5 / nu[:, None]] if self.student else columns)

    def n_parameters(self, params: Params, fixed: Collection[str]) -> int:
        """Count each symmetric or shared entry once."""
        n, k = len(self.data.values), self.n_classes
        spread = {"diagonal": k * n, "full": k * n * (n + 1) // 2, "tied": n * (n + 1) // 2}
        counts = {"mu": k * n, self.spread: spread[self.covariance]}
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


def _block(cov: Array, channels: Array) -> Array:
    return cov[:, channels[:, None], channels]


def _next_nu(nu: Array, parts: list[tuple[int, Moments]]) -> Array:
    """Take a bounded Newton step in 1/ν. The EM step for ν crawls when the tails are light."""
    from scipy.special import digamma, polygamma

    slope, curve = np.zeros_like(nu), np.zeros_like(nu)
    for n, m in parts:
        both = nu + n
        slope += m.size * (digamma(both / 2) - digamma(nu / 2) + 1) - m.log_kernel - m.weight
        curve += m.size * ((polygamma(1, both / 2) - polygamma(1, nu / 2)) / 2 + 1 / nu)
        curve += (m.weight_squares - 2 * m.weight) / both
    information = np.maximum(-(curve * nu**4 + 2 * slope * nu**3), 1e-6)
    step = (-slope * nu**2 / information).clip(-0.2 / nu, 0.2 / nu)
    return (1 / (1 / nu + step)).clip(*NU_RANGE)
