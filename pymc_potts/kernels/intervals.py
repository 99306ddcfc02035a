"""Normal and Student-t likelihoods of sites whose values are known only to lie in intervals.

A site's exact channels are conditioned on first. Each interval then truncates a normal, which is
replaced by one with the same moments (Mendell and Elston's approximation). That is exact for one
interval, or for independent channels. Student's t is a normal whose precision is multiplied by a
gamma variable u, and the trapezoid rule in log u sums that out.
"""

import math

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.jit import inlined, kernel, unrolled_kernel
from pymc_potts.kernels.elliptical import ClassDistributions, Moments, whiteners

_LOG_ROOT_2PI = math.log(2 * math.pi) / 2
# A term this many nats below the largest of a sum is dropped, since float32 cannot resolve it.
_NEGLIGIBLE = 16.0
# This many quadrature nodes reach 10^30 deviations. Only invalid parameters would need more.
_MOST_NODES = 2000


class IntervalSites:
    """Some sites of a graph, and the (C, n) limits of their values.

    Equal limits are an exact value, and infinite ones on both sides a missing value. Sites with
    the same limits share one calculation.
    """

    def __init__(self, graph: Graph, sites: Array, low: Array, high: Array) -> None:
        limits = np.vstack([low, high])
        order = np.lexsort(limits)
        is_new = np.append(True, (limits[:, order[1:]] != limits[:, order[:-1]]).any(axis=0))
        self._rows = np.empty(sites.size, np.int32)
        self._rows[order] = is_new.cumsum() - 1
        distinct = order[is_new]
        self._low, self._high = low.T[distinct], high.T[distinct]
        self._slots = graph.layout.slots[sites]

    def add_to_table(self, shapes: ClassDistributions, table: Array) -> float:
        """Add the log-probabilities to a full table, and give the shift taken out."""
        shape = len(self._low), len(shapes.mu)
        rows, classes = np.indices(shape).reshape(2, -1)
        logs, _, _ = integrate(self._low, self._high, shapes, rows, classes)
        return _add_rows(logs.reshape(shape), self._rows, self._slots, table)

    def moments(self, state: Array, shapes: ClassDistributions) -> Moments[Array]:
        """Sum the expected moments of the true values, for a state of the graph."""
        weights = np.zeros((len(self._low), len(shapes.mu)))
        _sum_rows(state, self._rows, self._slots, weights)
        rows, classes = np.nonzero(weights > math.exp(-_NEGLIGIBLE))
        return integrate(self._low, self._high, shapes, rows, classes, weights[rows, classes])[1]

    def scores(self, shapes: ClassDistributions) -> tuple[Array, Array]:
        """Give each site's (C, n) E[u (y − mu)] and its E[u], for a model with one class."""
        rows = np.arange(len(self._low))
        # Moments are summed by class, so each row of limits is given a copy of the class.
        by_row = ClassDistributions(*(parameter.repeat(rows.size, axis=0) for parameter in shapes))
        _, moments, _ = integrate(self._low, self._high, by_row, rows, rows, np.ones(rows.size))
        return moments.first[self._rows].T, moments.weight[self._rows]


def integrate(
    low: Array,
    high: Array,
    shapes: ClassDistributions,
    rows: Array,
    classes: Array,
    weights: Array | None = None,
) -> tuple[Array, Moments[Array], Array]:
    """Give the log-probability of each listed row of (n, C) limits under its listed class.

    With a weight for each pair, also sum the expected moments by class. The last result is the
    classes' precision matrices.
    """
    from scipy.special import digamma

    mu, cov, nu = map(np.ascontiguousarray, shapes)
    (n_classes, n_channels), whitener = mu.shape, whiteners(cov)
    log_roots = np.log(whitener.diagonal(axis1=1, axis2=2)).sum(axis=1)
    logs, sums = np.empty(rows.size), np.zeros((4, n_classes))
    first, second = np.zeros((n_classes, n_channels)), np.zeros((n_classes, n_channels, n_channels))
    pairs = np.stack([rows, classes], axis=1)
    precision = whitener.mT @ whitener
    model = (mu, precision, log_roots, nu)
    pair_weights = np.zeros(rows.size) if weights is None else weights
    _integrate(low, high, *model, pairs, pair_weights, logs, sums, first, second)
    size, weight, weight_squares, log_u = sums
    if nu.size:
        log_kernel = size * (digamma((nu + n_channels) / 2) - np.log(nu / 2)) - log_u
    else:
        log_kernel = np.zeros(n_classes)
    moments = Moments(size, weight, weight_squares, log_kernel, first, second, centre=mu)
    return logs, moments, precision


@inlined
def _mills_ratio(x: float) -> float:
    """Give the standard normal's upper tail over its density, for x ≥ 0."""
    if x < 25:  # erfc underflows soon after, and the series is then good to 1e-7
        return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2 + _LOG_ROOT_2PI)
    return (1 - (1 - 3 / (x * x)) / (x * x)) / x


