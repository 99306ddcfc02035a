"""The Monte Carlo normaliser: E[S] measured at knots, and integrated from β = 0."""

import math
from functools import cached_property

import numpy as np
from scipy.special import expit, logsumexp, softmax

from pymc_potts.checks import Array
from pymc_potts.graph.graph import digest
from pymc_potts.kernels.chain import Target
from pymc_potts.kernels.tables import make_table
from pymc_potts.prior.cache import cached
from pymc_potts.prior.curve import Knot, LogNormalizer, Piece, quarters
from pymc_potts.prior.equilibrium import Measurement, measure

# Part of every cache key and seed. Raise it whenever a measurement could come out differently.
_VERSION = 1


class MonteCarloNormalizer(LogNormalizer):
    """Each knot has its own seed, so log Z depends only on the graph, K and the field."""

    method = "mc"

    def _log_z(self, beta: float) -> float:
        rise = sum(piece.at(min(beta, piece.stop))[0] for piece in self.pieces(0.0, beta))
        return self._log_z_at_zero + rise

    def _mean(self, beta: float) -> float:
        _, mean, _ = self.piece(beta).at(beta)
        return max(mean, 0.0)

    def _variance(self, beta: float) -> float:
        _, _, variance = self.piece(beta).at(beta)
        return max(variance, 0.0)

    def _mean_error(self, beta: float) -> float:
        return self.piece(beta).error(beta)

    def error(self, beta: float) -> float:
        """Add up the independent errors of the knots below β."""
        pieces = [piece for piece in self.pieces(0.0, beta) if piece.stop < math.inf]
        return math.hypot(*((p.stop - p.start) / 4 * e for p in pieces for e in p.errors[1:]))

    @cached_property
    def _key(self) -> str:
        return digest(_VERSION, self.graph.fingerprint, self.field)

    @cached_property
    def _table(self) -> Array:
        return make_table(self.graph, self.field)

    @cached_property
    def _log_z_at_zero(self) -> float:
        return float(logsumexp(self.field, axis=1).mean() * self.graph.n_sites)

    @cached_property
    def _measurements(self) -> dict[float, Measurement]:
        return {}

    def _measurement(self, beta: float) -> Measurement:
        def run() -> Measurement:
            rng = np.random.default_rng(int(digest(self._key, beta), 16))
            return measure(Target(self.graph, self._table, beta), rng)

        if beta not in self._measurements:
            self._measurements[beta] = Measurement(*cached(self._key, repr(beta), run))
        return self._measurements[beta]

    def _measure(self, beta: float) -> Knot:
        hot, hot_variance, cold, cold_variance, error = self._measurement(beta)
        if beta == 0:
            return Knot(self._mean_at_zero(), hot_variance, 0.0)
        if hot == cold:
            return Knot(hot, hot_variance, error)
        share, doubt = self.ordered_share(beta)
        gap = cold - hot
        variance = (1 - share) * (hot_variance + share * gap**2) + share * cold_variance
        return Knot(hot + share * gap, variance, math.hypot(error, doubt * gap))

    def _mean_at_zero(self) -> float:
        p, graph = softmax(self.field, axis=1).T, self.graph
        if p.shape[1] == 1:
            return float((p**2).sum() * graph.total_weight)
        return float(sum(row[graph.edges].prod(axis=1) @ graph.weights for row in p))

    def ordered_share(self, beta: float) -> tuple[float, float]:
        """Weigh the ordered phase where both phases persist, and give that weight's error.

        log Z is known at β = 0 and as β → ∞, so each phase is integrated from its own end.
        """
        if len(self.field) > 1:  # a per-site field has many phases, and two chains cannot rank them
            return 0.5, 0.5
        grid = sorted({x for tile in self.tiles() if tile[1] < math.inf for x in quarters(*tile)})
        apart = self.scale / 256  # a spline through knots any closer would amplify their noise
        below = [*(x for x in grid if x < beta - apart), beta]
        above = [beta, *(x for x in grid if x > beta + apart)]
        rise, rise_error = self._integrate(below, "hot_mean")
        fall, fall_error = self._integrate(above, "cold_mean")
        hot = self._log_z_at_zero + rise
        cold = self._ground_state_weight() + self.graph.total_weight * above[-1] - fall
        error = math.hypot(rise_error, fall_error)
        low, share, high = expit(cold - hot + error * np.array([-1, 0, 1]))
        return share, (high - low) / 2

    def _integrate(self, betas: list[float], phase: str) -> tuple[float, float]:
        from scipy.interpolate import CubicSpline

        if len(betas) == 1:
            return 0.0, 0.0
        measured = [self._measurement(beta) for beta in betas]
        spline = CubicSpline(betas, [getattr(each, phase) for each in measured])
        error = np.linalg.norm(np.gradient(betas) * [each.error for each in measured])
        return float(spline.integrate(betas[0], betas[-1])), float(error)

    def _ground_state_weight(self) -> float:
        """Find log Z − β × total weight as β → ∞, when each component has one label."""
        from scipy.sparse.csgraph import connected_components

        sizes = np.bincount(connected_components(self.graph.adjacency(), directed=False)[1])
        return float(logsumexp(sizes[:, None] * self.field, axis=1).sum())

    def _fit(self, betas: Array, knots: Array, last_chance: bool) -> Piece | None:
        means, variances, errors = knots.T
        step = betas[1] - betas[0]
        edge = self.graph.total_weight / max(self.graph.n_edges, 1)
        # The scale that matters is sd(S). Noise must not be mistaken for shape, though.
        scale = max(math.sqrt(variances.min()), 0.1 * edge, 10 * np.median(errors))
        third, fourth = np.abs(np.diff(means, 3)).max(), abs(np.diff(means, 4)[0])
        smooth = third <= 2.5 * scale and fourth <= 2 * scale
        if not (smooth or last_chance or step * np.diff(means).max() < 0.1):
            return None
        errors = np.hypot(1.1 * errors, 0.02 * fourth if smooth else 0.25 * third)
        return Piece.through(betas, *_smoothed(step, knots), errors)


def _smoothed(step: float, knots: Array) -> tuple[Array, Array]:
    """Fit a quartic to the means and to the variances, which are its slopes, keeping both ends.

    On a large graph the means decide the slope; on a small one the variances do.
    """
    means, variances, errors = knots.T
    t = np.arange(5.0)[:, None]
    powers = np.arange(2, 5)
    values, slopes = (
        t**powers - t * 4.0 ** (powers - 1),
        powers * t ** (powers - 1) - 4.0 ** (powers - 1),
    )
    secant = (means[4] - means[0]) / 4
    errors = np.maximum(errors, 0.1 * errors.max() + 1e-12)
    slope_errors = step * errors * (2 * np.sqrt(variances) + errors)
    weights = 1 / np.concatenate([errors, slope_errors.clip(0.1 * slope_errors.max())])
    line = means[0] + secant * t[:, 0]
    residuals = np.concatenate([means - line, step * variances - secant])
    design = np.concatenate([values, slopes])
    fitted = np.linalg.lstsq(design * weights[:, None], residuals * weights)[0]
    return line + values @ fitted, (secant + slopes @ fitted) / step
