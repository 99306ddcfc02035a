"""Cheap stand-ins for log Z that a sampler's chain keeps in its state, as plain data."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from pymc_potts.kernels.cycle.density import Spline
from pymc_potts.prior.curve import LogNormalizer, Piece


@dataclass(frozen=True)
class Window:
    """log Z up to a constant, on the consecutive pieces that one chain has needed so far.

    Outside them it follows the tangent. log Z is convex, so the tangent can only overstate the
    posterior density. A chain that stays inside would therefore do so under the true density too,
    and a trajectory that only passes outside builds no piece. If a draw lands outside, the caller
    must widen the window and draw again.
    """

    pieces: tuple[Piece, ...]

    @cached_property
    def _starts(self) -> list[float]:
        return [piece.start for piece in self.pieces]

    @cached_property
    def _offsets(self) -> list[float]:
        """The constant to add to each piece's integral, which makes log Z continuous."""
        jumps = [
            left.at(left.stop)[0] - right.at(right.start)[0]
            for left, right in pairwise(self.pieces)
        ]
        return list(accumulate(jumps, initial=0.0))

    def __call__(self, beta: float) -> tuple[float, float]:
        """Give log Z and its derivative."""
        inside = min(max(beta, self.pieces[0].start), self.pieces[-1].stop)
        index = bisect_right(self._starts, inside, 1) - 1
        integral, mean, _ = self.pieces[index].at(inside)
        return self._offsets[index] + integral + mean * (beta - inside), mean

    @cached_property
    def spline(self) -> Spline:
        """The same function, for compiled code."""
        starts, origins, quartics = [], [], []
        for piece, offset in zip(self.pieces, self._offsets, strict=True):
            starts += [piece.start, *piece.betas[1:]]
            origins += piece.betas
            quartics += [[*higher, constant + offset] for *higher, constant in piece.cubics]
        arrays = (np.array(values, float) for values in (starts, origins, quartics))
        return Spline(float(self.pieces[0].start), float(self.pieces[-1].stop), *arrays)

    def towards(self, normalizer: LogNormalizer, beta: float) -> "Window":
        """Add one piece on the side of β, or give this window itself if it holds β."""
        low, high = self.pieces[0].start, self.pieces[-1].stop
        if beta > high:
            return Window((*self.pieces, normalizer.piece(high)))
        if beta < low:
            return Window((normalizer.piece(math.nextafter(low, -math.inf)), *self.pieces))
        return self


@dataclass(frozen=True)
class Parabola:
    """A quadratic stand-in for log Z, under which ``centre`` is the best β for S = ``agreement``.

    It serves until a chain's labels have settled, so that its first steps build no table.
    """

    centre: float
    agreement: float
    curvature: float

    def __call__(self, beta: float) -> tuple[float, float]:
        """Give the value and its derivative."""
        gap = beta - self.centre
        value = gap * (self.agreement + self.curvature * gap / 2)
        return value, self.agreement + self.curvature * gap

    @cached_property
    def spline(self) -> Spline:
        """The same function, for compiled code."""
        centre, powers = np.array([self.centre], float), [self.curvature / 2, self.agreement, 0.0]
        return Spline(-math.inf, math.inf, centre, centre, np.array([powers]))

    def towards(self, normalizer: LogNormalizer, beta: float) -> "Parabola":
        """Return the parabola unchanged, since it covers every β."""
        return self
