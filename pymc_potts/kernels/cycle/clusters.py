"""The steps of a Swendsen-Wang update, joined into one kernel."""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph.layout import LANES, Layout
from pymc_potts.jit import kernel
from pymc_potts.kernels import clusters
from pymc_potts.kernels.clusters import _add_by_cluster, _relabel_clusters
from pymc_potts.kernels.tables import fill_table

_find_clusters = clusters._find_clusters.__wrapped__


@kernel
def swendsen_wang_kernel(
    layout: Layout, ends: Array, bond_chance: Array, labels: Array, table: Array, streams: Array
) -> None:
    """Do what ``swendsen_wang`` does. It is slower to compile, which only many updates repay."""
    z, numbers = np.empty(layout.slots.size, np.uint8), np.empty(layout.slots.size, np.int32)
    for site in range(z.size):
        z[site], numbers[site] = labels[np.uint32(layout.slots[site])], site
    cluster, n_clusters = _find_clusters(z, ends, bond_chance, streams)
    totals = _add_by_cluster(table, layout.slots, cluster, n_clusters)
    n_columns = -(-n_clusters // LANES) * LANES
    by_cluster = np.zeros((len(table), n_columns), np.float32)
    fill_table(totals, numbers, by_cluster)
    _relabel_clusters(layout, labels, cluster, n_columns, by_cluster, streams)
