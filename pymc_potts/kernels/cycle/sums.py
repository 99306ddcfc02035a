"""The kernels of tables and of sums over sites, bound to the arrays that they read and fill."""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.layout import LANES
from pymc_potts.kernels import elliptical, linear, statistics
from pymc_potts.kernels.blocks import bind_over_blocks
from pymc_potts.kernels.calls import Call, in_order, routine, run
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.cycle.vectors import add_up_blocks, copy_values
from pymc_potts.kernels.tables import fill_table


def _total(result: Array, blocks: Array) -> Call:
    """Bind the sum of an array over its first axis, which runs over the blocks."""
    return add_up_blocks(result.ravel(), blocks.reshape(len(blocks), -1), np.arange(result.size))


def bind_agreement(chain: Chain, result: Array) -> Call:
    """Bind the computation of S(z)."""
    sums = np.zeros(chain.layout.n_blocks)
    by_block = bind_over_blocks(statistics._agreement, chain.layout, chain.state, sums)
    return in_order(by_block, _total(result, sums))


def bind_class_sizes(chain: Chain, result: Array) -> Call:
    """Bind the count of each class's sites."""
    sums = np.zeros((chain.layout.n_blocks, result.size))
    by_block = bind_over_blocks(statistics._class_sizes, chain.layout, chain.state, sums)
    return in_order(by_block, _total(result, sums))


def bind_table_total(chain: Chain, table: Array, result: Array) -> Call:
    """Bind the sum of ``table[z_i, i]`` over the sites i."""
    sums = np.zeros(chain.layout.n_blocks)
    by_block = bind_over_blocks(statistics.add_up_table, chain.layout, table, chain.state, sums)
    return in_order(by_block, _total(result, sums))


def bind_labels(chain: Chain, result: Array) -> Call:
    """Bind a copy of the labels in site order."""
    return _gather(result.ravel(), chain.state, chain.layout.slots)


@routine
def _gather(result: Array, labels: Array, slots: Array) -> None:
    for site in range(slots.size):
        result[site] = labels[np.uint32(slots[site])]


def bind_set_labels(chain: Chain, labels: Array, n_classes: int) -> Call:
    """Bind the reverse of :func:`bind_labels`. Its result says whether all the labels are valid."""
    layout = chain.layout
    ghosts = layout.ghost_source, layout.ghost_slot
    return _scatter(chain.state, labels.ravel(), n_classes, layout.slots, *ghosts)


@routine
def _scatter(
    state: Array, labels: Array, n_classes: int, slots: Array, sources: Array, ghosts: Array
) -> bool:
    are_valid = True
    for site in range(slots.size):
        state[np.uint32(slots[site])] = labels[site]
        are_valid &= 0 <= labels[site] < n_classes
    for ghost in range(ghosts.size):
        state[ghosts[ghost]] = state[sources[ghost]]
    return are_valid


def bind_one_hot(chain: Chain, result: Array) -> Call:
    """Bind the (n_sites, K) indicators of the labels."""
    return _one_hot(result, chain.state, chain.layout.slots)


@routine
def _one_hot(result: Array, labels: Array, slots: Array) -> None:
    for site in range(slots.size):
        for k in range(result.shape[1]):
            result[site, k] = labels[np.uint32(slots[site])] == k


def bind_table(graph: Graph, parts: list[Array]) -> tuple[Call, Array]:
    """Bind ``make_table`` of a sum of (n_sites, K) or (1, K) log-weights, and give the table.

    The call's result says whether there is a site at which no class is possible.
    """
    n_classes = parts[0].shape[1]
    if all(len(part) == 1 for part in parts):
        table, slots = np.zeros((n_classes, LANES), np.float32), np.arange(LANES, dtype=np.int32)
    else:
        table, slots = graph.layout.zeros(n_classes), graph.layout.slots
    if len(parts) == 1 and len(parts[0]) == slots.size:
        return _finds_a_site(Call(fill_table, parts[0], slots, table)), table
    total = np.zeros((slots.size, n_classes))
    sums = [_add_rows(total, part, index > 0) for index, part in enumerate(parts)]
    return in_order(*sums, _finds_a_site(Call(fill_table, total, slots, table))), table


