"""The part of a tabulated log Z that one chain has needed. Both kinds are plain data."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

from pymc_potts.prior.curve import LogNormalizer, Piece


@dataclass(frozen=True)
class Window:
    """log Z up to a constant, on some consecutive pieces.

    Outside them it follows the tangent. log Z is convex, so that can only overstate the density:
    a chain that is never drawn outside has no reason to be, and a trajectory that merely passes
    through builds nothing. One that lands outside must widen the window and try again.
    """

    pieces: tuple[Piece, ...]

    @cached_property
    def _starts(self) -> list[float]:
        return [piece.start for piece in self.pieces]

    @cached_property
    def _offsets(self) -> list[float]:
        return list(
            accumulate(
                (a.at(a.stop)[0] - b.at(b.start)[0] for a, b in pairwise(self.pieces)), initial=0.0
            )
        )

    def __call__(self, beta: float) -> tuple[float, float]:
        """Give log Z and its derivative."""
        inside = min(max(beta, self.pieces[0].start), self.pieces[-1].stop)
        index = bisect_right(self._starts, inside, 1) - 1
        integral, mean, _ = self.pieces[index].at(inside)
        return self._offsets[index] + integral + mean * (beta - inside), mean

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
    """A stand-in for log Z that makes ``centre`` the best fit to labels with this S(z).

    It serves until a chain's labels have settled, so that its first steps build no table.
    """

    centre: float
    agreement: float
    curvature: float

    def __call__(self, beta: float) -> tuple[float, float]:
        """Give the value and its derivative."""
        gap = beta - self.centre
        return gap * (
            self.agreement + self.curvature * gap / 2
        ), self.agreement + self.curvature * gap

    def towards(self, normalizer: LogNormalizer, beta: float) -> "Parabola":
        """Hold every β."""
        return self
