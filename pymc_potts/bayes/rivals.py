"""The segmentations that chains start from in turn, so that R-hat can show rival modes."""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.observations import Data
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.pipeline import run_plan
from pymc_potts.em.plan import read_plan
from pymc_potts.em.result import EMFit
from pymc_potts.families.base import Family
from pymc_potts.families.spec import EmissionSpec
from pymc_potts.graph import Graph
from pymc_potts.search.matching import match_clusters
from pymc_potts.search.starts import Features, single_start

FEWEST_SITES = 200  # with data, below which a chain crosses between modes by itself


def segmentations(fit: EMFit, is_ordered: bool) -> list[Array]:
    """Give the fit's labels, and each rival's unless the fit's boundaries are to be held."""
    rivals = [] if fit.estimates.spec.is_blurred else [finish() for finish in fit.rivals]
    others = [rival.labels_by_site if is_ordered else renamed_like(fit, rival) for rival in rivals]
    return [fit.labels_by_site, *others]


def renamed_like(fit: EMFit, other: EMFit) -> Array:
    """Give another fit's labels, with the classes named as they are in ``fit``."""
    new_class = match_clusters(other.site_probabilities @ fit.site_probabilities.T)
    return new_class[other.labels_by_site]


def search_segmentations(
    graph: Graph, n_classes: int, features: Array, family: Family | None
) -> list[Array]:
    """Give the labels of ``fit_em``'s best mode, and of each that scores about as well.

    Without a family, the classes are taken to be normal in the features.
    """
    rng = np.random.default_rng(0)  # Chains in different processes must get the same list.
    if family is None:
        data, spec = Data(graph, features, channel_axis=0), EmissionSpec("normal", "diagonal")
    else:
        data, spec = family.data, EmissionSpec.of_matched(family)
    if data.observed.sum() < FEWEST_SITES:
        return [single_start(Features(graph, features), n_classes, rng)]
    model = HiddenPotts(data, n_classes, spec, np.zeros((1, n_classes))).with_recording()
    plan = read_plan(model, max_iter=100, boundaries="sharp", beta=None if graph.n_edges else 0)
    return segmentations(run_plan(plan, rng), is_ordered=True)
