"""Colour the sites so that no term of a coupled likelihood reads two of a colour.

The sites of a colour are then independent given the rest, and one evaluation of the terms scores a
change at all of them. A colouring is guessed from the graph, and proved by tagging each colour.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pymc_potts.bayes.reader.tags import FREE, Coupled, Tagger
from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.graph.colouring import greedy_colours
from pymc_potts.kernels.states import site_colours

_LONGEST_PERIOD = 16
_MOST_COLOURS = 400
_MOST_TAGS = 5 * 10**8


class Colour(NamedTuple):
    """Some sites, and which of them each term reads; one past the last means none."""

    sites: Array
    bins: Array


def find_colours(tagger: Tagger, graph: Graph) -> list[Colour] | None:
    """Find a colouring that holds, unless the terms reach too far."""
    is_lattice = graph.grid is not None and not graph.parts
    for colours in _by_period(tagger, graph) if is_lattice else _by_distance(graph):
        if found := _proved(tagger, graph, colours):
            return found
    return None


def _proved(
    tagger: Tagger, graph: Graph, colours: Array, n_tested: int | None = None
) -> list[Colour] | None:
    if (colours[graph.edges[:, 0]] == colours[graph.edges[:, 1]]).any():  # which the prior couples
        own = site_colours(graph)
        colours = colours * (own.max() + 1) + own
    names, found = np.unique(colours), []
    if names.size > min(_MOST_COLOURS, graph.n_sites / 2, _MOST_TAGS / graph.n_sites):
        return None
    for name in np.roll(names, -(names.size // 2))[:n_tested]:
        sites, given = np.flatnonzero(colours == name), np.full(graph.n_sites, FREE, np.int32)
        given[sites] = np.arange(sites.size)
        tags = tagger(given)
        if any(isinstance(each, Coupled) for each in tags):
            return None
        bins = np.concatenate(tags, axis=None)
        found.append(Colour(sites, np.where(bins == FREE, sites.size, bins)))
    return found


def _by_period(tagger: Tagger, graph: Graph) -> Iterator[Array]:
    """Repeat a box of colours: the smallest cube that may hold, cut down along each axis."""
    cells = np.indices(graph.full_shape)
    cells = cells.reshape(len(cells), -1) if graph.mask is None else cells[:, graph.mask]

    def boxes(periods: list[int], wraps: bool) -> Array:
        """Where terms wrap round, the cells left over at the end get their own colours."""
        places = [
            np.where(wraps & (row >= size - size % period), period + row % period, row % period)
            for row, size, period in zip(cells, graph.full_shape, periods, strict=True)
        ]
        return np.ravel_multi_index(places, [2 * period for period in periods])

    for side in range(2, _LONGEST_PERIOD + 1):
        periods = [min(side, size) for size in graph.full_shape]
        for wraps in False, True:
            if _proved(tagger, graph, boxes(periods, wraps), 1):
                least = list(periods)
                for axis in range(len(least)):
                    trials = (
                        [*least[:axis], each, *least[axis + 1 :]] for each in range(1, least[axis])
                    )
                    least = next(
                        (each for each in trials if _proved(tagger, graph, boxes(each, wraps), 1)),
                        least,
                    )
                yield from (
                    boxes(each, wraps)
                    for each in ([least, periods] if least != periods else [least])
                )


def _by_distance(graph: Graph) -> Iterator[Array]:
    """Keep the sites of a colour ever more steps apart."""
    from scipy import sparse

    step = reach = graph.adjacency().astype(bool) + sparse.eye_array(graph.n_sites, dtype=bool)
    for _ in range(6):
        yield greedy_colours(reach)
        if reach.nnz > _MOST_COLOURS * graph.n_sites / 2:
            return
        reach = reach @ step
