"""Turn a segmentation, and whatever the user knows, into parameters with the right class names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.em.label_steps import anneal, annealed_chain
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.parameters import Parameter, Params, read_values, without
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.states import as_state
from pymc_potts.kernels.statistics import class_pairs
from pymc_potts.kernels.tables import blank_table
from pymc_potts.prior.interaction import Interaction
from pymc_potts.search.matching import match_clusters, match_costs, sum_by_cluster

WEIGHTS = "weights"  # what users call the classes' prior weights, among the emission's parameters


class GivenValues(NamedTuple):
    """The parameters that the user holds or starts."""

    fixed: Params = {}  # noqa: RUF012
    start: Params = {}  # noqa: RUF012  (which includes the fixed ones)
    weights: Array | None = None  # of the classes of an ordinary mixture
    holds_weights: bool = False
    distinct: tuple[str, ...] = ()  # the parameters whose values differ between classes

    @classmethod
    def read(
        cls,
        model: HiddenPotts,
        fixed: Mapping[str, Any],
        start: Mapping[str, Any],
        has_weights: bool,
    ) -> "GivenValues":
        """Check the user's values against the emission's names and shapes."""
        if not (fixed or start):
            return cls()
        parameters = dict(model.classes.parameters)
        if has_weights:
            parameters[WEIGHTS] = Parameter({"class": model.n_classes})
        held = read_values(fixed, parameters, "fixed")
        values = read_values(start, parameters, "start") | held
        values = {name: values[name] for name in parameters if name in values}
        weights = values.pop(WEIGHTS, None)
        if weights is not None and (weights.min() <= 0 or abs(weights.sum() - 1) > 1e-6):
            raise ValueError(f"weights must be positive and add up to 1, got {weights}.")
        distinct = tuple(
            name
            for name, value in values.items()
            if parameters[name].dims[0] == "class" and np.ptp(value, axis=0).any()
        )
        return cls(without(held, WEIGHTS), values, weights, WEIGHTS in held, distinct)

    @property
    def has_unequal_weights(self) -> bool:
        """Whether the weights tell the classes apart."""
        return self.weights is not None and bool(np.ptp(self.weights))


NOTHING_GIVEN = GivenValues()


def are_classes_named(model: HiddenPotts, given: GivenValues, costs: Array | None) -> bool:
    """Say whether the user's input tells the classes apart, so that they must not be sorted."""
    has_values = bool(given.distinct) or given.has_unequal_weights
    has_prior = bool(model.field.any()) or costs is not None
    has_labels = model.data.known_labels is not None
    return has_values or has_prior or has_labels or model.classes.names_classes


def name_clusters(
    model: HiddenPotts,
    labels: Array,
    given: GivenValues = NOTHING_GIVEN,
    costs: Array | None = None,
) -> Array:
    """Give each cluster the class that suits the given values, the field or the costs."""
    k = model.n_classes
    if given.distinct:
        name = given.distinct[0]
        return _closest(estimate_from(model, labels)[name], given.start[name])
    if given.weights is not None and given.has_unequal_weights:
        return _closest(class_shares(labels, k), given.weights)
    if model.classes.names_classes:
        return match_clusters(_likelihoods_by_class(model, labels))
    if model.field.any():
        prior = np.exp(model.field)
        prior /= prior.sum(axis=1, keepdims=True)
        return match_clusters(sum_by_cluster(labels, np.broadcast_to(prior, (labels.size, k))))
    if costs is not None:
        return match_costs(class_pairs(model.graph, as_state(model.graph, labels), k), costs)
    return np.arange(k, dtype=np.uint8)


def _likelihoods_by_class(model: HiddenPotts, labels: Array) -> Array:
    """Give each cluster's log-likelihood under each class, once that class is fitted to it."""
    clusters, totals = np.arange(model.n_classes), np.empty((model.n_classes,) * 2)
    for shift in clusters:
        classes = np.roll(clusters, shift)
        logs, _ = model.log_likelihoods(estimate_from(model, classes[labels]))
        totals[clusters, classes] = sum_by_cluster(labels, logs.clip(-1e30))[clusters, classes]
    return totals


def _closest(of_clusters: Array, of_classes: Array) -> Array:
    offsets = of_clusters[:, None] - of_classes
    return match_clusters(-(offsets.reshape(*offsets.shape[:2], -1) ** 2).sum(axis=2))


def estimate_from(model: HiddenPotts, labels: Array) -> Params:
    """Fit the emission to labels, of which negative ones are left out."""
    return model.family.update(as_state(model.graph, labels.astype(np.uint8)), None, {})


def class_shares(labels: Array, n_classes: int) -> Array:
    """Estimate the class weights of an ordinary mixture."""
    sizes = np.bincount(labels[labels >= 0], minlength=n_classes) + 1
    return sizes / sizes.sum()


def posterior_table(model: HiddenPotts, params: Params, weights: Array | None = None) -> Array:
    """Tabulate the likelihood together with the field, and any class weights."""
    table = blank_table(model.graph, model.n_classes)
    model.family.tabulate(model.family.canonical(params), model.prior_table(weights), table)
    return table


def labels_from(
    model: HiddenPotts,
    params: Params,
    interaction: Interaction,
    rng: np.random.Generator,
    weights: Array | None = None,
) -> Array:
    """Draw labels at some estimates, as a start."""
    target = interaction.target(model.graph, posterior_table(model, params, weights))
    if model.may_freeze:
        return annealed_chain(target, rng, n_stage=4).labels()
    chain = Chain.disordered(target, rng)
    anneal(chain, target, 16)
    return chain.labels()
