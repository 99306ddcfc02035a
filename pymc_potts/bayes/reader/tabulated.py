"""Any likelihood of a site's class and a few known values, evaluated at a few hundred rows.

The log-likelihood is Σ W[row] × logp(row), over rows of a class and some known values. Where those
values are few, the rows list them all, W is a histogram, and this is exact. Otherwise the rows are
the nodes of piecewise quartics. Every table checks those against real observations, and a chain
halves its pieces until the errors of all the sites add up to under ``_TOLERANCE``. So a kink ends
up among exact points. If a node is ever impossible, the support depends on the parameters, and the
chain makes every value a point.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.math import Sum

from pymc_potts.bayes.reader.classwise import NotClasswise, Reader
from pymc_potts.bayes.reader.elements import Elements
from pymc_potts.bayes.reader.factors import simplified
from pymc_potts.bayes.reader.pieces import FEW_VALUES, FROM_NODES, Pieces, Values, for_every_class
from pymc_potts.bayes.reader.reduced import Reduced, features_by_site
from pymc_potts.bayes.reader.roles import Prior
from pymc_potts.bayes.state import Clock, State
from pymc_potts.bayes.symbolic import Compiled, Options, Point, reads
from pymc_potts.checks import Array, Tensor
from pymc_potts.kernels.pieces import TERMS, sum_pieces, tabulate_pieces

_TOLERANCE = 0.05  # nats, with no credit for errors that cancel
_SWAY = 8.0  # nats by which neighbours may favour a class that a site's own data do not


class _Memory(NamedTuple):
    pieces: Pieces
    thorough_draw: int | None = None  # on which every value was last checked
    clock: Clock | None = None  # of the last check of any kind


class Interpolated(Reduced):
    """A factor of the model's density, with one term for each observation."""

    def __init__(
        self,
        name: str,
        factor: Tensor,
        y: Array | None,
        prior: Prior,
        point: Point,
        options: Options,
    ) -> None:
        self._labels = prior.name
        self._key = f"pieces of {name}"
        self._graph = prior.spec.graph
        self._k = prior.spec.n_classes
        logs, elements = _by_rows(factor, Reader(prior.value, self._k, point))
        if elements.sites is None or np.bincount(
            elements.sites.ravel()
        ).max() * self._graph.n_sites > 20 * max(elements.sites.size, self._graph.n_sites):
            raise NotClasswise("its observations are spread too unevenly over the sites")
        self._values = Values.of(elements.keys, elements.sites.ravel(), self._graph.n_sites)
        self._first = self._cut(self._values.first_breaks())
        if self._first.rows[0].size / self._k > max(FEW_VALUES, elements.sites.size / 3):
            raise NotClasswise("its observations differ in too many ways")
        self.route = (
            "quartics in its data, checked as it runs"
            if self._first.curves.size
            else "a histogram of its data"
        )
        if y is None and elements.keys:
            y = elements.keys[self._values.continuous or 0].reshape(elements.shape).astype(float)
        self._features = (
            [] if y is None else features_by_site(y, elements.sites, self._graph.n_sites)
        )
        self._logs = Compiled([logs], options, [elements.classes, *elements.inputs])
        self.inputs = [weights := pt.dvector(), elements.classes, *elements.inputs]
        self.logp = (weights * logs).sum()

    def _cut(self, breaks: Array) -> Pieces:
        return Pieces.of(self._values, breaks, self._graph, self._k)

    def _evaluate(self, state: State, rows: list[Array]) -> Array:
        return self._logs(state.value, *rows)[0].reshape(-1, self._k)

    def _fitted(self, state: State) -> tuple[Pieces, Array, Array]:
        """Give pieces that are accurate here, their coefficients, and their points' values."""
        clock = state.clock
        pieces, checked_on, _ = state.memory.get(self._key, _Memory(self._first))
        is_thorough = (clock.adapts or clock.draw == clock.settled) and checked_on != clock.draw
        if is_thorough and clock.draw == clock.settled:  # the way in may have needed other pieces
            pieces = self._first
        while True:
            logs, n = self._evaluate(state, pieces.rows), len(pieces.curves) * TERMS
            nodes, points = logs[:n].reshape(-1, TERMS, self._k), logs[n : n + pieces.n_points]
            if not np.isfinite(nodes).all():
                pieces = self._cut(np.arange(pieces.breaks[-1] + 1))
                continue
            curves = FROM_NODES @ nodes
            if is_thorough and n:
                errors = self._all_errors(state, pieces, curves)
            else:
                exact = logs[n + pieces.n_points :].reshape(len(curves), -1 if n else 1, self._k)
                errors = (
                    pieces.sizes * _weighed(exact, pieces.checked @ curves).max(axis=1)
                    if n
                    else np.zeros(0)
                )
            if errors.sum() <= _TOLERANCE:
                state.memory[self._key] = _Memory(
                    pieces, clock.draw if is_thorough else checked_on, clock
                )
                return pieces, curves, points
            pieces = self._cut(pieces.halved(~(errors < _TOLERANCE / (2 * errors.size))))

    def _all_errors(self, state: State, pieces: Pieces, curves: Array) -> Array:
        """Add up each curve's errors over all its values, lest one alone be special."""
        listed = np.flatnonzero(pieces.curve_of[:-1] < len(curves))
        exact = self._evaluate(
            state, for_every_class([key[listed] for key in self._values.keys], listed.size, self._k)
        )
        own, found = pieces.curve_of[listed], np.zeros(exact.shape)
        for term in reversed(range(TERMS)):
            found = found * pieces.place_of[listed, None] + curves[own, term]
        return np.bincount(own, self._values.counts[listed] * _weighed(exact, found))

    def tabulate(self, state: State, base: Array, table: Array) -> None:
        pieces, curves, points = self._fitted(state)
        points = np.concatenate(
            [np.fmax(points, -np.inf), np.zeros((1, self._k))]
        )  # NaN is impossible
        if points.max(axis=1).min() == -math.inf:
            raise ValueError("No class has a finite, positive probability at some site.")
        tabulate_pieces(
            self._graph,
            pieces.pieces,
            pieces.places,
            np.ascontiguousarray(curves.mT),
            points,
            base,
            table,
        )

    def compute(self, state: State) -> Sequence[Array]:
        pieces, _, clock = state.memory.get(self._key, _Memory(self._first))
        if clock != state.clock:  # no table has checked them, as when another step has the labels
            pieces, _, _ = self._fitted(state)
        sums = np.zeros((len(pieces.curves), self._k, TERMS))
        counts = np.zeros((pieces.n_points + 1, self._k))
        sum_pieces(
            self._graph,
            pieces.pieces,
            pieces.places,
            state.chains[self._labels].state,
            sums,
            counts,
        )
        weights = np.concatenate([(sums @ FROM_NODES).mT, counts[:-1]], axis=None)
        used = weights.nonzero()[0]
        return [weights[used], *(row[used] for row in pieces.rows)]

    def features(self) -> list[Array]:
        return self._features


def _weighed(exact: Array, found: Array) -> Array:
    """Give the worst error over the classes on the last axis, as far as each is plausible."""
    with np.errstate(invalid="ignore"):
        chances = np.exp(np.minimum(found - found.max(axis=-1, keepdims=True) + _SWAY, 0)) + 1e-100
        return (np.abs(exact - found) * chances).max(axis=-1)


def _by_rows(factor: Tensor, reader: Reader) -> tuple[Tensor, Elements]:
    """Rewrite a factor, with its parameter checks."""
    conditions: list[Tensor] = []
    (terms,) = simplified([factor], reader.z, conditions)
    while terms.owner and isinstance(terms.owner.op, Sum):
        (terms,) = terms.owner.inputs
    if not terms.ndim:
        raise NotClasswise("it has no term for each observation")
    elements = Elements(reader, reader.shape_of(terms))
    logs = elements.rewritten(terms).astype("float64")
    for each in conditions:
        holds = elements.rewritten(each) if reads(each, {reader.z}) else each[None]
        logs = pt.switch(holds.all(axis=tuple(range(1, holds.ndim))), logs, -np.inf)
    return logs, elements
