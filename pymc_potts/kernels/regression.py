"""Tables and class sums for normal or Student-t noise about a mean linear in known columns."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import float32, float64

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, VOID, Layout
from pymc_potts.jit import empty, inlined, kernel
from pymc_potts.kernels.blocks import bind_over_blocks, over_blocks
from pymc_potts.kernels.calls import Call, in_order
from pymc_potts.kernels.cycle.vectors import add_up_blocks
from pymc_potts.kernels.elliptical import log1p_ratio
from pymc_potts.kernels.lane_math import exp, maximum
from pymc_potts.kernels.neighbours import first_slot, groups_of, is_site
from pymc_potts.kernels.simd import Lanes, as_bits, cast, clear, lane_sum, load, store, where
from pymc_potts.kernels.tables import read, store_shifted

# These index a class's row of scores: its size, Σ u d² and Σ log(1 + d²/ν), in the notation of
# ``elliptical.Moments``. The log-likelihood's slope in each weight, and then in each of the gain's
# coefficients, follows.
SIZE, SQUARES, LOG_KERNEL, SLOPES = range(4)
_LARGEST_EXPONENT = 80.0  # keeps a gain within float32
_FARTHEST = 1e15  # keeps the square of a standardised residual within float32


class Gain(NamedTuple):
    """A factor at each site, whose log is a weighted sum of (Q, n_sites) known columns.

    It is computed in float32, since reading the columns takes most of the time.
    """

    columns: Array
    scales_mean: bool = False
    scales_data: bool = False


class Coefficients[T](NamedTuple):
    """The parameters of a regression in each class."""

    weights: T  # (K, P)
    sigma: T  # (K,)
    nu: T  # (K,), or empty for a normal
    gain: T  # (Q,)


class _Design(NamedTuple):
    """What is known, in slot order."""

    columns: Array
    n_by_class: int
    spans: Array  # Parameters by image make most of the columns 0 in any one group of lanes.
    gain: Gain


class RegressionColumns:
    """P known columns, of shape (P, n_sites), whose weighted sum is each site's residual.

    The first column is 1 at the sites that have data, and has the weight 0. The last holds the
    data, and has the weight −1. The first ``n_by_class`` columns have weights that differ by class,
    and the others have the same weight in every class.
    """

    def __init__(
        self, graph: Graph, values: Array, n_by_class: int, gain: Gain | None = None
    ) -> None:
        self._layout = layout = graph.layout
        columns = layout.scatter(values, float)
        if gain is None:
            gain = Gain(np.empty((0, columns.shape[1]), np.float32))
        else:
            gain = gain._replace(columns=layout.scatter(gain.columns, np.float32))
        self._design = _Design(
            columns, n_by_class, _nonzero_spans(layout, columns[:n_by_class]), gain
        )
        self.n_scores = SLOPES + len(columns) + len(gain.columns)

    @cached_property
    def _rows(self) -> Array:
        return np.ascontiguousarray(self._design.columns.T)

    def tabulate(self, coefficients: Coefficients[Array], base: Array, table: Array) -> None:
        """Fill a table with ``base`` plus the log-likelihood."""
        over_blocks(_table, self._layout, self._design, coefficients, base, table)

    def bind_table(self, coefficients: Coefficients[Array], base: Array, table: Array) -> Call:
        """Bind :meth:`tabulate`."""
        return bind_over_blocks(_table, self._layout, self._design, coefficients, base, table)

    def scores(self, coefficients: Coefficients[Array], labels: Array) -> Array:
        """Give each class's row of scores. Slopes that all classes share are in the first row."""
        blocks = self._blank_scores(coefficients)
        over_blocks(_scores, self._layout, self._design, coefficients, labels, blocks)
        return blocks.sum(axis=0)

    def bind_scores(self, coefficients: Coefficients[Array], labels: Array, result: Array) -> Call:
        """Bind :meth:`scores`."""
        blocks = self._blank_scores(coefficients)
        return in_order(
            bind_over_blocks(_scores, self._layout, self._design, coefficients, labels, blocks),
            add_up_blocks(result.ravel(), blocks.reshape(len(blocks), -1), np.arange(result.size)),
        )

    def _blank_scores(self, coefficients: Coefficients[Array]) -> Array:
        return np.zeros((self._layout.n_blocks, len(coefficients.sigma), self.n_scores))

    def unsummed(self) -> Array:
        """Give the labels with which :meth:`update_products` starts: no site is in any class."""
        return np.full(self._layout.active.size, VOID, np.uint8)

    def update_products(self, labels: Array, summed: Array, products: Array) -> None:
        """Update each class's sums of products of the columns, of shape (K, rows, P), in place.

        ``summed`` holds the labels for which ``products`` was computed, and is updated too. Only
        the sites whose label has changed are visited.
        """
        _update_products(self._layout, self._rows, labels, summed, products)


