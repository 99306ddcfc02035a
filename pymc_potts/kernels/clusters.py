"""Cluster updates: bond neighbours at random, then relabel whole clusters."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pymc_potts.aliases import Array
from pymc_potts.graph.layout import LANES, Layout, whole_groups
from pymc_potts.jit import empty, inlined, interruptible, kernel, zeros
from pymc_potts.kernels.lane_math import exp
from pymc_potts.kernels.neighbours import refresh_ghosts
from pymc_potts.kernels.random import next_uniform
from pymc_potts.kernels.simd import as_bits, gather, load, store
from pymc_potts.kernels.sweeps import draw
from pymc_potts.kernels.tables import fill_table, read

_BATCH = 32 * LANES  # bonds that are recorded before their trees are merged


def swendsen_wang(
    layout: Layout, ends: Array, bond_chance: Array, labels: Array, table: Array, streams: Array
) -> None:
    """Do one Swendsen-Wang update of ``labels``.

    ``bond_chance`` has an entry for each column of ``ends``, or ``LANES`` equal entries if all
    edges have the same chance.
    """
    cluster, n_clusters = _find_clusters(layout.gather(labels), ends, bond_chance, streams)
    # A cluster's log-weights are the sum of its sites'. A table of zeros serves as it is.
    if table.shape[1] > LANES or table.any():
        totals = _add_by_cluster(table, layout.slots, cluster, n_clusters)
        table = np.zeros((len(table), whole_groups(n_clusters)), np.float32)
        fill_table(totals, np.arange(n_clusters, dtype=np.int32), table)
    _relabel_clusters(layout, labels, cluster, whole_groups(n_clusters), table, streams)


@inlined
def _merge(parent: Array, a: int, b: int) -> None:
    """Join two union-find trees by Rem's algorithm. A parent's index is never below its child's."""
    while parent[a] != parent[b]:
        if parent[a] > parent[b]:
            a, b = b, a
        above = parent[a]
        parent[a] = parent[b]
        if above == a:
            break
        a = above


@inlined
def _merge_displaced(parent: Array, links: Array, n_links: int) -> None:
    """Merge the old and the new parent of each site that was bonded to two different trees.

    The columns of ``links`` are (site, old parent, new parent). The last group may include columns
    left from an earlier batch, and merging those again changes nothing.
    """
    for start in range(0, n_links, LANES):
        site, old = load(links, (0, start)), load(links, (1, start))
        displaced = as_bits((old != site) & (old != load(links, (2, start))))
        while displaced:
            link = np.uint64(start + trailing_zeros(displaced))
            displaced &= displaced - 1
            _merge(parent, links[1, link], links[2, link])


@interruptible()
@kernel
def _find_clusters(z: Array, ends: Array, bond_chance: Array, streams: Array) -> tuple[Array, int]:
    """Bond equal neighbours at random, and return each site's cluster and the number of clusters.

    The processor cannot predict a random bond, so the loops avoid branching on each one.
    """
    parent = empty(z.size, np.uint32)
    for i in range(z.size):
        parent[i] = i
    low, high = ends[0], ends[1]
    # A site's first bond only sets its parent. A later bond may displace that parent, and only then
    # must two trees be merged. Such merges are recorded here and done in batches.
    links = zeros((3, _BATCH + LANES), np.uint32)
    one, n_links = np.uint64(1), np.uint64(0)
    for start in range(low.size - LANES, -1, -LANES):
        chance = load(bond_chance, start if bond_chance.size > LANES else 0)
        equal = gather(z, 0, low, start) == gather(z, 0, high, start)
        bonds = as_bits(equal & (chance > next_uniform(streams, 0)))
        while bonds:
            edge = np.uint64(start + trailing_zeros(bonds))
            bonds &= bonds - 1
            child = np.uint32(low[edge])
            old, new = parent[child], parent[np.uint32(high[edge])]
            parent[child] = max(old, new)
            links[0, n_links], links[1, n_links], links[2, n_links] = child, old, new
            n_links += one
        if n_links > _BATCH - LANES or start == 0:
            _merge_displaced(parent, links, n_links)
            n_links = np.uint64(0)
    # Replace each parent by the cluster's number. Going downwards, parents are replaced first.
    n_clusters = np.uint32(0)
    for i in range(np.uint64(z.size)):
        site = np.uint64(z.size) - one - i
        above = parent[site]
        parent[site] = n_clusters  # the next line keeps this only for a root, its own parent
        parent[site] = parent[above]
        n_clusters = np.uint32(n_clusters + (above == site))
    return parent, np.int64(n_clusters)  # type: ignore[return-value]


