"""Whether data need a component for their outliers. Clean data are fitted without one.

The component must raise Σ log p(y_i | neighbours) by log n, which is BIC's price of two parameters.
Among 10,000 sites, one at 7 deviations pays that.
"""

import math
from typing import cast

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.scales import thinned
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.base import Family
from pymc_potts.families.contaminated import OUTLIER_SHARE, Contaminated
from pymc_potts.families.parameters import Params, without
from pymc_potts.families.wrapper import Wrapper
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.sweeps import KEEP
from pymc_potts.kernels.tables import blank_table
from pymc_potts.prior.interaction import Interaction

_BEYOND_DOUBT = 1e6  # nats, from values so far that a class's moments might overflow


def sample_with_extremes(model: HiddenPotts) -> tuple[HiddenPotts, Array]:
    """Give a model of some unconnected sites that hold each channel's extremes, and the sites."""
    values = model.data.values
    extremes = [
        np.argmax(values == extreme.reduce(values, axis=1, keepdims=True), axis=1)
        for extreme in (np.fmin, np.fmax)
    ]
    sites = np.unique(np.concatenate([thinned(np.arange(model.graph.n_sites)), *extremes]))
    return model.unconnected(sites), sites


def has_far_values(model: HiddenPotts, params: Params, fixed: Params) -> bool:
    """Say whether some values are so far from every class that even one outlier would pay."""
    sample, sites = sample_with_extremes(model)
    n_sites = model.graph.n_sites
    rare = params | {OUTLIER_SHARE: np.full(model.n_classes, 1 / (n_sites + 1))}
    return _gain(sample, rare, fixed, Interaction(0.0), np.zeros(sites.size)) > math.log(n_sites)


def has_heavy_tails(
    model: HiddenPotts, params: Params, fixed: Params, interaction: Interaction, labels: Array
) -> bool:
    """Say whether the outliers pay at their estimated shares, given the neighbours' labels."""
    return _gain(model, params, fixed, interaction, labels) > math.log(model.graph.n_sites)


def _gain(
    model: HiddenPotts, params: Params, fixed: Params, interaction: Interaction, labels: Array
) -> float:
    """Compare with the classes alone, as they are or after a step in which they may widen."""
    model = model.with_labels(None).with_parts(data_weight=1.0)
    graph, family = model.graph, model.family
    inner = cast(Wrapper, family).inner
    chain = Chain(graph, labels, np.random.default_rng(0))
    table, shares = blank_table(graph, model.n_classes), blank_table(graph, model.n_classes)
    family.look_around(chain.state)

    def total(part: Family, params: Params) -> float:
        shift = part.tabulate(part.canonical(params), model.field_table, table)
        return shift + chain.sweep(interaction.target(graph, table), KEEP, shares, 1.0)

    with_outliers, class_params = total(family, params), without(params, *Contaminated.added)
    gain = with_outliers - total(inner, class_params)
    if gain > _BEYOND_DOUBT or np.isnan(gain):
        return np.inf
    held = {name: value for name, value in fixed.items() if name in class_params}
    widened = inner.update(shares, class_params, held)
    return min(gain, with_outliers - total(inner, widened))
