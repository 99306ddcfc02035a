"""The Monte Carlo normaliser: E[S] measured at knots, and integrated from β = 0."""

import math
from functools import cached_property

import numpy as np
from scipy.special import expit, logsumexp, softmax

from pymc_potts.checks import Array
from pymc_potts.graph.graph import digest
from pymc_potts.kernels.chain import Target
from pymc_potts.kernels.states import as_state
from pymc_potts.kernels.statistics import pair_weights
from pymc_potts.kernels.tables import make_table
from pymc_potts.prior.cache import cached
from pymc_potts.prior.curve import Knot, LogNormalizer, Piece, quarters
from pymc_potts.prior.equilibrium import Measurement, measure
from pymc_potts.prior.interaction import Interaction

# Part of every cache key and seed. Raise it whenever a measurement could come out differently.
_VERSION = 1
_FINE = np.linspace(0, 4, 17)  # where a piece states its error, in steps between its knots


class MonteCarloNormalizer(LogNormalizer):
    """Each knot has its own seed, so log Z depends only on the model."""

    method = "mc"
    effort = 1  # how many times the usual number of effective readings each knot gets

    def _log_z(self, beta: float) -> float:
        low, high = sorted([0.0, beta])
        rise = sum(piece.rise(low, high) for piece in self.pieces(low, high))
        return self._at_zero[0] + (rise if beta >= 0 else -rise)

    def _mean(self, beta: float) -> float:
        _, mean, _ = self.piece(beta).at(beta)
        return mean

    def _variance(self, beta: float) -> float:
        _, _, variance = self.piece(beta).at(beta)
        return max(variance, 0.0)

    def _mean_error(self, beta: float) -> float:
        return self.piece(beta).error(beta)

    def error(self, beta: float) -> float:
        """Add up the independent errors of the knots between 0 and β."""
        pieces = [
            piece
            for piece in self.pieces(*sorted([0.0, beta]))
            if piece.stop - piece.start < math.inf
        ]
        return math.hypot(
            self._at_zero[1], *((p.stop - p.start) / 4 * e for p in pieces for e in p.errors[4::4])
        )

    @cached_property
    def _key(self) -> str:
        parts = [self.graph.fingerprint, self.field]
        if self.interaction.costs is not None:
            parts += ["costs", self.interaction.costs]
        if self.interaction.factors is not None:
            parts += ["factors", self.interaction.factors, self.graph.edge_types]
        return digest(_VERSION, *parts)

    @cached_property
    def _table(self) -> Array:
        return make_table(self.graph, self.field)

    @cached_property
    def _at_zero(self) -> tuple[float, float]:
        """Log Z(0) and its error. Forbidden boundaries are the limit of ever more costly ones."""
        if not self._target(0.0).forbids:
            return float(logsumexp(self.field, axis=1).mean() * self.graph.n_sites), 0.0
        soft = Interaction.of(1.0, np.isinf(self.interaction.cost_matrix(self.n_classes)) * 1.0)
        curve = MonteCarloNormalizer(self.graph, self.n_classes, self.field, soft)
        *_, (frozen, _) = curve.tiles()
        return curve(frozen) - frozen * self.graph.total_weight, curve.error(frozen)

    def _target(self, beta: float) -> Target:
        return self.interaction.at(beta).target(self.graph, self._table)

    @cached_property
    def _measurements(self) -> dict[float, Measurement]:
        return {}

    def _measurement(self, beta: float) -> Measurement:
        def run() -> Measurement:
            rng = np.random.default_rng(int(digest(self._key, beta), 16))
            return measure(self._target(beta), rng, self.effort)

        if beta not in self._measurements:
            name = repr(beta) if self.effort == 1 else f"{beta!r}x{self.effort}"
            self._measurements[beta] = Measurement(*cached(self._key, name, run))
        return self._measurements[beta]

    def _measure(self, beta: float) -> Knot:
        hot, hot_variance, cold, cold_variance, error = self._measurement(beta)
        if beta == 0 and not self._target(0.0).forbids:
            return Knot(self._mean_at_zero(), hot_variance, 0.0)
        if hot == cold:
            return Knot(hot, hot_variance, error)
        share, doubt = self.ordered_share(beta)
        gap = cold - hot
        variance = (1 - share) * (hot_variance + share * gap**2) + share * cold_variance
        return Knot(hot + share * gap, variance, math.hypot(error, doubt * gap))

    def _mean_at_zero(self) -> float:
        p, graph, scores = softmax(self.field, axis=1), self.graph, self._target(0.0).scores
        if len(p) == 1 and self.interaction.factors is None:
            return float(p[0] @ scores[0] @ p[0] * graph.total_weight)
        state = as_state(graph, np.broadcast_to(p, (graph.n_sites, self.n_classes)).T)
        return float(np.vdot(pair_weights(graph, state, self.n_classes), scores))

    def ranks_phases(self, beta: float) -> bool:
        """Say whether there is one ordered phase. Otherwise two chains cannot rank the many."""
        return len(self.field) == 1 and self.interaction.at(beta).attracts and beta > 0

    def ordered_share(self, beta: float) -> tuple[float, float]:
        """Weigh the ordered phase where both phases persist, and give that weight's error.

        log Z is known at β = 0 and as β → ∞, so each phase is integrated from its own end.
        """
        if not self.ranks_phases(beta):
            return 0.5, 0.5
        graph = self.graph
        grid = sorted({x for tile in self.tiles() if tile[1] < math.inf for x in quarters(*tile)})
        apart = self.scale / 256  # a spline through knots any closer would amplify their noise
        below = [*(x for x in grid if x < beta - apart), beta]
        above = [beta, *(x for x in grid if x > beta + apart)]
        rise, rise_error = self._integrate(below, "hot_mean")
        fall, fall_error = self._integrate(above, "cold_mean")
        hot = self._at_zero[0] + rise
        cold = (
            self._ground_state_weight()
            + self._target(1.0).scores[graph.edge_types, 0, 0] @ graph.weights * above[-1]
            - fall
        )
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
        edge = self.interaction.unit * self.graph.total_weight / max(self.graph.n_edges, 1)
        # The scale that matters is sd(S). Noise must not be mistaken for shape, though.
        scale = max(math.sqrt(variances.min()), 0.1 * edge, 10 * np.median(errors))
        third, fourth = np.abs(np.diff(means, 3)).max(), abs(np.diff(means, 4)[0])
        smooth = third <= 2.5 * scale and fourth <= 2 * scale
        if not (smooth or last_chance or step * np.diff(means).max() < 0.1):
            return None
        fitted, slopes, noise = _smoothed(step, knots)
        # The spline is pinned at the ends of the piece, and departs from the curve between them.
        misfit = 0.02 * fourth if smooth else 0.25 * third
        floor = np.interp(_FINE, range(5), 1.1 * errors)
        return Piece.through(betas, fitted, slopes, np.hypot(np.maximum(noise, floor), misfit))