@routine
def _finds_a_site(call: int) -> bool:
    return run(call) >= 0


@routine
def _add_rows(total: Array, part: Array, keeps_total: bool) -> None:
    for site in range(len(total)):
        for k in range(total.shape[1]):
            value = part[site if len(part) > 1 else 0, k]
            total[site, k] = total[site, k] + value if keeps_total else value


@routine
def add_terms_by_site(logs: Array, labels: Array, evaluate: int, terms: Array, bins: Array) -> None:
    """Evaluate some terms with all the labels at each class, and add them up into (sites, K) logs.

    A term's bin is 1 more than the site that it reads, or 0 if it reads none.
    """
    for k in range(logs.shape[1]):
        for site in range(labels.size):
            labels[site], logs[site, k] = k, 0.0
        run(evaluate)
        for term in range(terms.size):
            if bins[term] > 0:
                logs[bins[term] - 1, k] += terms[term]


@routine
def allow_the_same(first: Array, second: Array, lowest: float) -> bool:
    """Say whether two flattened tables are above ``lowest`` at the same entries."""
    for index in range(first.size):  # noqa: SIM110  (numba compiles no generator expression)
        if (first[index] > lowest) != (second[index] > lowest):
            return False
    return True


class NormalKernels:
    """The table and the statistics of normal data, whose parameters are mu and cov."""

    def __init__(self, sites: elliptical.CompleteSites) -> None:
        self._sites = sites

    def _model(self, parameters: list[Array]) -> tuple[object, ...]:
        return *elliptical.ClassDistributions(*parameters), self._sites.diagonal

    def table(self, parameters: list[Array], base: Array, table: Array) -> Call:
        """Bind ``tabulate``."""
        sites = self._sites
        arguments = *self._model(parameters), base, table, np.zeros(sites.layout.n_blocks)
        return bind_over_blocks(
            elliptical._table, sites.layout, sites.values, sites.present, *arguments
        )

    def statistics(self, chain: Chain, parameters: list[Array], results: list[Array]) -> Call:
        """Bind the classes' sizes, first and second moments, and the centre of those."""
        sites, (mu, _), (*moments, centre) = self._sites, parameters, results
        blocks = np.zeros((sites.layout.n_blocks, len(mu), sites._n_sums + 1))
        arguments = sites.values, sites.present, chain.state, *self._model(parameters), blocks
        numbers = np.arange(blocks[0].size).reshape(blocks[0].shape)
        columns = [
            numbers[:, elliptical._SIZE],
            numbers[:, elliptical._FIRST : elliptical._FIRST + mu.shape[1]],
            numbers.take(sites._second, axis=1),
        ]
        totals = [
            add_up_blocks(result.ravel(), blocks.reshape(len(blocks), -1), chosen.flatten())
            for result, chosen in zip(moments, columns, strict=True)
        ]
        by_block = bind_over_blocks(elliptical._moments, sites.layout, *arguments)
        return in_order(by_block, *totals, copy_values(centre.ravel(), mu.ravel()))


class LinearKernels:
    """The table and the statistics of a log-likelihood whose one parameter is its coefficients."""

    def __init__(self, terms: linear.LinearTerms) -> None:
        self._terms = terms

    def table(self, parameters: list[Array], base: Array, table: Array) -> Call:
        """Bind ``tabulate``."""
        layout, values = self._terms.layout, self._terms.values
        shifts = np.zeros(layout.n_blocks)
        return bind_over_blocks(
            linear._linear_table, layout, values, *parameters, base, table, shifts
        )

    def statistics(self, chain: Chain, parameters: list[Array], results: list[Array]) -> Call:
        """Bind the sums of the terms."""
        layout, (sums,) = self._terms.layout, results
        blocks = np.zeros((layout.n_blocks, *sums.shape))
        by_block = bind_over_blocks(
            linear._linear_sums, layout, self._terms.values, chain.state, blocks
        )
        return in_order(by_block, _total(sums, blocks))
