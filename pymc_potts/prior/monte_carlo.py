"""The Monte Carlo normaliser: E[S] measured at knots, and integrated from β = 0."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import expit, logsumexp, softmax

from pymc_potts.aliases import Array
from pymc_potts.graph.graph import Graph, digest
from pymc_potts.kernels.states import as_state
from pymc_potts.kernels.statistics import pair_weights
from pymc_potts.kernels.tables import make_table
from pymc_potts.kernels.target import Target
from pymc_potts.prior.cache import cached
from pymc_potts.prior.curve import Knot, LogNormalizer, Piece, quarters
from pymc_potts.prior.equilibrium import Measurement, measure
from pymc_potts.prior.interaction import Interaction

# Part of every cache key and seed. Raise it whenever a measurement could come out differently.
_VERSION = 1
# A piece records its error at these points, in units of the distance between its five knots.
_ERROR_POINTS = np.linspace(0, 4, 17)


class MonteCarloNormalizer(LogNormalizer):
    """A normaliser from simulation. Each knot has its own seed, so it depends only on the model."""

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
        knot_errors = []
        for piece in self.pieces(*sorted([0.0, beta])):
            spacing = (piece.stop - piece.start) / 4
            if spacing < math.inf:
                # Every fourth error is a knot's. The first knot belongs to the previous piece.
                knot_errors += [spacing * error for error in piece.errors[4::4]]
        return math.hypot(self._at_zero[1], *knot_errors)

    @cached_property
    def _key(self) -> str:
        """A hash of the model, which names its cache folder and seeds its measurements."""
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
        """The value of log Z at β = 0, and its standard error.

        It has a closed form unless some boundaries are forbidden. Then it is the limit of a model
        in which those boundaries alone have a cost, as that model's β grows until it freezes.
        """
        if not self._target(0.0).forbids:
            return float(logsumexp(self.field, axis=1).mean() * self.graph.n_sites), 0.0
        forbidden = np.isinf(self.interaction.cost_matrix(self.n_classes))
        soft = Interaction.of(1.0, costs=forbidden.astype(float))
        curve = MonteCarloNormalizer(self.graph, self.n_classes, self.field, soft)
        frozen, _ = list(curve.tiles())[-1]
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
        # The chains never met, so the knot describes a mixture of the two phases.
        share, share_error = self.ordered_share(beta)
        gap = cold - hot
        variance = (1 - share) * (hot_variance + share * gap**2) + share * cold_variance
        return Knot(hot + share * gap, variance, math.hypot(error, share_error * gap))

    def _mean_at_zero(self) -> float:
        """Compute E[S] at β = 0, where the sites are independent."""
        p, graph, scores = softmax(self.field, axis=1), self.graph, self._target(0.0).scores
        if len(p) == 1 and self.interaction.factors is None:
            return float(p[0] @ scores[0] @ p[0] * graph.total_weight)
        state = as_state(graph, np.broadcast_to(p, (graph.n_sites, self.n_classes)).T)
        return float(np.vdot(pair_weights(graph, state, self.n_classes), scores))

    def ranks_phases(self, beta: float) -> bool:
        """Say whether there is a single ordered phase. Two chains cannot weigh more than two."""
        return len(self.field) == 1 and self.interaction.at(beta).attracts and beta > 0

    def ordered_share(self, beta: float) -> tuple[float, float]:
        """Give the probability of the ordered phase where both persist, and its standard error.

        log Z is known at β = 0 and as β → ∞. The disordered phase's is integrated up from the
        first, and the ordered phase's down from the second.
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
        largest_s = self._target(1.0).scores[graph.edge_types, 0, 0] @ graph.weights
        cold = self._ground_state_weight() + largest_s * above[-1] - fall
        error = math.hypot(rise_error, fall_error)
        low, share, high = expit(cold - hot + error * np.array([-1, 0, 1]))
        return share, (high - low) / 2

    def _integrate(self, betas: list[float], phase: str) -> tuple[float, float]:
        """Integrate one field of the measurements over some βs, and give the error too."""
        from scipy.interpolate import CubicSpline

        if len(betas) == 1:
            return 0.0, 0.0
        measurements = [self._measurement(beta) for beta in betas]
        spline = CubicSpline(betas, [getattr(measurement, phase) for measurement in measurements])
        error = np.linalg.norm(
            np.gradient(betas) * [measurement.error for measurement in measurements]
        )
        return float(spline.integrate(betas[0], betas[-1])), float(error)

    def _ground_state_weight(self) -> float:
        """Find log Z − β × total weight as β → ∞, when each component has one label."""
        from scipy.sparse.csgraph import connected_components

        sizes = np.bincount(connected_components(self.graph.adjacency(), directed=False)[1])
        return float(logsumexp(sizes[:, None] * self.field, axis=1).sum())

    def _fit(self, betas: Array, knots: Array, last_chance: bool) -> Piece | None:
        means, variances, errors = knots.T
        step = betas[1] - betas[0]
        edge_energy = self.interaction.unit * self.graph.total_weight / max(self.graph.n_edges, 1)
        # The curve is resolved if its higher differences are small beside sd(S). The floors keep a
        # frozen model, or the noise of the measurements, from causing endless halving.
        scale = max(math.sqrt(variances.min()), 0.1 * edge_energy, 10 * np.median(errors))
        third, fourth = np.abs(np.diff(means, 3)).max(), abs(np.diff(means, 4)[0])
        smooth = third <= 2.5 * scale and fourth <= 2 * scale
        # E[S] is monotone, so this bounds the error in log Z between two knots, whatever its shape.
        negligible = step * np.diff(means).max() < 0.1
        if not (smooth or last_chance or negligible):
            return None
        fitted, slopes, noise = _smoothed(step, knots)
        # The stated error has two parts. One is the noise, which is never put below the knots' own.
        # The other is the spline's departure from the true curve between the ends of the piece.
        floor = np.interp(_ERROR_POINTS, range(5), 1.1 * errors)
        misfit = 0.02 * fourth if smooth else 0.25 * third
        return Piece.through(betas, fitted, slopes, np.hypot(np.maximum(noise, floor), misfit))


