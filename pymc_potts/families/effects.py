"""Links, and a known effect on each value, such as a bias field's or a regression's."""

from dataclasses import replace
from enum import Enum

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.observations import Data, ValueKind
from pymc_potts.data.scales import thinned

_CROSSED = 3  # covariates whose products with the residuals serve as features
_RAREST = 1e-12  # a probability whose log-odds float64 still resolves at either end


class Link(Enum):
    """The scale on which effects add to a mean."""

    IDENTITY = "identity"
    LOG = "log"
    LOGIT = "logit"

    def forward(self, mean: Array, least: float = 1e-300) -> Array:
        """Put a mean on this scale. It is kept ``least`` away from the ends of its range."""
        if self is Link.IDENTITY:
            return mean
        if self is Link.LOG:
            return np.log(mean.clip(least))
        least = max(least, _RAREST)
        return np.log(mean.clip(least) / (1 - mean).clip(least))

    def backward(self, value: Array) -> Array:
        """Give the mean that has some value on this scale."""
        if self is Link.IDENTITY:
            return value
        return np.exp(value if self is Link.LOG else -np.logaddexp(0, -value))

    def shifted(self, mean: Array, effect: Array) -> Array:
        """Add an effect to a mean."""
        if self is Link.LOG:
            return mean * np.exp(effect)
        return self.backward(self.forward(mean) + effect)

    @property
    def largest_effect(self) -> float:
        """The effect past which float64 can no longer hold the shifted mean."""
        return {Link.IDENTITY: np.inf, Link.LOG: 600.0, Link.LOGIT: 20.0}[self]


def without_effect(data: Data, link: Link, effect: Array) -> tuple[Data, Array | float]:
    """Remove a (C, n_sites) effect, and give the log-Jacobian of that change at each site.

    On the log scale an effect multiplies the exposure of counts, and any other values together with
    their noise. On the logit scale it multiplies the odds, and is kept as an exposure too.
    """
    if link is Link.IDENTITY:
        return replace(data, values=data.values - effect), 0.0
    gain = np.exp(effect.clip(-200, 200))
    if link is Link.LOGIT or data.kind is ValueKind.COUNTS:
        return replace(data, exposure=gain if data.exposure is None else gain * data.exposure), 0.0
    # Only a density has a Jacobian. An interval has a probability, and an exact 0 is a point mass.
    has_density, margins = np.abs(data.values) > 0, data.margins
    if margins is not None:
        has_density &= ~margins.any(axis=0)
        margins = margins / gain
    corrected = replace(data, values=data.values / gain, margins=margins)
    return corrected, -(effect * has_density).sum(axis=0)


def standardised(covariates: Array, observed: Array) -> tuple[Array, Array, Array]:
    """Give a row of ones and the standardised covariates, with their means and spreads."""
    known = covariates[:, observed]
    centre, spread = known.mean(axis=1), known.std(axis=1)
    spread = np.where(spread > 1e-12 * np.abs(centre), spread, np.inf)  # a constant has no slope
    rows = (covariates - centre[:, None]) / spread[:, None]
    return np.vstack([np.ones(rows.shape[1]), rows]), centre, spread


def without_trend(features: Array, data: Data) -> Array:
    """Give the residuals of one regression for all classes, and their products with covariates.

    The products tell apart classes that differ only in their slopes.
    """
    if data.covariates is None:
        return features
    design, residuals = standardised(data.covariates, data.observed)[0], np.empty(features.shape)
    for row, residual in zip(features, residuals, strict=True):
        known = thinned(np.flatnonzero(~np.isnan(row)))
        residual[:] = row - np.linalg.lstsq(design[:, known].T, row[known])[0] @ design
    return np.vstack([residuals, residuals[0] * np.tanh(design[1 : 1 + _CROSSED])])
