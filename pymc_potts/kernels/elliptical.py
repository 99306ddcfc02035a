"""Tables and moments of normal and Student-t likelihoods.

Data have shape (channels, slots), with 0 where ``present`` is 0. The table kernel adds ``base``,
which is a field or another table and may be ``table`` itself, and records each block's sum of the
shifts that it takes out.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float32, float64

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, Layout, unconnected
from pymc_potts.jit import empty, inlined, kernel, zeros
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.lane_math import log, maximum
from pymc_potts.kernels.neighbours import first_slot, groups_of, membership
from pymc_potts.kernels.simd import Lanes, as_bits, cast, clear, lane_sum, load, store, where
from pymc_potts.kernels.tables import flat_table, read, store_shifted

_HUGE = 1e30  # keeps a squared distance within float32
# These index a class's row of sums. The first moments start at _FIRST, and the second follow.
_SIZE, _WEIGHT, _WEIGHT_SQUARES, _LOG_KERNEL, _FIRST = range(5)


class ClassDistributions(NamedTuple):
    """The location, covariance (or scale matrix) and degrees of freedom of each class."""

    mu: Array  # (K, C)
    cov: Array  # (K, C, C)
    nu: Array = np.empty(0)  # empty for a normal

    def of(self, channels: Array) -> "ClassDistributions":
        """Take the marginal of some channels."""
        return ClassDistributions(
            self.mu[:, channels], self.cov[:, channels[:, None], channels], self.nu
        )


class Moments[T](NamedTuple):
    """Sums over the sites for each class, about its mean μ.

    w is a site's membership of the class, and d its Mahalanobis distance. For Student's t with C
    channels, u = w (ν + C) / (ν + d²). For a normal, u = w.
    """

    size: T  # Σw
    weight: T  # Σu
    weight_squares: T  # Σu²/w
    log_kernel: T  # Σw log(1 + d²/ν)
    first: T  # Σu (y − μ)
    second: T  # Σu (y − μ)(y − μ)ᵀ; only its diagonal means anything with diagonal covariances
    centre: T  # μ


class CompleteSites:
    """The sites at which no channel of (C, n) values is missing, arranged for the kernels.

    Without a graph, the values are treated as a plain list of sites.
    """

    def __init__(self, graph: Graph | None, values: Array, diagonal: bool) -> None:
        self.layout = layout = unconnected(values.shape[1]) if graph is None else graph.layout
        n_channels = len(values)
        self.diagonal = diagonal or n_channels == 1
        complete = ~np.isnan(values).any(axis=0)
        self.present = layout.scatter(complete, np.uint8)
        self.present &= layout.active
        self.values = layout.scatter(
            values if complete.all() else np.where(complete, values, 0), float
        )
        list_entries = np.diag_indices if self.diagonal else np.tril_indices
        rows, columns = list_entries(n_channels)
        self._n_sums = _FIRST + n_channels + rows.size
        # This maps each entry of the matrix of second moments to its column of sums. Entries that
        # are not computed map to a spare last column of zeros.
        self._second = np.full((n_channels, n_channels), self._n_sums)
        sum_columns = np.arange(_FIRST + n_channels, self._n_sums)
        self._second[rows, columns] = self._second[columns, rows] = sum_columns

    def _model(self, shapes: ClassDistributions) -> tuple[object, ...]:
        return *map(np.ascontiguousarray, shapes), self.diagonal

    def tabulate(self, shapes: ClassDistributions, base: Array, table: Array) -> float:
        """Fill a table with ``base`` plus the log-likelihood, and give the shift taken out."""
        shifts = np.empty(self.layout.n_blocks)
        data = self.values, self.present
        over_blocks(_table, self.layout, *data, *self._model(shapes), base, table, shifts)
        return math.fsum(shifts.tolist())

    def log_likelihoods(self, shapes: ClassDistributions) -> tuple[Array, float]:
        """Give (K, n) log-likelihoods in site order, and the shift taken out."""
        logs = self.layout.zeros(len(shapes.mu), dtype=float)
        shift = self.tabulate(shapes, flat_table(len(logs)), logs)
        return self.layout.gather(logs), shift

    def moments(self, state: Array, shapes: ClassDistributions) -> Moments[Array]:
        """Sum the moments, given labels or class probabilities in slot order."""
        blocks = np.zeros((self.layout.n_blocks, len(shapes.mu), self._n_sums + 1))
        over_blocks(
            _moments, self.layout, self.values, self.present, state, *self._model(shapes), blocks
        )
        sums = np.add.reduce(blocks)
        return Moments(
            size=sums[:, _SIZE],
            weight=sums[:, _WEIGHT if shapes.nu.size else _SIZE],
            weight_squares=sums[:, _WEIGHT_SQUARES],
            log_kernel=sums[:, _LOG_KERNEL],
            first=sums[:, _FIRST : _FIRST + len(self.values)],
            second=sums.take(self._second, axis=1),
            centre=shapes.mu,
        )

    def weighted_moments(self, weights: Array, shapes: ClassDistributions) -> Moments[Array]:
        """Sum the moments, given (K, n) memberships in site order."""
        return self.moments(self.layout.scatter(weights, np.float32), shapes)


@kernel
def whiteners(cov: Array) -> Array:
    """Invert the Cholesky factor of each covariance. One not positive definite gives NaN."""
    result = zeros(cov.shape)
    factor = empty(cov.shape[1])
    for k in range(len(cov)):
        for row in range(cov.shape[1]):
            residual_variance = cov[k, row, row]
            for column in range(row):
                factor[column] = 0.0
                for inner in range(column + 1):
                    factor[column] += result[k, column, inner] * cov[k, row, inner]
                residual_variance -= factor[column] ** 2
            result[k, row, row] = scale = 1 / np.sqrt(residual_variance)
            for column in range(row):
                for inner in range(column, row):
                    result[k, row, column] -= scale * factor[inner] * result[k, inner, column]
    return result


@inlined
def _add_row(total: Array, factor: float, row: Array) -> None:
    for column in range(row.size):
        total[column] += factor * row[column]


@kernel
def normal_log_density(sizes: Array, scatter: Array, cov: Array) -> tuple[float, Array, Array]:
    """Give −½ Σ (n log|cov| + tr(cov⁻¹ scatter)) over classes, and its gradient in each matrix."""
    whitener, n, total = whiteners(cov), cov.shape[1], 0.0
    scatter_gradient, cov_gradient = zeros(cov.shape), zeros(cov.shape)
    product = empty((n, n))
    for k in range(len(cov)):
        clear(product)
        for i, m in np.ndindex(n, n):
            _add_row(scatter_gradient[k, i], -whitener[k, m, i] / 2, whitener[k, m])
        for i, m in np.ndindex(n, n):
            _add_row(product[i], scatter_gradient[k, i, m], scatter[k, m])
        for i, m in np.ndindex(n, n):
            factor = 2 * product[i, m] + (sizes[k] if i == m else 0.0)
            _add_row(cov_gradient[k, i], factor, scatter_gradient[k, m])
        for i in range(n):
            total += sizes[k] * math.log(whitener[k, i, i]) + product[i, i]
    return total, scatter_gradient, cov_gradient


@inlined
def _log_constant(whitener: Array, nu: Array, k: int) -> float:
    """Give the log of the normalising constant of class k's density."""
    n = whitener.shape[1]
    total = -n / 2 * math.log(2 * math.pi)
    if nu.size:
        total += math.lgamma((nu[k] + n) / 2) - math.lgamma(nu[k] / 2) - n / 2 * math.log(nu[k] / 2)
    for channel in range(n):
        total += math.log(whitener[k, channel, channel])
    return total


