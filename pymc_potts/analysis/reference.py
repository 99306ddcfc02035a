"""What a random sample of true labels says about a map's areas and probabilities.

Both estimates condition on the map's own class at each sampled site. So they hold for a simple
random sample, and for one that is stratified by the map's classes in any proportions.
"""

from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array

_LEAST = 0.01  # A map's probability below this says no more than that a class is unlikely.
_PRIOR_SD = 3.0  # of the log-odds by which the map errs in a given way, and of each slope


class ReferenceSample(NamedTuple):
    """The sampled sites of a map."""

    probabilities: Array  # (n, K)
    truth: Array

    @property
    def strata(self) -> Array:
        """The map's class at each site."""
        return self.probabilities.argmax(axis=1)


def stratified_sizes(sample: ReferenceSample, stratum_sizes: Array) -> tuple[Array, Array]:
    """Estimate each class's size and its standard error (Olofsson et al., 2014).

    The error takes half a site more for and against each share, as Jeffreys' prior does. Without
    that, a mistake of the map that the sample happens to miss would add nothing to it. A stratum
    with no sampled site is left as the map has it, with the error of knowing nothing.
    """
    n_classes = stratum_sizes.size
    counts = np.zeros((n_classes, n_classes))
    np.add.at(counts, (sample.strata, sample.truth), 1)
    n_sampled, sizes = counts.sum(axis=1, keepdims=True), stratum_sizes[:, None]
    shares = np.where(n_sampled > 0, counts / n_sampled.clip(1), np.eye(n_classes))
    smoothed = (counts + 0.5) / (n_sampled + 1)
    variances = sizes * (sizes - n_sampled) * smoothed * (1 - smoothed) / n_sampled.clip(1)
    return stratum_sizes @ shares, np.sqrt(variances.sum(axis=0))


class Calibration(NamedTuple):
    """A multinomial logistic regression of the true class on the map's class and probabilities."""

    slope: float  # on the log of a class's probability
    offsets: Array  # by the map's class and the true class

    @classmethod
    def fitted_to(cls, sample: ReferenceSample) -> "Calibration":
        """Find the mode, under normal priors that are centred on the map as it is."""
        from scipy.optimize import minimize

        n_classes = sample.probabilities.shape[1]
        identity, logs = np.eye(n_classes), _logs(sample.probabilities)

        def unpacked(values: Array) -> "Calibration":
            # One shared term lets every class learn how often the map's own class is right.
            offsets = values[2:].reshape(n_classes, n_classes) + values[1] * identity
            return cls(1 + values[0], offsets)

        def cost(values: Array) -> tuple[float, Array]:
            predicted = unpacked(values).applied(sample.probabilities)
            residuals = predicted - identity[sample.truth]
            by_cell = identity[sample.strata].T @ residuals
            gradient = np.concatenate(
                [[np.vdot(residuals, logs), by_cell.trace()], by_cell.ravel()]
            )
            chances = predicted[np.arange(sample.truth.size), sample.truth]
            penalty = values @ values / (2 * _PRIOR_SD**2)
            return penalty - np.log(chances + 1e-300).sum(), gradient + values / _PRIOR_SD**2

        return unpacked(minimize(cost, np.zeros(2 + n_classes**2), jac=True, method="L-BFGS-B").x)

    def applied(self, probabilities: Array) -> Array:
        """Recalibrate probabilities with the classes on the last axis. NaN stays NaN."""
        from scipy.special import softmax

        scores = self.slope * _logs(probabilities) + self.offsets[probabilities.argmax(axis=-1)]
        return softmax(scores, axis=-1).astype(probabilities.dtype)


def _logs(probabilities: Array) -> Array:
    return np.log(probabilities + _LEAST)
