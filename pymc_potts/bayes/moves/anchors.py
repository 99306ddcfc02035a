"""Draws of a Potts prior that a chain stores while tuning, at *anchors* spread over its path.

Each anchor gives a normal approximation that shapes nearby proposals. Pooled and reweighted, the
draws also estimate log Z.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.prior.reweighting import Pool

# These distances are in standard deviations of the parameters given the labels.
SPACING = 2.2  # between anchors
_FARTHEST = 3.5  # from an anchor to a position at which its draws are trusted


class Anchor(NamedTuple):
    """A normal approximation near one point, and the prior's draws at that point."""

    origin: Array
    mean_score: Array  # the prior mean of the energy's gradient
    information: Array  # the covariance of that gradient
    root: Array  # the Cholesky factor of the parameters' covariance given the labels
    whitener: Array  # the inverse of the root
    log_scale: float  # the log determinant of the root
    natural: Array  # the natural parameters η, or nothing if there are too many
    draws: Array  # the statistics that η multiplies, for each draw
    leaders: list[int]  # for each Potts variable, a class that filled the draws, or -1


class Place(NamedTuple):
    """A position of the parameters, with its nearest anchor."""

    q: Array
    anchor: int
    distance: float
    log_z: float | None  # None where the stored draws cannot estimate it reliably
    natural: Array


@dataclass
class Anchors:
    """The anchors, and the pool of their draws as of the last time that it was built."""

    n_sites: int
    items: list[Anchor] = field(default_factory=list)
    pool: Pool | None = None
    _whiteners: Array = field(default_factory=lambda: np.empty(0))
    _origins: Array = field(default_factory=lambda: np.empty(0))  # whitened
    _naturals: Array = field(default_factory=lambda: np.empty(0))

    def add(self, anchor: Anchor) -> None:
        """Add an anchor. Its draws join the pool when that is next built."""
        self.items.append(anchor)
        self._whiteners = np.concatenate([item.whitener for item in self.items])
        self._origins = np.concatenate([item.whitener @ item.origin for item in self.items])
        self._naturals = np.array([item.natural for item in self.items])

    def build_pool(self) -> None:
        """Pool the draws of all the anchors so far."""
        if self.pool is None or len(self.pool.covariance) < len(self.items):
            self.pool = Pool.of(self._naturals, np.array([item.draws for item in self.items]))

    def place(self, q: Array, natural: Array, favourites: list[int]) -> Place:
        """Find the nearest anchor, and log Z if it can be trusted.

        ``natural`` and ``favourites`` come from ``ExchangePriors.natural``.
        """
        offsets = (self._whiteners @ q - self._origins).reshape(-1, q.size)
        # An anchor among frozen labels has seen no variation, and must not claim distant places.
        changes = self._naturals - natural
        squares = np.vecdot(offsets, offsets) + 0.01 * self.n_sites * np.vecdot(changes, changes)
        nearest = int(squares.argmin())
        distance = math.sqrt(squares[nearest])
        # Draws that one class fills say nothing of a field that favours another, however near.
        leaders = zip(self.items[nearest].leaders, favourites, strict=True)
        agrees = all(leader in (-1, favourite) for leader, favourite in leaders)
        is_known = distance < _FARTHEST and agrees
        log_z = self.pool.log_z(natural) if self.pool and is_known else None
        return Place(q, nearest, distance, log_z, natural)

    def log_ratio(self, old: Place, new: Place) -> float | None:
        """Give log Z(new) − log Z(old), or None. The test is symmetric, as Metropolis needs."""
        if self.pool is None or old.log_z is None or new.log_z is None:
            return None
        return new.log_z - old.log_z if self.pool.links(old.anchor, new.anchor) else None
