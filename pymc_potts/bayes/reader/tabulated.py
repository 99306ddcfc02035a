"""Any likelihood of a site's class and a few known values, evaluated at a few hundred rows.

The log-likelihood is Σ W[row] × logp(row), over rows of a class and some known values. Where those
values are few, the rows list them all, W is a histogram, and this is exact. Otherwise the rows are
the nodes of piecewise quartics. Every table checks those against real observations, and a chain
halves its pieces until the errors of all the sites add up to under ``_TOLERANCE``. So a kink ends
up among exact points. If the support moves with the parameters, the chain makes every value a
point.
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
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Compiled, Options, Point, reads
from pymc_potts.bayes.warmup import Clock
from pymc_potts.checks import Array, Tensor
from pymc_potts.kernels.pieces import TERMS, sum_pieces, tabulate_pieces

_TOLERANCE = 0.05  # nats, with no credit for errors that cancel
_SWAY = 8.0  # nats by which neighbours may favour a class that a site's own data do not
_UNSEEN = 10.0  # times a curve's errors where it is checked, by which it may err elsewhere
_THOROUGH_EVERY = 25  # draws
_VANISHED = -600.0  # a log-density that is about to underflow
_BISECTIONS = 80


class _Memory(NamedTuple):
    pieces: Pieces
    thorough_draw: int | None = None  # on which every value was last checked
    clock: Clock | None = None  # of the last check of any kind
    members: Array | None = None  # of each curve, by class, when the labels were last summed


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
        memory = state.memory.get(self._key, _Memory(self._first))
        pieces, checked_on, members = memory.pieces, memory.thorough_draw, memory.members
        is_due = clock.refits or clock.every(_THOROUGH_EVERY)
        is_thorough = is_due and checked_on != clock.draw
        if is_thorough and clock.starts_adaptation:  # The approach may have needed other pieces.
            pieces, members = self._first, None
        has_moving_support = is_thorough and pieces.curves.size and self._support_moves(state)
        while True:
            logs, n = self._evaluate(state, pieces.rows), len(pieces.curves) * TERMS
            nodes, points = logs[:n].reshape(-1, TERMS, self._k), logs[n : n + pieces.n_points]
            if n and (has_moving_support or not np.isfinite(nodes).all()):
                pieces, members = self._cut(np.arange(pieces.breaks[-1] + 1)), None
                continue
            curves, errors = FROM_NODES @ nodes, np.zeros(0)
            members = self._sums(state, pieces)[0][..., 0] if members is None else members
            if n and is_thorough:
                errors = self._all_errors(state, pieces, curves, members)
            elif n:
                exact = logs[n + pieces.n_points :].reshape(len(curves), -1, self._k)
                errors = _sampled_errors(exact, pieces.checked @ curves, pieces.sizes, members)
            if errors.sum() <= _TOLERANCE:
                checked_on = clock.draw if is_thorough else checked_on
                state.memory[self._key] = _Memory(pieces, checked_on, clock, members)
                return pieces, curves, points
            pieces = self._cut(pieces.halved(~(errors < _TOLERANCE / (2 * errors.size))))
            members = None

    def _all_errors(self, state: State, pieces: Pieces, curves: Array, members: Array) -> Array:
        """Add up each curve's errors over all its values, lest one alone be special."""
        listed = np.flatnonzero(pieces.curve_of[:-1] < len(curves))
        exact = self._evaluate(
            state, for_every_class([key[listed] for key in self._values.keys], listed.size, self._k)
        )
        own, found = pieces.curve_of[listed], np.zeros(exact.shape)
        for term in reversed(range(TERMS)):
            found = found * pieces.place_of[listed, None] + curves[own, term]
        shares = (members / pieces.sizes[:, None])[own]
        errors = _weighed(np.abs(exact - found), exact, np.maximum(exact, found), shares)
        return np.bincount(own, self._values.counts[listed] * errors)

    def _support_moves(self, state: State) -> bool:
        """Say whether an end of any class's support changes when the parameters are nudged.

        A node that such an end passes would forbid parameters that every observation allows, and
        the chain would never visit them to find out.
        """
        rng = np.random.default_rng(0)  # so that this check takes nothing from the chain's stream
        nudged = {
            name: np.asarray(value + rng.uniform(1e-5, 1e-4, value.shape), value.dtype)
            for name, value in state.point.items()
            if value.dtype.kind == "f"
        }
        with np.errstate(all="ignore"):
            ends, new_ends = (self._support(each) for each in (state, state.moved(nudged)))
        return not np.allclose(ends, new_ends, rtol=1e-12, atol=0)

    def _support(self, state: State) -> Array:
        """Find by bisection where each class's density stops short, below and above the data."""
        keys, continuous = self._values.keys, self._values.continuous
        assert continuous is not None
        values = keys[continuous]
        rows = for_every_class([key[[values.size // 2] * 2] for key in keys], 2, self._k)

        def logs_at(points: Array) -> Array:
            rows[1 + continuous] = points.ravel()
            return self._evaluate(state, rows)

        inside = np.full((2, self._k), values[values.size // 2])
        outside = inside + np.array([[-1e4], [1e4]]) * np.ptp(values)
        if not (has_end := ~np.isfinite(logs_at(outside))).any():
            return outside
        for _ in range(_BISECTIONS):
            middle = (inside + outside) / 2
            is_inside = np.isfinite(logs_at(middle))
            inside, outside = np.where(is_inside, [middle, outside], [inside, middle])
        return np.where(has_end & (logs_at(inside) > _VANISHED), inside, np.inf)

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
        memory = state.memory.get(self._key, _Memory(self._first))
        if memory.clock != state.clock:  # no table has checked them; another step has the labels
            self._fitted(state)
        memory = state.memory[self._key]
        pieces = memory.pieces
        sums, counts = self._sums(state, pieces)
        state.memory[self._key] = memory._replace(members=sums[..., 0])
        weights = np.concatenate([(sums @ FROM_NODES).mT, counts[:-1]], axis=None)
        used = weights.nonzero()[0]
        return [weights[used], *(row[used] for row in pieces.rows)]

    def _sums(self, state: State, pieces: Pieces) -> tuple[Array, Array]:
        """Sum the powers of t by curve and class, and count the points' observations by class."""
        sums = np.zeros((len(pieces.curves), self._k, TERMS))
        counts = np.zeros((pieces.n_points + 1, self._k))
        labels = state.chains[self._labels].state
        sum_pieces(self._graph, pieces.pieces, pieces.places, labels, sums, counts)
        return sums, counts

    def features(self) -> list[Array]:
        return self._features


def _sampled_errors(exact: Array, found: Array, sizes: Array, members: Array) -> Array:
    """Estimate each curve's total error from its (curves, checks, K) exact and found values.

    A narrow class may peak between the checks, so it is taken to be higher by its errors there.
    """
    with np.errstate(invalid="ignore"):
        errors = np.abs(exact - found)
        highest = exact + _UNSEEN * errors.max(axis=1, keepdims=True)
    return sizes * _weighed(errors, exact, highest, (members / sizes[:, None])[:, None]).max(axis=1)


def _weighed(errors: Array, exact: Array, highest: Array, shares: Array) -> Array:
    """Give the worst error over the classes on the last axis, as far as each matters.

    A class matters as far as its ``highest`` value makes it plausible, and by the share of the
    observations that it has, since a field may overrule the data.
    """
    with np.errstate(invalid="ignore"):
        chances = np.exp(np.minimum(highest - exact.max(axis=-1, keepdims=True) + _SWAY, 0))
        return (errors * (np.maximum(chances, shares) + 1e-100)).max(axis=-1)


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
