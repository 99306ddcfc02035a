"""A known effect on each value, such as a bias field's or a regression's."""

from dataclasses import replace

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.data.observations import Data
from pymc_potts.data.scales import thinned

_CROSSED = 3  # covariates


def without_effect(
    data: Data, link: str, effect: Array, is_counted: bool
) -> tuple[Data, Array | float]:
    """Remove a (C, n_sites) effect, and give what that takes from each site's log-likelihood.

    On the log scale, it multiplies the exposure of counts, and other values with their noise.
    """
    if link == "identity":
        return replace(data, values=data.values - effect), 0.0
    gain = np.exp(effect.clip(-200, 200))
    if is_counted:
        return replace(data, exposure=gain if data.exposure is None else gain * data.exposure), 0.0
    # Neither a probability of an interval, nor an exact 0, which is a point mass, is spread.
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
