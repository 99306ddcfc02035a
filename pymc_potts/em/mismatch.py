"""Whether a fit's classes describe new data at all."""

import numpy as np

from pymc_potts.checks import CLEAR, Array
from pymc_potts.data.scales import thinned
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.base import Params
from pymc_potts.families.components import Components
from pymc_potts.families.contaminated import MOST_OUTLIERS, OUTLIER_SHARE
from pymc_potts.graph.parts import without_edges
from pymc_potts.kernels.states import as_state

_MANY = 0.25  # of the sites; from an eighth to a half, about the same data get the warning


def mismatch_notes(model: HiddenPotts, params: Params, probabilities: Array) -> list[str]:
    """Estimate the classes again from the labelled data, and say if many sites' classes move far.

    Far is the spread of one site, so that an image that lacks some classes raises no alarm.
    """
    sites = thinned(np.flatnonzero(model.data.observed))
    part = model.with_parts(is_blurred=False).part(without_edges(sites.size), sites)
    weights, params = probabilities[:, sites], part.used(params)
    params.pop("weights", None)
    updated = part.family.update(as_state(part.graph, weights), params, {})
    family, sizes = part.classes, weights.sum(axis=1)
    rise = updated.get(OUTLIER_SHARE, 0 * sizes) - params.get(OUTLIER_SHARE, 0)
    n_outlying = sizes @ rise / MOST_OUTLIERS  # a class at that cap may be nothing but outliers
    old, new = (part.with_parts(has_outliers=False).used(each) for each in (params, updated))
    if isinstance(family, Components):  # whose proportions may well differ between images
        sizes, (_, old), (_, new) = sizes @ new["proportions"], family.split(old), family.split(new)
        family = family.components
    moves = np.abs(family.standardise(new, old) - family.standardise(old, old)).max(axis=1)
    n_moved = sizes[moves > 1 + CLEAR / np.sqrt(sizes.clip(1))].sum()
    if n_moved + n_outlying <= _MANY * sites.size:
        return []
    return [
        "The fit does not describe these data: many sites are far from their classes' estimates, "
        "so the labels may be wrong. If the data are on another scale, rescale them, or "
        "fit with bias=, which finds each image's own level."
    ]
