"""The segmentations that chains start from, found by the search that ``fit_em`` uses."""

import numpy as np

from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.checks import Array
from pymc_potts.data.observations import Data
from pymc_potts.em.explore import explore
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.screening import find_outliers
from pymc_potts.em.start import Known, labels_from
from pymc_potts.search.starts import Features, single_start

_FEWEST_SITES = 200  # below which a chain crosses between modes by itself


def rival_segmentations(variable: PottsVariable, features: Array) -> list[Array]:
    """Give the labels of the best mode, and of each that scores about as well."""
    graph, k = variable.graph, variable.spec.n_classes
    rng = np.random.default_rng(0)  # so that chains in different processes get the same list
    data, emission = Data(graph, features, None, 0), "normal"
    if len(variable.collapsed) == 1 and not variable.slow:
        (family,) = (each.family for each in variable.collapsed.values())
        data, emission = family.data, family.name
    if data.observed.sum() < _FEWEST_SITES:
        return [single_start(Features(graph, features), k, rng)]
    model = HiddenPotts(data, k, emission, "diagonal", np.zeros((1, k)))
    model = model.without(find_outliers(model))
    explorer, modes = explore(model, Known({}, {}), rng)
    return [
        mode.labels
        if explorer.sites is None
        else labels_from(model, mode.params, explorer.coordinates.interaction(mode.theta), rng)
        for mode in modes[: 1 if explorer.indistinct(modes[0]) else None]
        if explorer.deserves_a_chain(mode, modes[0])
    ]
