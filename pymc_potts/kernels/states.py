"""Move states between site order and the kernels' order.

A *state* is either one label for each slot, or class probabilities of shape (K, slots).
"""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import VOID
from pymc_potts.jit import kernel, zeros


def as_state(graph: Graph, values: Array) -> Array:
    """Arrange (n_sites,) labels or (K, n_sites) probabilities for the kernels."""
    if values.ndim == 1:
        return graph.layout.scatter(values, np.uint8, VOID)
    return graph.layout.scatter(values, np.float32)


def by_site(graph: Graph, state: Array) -> Array:
    """Put a state back in site order, which undoes :func:`as_state`."""
    return graph.layout.gather(state)


def memberships(graph: Graph, state: Array, sites: Array, n_classes: int) -> Array:
    """Give the probability of each class at some sites, with shape (K, len(sites))."""
    slots = graph.layout.slots[sites]
    if state.ndim == 2:
        return state[:, slots]
    return (state[slots] == np.arange(n_classes)[:, None]).astype(np.float32)


def site_colours(graph: Graph) -> Array:
    """Give each site's colour in the layout, which none of its neighbours shares."""
    layout = graph.layout
    starts = layout.groups[layout.block_start[:-1]]
    return layout.block_colour[np.searchsorted(starts, layout.slots, side="right") - 1]


@kernel
def most_probable(probabilities: Array) -> Array:
    """Give the argmax of (K, n_sites) probabilities. NumPy's is slow over so short an axis."""
    labels, best = zeros(probabilities.shape[1], np.uint8), probabilities[0].copy()
    for k in range(1, len(probabilities)):
        for site in range(best.size):
            labels[site] = k if probabilities[k, site] > best[site] else labels[site]
            best[site] = max(best[site], probabilities[k, site])
    return labels