def _smoothed(step: float, knots: Array) -> tuple[Array, Array, Array]:
    """Fit a quartic to the means and to the variances, which are its slopes, keeping both ends.

    On a large graph the means decide the slope; on a small one the variances do. Give its values
    and slopes at the knots, and the error that they propagate to each of ``_FINE``.
    """
    means, variances, errors = knots.T
    # Even where the mean is exact, at β = 0, the variance is measured.
    typical = np.maximum(errors, np.median(errors) + 1e-12)
    slope_errors = step * typical * (2 * np.sqrt(variances) + typical)
    noise = np.concatenate(
        [np.maximum(errors, 0.1 * typical), slope_errors.clip(0.1 * slope_errors.max())]
    )
    t, powers = _FINE[:, None], np.arange(2, 5)
    # Each row below maps the five means and five slopes to one value.
    line, secant = np.zeros((t.size, 10)), np.zeros(10)
    line[:, 0], line[:, 4], secant[[0, 4]] = 1 - _FINE / 4, _FINE / 4, (-0.25, 0.25)
    bends = t**powers - t * 4.0 ** (powers - 1)
    bend_slopes = powers * t[::4] ** (powers - 1) - 4.0 ** (powers - 1)
    residuals = np.eye(10) - np.concatenate([line[::4], np.tile(secant, (5, 1))])
    design = np.concatenate([bends[::4], bend_slopes])
    fitted = np.linalg.lstsq(design / noise[:, None], residuals / noise[:, None])[0]
    values, observed = line + bends @ fitted, np.concatenate([means, step * variances])
    slopes = (secant + bend_slopes @ fitted) @ observed / step
    return values[::4] @ observed, slopes, np.linalg.norm(values * noise, axis=1)