def _nonzero_spans(layout: Layout, columns: Array) -> Array:
    """Give the range of the columns after the first that are not 0 in each group of lanes."""
    slots = layout.groups[:, None] + np.arange(LANES)
    spans = np.tile([len(columns), 0], (len(slots), 1))
    for number, column in enumerate(columns[1:], 1):
        is_used = column[slots].any(axis=1)
        spans[is_used, 0], spans[is_used, 1] = spans[is_used, 0].clip(max=number), number + 1
    return spans


@inlined
def _gain_factors(gain: Gain, coefficients: Array, slot: int) -> tuple[Lanes, Lanes]:
    """Give the factors of the mean and of the data."""
    log_gain, one = cast(0, float32), cast(1, float32)
    if not coefficients.size:
        return one, one
    for column in range(coefficients.size):
        log_gain += load(gain.columns, (column, slot)) * coefficients[column]
    factor = exp(_within(log_gain, _LARGEST_EXPONENT))
    return factor if gain.scales_mean else one, factor if gain.scales_data else one


@inlined
def _within(value: Lanes, limit: float) -> Lanes:
    return maximum(where(value > limit, limit, value), -limit)


@inlined
def _residual(
    design: _Design, slot: int, span: range, weights: Array, k: int, shared: Lanes, factor: Lanes
) -> Lanes:
    """Give class k's mean less the data, given the part of that which all classes share."""
    total = cast(0, float64)
    for column in span:
        total += load(design.columns, (column, slot)) * weights[k, column]
    return shared + (total * cast(factor, float64) if design.gain.scales_mean else total)


@inlined
def _shared_residual(
    design: _Design, slot: int, weights: Array, mean_factor: Lanes, data_factor: Lanes
) -> Lanes:
    data_column = len(design.columns) - 1
    data = load(design.columns, (data_column, slot))
    if design.gain.scales_data:
        data = data * cast(data_factor, float64)
    span = range(design.n_by_class, data_column)
    return _residual(design, slot, span, weights, 0, 0 - data, mean_factor)


@kernel
def _table(
    layout: Layout,
    first: int,
    last: int,
    design: _Design,
    coefficients: Coefficients[Array],
    base: Array,
    table: Array,
) -> None:
    columns, _, spans, gain = design
    weights, sigma, nu, gain_coefficients = coefficients
    logs, constants = empty((len(table), LANES)), empty(len(table))
    for k in range(len(table)):
        constants[k] = -math.log(sigma[k])
        if nu.size:
            constants[k] += math.lgamma((nu[k] + 1) / 2) - math.lgamma(nu[k] / 2)
            constants[k] -= math.log(nu[k]) / 2
    for block in range(first, last):
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            mean_factor, data_factor = _gain_factors(gain, gain_coefficients, slot)
            shared = _shared_residual(design, slot, weights, mean_factor, data_factor)
            span = range(spans[group, 0], spans[group, 1])
            top = cast(-np.inf, float64)
            for k in range(len(table)):
                residual = _residual(design, slot, span, weights, k, shared, mean_factor)
                white = residual * (1 / sigma[k])
                if nu.size:  # These logarithms are small, so float32 serves.
                    rounded = cast(white, float32)
                    tail = log1p_ratio(rounded * rounded, nu[k]) * ((nu[k] + 1) / 2)
                    value = cast(cast(read(base, k, slot), float32) - tail, float64)
                else:
                    value = cast(read(base, k, slot), float64) - 0.5 * white * white
                value += load(columns, (0, slot)) * constants[k]
                store(logs, (k, 0), value)
                top = maximum(value, top)
            store_shifted(layout, logs, top, table, slot)


@inlined
def _add(totals: Array, k: int, entry: int, value: Lanes) -> None:
    store(totals, (k, entry, 0), load(totals, (k, entry, 0)) + value)