@inlined
def squared_distance(whitener: Array, k: int, residuals: Array, diagonal: bool) -> Lanes:
    """Sum the squares of ``whitener[k] @ residuals``, for a lower-triangular whitener."""
    total = cast(0, float64)
    for row in range(len(residuals)):
        white = cast(0, float64)
        for column in range(row if diagonal else 0, row + 1):
            white += load(residuals, (column, 0)) * whitener[k, row, column]
        total += white * white
    return total


@inlined
def log1p_ratio(distance: Lanes, nu: float | Lanes) -> Lanes:
    """Compute log(1 + d² / ν) from the squared distance, in float32."""
    return log(cast(where(distance > _HUGE, _HUGE, distance) * (1 / nu) + 1, float32))


@kernel
def _table(
    layout: Layout,
    first: int,
    last: int,
    y: Array,
    present: Array,
    mu: Array,
    cov: Array,
    nu: Array,
    diagonal: bool,
    base: Array,
    table: Array,
    shifts: Array,
) -> None:
    """Tabulate a normal likelihood, or Student's t if ``nu`` has entries."""
    whitener, constants = whiteners(cov), empty(len(mu))
    for k in range(len(mu)):
        constants[k] = _log_constant(whitener, nu, k)
    logs = empty((len(mu), LANES))
    residuals = empty((len(y), LANES))
    for block in range(first, last):
        shift = 0.0
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            observed = cast(load(present, slot), float64)
            top = cast(-np.inf, float64)
            for k in range(len(mu)):
                if len(y) == 1:
                    white = (load(y, (0, slot)) - mu[k, 0]) * whitener[k, 0, 0]
                    distance = white * white
                else:
                    for channel in range(len(y)):
                        store(residuals, (channel, 0), load(y, (channel, slot)) - mu[k, channel])
                    distance = squared_distance(whitener, k, residuals, diagonal)
                if nu.size:
                    distance = cast(log1p_ratio(distance, nu[k]), float64) * (nu[k] + len(y))
                value = (constants[k] - 0.5 * distance) * observed
                value += cast(read(base, k, slot), float64)
                store(logs, (k, 0), value)
                top = maximum(value, top)
            shift += lane_sum(store_shifted(layout, logs, top, table, slot))
        shifts[block] = shift


