"""Sites on a boundary, which may hold some of the class on its other side."""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.families.blended import Blended
from pymc_potts.families.elliptical import Elliptical
from pymc_potts.families.parameters import Parameter, Parameters, Params
from pymc_potts.kernels.blur import mixed_logs

MIXED_SHARE = "mixed_share"
FIRST_SHARE = 0.5


def mixtures(mu: Array, cov: Array) -> tuple[Array, Array]:
    """Give the (K, K, C) mean and the covariance of a site of class k that holds some of class l.

    Its value is (1 − f) Y_k + f Y_l, for independent values of the two classes and f uniform up to
    a half. So E[f] = 1/4, Var[f] = 1/48, E[f²] = 1/12 and E[(1 − f)²] = 7/12.
    """
    gap = mu[None] - mu[:, None]
    spread = gap[..., :, None] * gap[..., None, :] / 48
    return mu[:, None] + gap / 4, 7 / 12 * cov[:, None] + cov[None] / 12 + spread


class Blurred(Blended):
    """A site with a neighbour of another class is mixed with probability ``mixed_share``.

    A mixed site has a normal density with the moments of :func:`mixtures`. Two classes then meet
    halfway between their means, whatever their spreads, and each is estimated from its pure sites.
    Sites with a missing or inexact value count as pure.

    A label is updated given its neighbours' labels, with no regard to its effect on their
    densities, as in a pseudo-likelihood.
    """

    added = (MIXED_SHARE,)
    weight_name = MIXED_SHARE
    reads_neighbours = True

    def __init__(self, inner: Elliptical) -> None:
        super().__init__(inner)
        self._classes = inner
        self._labels: Array | None = None  # until there are some, every site is pure
        self.blend.alternative.fill(-np.inf)

    def declare(self) -> Parameters:
        return self.inner.parameters | {MIXED_SHARE: Parameter({"class": self.n_classes}, n_free=1)}

    def look_around(self, labels: Array) -> None:
        self._labels = labels

    def fill_alternative(self, params: Params) -> None:
        if self._labels is None:
            return
        shapes = self._classes.canonical(params)
        mu, cov = mixtures(shapes.mu, shapes.cov)
        if self._classes.complete.diagonal:  # or else mixing would stand in for a correlation
            cov = cov * np.eye(mu.shape[-1])
        mixed_logs(self._classes.complete, self._labels, mu, cov, self.blend.alternative)

    def next_weights(self, taken: Array, offered: Array) -> Array:
        """Give all the classes one share, by Laplace's rule of succession."""
        return np.full(self.n_classes, (taken.sum() + 1) / (offered.sum() + 2))

    def first_estimate(self, state: Array) -> Params:
        share = np.full(self.n_classes, FIRST_SHARE)
        return self.inner.update(state, None, {}) | {MIXED_SHARE: share}