def _smoothed(step: float, knots: Array) -> tuple[Array, Array, Array]:
    """Fit a quartic through the two end means, by weighted least squares.

    Its values are fitted to the means, and its slopes to the variances, since Var[S] is the
    derivative of E[S]. On a large graph the means decide the slope; on a small one the variances
    do. Return its values and slopes at the knots, and its standard error at ``_ERROR_POINTS``.
    """
    means, variances, errors = knots.T
    # Even where the mean is exact, at β = 0, the variance is measured.
    typical = np.maximum(errors, np.median(errors) + 1e-12)
    slope_errors = step * typical * (2 * np.sqrt(variances) + typical)
    # The floors keep any one observation from taking all the weight.
    noise = np.concatenate(
        [np.maximum(errors, 0.1 * typical), slope_errors.clip(0.1 * slope_errors.max())]
    )
    t, powers = _ERROR_POINTS[:, None], np.arange(2, 5)
    # The quartic is the line through the end means, plus three *bends* that vanish at both ends.
    # The fit is linear: each row below maps the five means and five slopes to one value.
    line, secant = np.zeros((t.size, 10)), np.zeros(10)
    line[:, 0], line[:, 4] = 1 - _ERROR_POINTS / 4, _ERROR_POINTS / 4
    secant[0], secant[4] = -0.25, 0.25
    bends = t**powers - t * 4.0 ** (powers - 1)
    bend_slopes = powers * t[::4] ** (powers - 1) - 4.0 ** (powers - 1)
    residuals = np.eye(10) - np.concatenate([line[::4], np.tile(secant, (5, 1))])
    design = np.concatenate([bends[::4], bend_slopes])
    fitted = np.linalg.lstsq(design / noise[:, None], residuals / noise[:, None])[0]
    values, observed = line + bends @ fitted, np.concatenate([means, step * variances])
    slopes = (secant + bend_slopes @ fitted) @ observed / step
    return values[::4] @ observed, slopes, np.linalg.norm(values * noise, axis=1)


class UnionNormalizer(MonteCarloNormalizer):
    """The normaliser of a union of graphs, whose log Z is the sum of its parts'.

    Identical parts share one table. n copies multiply a knot's error by n, but sd(S) only by √n. So
    that table is measured n / 4 to n times as long, which keeps the error within twice the usual
    share of sd(S).
    """

    def __init__(
        self,
        graph: Graph,
        n_classes: int,
        field: Array,
        interaction: Interaction,
        curve_of: Callable[[Graph], LogNormalizer],
    ) -> None:
        super().__init__(graph, n_classes, field, interaction)
        copies: dict[str, list[Graph]] = {}
        for part in graph.parts:
            if part.n_edges:
                types = "" if interaction.factors is None else digest(part.edge_types)
                copies.setdefault(part.fingerprint + types, []).append(part)
        self._parts = [(len(parts), curve_of(parts[0])) for parts in copies.values()]
        for n_copies, curve in self._parts:
            if isinstance(curve, MonteCarloNormalizer):
                # The effort is a power of 4, so that similar cohorts share cached knots.
                curve.effort = 4 ** max(math.ceil(math.log2(n_copies) / 2) - 1, 0)

    def _measure(self, beta: float) -> Knot:
        knots = [(n_copies, curve.knot(beta)) for n_copies, curve in self._parts]
        return Knot(
            sum(n_copies * knot.mean for n_copies, knot in knots),
            sum(n_copies * knot.variance for n_copies, knot in knots),
            math.hypot(*(n_copies * knot.error for n_copies, knot in knots)),
        )
