"""Coordinates for the gaps of an ordered variable whose values may meet.

The ordered transform samples each gap's log. Where a gap may be 0, that density has a long tail on
one side and a wall on the other, on which trajectories diverge. A softplus is as smooth as the log
near 0, and is linear from about one deviation up.
"""

import numpy as np
from pymc.distributions.transforms import Ordered

from pymc_potts.aliases import Array
from pymc_potts.bayes.gaussian import LogDensity, curvature
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.kernels.calls import Call, in_order
from pymc_potts.kernels.cycle.density import BoundDensity, Gaps, density_in_gaps, from_gaps, to_gaps

# A gap of more deviations than this, given the labels, keeps its log. It cannot come near 0, and
# its classes are too far apart for one to empty and let the gap grow severalfold.
_NARROW = 100.0


def in_gaps(density: BoundDensity, gaps: Gaps) -> tuple[BoundDensity, list[Call]]:
    """Give the density in these coordinates, and its calls whose ``gaps`` can be updated."""
    q, u = density.position, np.zeros(density.position.size)
    find_u, find_q = to_gaps(u, q, gaps), from_gaps(q, u, gaps)
    convert = density_in_gaps(density.values, u, gaps)
    converted = density._replace(
        position=u,
        refresh=in_order(density.refresh, find_u),
        evaluate=in_order(find_q, density.evaluate, convert),
        commit=find_q,
    )
    return converted, [find_u, find_q, convert]


def log_gaps(reading: Reading) -> list[int]:
    """List the positions in the smooth density's vector that are logs of gaps."""
    model, positions = reading.model, []
    for value in reading.smooth:
        transform = model.rvs_to_transforms[model.values_to_rvs[value]]
        last = getattr(transform, "transform_list", [transform])[-1]
        if isinstance(last, Ordered):
            span = reading.smooth_density.slices[str(value.name)]
            numbers = np.arange(span.start, span.stop).reshape(reading.point[str(value.name)].shape)
            positions += numbers[..., 1:].ravel().tolist()
    return positions


def narrow_gaps(density: LogDensity, q: Array, candidates: list[int]) -> Gaps:
    """Choose the gaps that are narrow, with their deviations."""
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
