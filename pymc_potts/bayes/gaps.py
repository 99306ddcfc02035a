"""Coordinates for the gaps of an ordered variable whose values may meet.

The ordered transform samples each gap's log. Where a gap may be 0, that density has a long tail on
one side and a wall on the other, on which trajectories diverge. A softplus is as smooth as the log
near 0, and is linear from about one deviation up.
"""

from typing import NamedTuple

import numpy as np
from pymc.distributions.transforms import Ordered

from pymc_potts.aliases import Array
from pymc_potts.bayes.density import Conditional, Density, Evaluation
from pymc_potts.bayes.gaussian import LogDensity, curvature
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State

_NARROW = 8.0  # deviations given the labels, below which a gap may come near 0


class Gaps(NamedTuple):
    """Some positions of a vector, where exp(q) = scale × softplus(u). The rest of u is q."""

    indices: Array
    scales: Array

    def coordinates(self, q: Array) -> Array:
        """Give u."""
        u, ratios = q.copy(), np.exp(q[self.indices]) / self.scales
        u[self.indices] = ratios + np.log(-np.expm1(-ratios))
        return u

    def position(self, u: Array) -> Array:
        """Give q."""
        q = u.copy()
        q[self.indices] = np.log(self.scales * np.logaddexp(0, u[self.indices]))
        return q

    def converted(self, u: Array, logp: float, gradient: Array) -> tuple[float, Array]:
        """Turn the log-density of q, and its gradient, into those of u."""
        own, gradient = u[self.indices], gradient.copy()
        softplus = np.logaddexp(0, own)
        log_slopes = own - softplus - np.log(softplus)  # of q in u
        slopes = np.exp(log_slopes)
        gradient[self.indices] = (gradient[self.indices] - 1) * slopes + np.exp(-softplus)
        return logp + log_slopes.sum(), gradient


class InGaps(Conditional):
    """A conditional density of u."""

    def __init__(self, density: Density, state: State, gaps: Gaps) -> None:
        super().__init__(density, state)
        self._gaps = gaps

    def evaluate(self, q: Array) -> Evaluation:
        """Evaluate at some coordinates u."""
        with np.errstate(all="ignore"):
            logp, gradient, betas = super().evaluate(self._gaps.position(q))
            logp, gradient = self._gaps.converted(q, logp, gradient)
        return Evaluation(logp if logp < np.inf else -np.inf, gradient, betas)


def log_gaps(reading: Reading) -> list[int]:
    """List the positions in the smooth density's vector that are logs of gaps."""
    model, found = reading.model, []
    for value in reading.smooth:
        transform = model.rvs_to_transforms[model.values_to_rvs[value]]
        last = getattr(transform, "transform_list", [transform])[-1]
        if isinstance(last, Ordered):
            own = reading.smooth_density.slices[str(value.name)]
            numbers = np.arange(own.start, own.stop).reshape(reading.point[str(value.name)].shape)
            found += numbers[..., 1:].ravel().tolist()
    return found


def narrow_gaps(density: LogDensity, q: Array, candidates: list[int]) -> Gaps:
    """Choose the gaps that are within a few deviations of 0, with those deviations."""
    scales = np.array([_deviation(density, q, index) for index in candidates])
    is_narrow = (np.exp(q[candidates]) < _NARROW * scales) & np.isfinite(scales)
    return Gaps(np.array(candidates, int)[is_narrow], scales[is_narrow])


def _deviation(density: LogDensity, q: Array, index: int) -> float:
    def of_gap(gap: Array) -> tuple[float, Array]:
        moved = q.copy()
        moved[index] = np.log(gap[0])
        logp, gradient = density(moved)
        return logp - moved[index], (gradient[[index]] - 1) / gap

    with np.errstate(all="ignore"):
        return float(np.abs(curvature(of_gap, np.exp(q[[index]]).clip(1e-9)).item()) ** -0.5)
