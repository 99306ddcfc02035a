"""The density of a site that holds some of a class which its neighbours have."""

import math

import numpy as np
from numba import float32

from pymc_potts.checks import Array
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.elliptical import CompleteSites, squared_distance, whiteners
from pymc_potts.kernels.lane_math import exp, log, maximum
from pymc_potts.kernels.neighbours import find_support, first_slot, groups_of, is_site
from pymc_potts.kernels.simd import as_bits, cast, load, store, where

_LOWEST = -1e30  # a log-density that float32 holds


def mixed_logs(sites: CompleteSites, labels: Array, mu: Array, cov: Array, result: Array) -> None:
    """Fill a table with the log-density of each site and class k, if the site is mixed.

    ``mu[k, l]`` and ``cov[k, l]`` describe class k with some of l. The neighbours of other classes
    than k each offer theirs, by their edge's weight. The result is −inf where there is none.
    """
    n_channels = mu.shape[-1]
    whitener = whiteners(cov.reshape(-1, n_channels, n_channels))
    constants = np.log(whitener.diagonal(axis1=1, axis2=2) / math.sqrt(2 * math.pi)).sum(axis=1)
    model = mu.reshape(-1, n_channels), whitener, constants
    over_blocks(_mixed_logs, sites.layout, sites.values, sites.present, labels, *model, result)


@kernel
def _mixed_logs(
    layout: Layout,
    first: int,
    last: int,
    y: Array,
    present: Array,
    labels: Array,
    mu: Array,
    whitener: Array,
    constants: Array,
    result: Array,
) -> None:
    n_classes = len(result)
    support, logs = (
        np.empty((n_classes, LANES), np.float32),
        np.empty((n_classes, LANES), np.float32),
    )
    residuals, nearby = np.empty((len(y), LANES)), np.empty(n_classes, np.int64)
    for block in range(first, last):
        for group in groups_of(layout, block):
            slot, n_nearby = first_slot(layout, group), 0
            find_support(layout, labels, block, slot, support, True)
            usable = is_site(layout, slot) & (load(present, slot) > 0)
            for other in range(n_classes):
                nearby[n_nearby] = other
                n_nearby += as_bits(usable & (load(support, (other, 0)) > 0)) != 0
            for k in range(n_classes):
                top = cast(_LOWEST, float32)
                for index in range(n_nearby):
                    other = nearby[index]
                    if other != k:
                        pair = k * n_classes + other
                        for c in range(len(y)):
                            store(residuals, (c, 0), load(y, (c, slot)) - mu[pair, c])
                        distance = squared_distance(whitener, pair, residuals, False)
                        value = maximum(cast(constants[pair] - distance * 0.5, float32), _LOWEST)
                        value = where(load(support, (other, 0)) > 0, value, _LOWEST)
                        store(logs, (other, 0), value)
                        top = maximum(value, top)
                total, weight = cast(0, float32), cast(0, float32)
                for index in range(n_nearby):
                    other = nearby[index]
                    if other != k:
                        total += load(support, (other, 0)) * exp(load(logs, (other, 0)) - top)
                        weight += load(support, (other, 0))
                mixed = top + log(total / weight)
                store(result, (k, slot), where(usable & (weight > 0), mixed, -np.inf))