@inlined
def _truncated(low: float, high: float) -> tuple[float, float, float]:
    """Give a standard normal's log-probability, mean and variance within an interval."""
    sign = -1.0 if low + high < 0 else 1.0  # work in the upper tail, where erfc is accurate
    near, far = (low, high) if sign > 0 else (-high, -low)
    far = min(far, 1e150)  # so that its square is finite
    if near < 0:
        mass = (math.erfc(near / math.sqrt(2)) - math.erfc(far / math.sqrt(2))) / 2
        log_unit, at_near = 0.0, math.exp(-near * near / 2 - _LOG_ROOT_2PI)
        at_far = math.exp(-far * far / 2 - _LOG_ROOT_2PI)
    # The density at the near end may underflow, so the others are computed relative to it.
    else:
        log_unit, at_near = -near * near / 2 - _LOG_ROOT_2PI, 1.0
        at_far = math.exp((near - far) * (near + far) / 2)
        mass = _mills_ratio(near) - at_far * _mills_ratio(far)
    mass = max(mass, 1e-300)
    mean = min(max((at_near - at_far) / mass, near), far)
    variance = 1 + (near * at_near - far * at_far) / mass - mean * mean
    return log_unit + math.log(mass), sign * mean, min(max(variance, 0.0), 1.0)


@inlined
def _invert(matrix: Array, n: int) -> float:
    """Invert the leading n × n block by Gauss-Jordan steps, and give its log-determinant."""
    log_determinant = 0.0
    for p in range(n):
        pivot, matrix[p, p] = matrix[p, p], 1.0
        log_determinant += math.log(pivot)
        for column in range(n):
            matrix[p, column] /= pivot
        for row in range(n):
            if row != p:
                factor, matrix[row, p] = matrix[row, p], 0.0
                for column in range(n):
                    matrix[row, column] -= factor * matrix[p, column]
    return log_determinant


@inlined
def _truncate_each(limits: Array, n: int, mean: Array, cov: Array, gain: Array) -> float:
    """Update a normal's moments by each of n intervals in turn, and give their log-probability."""
    total = 0.0
    for c in range(n):
        if limits[0, c] == -np.inf and limits[1, c] == np.inf:
            continue
        sd = math.sqrt(cov[c, c])
        log_mass, shift, variance = _truncated(
            (limits[0, c] - mean[c]) / sd, (limits[1, c] - mean[c]) / sd
        )
        total += log_mass
        for row in range(n):
            gain[row] = cov[row, c] / sd
        for row in range(n):
            mean[row] += gain[row] * shift
            for column in range(n):
                cov[row, column] -= gain[row] * gain[column] * (1 - variance)
    return total


