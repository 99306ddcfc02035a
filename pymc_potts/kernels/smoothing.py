"""Averages over each site's neighbourhood."""

from collections.abc import Sequence

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import empty, kernel
from pymc_potts.kernels.blocks import over_blocks
from pymc_potts.kernels.neighbours import find_support, first_slot, groups_of, is_site
from pymc_potts.kernels.simd import load, store, where


def local_means(graph: Graph, values: Array, known: Array, steps: Sequence[int]) -> list[Array]:
    """Smooth (C, n_sites) values by repeatedly averaging each site with its neighbours.

    There is a result for each number of repeats in ``steps``. Values that are not ``known`` must be
    0, and get no weight. A site with no known value within reach gets 0.
    """
    layout, results = graph.layout, []
    # A site counts as much as an average neighbour. The scale only keeps the sums within float32.
    self_weight = np.float32(graph.total_weight / graph.n_edges if graph.n_edges else 1)
    scale = np.float32(1 / (self_weight + 2 * graph.total_weight / graph.n_sites))
    weights = known[:1] if (known == known[:1]).all() else known
    rows = layout.scatter(np.concatenate([values, weights], dtype=np.float32), np.float32)
    spare = layout.zeros(len(rows))
    for step in range(1, max(steps) + 1):
        over_blocks(_neighbour_sums, layout, rows, self_weight, scale, spare)
        rows, spare = spare, rows
        rows[:, layout.ghost_slot] = rows[:, layout.ghost_source]
        if step in steps:
            sums = layout.gather(rows)
            results.append(sums[: len(values)] / np.maximum(sums[len(values) :], np.float32(1e-30)))
    return results


def neighbour_sums(graph: Graph, values: Array) -> Array:
    """Add up (C, n_sites) values over each site's neighbours, by edge weight."""
    layout, sums = graph.layout, graph.layout.zeros(len(values))
    rows = layout.scatter(values, np.float32)
    self_weight, scale = np.float32(0), np.float32(1)
    over_blocks(_neighbour_sums, layout, rows, self_weight, scale, sums)
    return layout.gather(sums)


@kernel
def _neighbour_sums(
    layout: Layout,
    first: int,
    last: int,
    values: Array,
    self_weight: float,
    scale: float,
    sums: Array,
) -> None:
    support = empty((len(values), LANES), np.float32)
    for block in range(first, last):
        for group in groups_of(layout, block):
            slot = first_slot(layout, group)
            find_support(layout, values, block, slot, support, True)
            for row in range(len(values)):
                total = load(support, (row, 0)) + load(values, (row, slot)) * self_weight
                store(sums, (row, slot), where(is_site(layout, slot), total * scale, 0))
