"""Tables and moments of normal and Student-t likelihoods.

Data have shape (channels, slots), with 0 where ``present`` is 0. The table kernel adds ``base``,
which is a field or another table and may be ``table`` itself, and records each block's sum of the
shifts that it takes out.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float32, float64

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, Layout, unconnected
from pymc_potts.jit import inlined, kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.lane_math import log, maximum
from pymc_potts.kernels.neighbours import first_slot, groups_of, membership
from pymc_potts.kernels.simd import Lanes, as_bits, cast, lane_sum, load, store, where
from pymc_potts.kernels.tables import flat_table, read, store_shifted

_HUGE = 1e30  # keeps a squared distance within float32
# The columns of a row of sums; the first and second moments follow from _FIRST on.
_SIZE, _WEIGHT, _WEIGHT_SQUARES, _LOG_KERNEL, _FIRST = range(5)


class Shapes(NamedTuple):
    """Each class's distribution."""

    mu: Array  # (K, C)
    cov: Array  # (K, C, C)
    nu: Array = np.empty(0)  # empty for a normal

    def of(self, channels: Array) -> "Shapes":
        """Take the marginal of some channels."""
        return Shapes(self.mu[:, channels], self.cov[:, channels[:, None], channels], self.nu)


class Moments[T](NamedTuple):
    """Sums by class about its mean μ, with memberships w. u is w times Student's weight."""

    size: T  # Σw
    weight: T  # Σu
    weight_squares: T  # Σu²/w
    log_kernel: T  # Σw log(1 + d²/ν)
    first: T  # Σu (y − μ)
    second: T  # Σu (y − μ)(y − μ)ᵀ; only its diagonal means anything with diagonal covariances
    centre: T  # μ


class CompleteSites:
    """The sites that have every channel of some (C, n) values, arranged for the kernels.

    Without a graph, the sites are a list of their own.
    """

    def __init__(self, graph: Graph | None, values: Array, diagonal: bool) -> None:
        self.layout = layout = unconnected(values.shape[1]) if graph is None else graph.layout
        n = len(values)
        self.diagonal = diagonal or n == 1
        complete = ~np.isnan(values).any(axis=0)
        self.present = layout.scatter(complete, np.uint8)
        self.present &= layout.active
        self.values = layout.scatter(
            values if complete.all() else np.where(complete, values, 0), float
        )
        rows, columns = np.diag_indices(n) if self.diagonal else np.tril_indices(n)
        self._n_sums = _FIRST + n + rows.size
        self._second = np.full((n, n), self._n_sums)  # a spare column of zeros
        self._second[rows, columns] = self._second[columns, rows] = np.arange(
            _FIRST + n, self._n_sums
        )

    def _model(self, shapes: Shapes) -> tuple[object, ...]:
        return *map(np.ascontiguousarray, shapes), self.diagonal

    def tabulate(self, shapes: Shapes, base: Array, table: Array) -> float:
        """Fill a table with ``base`` plus the log-likelihood, and give the shift taken out."""
        shifts = np.empty(self.layout.n_blocks)
        data = self.values, self.present
        over_blocks(_table, self.layout, *data, *self._model(shapes), base, table, shifts)
        return math.fsum(shifts.tolist())

    def log_likelihoods(self, shapes: Shapes) -> tuple[Array, float]:
        """Give (K, n) log-likelihoods in the sites' own order, and the shift taken out."""
        logs = self.layout.zeros(len(shapes.mu), dtype=float)
        shift = self.tabulate(shapes, flat_table(len(logs)), logs)
        return self.layout.gather(logs), shift

    def moments(self, state: Array, shapes: Shapes) -> Moments[Array]:
        """Sum the moments of a state of the graph."""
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

    def weighted_moments(self, weights: Array, shapes: Shapes) -> Moments[Array]:
        """Sum the moments of (K, n) memberships in the sites' own order."""
        return self.moments(self.layout.scatter(weights, np.float32), shapes)


@kernel
def whiteners(cov: Array) -> Array:
    """Invert each class's Cholesky factor, row by row. It is NaN unless positive definite."""
    result = np.zeros(cov.shape)
    factor = np.empty(cov.shape[1])
    for k in range(len(cov)):
        for row in range(cov.shape[1]):
            left = cov[k, row, row]
            for column in range(row):
                factor[column] = 0.0
                for inner in range(column + 1):
                    factor[column] += result[k, column, inner] * cov[k, row, inner]
                left -= factor[column] ** 2
            result[k, row, row] = scale = 1 / np.sqrt(left)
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
    by_scatter, by_cov, product = np.zeros(cov.shape), np.zeros(cov.shape), np.empty((n, n))
    for k in range(len(cov)):
        product.fill(0)
        for i, m in np.ndindex(n, n):
            _add_row(by_scatter[k, i], -whitener[k, m, i] / 2, whitener[k, m])
        for i, m in np.ndindex(n, n):
            _add_row(product[i], by_scatter[k, i, m], scatter[k, m])
        for i, m in np.ndindex(n, n):
            _add_row(by_cov[k, i], 2 * product[i, m] + sizes[k] * (i == m), by_scatter[k, m])
        for i in range(n):
            total += sizes[k] * math.log(whitener[k, i, i]) + product[i, i]
    return total, by_scatter, by_cov


@inlined
def _log_constant(whitener: Array, nu: Array, k: int) -> float:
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
def _log1p_ratio(distance: Lanes, nu: float) -> Lanes:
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
    whitener, constants = whiteners(cov), np.empty(len(mu))
    for k in range(len(mu)):
        constants[k] = _log_constant(whitener, nu, k)
    logs = np.empty((len(mu), LANES))
    residuals = np.empty((len(y), LANES))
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
                    distance = cast(_log1p_ratio(distance, nu[k]), float64) * (nu[k] + len(y))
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
    """Sum moments of r = y − mu by class. Standardised residuals keep float32 accurate.

    The second moments come by lower-triangular rows, or as just the diagonal.
    """
    n_channels, whitener = len(y), whiteners(cov)
    scale, units = np.empty(n_channels), np.ones(sums.shape[2])
    raw = np.empty((n_channels, LANES))
    residuals = np.empty((n_channels, LANES), np.float32)
    totals = np.empty((sums.shape[2], LANES), np.float32)
    for block in range(first, last):
        for k in range(len(mu)):
            _find_units(cov, k, diagonal, scale, units)
            totals.fill(0)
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
                    _add(totals, _LOG_KERNEL, weight * _log1p_ratio(distance, nu[k]))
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
                sums[block, k, entry] = units[entry] * lane_sum(
                    cast(load(totals, (entry, 0)), float64)
                )


@inlined
def _find_units(cov: Array, k: int, diagonal: bool, scale: Array, units: Array) -> None:
    """Give the factors that standardise each channel, and that undo it in each sum."""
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