@kernel
def _integrate(
    low: Array,
    high: Array,
    mu: Array,
    precision: Array,
    log_roots: Array,
    nu: Array,
    pairs: Array,
    weights: Array,
    logs: Array,
    sums: Array,
    first: Array,
    second: Array,
) -> None:
    """Integrate the density of each (row, class) pair over the row's intervals.

    The log-probabilities go into ``logs``. For a pair with a weight, the expected moments are added
    to ``first``, ``second`` and ``sums``, whose rows are Σw, Σw E[u], Σw E[u]² and Σw E[log u].
    """
    n_channels = low.shape[1]
    inexact, limits = np.empty(n_channels, np.int64), np.empty((2, n_channels))
    residual, pull, gain = np.empty(n_channels), np.empty(n_channels), np.empty(n_channels)
    # These are the mean and covariance of the inexact channels, given the exact ones.
    centre, spread = np.empty(n_channels), np.empty((n_channels, n_channels))
    # These are their mean and covariance given their intervals too.
    mean, cov = np.empty(n_channels), np.empty((n_channels, n_channels))
    mean_sum, square_sum = np.empty(n_channels), np.empty((n_channels, n_channels))
    for entry in range(len(pairs)):
        # Separate the exact channels from the inexact ones, and condition on the exact ones.
        row, k, n_inexact = pairs[entry, 0], pairs[entry, 1], 0
        for c in range(n_channels):
            residual[c] = low[row, c] - mu[k, c]
            if low[row, c] < high[row, c]:
                inexact[n_inexact] = c
                limits[0, n_inexact], limits[1, n_inexact] = residual[c], high[row, c] - mu[k, c]
                residual[c] = 0.0
                n_inexact += 1
        distance = 0.0
        for c in range(n_channels):
            total = 0.0
            for other in range(n_channels):
                total += precision[k, c, other] * residual[other]
            pull[c] = total
            distance += total * residual[c]
        for a in range(n_inexact):
            for b in range(n_inexact):
                spread[a, b] = precision[k, inexact[a], inexact[b]]
        n_exact = n_channels - n_inexact
        log_exact = log_roots[k] - _invert(spread, n_inexact) / 2 - n_exact * _LOG_ROOT_2PI
        for a in range(n_inexact):
            centre[a] = 0.0
            for b in range(n_inexact):
                centre[a] -= spread[a, b] * pull[inexact[b]]
            distance += centre[a] * pull[inexact[a]]
        distance = max(distance, 0.0)

        # Given the exact channels, u is gamma with this shape and mean. A normal has one node.
        shape, mean_u, node, step, log_node = 0.0, 1.0, 0.0, 0.0, 0.0
        if nu.size:
            freedom = nu[k] + n_channels - n_inexact
            shape, mean_u = freedom / 2, freedom / (nu[k] + distance)
            # A node is log(u / mean_u). They run downwards from where the gamma is negligible.
            node = math.log(1 + math.sqrt(2 * _NEGLIGIBLE / shape) + _NEGLIGIBLE / shape)
            step = 1 / math.sqrt(shape + 2)  # which leaves an error below 1e-6
            log_node = shape * math.log(shape) + math.log(step)
            log_exact += nu[k] / 2 * math.log(nu[k] / 2) - math.lgamma(nu[k] / 2)
            log_exact -= shape * math.log((nu[k] + distance) / 2)
        else:
            log_exact -= distance / 2
        top, mass, u_sum, log_u_sum = -np.inf, 0.0, 0.0, 0.0
        for a in range(n_inexact):
            mean_sum[a] = 0.0
            for b in range(n_inexact):
                square_sum[a, b] = 0.0
        for _ in range(_MOST_NODES):
            u = mean_u * math.exp(node) if nu.size else 1.0
            log_prior = log_node + shape * (node - u / mean_u)
            for a in range(n_inexact):
                mean[a] = centre[a]
                for b in range(n_inexact):
                    cov[a, b] = spread[a, b] / u
            term = log_prior + _truncate_each(limits, n_inexact, mean, cov, gain)
            # The sums are relative to the largest term so far, and are rescaled when it rises.
            old, new = (math.exp(top - term), 1.0) if term > top else (1.0, math.exp(term - top))
            top, mass, u_sum = max(top, term), old * mass + new, old * u_sum + new * u
            log_u_sum = old * log_u_sum + new * math.log(u) if nu.size else 0.0
            for a in range(n_inexact):
                mean_sum[a] = old * mean_sum[a] + new * u * mean[a]
                for b in range(n_inexact):
                    square = cov[a, b] + mean[a] * mean[b]
                    square_sum[a, b] = old * square_sum[a, b] + new * u * square
            more_nodes_matter = node > 0 or log_prior > top - _NEGLIGIBLE
            if not (nu.size and more_nodes_matter):
                break
            node -= step
        logs[entry] = log_exact + top + math.log(mass)

        if weights[entry]:
            share = weights[entry] / mass
            sums[0, k] += weights[entry]
            sums[1, k] += share * u_sum
            sums[2, k] += share * u_sum * u_sum / mass
            sums[3, k] += share * log_u_sum
            for c in range(n_channels):
                first[k, c] += share * u_sum * residual[c]
                for other in range(n_channels):
                    second[k, c, other] += share * u_sum * residual[c] * residual[other]
            for a in range(n_inexact):
                first[k, inexact[a]] += share * mean_sum[a]
                for c in range(n_channels):
                    second[k, inexact[a], c] += share * mean_sum[a] * residual[c]
                    second[k, c, inexact[a]] += share * mean_sum[a] * residual[c]
                for b in range(n_inexact):
                    second[k, inexact[a], inexact[b]] += share * square_sum[a, b]


@unrolled_kernel
def _add_rows(logs: Array, rows: Array, slots: Array, table: Array) -> float:
    """Add each site's row of ``logs`` to its column of a table, and return the total shift.

    A float32 table is shifted again so that each site's largest entry is 0.
    """
    shift = 0.0
    for site in range(rows.size):
        row, slot, top = rows[site], slots[site], -np.inf
        for k in range(len(table)):
            top = max(top, table[k, slot] + logs[row, k])
        top = top if table.itemsize < 8 else 0.0
        for k in range(len(table)):
            table[k, slot] = table[k, slot] + logs[row, k] - top
        shift += top
    return shift


@kernel
def _sum_rows(state: Array, rows: Array, slots: Array, weights: Array) -> None:
    """Add up the class memberships of the sites that share each row of limits."""
    for site in range(rows.size):
        for k in range(weights.shape[1]):
            if state.ndim == 1:
                weights[rows[site], k] += 1.0 if state[slots[site]] == k else 0.0
            else:
                weights[rows[site], k] += state[k, slots[site]]