@kernel
def _scores(
    layout: Layout,
    first: int,
    last: int,
    design: _Design,
    coefficients: Coefficients[Array],
    labels: Array,
    sums: Array,
) -> None:
    """Take each site under its own class, and add up what the density and its gradient need."""
    columns, n_by_class, spans, gain = design
    weights, sigma, nu, gain_coefficients = coefficients
    totals, data_column = empty((len(sigma), sums.shape[2], LANES), np.float32), len(columns) - 1
    zero = cast(0, float32)
    for block in range(first, last):
        clear(totals)
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            classes = _classes_with_data(layout, columns, labels, slot)
            mean_factor, data_factor = _gain_factors(gain, gain_coefficients, slot)
            shared = _shared_residual(design, slot, weights, mean_factor, data_factor)
            span = range(spans[group, 0], spans[group, 1])
            white, inverse_sigma, site_nu = zero, zero, cast(1, float32)
            for k in range(len(sigma)):
                residual = _residual(design, slot, span, weights, k, shared, mean_factor)
                white = where(classes == k, cast(residual * (1 / sigma[k]), float32), white)
                inverse_sigma = where(classes == k, 1 / sigma[k], inverse_sigma)
                if nu.size:
                    site_nu = where(classes == k, nu[k], site_nu)
            weighted, log_kernel = white, zero
            if nu.size:
                white = _within(white, _FARTHEST)
                weighted = white * (site_nu + 1) / (site_nu + white * white)
                log_kernel = log1p_ratio(white * white, site_nu)
            slope = zero - weighted * inverse_sigma  # of the log-likelihood in the residual
            squares, linear_slope = weighted * white, slope * mean_factor
            for k in range(len(sigma)):
                _add(totals, k, SIZE, where(classes == k, 1, zero))
                _add(totals, k, SQUARES, where(classes == k, squares, 0))
                _add(totals, k, LOG_KERNEL, where(classes == k, log_kernel, 0))
                class_slope = where(classes == k, linear_slope, 0)
                _add_slopes(totals, k, SLOPES, class_slope, columns, slot, span)
            shared_columns = range(n_by_class, data_column)
            _add_slopes(totals, 0, SLOPES, linear_slope, columns, slot, shared_columns)
            if gain_coefficients.size:
                # The gain multiplies the whole residual, or just its data, or just its mean.
                data_slope = slope * cast(load(columns, (data_column, slot)), float32) * data_factor
                gain_slope = zero - squares if gain.scales_mean else zero - data_slope
                gain_slope += zero if gain.scales_data else data_slope
                first_entry, terms = SLOPES + len(columns), range(gain_coefficients.size)
                _add_slopes(totals, 0, first_entry, gain_slope, gain.columns, slot, terms)
        for k in range(len(sigma)):
            for entry in range(sums.shape[2]):
                sums[block, k, entry] = lane_sum(cast(load(totals, (k, entry, 0)), float64))


@inlined
def _classes_with_data(layout: Layout, columns: Array, labels: Array, slot: int) -> Lanes:
    """Read the labels as float32, with −1 in the padding and at sites that have no data."""
    has_data = is_site(layout, slot) & (cast(load(columns, (0, slot)), float32) > 0)
    return where(has_data, cast(load(labels, slot), float32), -1)


@inlined
def _add_slopes(
    totals: Array, k: int, first_entry: int, slope: Lanes, columns: Array, slot: int, span: range
) -> None:
    for column in span:
        _add(totals, k, first_entry + column, slope * cast(load(columns, (column, slot)), float32))


@kernel
def _update_products(
    layout: Layout, rows: Array, labels: Array, summed: Array, products: Array
) -> None:
    changed = empty(summed.size + 1, np.uint32)
    for index in range(_list_changes(layout, labels, summed, changed)):
        slot = changed[index]
        old, new = summed[slot], labels[slot]
        summed[slot] = new
        for row in range(products.shape[1]):
            factor = rows[slot, row]
            if factor == 0:  # as it is in the columns of all images but one
                continue
            for column in range(rows.shape[1]):
                products[new, row, column] += factor * rows[slot, column]
            if old != VOID:
                for column in range(rows.shape[1]):
                    products[old, row, column] -= factor * rows[slot, column]


@inlined
def _list_changes(layout: Layout, labels: Array, summed: Array, slots: Array) -> int:
    """List and count the slots whose labels differ. A branch on each would be mispredicted."""
    count = 0
    for group in range(layout.groups.size):
        start = first_slot(layout, group)
        differs = as_bits((load(labels, start) != load(summed, start)) & is_site(layout, start))
        if differs:
            for lane in range(LANES):
                slots[np.uint64(count)] = start + lane
                count += (differs >> lane) & 1
    return count
