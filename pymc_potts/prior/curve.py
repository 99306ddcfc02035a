"""E[S] as a piecewise monotone spline in β, built only where it is needed.

E[S] is the derivative of log Z, so the spline's integral gives log Z (thermodynamic integration).
The β axis is cut into fixed *tiles*. A tile is halved until five evenly spaced *knots* resolve E[S]
on it, and the result is a *piece*. Neither step depends on earlier calls, so the curve is the same
in whatever order it is built.
"""

import itertools
import math
import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import as_betas
from pymc_potts.containers.reading import is_tensor
from pymc_potts.graph import Graph
from pymc_potts.prior.interaction import Interaction, critical_scale
from pymc_potts.progress import progress

_MAX_HALVINGS = 6  # of a tile; the piece is then accepted even if it is unresolved
# The model is *frozen*, so that E[S] no longer changes in float64, once β × the lightest weight
# passes the first of these, or Var[S] / that weight² falls below the second.
_FROZEN_ENERGY = 1000.0
_FROZEN_VARIANCE = 1e-14
_TILE_GROWTH = 1.5  # the ratio of a tile's ends, past twice the critical β


class Knot(NamedTuple):
    """E[S], Var[S] and the standard error of E[S], at one β."""

    mean: float
    variance: float
    error: float


@dataclass(frozen=True)
class Piece:
    """A cubic spline for E[S] on one range of β, stored as its integral from the first knot."""

    start: float
    stop: float
    betas: list[float]  # the start of each interval between knots
    cubics: list[list[float]]  # each interval's integrated cubic, highest power first
    errors: list[float]  # the standard errors of E[S], at evenly spaced βs

    @classmethod
    def through(cls, betas: Array, means: Array, slopes: Array, errors: Array) -> "Piece":
        """Interpolate, with values and slopes limited so that log Z is convex."""
        from scipy.interpolate import CubicHermiteSpline

        inner = np.maximum.accumulate(means[:-1]).clip(max=max(means[0], means[-1]))
        means = np.append(inner, means[-1])
        secants = np.pad(np.diff(means) / np.diff(betas), 1, mode="edge").clip(0)
        # A Hermite cubic is monotone if its end slopes are at most 3 times the secant's.
        slopes = slopes.clip(0, 3 * np.minimum(secants[:-1], secants[1:]))
        cubics = CubicHermiteSpline(betas, means, slopes).antiderivative().c.T.tolist()
        return cls(float(betas[0]), float(betas[-1]), betas[:-1].tolist(), cubics, errors.tolist())

    @classmethod
    def flat(cls, start: float, stop: float, edge: float, knot: Knot) -> "Piece":
        """Build the infinite piece beyond ``edge``, where the model is frozen and E[S] constant."""
        return cls(start, stop, [edge], [[0, 0, 0, knot.mean, 0]], [knot.error])

    def at(self, beta: float) -> tuple[float, float, float]:
        """Give the integral, E[S] and Var[S]. A call to SciPy's spline takes ten times as long."""
        interval = bisect_right(self.betas, beta, 1) - 1
        x = beta - self.betas[interval]
        a, b, c, d, e = self.cubics[interval]
        mean = d + x * (2 * c + x * (3 * b + x * 4 * a))
        integral = e + x * (d + x * (c + x * (b + x * a)))
        variance = 2 * c + x * (6 * b + x * 12 * a)
        return integral, mean, variance

    def rise(self, low: float, high: float) -> float:
        """Integrate E[S] over the part of a range that lies in this piece."""
        return self.at(min(high, self.stop))[0] - self.at(max(low, self.start))[0]

    def error(self, beta: float) -> float:
        """Give the standard error of E[S]."""
        if math.isinf(self.stop - self.start):
            return self.errors[0]
        betas = np.linspace(self.start, self.stop, len(self.errors))
        return float(np.interp(beta, betas, self.errors))