@kernel
def _moments(
    layout: Layout,
    first: int,
    last: int,
    y: Array,
    present: Array,
    state: Array,
    mu: Array,
    cov: Array,
    nu: Array,
    diagonal: bool,
    sums: Array,
) -> None:
    """Sum the moments of y − mu by class.

    The residuals are standardised first, so that float32 sums stay accurate. The second moments are
    stored as the rows of the lower triangle, or as just the diagonal.
    """
    n_channels, whitener = len(y), whiteners(cov)
    scale, units = empty(n_channels), empty(sums.shape[2])
    raw = empty((n_channels, LANES))
    residuals = empty((n_channels, LANES), np.float32)
    totals = empty((sums.shape[2], LANES), np.float32)
    for block in range(first, last):
        for k in range(len(mu)):
            _find_units(cov, k, diagonal, scale, units)
            clear(totals)
            for group in groups_of(layout, block):
                slot = first_slot(layout, group)
                weight = where(load(present, slot) > 0, membership(state, k, slot), 0)
                if n_channels > 1 and not as_bits(weight > 0):
                    continue
                _add(totals, _SIZE, weight)
                if nu.size:
                    for channel in range(n_channels):
                        store(raw, (channel, 0), load(y, (channel, slot)) - mu[k, channel])
                    distance = squared_distance(whitener, k, raw, diagonal)
                    _add(totals, _LOG_KERNEL, weight * log1p_ratio(distance, nu[k]))
                    robust = cast((nu[k] + n_channels) / (distance + nu[k]), float32)
                    weight = weight * robust
                    _add(totals, _WEIGHT, weight)
                    _add(totals, _WEIGHT_SQUARES, weight * robust)
                entry = _FIRST + n_channels
                for row in range(n_channels):
                    residual = cast((load(y, (row, slot)) - mu[k, row]) * scale[row], float32)
                    residual = where(weight > 0, residual, 0)
                    weighted = weight * residual
                    _add(totals, _FIRST + row, weighted)
                    if not diagonal:
                        store(residuals, (row, 0), residual)
                        for column in range(row):
                            _add(totals, entry + column, weighted * load(residuals, (column, 0)))
                        entry += row
                    _add(totals, entry, weighted * residual)
                    entry += 1
            for entry in range(len(totals)):
                total = lane_sum(cast(load(totals, (entry, 0)), float64))
                sums[block, k, entry] = units[entry] * total


@inlined
def _find_units(cov: Array, k: int, diagonal: bool, scale: Array, units: Array) -> None:
    """Fill ``scale`` with 1 / sd by channel, and ``units`` with what undoes it in each sum."""
    for entry in range(_FIRST):
        units[entry] = 1
    entry = _FIRST + scale.size
    for row in range(scale.size):
        units[_FIRST + row] = math.sqrt(cov[k, row, row])
        scale[row] = 1 / units[_FIRST + row]
        for column in range(row if diagonal else 0, row + 1):
            units[entry] = units[_FIRST + row] * units[_FIRST + column]
            entry += 1


@inlined
def _add(totals: Array, row: int, value: Lanes) -> None:
    store(totals, (row, 0), load(totals, (row, 0)) + value)
