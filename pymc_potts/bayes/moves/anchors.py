"""What one chain has learnt about its prior, at points that it passed through while tuning."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.prior.reweighting import Pool

SPACING = 2.2  # between anchors, in deviations of the parameters given the labels
_FARTHEST = 3.5


class Anchor(NamedTuple):
    """A normal approximation near one point, which shapes proposals, and the draws behind it."""

    origin: Array
    mean_score: Array  # of the energy, under the prior
    information: Array
    root: Array  # of the covariance of the parameters given the labels
    whitener: Array  # its inverse
    log_scale: float  # its log determinant
    natural: Array  # η, and below draws of what it multiplies; both are empty if there are many
    draws: Array
    leaders: list[int]  # for each Potts variable, a class that filled the draws, or -1


class Place(NamedTuple):
    """A position, as the anchors see it."""

    q: Array
    anchor: int  # the nearest
    distance: float
    log_z: float | None  # None where the stored draws cannot vouch for it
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
        """Add one."""
        self.items.append(anchor)
        self._whiteners = np.concatenate([each.whitener for each in self.items])
        self._origins = np.concatenate([each.whitener @ each.origin for each in self.items])
        self._naturals = np.array([each.natural for each in self.items])

    def build_pool(self) -> None:
        """Pool the draws of all the anchors so far."""
        if self.pool is None or len(self.pool.covariance) < len(self.items):
            self.pool = Pool.of(self._naturals, np.array([each.draws for each in self.items]))

    def place(self, q: Array, natural: Array, favourites: list[int]) -> Place:
        """Find the nearest anchor, and log Z if it can be trusted; see ``Priors.natural``."""
        offsets = (self._whiteners @ q - self._origins).reshape(-1, q.size)
        # An anchor among frozen labels has seen no variation, and must not claim distant places.
        changes = self._naturals - natural
        squares = np.vecdot(offsets, offsets) + 0.01 * self.n_sites * np.vecdot(changes, changes)
        nearest = int(squares.argmin())
        distance = math.sqrt(squares[nearest])
        # Draws that one class fills say nothing of a field that favours another, however near.
        leaders = zip(self.items[nearest].leaders, favourites, strict=True)
        is_known = distance < _FARTHEST and all(leader in (-1, own) for leader, own in leaders)
        log_z = self.pool.log_z(natural) if self.pool and is_known else None
        return Place(q, nearest, distance, log_z, natural)

    def log_ratio(self, old: Place, new: Place) -> float | None:
        """Give log Z(new) − log Z(old), or None. The test is symmetric, as Metropolis needs."""
        if self.pool is None or old.log_z is None or new.log_z is None:
            return None
        return new.log_z - old.log_z if self.pool.links(old.anchor, new.anchor) else None
