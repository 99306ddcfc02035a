"""The density of a site on a blurred boundary, which mixes its class with a neighbour's."""

import math

import numpy as np
from numba import float32

from pymc_potts.aliases import Array
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import empty, kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.elliptical import CompleteSites, squared_distance, whiteners
from pymc_potts.kernels.lane_math import exp, log, maximum
from pymc_potts.kernels.neighbours import find_support, first_slot, groups_of, is_site
from pymc_potts.kernels.simd import as_bits, cast, load, store, where

_LOWEST = -1e30  # stands for a log-density of −inf, but keeps differences finite in float32


def mixed_logs(sites: CompleteSites, labels: Array, mu: Array, cov: Array, result: Array) -> None:
    """Fill a table with the log-density of each site and class k, if the site is mixed.

    ``mu[k, l]`` and ``cov[k, l]`` describe a site of class k that contains some of class l. The
    density is averaged over the classes l ≠ k of the site's neighbours, by the weights of their
    edges. The result is −inf where no neighbour has another class.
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
    support = empty((n_classes, LANES), np.float32)
    logs = empty((n_classes, LANES), np.float32)
    residuals, nearby = empty((len(y), LANES)), empty(n_classes, np.int64)
    for block in range(first, last):
        for group in groups_of(layout, block):
            slot, n_nearby = first_slot(layout, group), 0
            find_support(layout, labels, block, slot, support, True)
            usable = is_site(layout, slot) & (load(present, slot) > 0)
            # List the classes that neighbour any site of this group. The others can be skipped.
            for other in range(n_classes):
                nearby[n_nearby] = other
                n_nearby += 1 if as_bits(usable & (load(support, (other, 0)) > 0)) else 0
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