class LogNormalizer(ABC):
    """log Z as a function of β, for one graph, number of classes, field and costs.

    Call it with a number, an array or a PyTensor variable. Build one with
    :func:`log_normalizer`.

    Attributes
    ----------
    graph : Graph
    n_classes : int
    method : {"exact", "mc"}
    """

    method: str

    def __init__(
        self, graph: Graph, n_classes: int, field: Array, interaction: Interaction
    ) -> None:
        self.graph = graph
        self.n_classes = n_classes
        self.field = field
        self.interaction = interaction  # its strength is replaced by each β
        self.scale = critical_scale(graph, n_classes) / interaction.unit
        self._knots: dict[float, Knot] = {}
        self._pieces: dict[tuple[float, float], Piece | None] = {}

    def __call__(self, beta: Any) -> Any:
        """Evaluate log Z."""
        return _evaluate(beta, self._log_z, self._mean, self._variance)

    def mean(self, beta: Any) -> Any:
        """Evaluate E[S], the derivative of log Z."""
        return _evaluate(beta, self._mean, self._variance)

    def var(self, beta: Any) -> Any:
        """Evaluate Var[S], the second derivative of log Z."""
        return _evaluate(beta, self._variance)

    def mean_error(self, beta: Any) -> Any:
        """Give the standard error of :meth:`mean`, which is 0 for an exact normaliser."""
        return _evaluate(beta, self._mean_error)

    def ranks_phases(self, beta: float) -> bool:
        """Say whether phases that coexist at β can be weighed against each other."""
        return True

    def error(self, beta: float) -> float:
        """Give the standard error of log Z at one β."""
        return 0.0

    def __repr__(self) -> str:
        """Name the method and the model."""
        return f"LogNormalizer({self.graph}, n_classes={self.n_classes}, method={self.method!r})"

    @abstractmethod
    def _log_z(self, beta: float) -> float: ...

    @abstractmethod
    def _mean(self, beta: float) -> float: ...

    @abstractmethod
    def _variance(self, beta: float) -> float: ...

    def _mean_error(self, beta: float) -> float:
        return 0.0

    @abstractmethod
    def _measure(self, beta: float) -> Knot: ...

    @abstractmethod
    def _fit(self, betas: Array, knots: Array, last_chance: bool) -> Piece | None:
        """Make a piece from five knots, or give None if they do not resolve the curve.

        With ``last_chance``, the range cannot be halved again, so a piece must be made.
        """

    def knot(self, beta: float) -> Knot:
        """Give the knot at β, measuring it on first use."""
        if beta not in self._knots:
            self._knots[beta] = self._measure(beta)
        return self._knots[beta]

    def tiles(self, sign: int = 1) -> Iterator[tuple[float, float]]:
        """Yield the ends of every tile outwards from 0, ending with an infinite one.

        They are narrowest near the transition.
        """
        # The ends are counted in 32nds of the critical β. A larger graph has a sharper transition.
        n_sites = self.graph.n_sites
        if n_sites <= 2000:
            finest = 4
        elif n_sites <= 50_000:
            finest = 2
        else:
            finest = 1
        units = {0, 16, 20, 24, 40, 48, 64, *range(24, 40, max(finest, 2)), *range(28, 36, finest)}
        edges = [sign * unit / 32 * self.scale for unit in sorted(units)]
        yield from itertools.pairwise(edges)
        start = edges[-1]
        lightest = self.graph.weights.min(initial=1) * self.interaction.unit
        while (
            abs(start) * lightest < _FROZEN_ENERGY
            and self.knot(start).variance > _FROZEN_VARIANCE * lightest**2
        ):
            yield start, _TILE_GROWTH * start
            start *= _TILE_GROWTH
        yield start, sign * math.inf

    def _tile(self, beta: float) -> tuple[float, float]:
        """Find the lower and upper end of the tile that holds β."""
        if beta >= 0:
            return next(tile for tile in self.tiles() if beta < tile[1])
        return next((far, near) for near, far in self.tiles(-1) if beta >= far)

    def piece(self, beta: float) -> Piece:
        """Find the piece that holds β."""
        return self._descend(*self._tile(beta), lambda middle: beta >= middle)

    def pieces(self, low: float, high: float) -> Iterator[Piece]:
        """Yield the pieces that cover a range."""
        with progress("Tabulating log Z") as report:
            while True:
                report(f"β = {low:.3g}, up to {high:.3g}")
                piece = self.piece(low)
                yield piece
                low = piece.stop
                if low > high:
                    return

    def solve(self, agreement: float, guess: float, largest: float) -> float:
        """Find the β within ``largest`` of 0 with E[S] = ``agreement``, searching from a guess."""
        from scipy.optimize import brentq

        piece = None
        beta = min(max(guess, -largest), largest)
        while piece is None:
            start, stop = self._tile(beta)
            if start > -largest and self.knot(start).mean > agreement:
                beta = math.nextafter(start, -math.inf)
            elif stop < largest and self.knot(stop).mean < agreement:
                beta = stop
            else:
                piece = self._descend(
                    start, stop, lambda middle: self.knot(middle).mean < agreement
                )
        low, high = max(piece.start, -largest), min(piece.stop, largest)
        if high <= low or piece.at(high)[1] <= agreement:
            return high
        if piece.at(low)[1] >= agreement:
            return low
        return float(brentq(lambda beta: piece.at(beta)[1] - agreement, low, high))

    def _descend(self, start: float, stop: float, go_right: Callable[[float], bool]) -> Piece:
        """Halve a tile until it makes a piece, taking the upper half if ``go_right(middle)``."""
        if math.isinf(stop - start):
            edge = min(start, stop, key=abs)
            return Piece.flat(start, stop, edge, self.knot(edge))
        for halvings in itertools.count():
            if (start, stop) not in self._pieces:
                betas = quarters(start, stop)
                self._pieces[start, stop] = self._fit(
                    np.array(betas), self._knots_at(betas), last_chance=halvings == _MAX_HALVINGS
                )
            if piece := self._pieces[start, stop]:
                return piece
            middle = (start + stop) / 2
            start, stop = (middle, stop) if go_right(middle) else (start, middle)
        raise AssertionError

    def _knots_at(self, betas: list[float]) -> Array:
        with progress("Tabulating log Z") as report:
            # Processes that need the same piece start at different knots, so that they divide the
            # work and read each other's results from the disk cache.
            for beta in np.roll(betas, os.getpid()).tolist():
                report(f"β = {beta:.4g}")
                self.knot(beta)
        return np.array([self.knot(beta) for beta in betas])


def quarters(start: float, stop: float) -> list[float]:
    """Place five evenly spaced knots by halving, so that each half reuses three of them exactly."""
    middle = (start + stop) / 2
    return [start, (start + middle) / 2, middle, (middle + stop) / 2, stop]


def _evaluate(beta: Any, *derivatives: Callable[[float], float]) -> Any:
    """Apply the first function to each β. The others are its successive derivatives."""
    if is_tensor(beta):
        from pymc_potts.prior.ops import Curve

        return Curve(derivatives)(beta)
    betas = as_betas(beta)
    values = [derivatives[0](value) for value in betas.ravel().tolist()]
    return np.reshape(values, betas.shape)[()]  # a scalar for a scalar
