"""Outliers, as a broad component of each class."""

from functools import cached_property

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.scales import medians, noise_scale, thinned, winsorised
from pymc_potts.families.base import Family, OutlierScale
from pymc_potts.families.blended import Blended
from pymc_potts.families.parameters import Parameter, Parameters, Params
from pymc_potts.families.student_t import StudentT
from pymc_potts.kernels.elliptical import ClassDistributions
from pymc_potts.kernels.states import as_state, by_site
from pymc_potts.kernels.tables import flat_table

OUTLIER_SHARE, OUTLIER_CENTRE, OUTLIER_WIDTH = "outlier_share", "outlier_centre", "outlier_width"
MOST_OUTLIERS = 0.5  # of a class, or else they would be the class


def _bounded_shares(n_outliers: Array, n_sites: Array) -> Array:
    """Allow at least half a site, since EM never leaves 0, and at most half of the class."""
    return (n_outliers.clip(0.5) / n_sites.clip(1)).clip(max=MOST_OUTLIERS)


def first_outliers(scale: OutlierScale, labels: Array, n_classes: int) -> Params:
    """Start the outliers' parameters from some labels, of which negative ones are left out."""
    values = scale.data.values
    usual = winsorised(thinned(values))
    width = np.fmax(np.fmax.reduce(usual, 1) - np.fmin.reduce(usual, 1), noise_scale(values))
    members = [np.flatnonzero(labels == k) for k in range(n_classes)]
    centres = [medians(values[:, thinned(sites)] if sites.size else values) for sites in members]
    sizes = np.array([sites.size or labels.size for sites in members])
    return {
        OUTLIER_SHARE: _bounded_shares(np.zeros(n_classes), sizes),
        OUTLIER_CENTRE: np.hstack(centres).T,
        OUTLIER_WIDTH: np.tile(width, (n_classes, 1)),
    }


class Contaminated(Blended):
    """A learnt share of each class comes from a Cauchy distribution as wide as all the data.

    It is centred on the class's median, so that a far region joins the class nearest to it. Each
    class has its own share, so that scattered spots of many brightnesses can still be one class.
    The centres and the width are set when a run starts, which leaves EM monotone.
    """

    added = (OUTLIER_SHARE, OUTLIER_CENTRE, OUTLIER_WIDTH)
    weight_name = OUTLIER_SHARE

    def __init__(self, inner: Family, scale: OutlierScale) -> None:
        super().__init__(inner)
        self._scale, self._cauchy = scale, StudentT(scale.data, self.n_classes, "diagonal")
        self._filled_at = np.empty(0)

    def declare(self) -> Parameters:
        held = Parameter({"class": self.n_classes, "channel": self.data.n_channels}, n_free=0)
        share = Parameter({"class": self.n_classes})
        added = {OUTLIER_SHARE: share, OUTLIER_CENTRE: held, OUTLIER_WIDTH: held}
        return self.inner.parameters | added

    @cached_property
    def _offset(self) -> Array | None:
        """The term that puts the Cauchy density on the scale of the inner family's tables."""
        offset = np.subtract(self._scale.log_jacobian, self.site_constants(slice(None)))
        return as_state(self.data.graph, offset[None]) if offset.ndim else None

    def fill_alternative(self, params: Params) -> None:
        centre, width = params[OUTLIER_CENTRE], params[OUTLIER_WIDTH]
        if np.array_equal(self._filled_at, [centre, width]):
            return
        self._filled_at = np.array([centre, width])
        cov = width[:, :, None] ** 2 * np.eye(width.shape[1])
        shapes = ClassDistributions(centre, cov, np.ones(self.n_classes))
        self._cauchy.tabulate(shapes, flat_table(self.n_classes), self.blend.logs)
        self.blend.alternative[:] = self.blend.logs
        if self._offset is not None:
            self.blend.alternative += self._offset

    def next_weights(self, taken: Array, offered: Array) -> Array:
        return _bounded_shares(taken, offered)

    def first_estimate(self, state: Array) -> Params:
        """Weigh down the sites far from their class, by the square of a Cauchy fit's weights."""
        labels = by_site(self.data.graph, state).view(np.int8)
        added = first_outliers(self._scale, labels, self.n_classes)
        residuals = self._scale.data.values - added[OUTLIER_CENTRE].T[:, labels]
        distances = np.fmax.reduce(np.abs(residuals) / added[OUTLIER_WIDTH][0, :, None], initial=0)
        is_member = labels == np.arange(self.n_classes)[:, None]
        weights = is_member / (1 + distances.clip(max=1e30) ** 2) ** 2
        params = self.inner.update(as_state(self.data.graph, weights), None, {}) | added
        return self.update(state, params, {})
