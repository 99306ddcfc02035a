"""Averages over each site's neighbourhood."""

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.neighbours import find_support, first_slot, groups_of
from pymc_potts.kernels.simd import load, store


def local_means(graph: Graph, values: Array, known: Array) -> Array:
    """Average (C, n_sites) values over each site and its neighbours; unknown ones must be 0."""
    layout = graph.layout
    own = np.float32(graph.total_weight / graph.n_edges if graph.n_edges else 1)

    def add_up(rows: Array) -> Array:
        arranged, sums = layout.scatter(rows, np.float32), layout.zeros(len(rows))
        over_blocks(_neighbour_sums, layout, arranged, sums)
        sums += own * arranged
        return sums

    sums, counts = add_up(values), add_up(known[:1] if known.all() else known)
    sums /= np.maximum(counts, np.float32(1e-30), out=counts)
    return layout.gather(sums)


@kernel
def _neighbour_sums(layout: Layout, first: int, last: int, values: Array, sums: Array) -> None:
    support = np.empty((len(values), LANES), np.float32)
    for block in range(first, last):
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            find_support(layout, values, block, slot, support, True)
            for row in range(len(values)):
                store(sums, (row, slot), load(support, (row, 0)))
