"""The segmentations that chains start from, found as ``fit_em`` finds them."""

import numpy as np

from pymc_potts.bayes.first_fit import segmentations
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.checks import Array
from pymc_potts.data.observations import Data
from pymc_potts.em import pipeline
from pymc_potts.em.arguments import read_request
from pymc_potts.em.auto import FEWEST_SITES
from pymc_potts.em.model import HiddenPotts
from pymc_potts.search.starts import Features, single_start


def rival_segmentations(variable: PottsVariable, features: Array) -> list[Array]:
    """Give the labels of the best mode, and of each that scores about as well."""
    graph, k = variable.graph, variable.spec.n_classes
    rng = np.random.default_rng(0)  # so that chains in different processes get the same list
    data, emission = Data(graph, features, None, 0), "normal"
    if len(variable.collapsed) == 1 and not variable.slow:
        (family,) = (each.family for each in variable.collapsed.values())
        data, emission = family.data, family.name
    if data.observed.sum() < FEWEST_SITES:  # a chain then crosses between modes by itself
        return [single_start(Features(graph, features), k, rng)]
    model = HiddenPotts(data, k, emission, "diagonal", np.zeros((1, k)))
    options = {} if graph.n_edges else {"beta": 0}
    return segmentations(
        pipeline.fit(read_request(model, max_iter=100, **options), rng), is_ordered=True
    )
