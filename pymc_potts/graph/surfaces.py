"""Orthonormal polynomials of the sites' positions, which are the basis of a bias field."""

from itertools import product
from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph

_DEGREES = {1: 6, 2: 5, 3: 4}  # the highest total degree, by the number of axes
_SITES_PER_TERM = 40  # the degree is lowered until each term has this many sites


class Surfaces(NamedTuple):
    """Polynomials on one image or slide. The first is 1, and all are orthonormal over its sites."""

    sites: Array
    values: Array  # (terms, sites)


def _positions(graph: Graph) -> list[tuple[Array, Array]]:
    """List the sites of each image or slide, with their (axes, sites) positions."""
    if graph.parts:
        shifted = zip(graph.starts, graph.parts, strict=False)
        return [(start + sites, xy) for start, part in shifted for sites, xy in _positions(part)]
    if graph.grid:
        return [(np.arange(graph.n_sites), np.array(np.nonzero(graph.grid.occupied), np.float32))]
    points, groups, _ = graph.places
    if points is None or points.shape[1] > 3:
        raise ValueError(
            "A bias field needs the sites' positions in up to three dimensions, so the graph must "
            "come from Graph.lattice or Graph.from_points."
        )
    return [(sites, points[sites].T) for sites in groups]


def smooth_surfaces(graph: Graph) -> list[Surfaces]:
    """Give the polynomials of each image, of the highest degree that its sites can support."""
    return [Surfaces(sites, _polynomials(positions)) for sites, positions in _positions(graph)]


def _polynomials(positions: Array) -> Array:
    """Build products of the axes' Legendre polynomials, and orthonormalise them over the sites."""
    n_sites, spans = positions.shape[1], np.ptp(positions, axis=1)
    scaled = [
        (2 * (row - row.min()) / span - 1).astype(np.float32)
        for row, span in zip(positions, spans, strict=True)
        if span
    ]
    if not scaled:
        return np.ones((1, n_sites), np.float32)
    spans, max_degree = spans[spans > 0], _DEGREES[len(scaled)]
    # A short axis gets a lower degree than a long one, in proportion to the root of its length.
    limits = np.ceil(max_degree * np.sqrt(spans / spans.max())).astype(int)
    candidates = product(*(range(limit + 1) for limit in limits))
    powers = [exponents for exponents in candidates if sum(exponents) <= max_degree]
    while max_degree > 1 and len(powers) * _SITES_PER_TERM > n_sites:
        max_degree -= 1
        powers = [exponents for exponents in powers if sum(exponents) <= max_degree]
    by_axis = [
        np.polynomial.legendre.legvander(row, max_degree).T.astype(np.float32) for row in scaled
    ]
    terms = np.ones((len(powers) - 1, n_sites), np.float32)
    for term, degrees in zip(terms, powers[1:], strict=True):
        for axis, degree in zip(by_axis, degrees, strict=True):
            term *= axis[degree]
    terms -= terms.mean(axis=1, keepdims=True)
    variances, directions = np.linalg.eigh((terms @ terms.T).astype(float) / n_sites)
    # A mask, or an axis with few distinct positions, can make terms linearly dependent.
    independent = variances > 1e-5 * variances.max()
    whitener = (directions[:, independent] / np.sqrt(variances[independent])).T.astype(np.float32)
    return np.vstack([np.ones(n_sites, np.float32), whitener @ terms])
