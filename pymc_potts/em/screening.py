"""Set hot pixels aside, unless a class explains them."""

from dataclasses import replace

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.data.outliers import scattered_outliers
from pymc_potts.data.scales import thinned
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.base import Params
from pymc_potts.graph.parts import without_edges

_MARGIN = 3.0  # nats below the least likely ordinary value


def find_outliers(model: HiddenPotts) -> Array:
    """List the sites whose values could take a class for themselves."""
    if not model.family.screens_outliers:
        return np.empty(0, int)
    return scattered_outliers(model.graph, model.family.features())


def without_unexplained(model: HiddenPotts, outliers: Array, params: Params) -> HiddenPotts:
    """Treat as missing those outliers that fit no class about as well as ordinary values do."""
    if not outliers.size:
        return model
    ordinary = model.data.observed
    ordinary[outliers] = False
    sites = np.concatenate([outliers, thinned(np.flatnonzero(ordinary))])
    logs = model.part(without_edges(sites.size), sites).log_likelihoods(params)[0]
    best = logs.max(axis=1) + model.family.site_constants(sites)
    unexplained = outliers[
        best[: outliers.size] < np.quantile(best[outliers.size :], 1e-3) - _MARGIN
    ]
    if not unexplained.size:
        return model
    note = f"{unexplained.size} scattered outlier(s) fit no class, and were treated as missing."
    data = model.data.without(unexplained)
    return replace(model, data=replace(data, notes=(*data.notes, note)))
