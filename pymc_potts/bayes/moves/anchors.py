"""Draws of a Potts prior that a chain stores while tuning, at *anchors* spread over its path.

Each anchor gives a normal approximation that shapes nearby proposals. Pooled and reweighted, the
draws also estimate log Z.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.kernels.cycle.exchange import PooledDraws, StackedAnchors
from pymc_potts.prior.reweighting import LabelPool

SPACING = 2.2  # between anchors, in standard deviations of the parameters given the labels
NO_DRAWS = PooledDraws.padded(
    np.empty(0), np.empty(0), np.empty((0, 0)), np.empty(0), np.empty((0, 0))
)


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
    leaders: Array  # for each Potts variable, a class that filled the draws, or -1

    @classmethod
    def blank(cls) -> "Anchor":
        """Give an anchor of no parameters, whose arrays have the right types."""
        vector, matrix = np.empty(0), np.empty((0, 0))
        return cls(vector, vector, matrix, matrix, matrix, 0.0, vector, matrix, np.empty(0, int))


def stack(anchors: list[Anchor]) -> StackedAnchors:
    """Arrange anchors for compiled code."""
    return StackedAnchors._make(
        np.ascontiguousarray([getattr(anchor, name) for anchor in anchors])
        for name in StackedAnchors._fields
    )


@dataclass
class Anchors:
    """The anchors, and the pool of their draws as of the last time that it was built."""

    items: list[Anchor] = field(default_factory=list)
    stacked: StackedAnchors = field(default_factory=lambda: stack([Anchor.blank()]))
    pool: PooledDraws = NO_DRAWS

    @property
    def has_pool(self) -> bool:
        """Whether any draws have been pooled."""
        return self.pool.log_weights.size > 0

    def add(self, anchor: Anchor) -> None:
        """Add an anchor. Its draws join the pool when that is next built."""
        self.items.append(anchor)
        self.stacked = stack(self.items)

    def build_pool(self) -> None:
        """Pool the draws of all the anchors so far."""
        if len(self.pool.covariance) < len(self.items):
            pool = LabelPool.of(self.stacked.natural, np.array([item.draws for item in self.items]))
            self.pool = PooledDraws.padded(**vars(pool))
