"""The segmentations that chains start from, found as ``fit_em`` finds them."""

from dataclasses import replace

import numpy as np

from pymc_potts.bayes.first_fit import FEWEST_SITES, segmentations
from pymc_potts.bayes.reader.collapsed import Collapsed
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.checks import Array
from pymc_potts.data.observations import Data
from pymc_potts.em import pipeline
from pymc_potts.em.arguments import read_request
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.components import Components
from pymc_potts.search.starts import Features, single_start


def rival_segmentations(variable: PottsVariable, features: Array) -> list[Array]:
    """Give the labels of the best mode, and of each that scores about as well."""
    graph, k = variable.graph, variable.spec.n_classes
    rng = np.random.default_rng(0)  # so that chains in different processes get the same list
    model = HiddenPotts(Data(graph, features, None, 0), k, "normal", "diagonal", np.zeros((1, k)))
    readers = [*variable.collapsed.values(), *variable.slow]
    if len(readers) == 1 and isinstance(readers[0], Collapsed):
        family = readers[0].family
        if isinstance(family, Components):
            own, n_components = family.components, family.components.n_classes
            model = replace(model, data=own.data, emission=own.name, n_components=n_components)
        else:
            model = replace(model, data=family.data, emission=family.name)
    if model.data.observed.sum() < FEWEST_SITES:
        return [single_start(Features(graph, features), k, rng)]
    request = read_request(
        model.recorded(), max_iter=100, boundaries="sharp", beta=None if graph.n_edges else 0
    )
    return segmentations(pipeline.fit(request, rng), is_ordered=True)
