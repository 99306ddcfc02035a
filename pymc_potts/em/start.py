"""Turn a segmentation, and whatever the user knows, into parameters with the right class names."""

from typing import NamedTuple

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.em.label_steps import anneal
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.request import Request
from pymc_potts.families.base import Params
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.states import as_state
from pymc_potts.kernels.statistics import class_pairs
from pymc_potts.kernels.tables import blank_table
from pymc_potts.prior.interaction import Interaction
from pymc_potts.search.matching import match_clusters, match_costs, sum_by_cluster


class Known(NamedTuple):
    """The emission's parameters that the user gave."""

    fixed: Params
    given: Params  # those, and any starting values
    shared: tuple[str, ...] = ()  # the names of those that belong to no class

    @property
    def distinct(self) -> list[str]:
        """The parameters that tell the classes apart."""
        return [
            name
            for name, value in self.given.items()
            if name not in self.shared and np.ptp(value, axis=0).any()
        ]


def estimate_from(model: HiddenPotts, labels: Array) -> Params:
    """Fit the emission to labels, of which negative ones are left out."""
    return model.family.update(as_state(model.graph, labels.astype(np.uint8)), None, {})


def with_weights(params: Params, labels: Array, n_classes: int) -> Params:
    """Add the class weights of an ordinary mixture."""
    sizes = np.bincount(labels[labels >= 0], minlength=n_classes) + 1
    return params | {"weights": sizes / sizes.sum()}


def read_known(request: Request, model: HiddenPotts) -> Known:
    """Check the user's values against the emission's names and shapes."""
    if not (request.fixed or request.start):
        return Known({}, {})
    labels = np.arange(model.graph.n_sites) % model.n_classes
    like = model.classes.update(as_state(model.graph, labels), None, {})
    if request.method == "independent":
        like = with_weights(like, labels, model.n_classes)
    fixed = model.family.as_params(request.fixed, like, "fixed")
    given = model.family.as_params(request.start, like, "start") | fixed
    weights = given.get("weights", np.ones(1))
    if request.method == "independent" and (weights.min() <= 0 or abs(weights.sum() - 1) > 1e-6):
        raise ValueError(f"weights must be positive and add up to 1, got {weights}.")
    return Known(
        fixed, {name: given[name] for name in like if name in given}, model.family.shared(given)
    )


def name_classes(
    model: HiddenPotts, labels: Array, known: Known, costs: Array | None = None
) -> Array | None:
    """Give each cluster its class, if known parameters, the field or costs tell them apart."""
    k = model.n_classes
    if known.distinct:
        found = with_weights(estimate_from(model, labels), labels, k)[known.distinct[0]]
        offsets = found[:, None] - known.given[known.distinct[0]]
        return match_clusters(-(offsets.reshape(k, k, -1) ** 2).sum(axis=2))
    if model.field.any():
        prior = np.exp(model.field)
        prior /= prior.sum(axis=1, keepdims=True)
        return match_clusters(sum_by_cluster(labels, np.broadcast_to(prior, (labels.size, k))))
    if costs is not None:
        return match_costs(class_pairs(model.graph, as_state(model.graph, labels), k), costs)
    return None


def labels_from(
    model: HiddenPotts, params: Params, interaction: Interaction, rng: np.random.Generator
) -> Array:
    """Draw labels at some estimates, as a start."""
    table = blank_table(model.graph, model.n_classes)
    model.family.tabulate(model.family.canonical(params), model.prior_table(params), table)
    target = interaction.target(model.graph, table)
    chain = Chain.disordered(target, rng)
    anneal(chain, target, 16)
    return chain.labels()
