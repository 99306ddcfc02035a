"""Cut the distinct observations into pieces, on each of which a log-likelihood is a quartic.

Observations are sorted by their discrete keys, which form *groups*, and then by one continuous key.
A piece lies within a group. One with many values is a *curve*, a quartic in a coordinate t that
runs from −1 to 1. One with few is not interpolated, and each of its values is a *point*.
"""

from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.scales import thinned
from pymc_potts.graph import Graph
from pymc_potts.kernels.pieces import TERMS, in_slot_order

NODES = -np.cos(np.linspace(0, np.pi, TERMS))  # Chebyshev nodes, which include both ends
FROM_NODES = np.linalg.inv(np.vander(NODES, increasing=True))  # maps values to coefficients
FEW_VALUES = 400  # This many values are cheaper to evaluate than to interpolate.
_FEWEST = 2 * TERMS  # values on a curve
_CHECKED = np.array([-0.88, 0.38])  # Interpolation errs most near these values of t.
_FIRST_PIECES = 32


class DistinctValues(NamedTuple):
    """The distinct observations, in order."""

    keys: list[Array]
    continuous: int | None  # the key that may be interpolated in
    group_starts: Array
    counts: Array
    # The number of each value, by (observation, site). One past the last stands for no observation.
    by_site: Array

    @classmethod
    def of(cls, keys: list[Array], sites: Array, n_sites: int) -> "DistinctValues":
        """Sort observations, given each one's keys and site."""
        n_distinct = [np.unique(key).size if key.dtype.kind == "f" else 0 for key in keys]
        continuous = int(np.argmax(n_distinct)) if max(n_distinct, default=0) > _FEWEST else None
        groups = [key for number, key in enumerate(keys) if number != continuous]
        within_group = [] if continuous is None else [keys[continuous]]
        order = np.lexsort([sites, *within_group, *groups])

        def changes(compared: list[Array]) -> Array:
            """Mark the sorted observations that differ from the one before in any of some keys."""
            differs = np.arange(order.size) == 0
            for key in compared:
                differs[1:] |= key[order[1:]] != key[order[:-1]]
            return differs

        is_new, numbers = changes(keys), np.empty(order.size, np.int64)
        numbers[order] = is_new.cumsum() - 1
        counts, site_order = np.bincount(sites, minlength=n_sites), np.argsort(sites, kind="stable")
        rank_in_site = np.arange(sites.size) - np.repeat(counts.cumsum() - counts, counts)
        by_site = np.full((counts.max(), n_sites), numbers.max() + 1, np.int32)
        by_site[rank_in_site, sites[site_order]] = numbers[site_order]
        return cls(
            keys=[key[order[is_new]] for key in keys],
            continuous=continuous,
            group_starts=np.flatnonzero(changes(groups)[is_new]),
            counts=np.bincount(numbers),
            by_site=by_site,
        )

    def first_breaks(self) -> Array:
        """Give where each piece starts, and then the number of values."""
        n = self.counts.size
        if self.continuous is None or n <= FEW_VALUES:
            return np.arange(n + 1)
        return np.union1d(self.group_starts, np.linspace(0, n, _FIRST_PIECES + 1).astype(int))


class Pieces(NamedTuple):
    """One way of cutting, with what the kernels and the compiled function need of it."""

    breaks: Array
    curves: Array  # (curves, 2) ranges of values
    sizes: Array  # the number of observations on each curve
    n_points: int
    checked: Array  # (curves, checks, TERMS) powers of t at some of each curve's own values
    rows: list[Array]  # the classes and keys of the nodes, points and checks, for every class
    curve_of: Array  # each value's piece, counting the curves first and then the points
    place_of: Array  # each value's t
    pieces: Array  # ``curve_of`` by site, arranged for the kernels
    places: Array  # ``place_of`` by site, arranged for the kernels

    @classmethod
    def of(cls, values: DistinctValues, breaks: Array, graph: Graph, n_classes: int) -> "Pieces":
        """Cut at some breaks."""
        lengths = np.diff(breaks)
        is_curve = lengths >= _FEWEST
        curves = np.column_stack([breaks[:-1], breaks[1:]])[is_curve]
        on_curve = is_curve.repeat(lengths)
        points = np.flatnonzero(~on_curve)
        curve_numbers = is_curve.cumsum().repeat(lengths) - 1
        point_numbers = len(curves) + (~on_curve).cumsum() - 1
        no_observation = len(curves) + points.size
        piece = np.append(np.where(on_curve, curve_numbers, point_numbers), no_observation)
        x = np.zeros(on_curve.size) if values.continuous is None else values.keys[values.continuous]
        is_logged = _is_multiplicative(x)
        x = np.log(x) if is_logged else x
        low, high = x[curves[:, 0]], x[curves[:, 1] - 1]
        place = np.zeros(piece.size)
        curve = piece[:-1][on_curve]
        place[:-1][on_curve] = 2 * (x[on_curve] - low[curve]) / (high - low)[curve].clip(1e-300) - 1
        # Within the curves, 3 × piece + t rises throughout.
        rising = 3 * curve + place[:-1][on_curve]
        wanted = 3 * np.arange(len(curves))[:, None] + _CHECKED
        checks = np.flatnonzero(on_curve)[np.searchsorted(rising, wanted)]
        checks = checks.clip(curves[:, :1] + 1, curves[:, 1:] - 2)
        listed = np.concatenate([curves[:, 0].repeat(TERMS), points, checks.ravel()])
        keys = [key[listed] for key in values.keys]
        if values.continuous is not None:
            nodes = (np.outer(low, 1 - NODES) + np.outer(high, 1 + NODES)).ravel() / 2
            keys[values.continuous][: nodes.size] = np.exp(nodes) if is_logged else nodes
        totals = np.append(0, values.counts.cumsum())
        return cls(
            breaks=breaks,
            curves=curves,
            sizes=totals[curves[:, 1]] - totals[curves[:, 0]],
            n_points=points.size,
            checked=place[checks][..., None] ** np.arange(TERMS),
            rows=for_every_class(keys, listed.size, n_classes),
            curve_of=piece,
            place_of=place,
            pieces=in_slot_order(graph, piece[values.by_site], np.uint32, piece[-1]),
            places=in_slot_order(graph, place[values.by_site], np.float32, 0),
        )

    def halved(self, curves: Array) -> Array:
        """Give the breaks with some curves cut in two."""
        return np.union1d(self.breaks, self.curves[curves].sum(axis=1) // 2)


def _is_multiplicative(x: Array) -> bool:
    """Say whether values are less skewed as logs, in which their likelihood is smoother."""
    if x.min() <= 0:
        return False
    low, middle, high = np.quantile(thinned(x), [0.05, 0.5, 0.95])
    return bool(high - middle > (high / low) ** 0.25 * (middle - low))


def for_every_class(keys: list[Array], n_rows: int, n_classes: int) -> list[Array]:
    """Repeat each row of keys for every class, and put the classes first."""
    return [np.tile(np.arange(n_classes), n_rows), *(key.repeat(n_classes) for key in keys)]