@kernel
def _add_by_cluster(table: Array, slots: Array, cluster: Array, n_clusters: int) -> Array:
    """Sum a table over the sites of each cluster, into shape (n_clusters, K)."""
    totals = zeros((n_clusters, len(table)))
    stride = np.uint32(1 if table.shape[1] > LANES else 0)  # 0 if all sites share one column
    for site in range(slots.size):
        for k in range(len(table)):
            totals[cluster[site], k] += table[k, np.uint32(slots[site]) * stride]
    return totals


@kernel
def _relabel_clusters(
    layout: Layout, labels: Array, cluster: Array, n_clusters: int, table: Array, streams: Array
) -> None:
    """Draw a class for each cluster from its column of ``table``, and give it to all its sites."""
    chosen = empty(n_clusters, np.uint8)
    weights = empty((len(table), LANES), np.float32)
    for start in range(0, n_clusters, LANES):
        for k in range(len(table)):
            store(weights, (k, 0), exp(read(table, k, start)))
        store(chosen, start, draw(weights, next_uniform(streams, 0)))
    slots = layout.slots
    for site in range(slots.size):
        labels[np.uint32(slots[site])] = chosen[cluster[site]]
    refresh_ghosts(layout, labels, layout.block_colour.size - 1, 0)


@kernel
def swap_clusters(
    z: Array,
    ends: Array,
    weights: Array,
    types: Array,
    energies: Array,
    table: Array,
    streams: Array,
) -> None:
    """Swap two random classes a and b within clusters, which is valid for any interaction.

    Given the other sites, those of a and b form an Ising model with couplings of either sign. An
    edge is bonded only if a swap of one end would lower its energy (Swendsen and Wang, 1987; Wolff,
    1989). Each cluster then swaps by its conditional odds. ``z`` and ``table`` are in site order.
    """
    # There is a uniform for each edge, then one for each site. The last two choose a and b.
    uniforms = empty((weights.size + z.size) // LANES * LANES + 2 * LANES, np.float32)
    for start in range(0, uniforms.size, LANES):
        store(uniforms, start, next_uniform(streams, 0))
    n_classes = len(table)
    a = int(np.float64(uniforms[-1]) * n_classes)
    b = (a + 1 + int(np.float64(uniforms[-2]) * (n_classes - 1))) % n_classes
    swapped = np.arange(n_classes)
    swapped[a], swapped[b] = b, a
    # A site's gain is the rise in log-probability if it swaps, apart from edges that can bond.
    parent, gain = empty(z.size, np.uint32), empty(z.size)
    for site in range(z.size):
        column = site if table.shape[1] > 1 else 0
        parent[site], gain[site] = site, table[swapped[z[site]], column] - table[z[site], column]
    last_loss, chance = 0.0, 0.0
    for edge in range(weights.size):
        i, j = np.uint32(ends[0, edge]), np.uint32(ends[1, edge])
        i_swaps, j_swaps = swapped[z[i]] != z[i], swapped[z[j]] != z[j]
        if not (i_swaps or j_swaps):
            continue
        moved, neighbour = (i, j) if i_swaps else (j, i)
        energy = energies[types[edge]]
        label, other = z[moved], z[neighbour]
        loss = weights[edge] * (energy[label, other] - energy[swapped[label], other])
        if not (i_swaps and j_swaps):
            gain[moved] -= loss
        elif loss > 0:
            if loss != last_loss:
                last_loss, chance = loss, -np.expm1(-loss)
            if uniforms[edge] < chance:
                _merge(parent, i, j)
    # Add up each cluster's gain at its root. Going upwards, children come before their parents.
    for site in range(z.size):
        if parent[site] != site:
            gain[parent[site]] += gain[site]
    # Each root decides for its cluster. Going downwards, it is reached before its other sites.
    for site in range(z.size - 1, -1, -1):
        if parent[site] != site:
            gain[site] = gain[parent[site]]
        elif swapped[z[site]] != z[site]:
            swaps = uniforms[weights.size + site] * (1 + np.exp(-gain[site])) < 1
            gain[site] = 1.0 if swaps else 0.0  # from here on, a gain of 1 marks a swap
        z[site] = swapped[z[site]] if gain[site] == 1 else z[site]
