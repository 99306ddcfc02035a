"""Colour the sites so that no term of a coupled likelihood reads two of a colour.

The sites of a colour are then independent given the others, and one evaluation of the terms scores
a change at all of them. A colouring is guessed from the graph, and proved by tagging each colour.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.reader.tags import FREE, Coupled, Tagger
from pymc_potts.graph import Graph
from pymc_potts.graph.colouring import greedy_colours
from pymc_potts.kernels.states import site_colours

_LONGEST_PERIOD = 16
_MOST_COLOURS = 400
_MOST_TAGS = 5 * 10**8


class Colour(NamedTuple):
    """The sites of one colour, and which of them each term reads.

    A term that reads none of them has the bin ``sites.size``.
    """

    sites: Array
    bins: Array


def find_colours(tagger: Tagger, graph: Graph) -> list[Colour] | None:
    """Find a valid colouring, or give None if the terms reach too far."""
    # A union, or a product with a masked lattice, has a grid whose axes are not its own.
    is_lattice = graph.grid and (
        graph.mask is not None or graph.grid.occupied.size == graph.n_sites
    )
    for colours in _by_period(tagger, graph) if is_lattice else _by_distance(graph):
        if proved := _proved(tagger, graph, colours):
            return proved
    return None


def _proved(
    tagger: Tagger, graph: Graph, colours: Array, n_tested: int | None = None
) -> list[Colour] | None:
    """Check every colour, or ``n_tested`` of them. Give None if a term reads two sites of one."""
    if (colours[graph.edges[:, 0]] == colours[graph.edges[:, 1]]).any():
        # The prior couples neighbours, so they must differ in colour too.
        prior_colours = site_colours(graph)
        colours = colours * (prior_colours.max() + 1) + prior_colours
    names, proved = np.unique(colours), []
    if names.size > min(_MOST_COLOURS, graph.n_sites / 2, _MOST_TAGS / graph.n_sites):
        return None
    for name in np.roll(names, -(names.size // 2))[:n_tested]:
        sites = np.flatnonzero(colours == name)
        label_tags = np.full(graph.n_sites, FREE, np.int32)
        label_tags[sites] = np.arange(sites.size)
        tags = tagger(label_tags)
        if any(isinstance(tag, Coupled) for tag in tags):
            return None
        bins = np.concatenate(tags, axis=None)
        proved.append(Colour(sites, np.where(bins == FREE, sites.size, bins)))
    return proved


def _by_period(tagger: Tagger, graph: Graph) -> Iterator[Array]:
    """Yield colourings that repeat a box: the smallest cube that works, cut down on each axis."""
    cells = np.indices(graph.full_shape)
    cells = cells.reshape(len(cells), -1) if graph.mask is None else cells[:, graph.mask]

    def boxes(periods: list[int], wraps: bool) -> Array:
        """Tile the box. If terms wrap round, the cells left at the end get their own colours."""
        places = [
            np.where(wraps & (row >= size - size % period), period + row % period, row % period)
            for row, size, period in zip(cells, graph.full_shape, periods, strict=True)
        ]
        return np.ravel_multi_index(places, [2 * period for period in periods])

    def may_hold(periods: list[int], wraps: bool) -> bool:
        return bool(_proved(tagger, graph, boxes(periods, wraps), n_tested=1))

    def shrunk(periods: list[int], wraps: bool) -> list[int]:
        for axis in range(len(periods)):
            for period in range(1, periods[axis]):
                trial = [*periods[:axis], period, *periods[axis + 1 :]]
                if may_hold(trial, wraps):
                    periods = trial
                    break
        return periods

    for side in range(2, _LONGEST_PERIOD + 1):
        cube = [min(side, size) for size in graph.full_shape]
        for wraps in False, True:
            if may_hold(cube, wraps):
                smallest = shrunk(cube, wraps)
                yield boxes(smallest, wraps)
                if smallest != cube:
                    yield boxes(cube, wraps)


def _by_distance(graph: Graph) -> Iterator[Array]:
    """Yield colourings that keep the sites of a colour ever more steps apart."""
    from scipy import sparse

    step = reach = graph.adjacency().astype(bool) + sparse.eye_array(graph.n_sites, dtype=bool)
    for _ in range(6):
        yield greedy_colours(reach)
        if reach.nnz > _MOST_COLOURS * graph.n_sites / 2:
            return
        reach = reach @ step
