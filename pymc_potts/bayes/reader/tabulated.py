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

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.packed import Packed
from pymc_potts.bayes.reader.classwise import NotClasswise, Reader
from pymc_potts.bayes.reader.elements import RowRewriter
from pymc_potts.bayes.reader.factors import simplified
from pymc_potts.bayes.reader.pieces import (
    FEW_VALUES,
    FROM_NODES,
    DistinctValues,
    Pieces,
    for_every_class,
)
from pymc_potts.bayes.reader.reduced import Reduced, features_by_site
from pymc_potts.bayes.reader.roles import Prior
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Compiled, Options, Point, reads
from pymc_potts.bayes.warmup import Clock
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call, callback, in_order
from pymc_potts.kernels.cycle.histogram import allow_a_class, bind_histogram, bind_points_table
from pymc_potts.kernels.cycle.targets import require
from pymc_potts.kernels.pieces import TERMS, sum_pieces, tabulate_pieces

_TOLERANCE = 0.05  # nats, with no credit for errors that cancel
_SWAY = 8.0  # nats by which neighbours may favour a class against a site's own data
_UNSEEN = 10.0  # A curve may err by this many times its errors at the checked values.
_THOROUGH_EVERY = 25  # draws
_VANISHED = -600.0  # a log-density that is about to underflow
_BISECTIONS = 80


class _CheckedPieces(NamedTuple):
    """One chain's pieces, and when they were last checked."""

    pieces: Pieces
    thorough_draw: int | None = None  # the last draw on which every value was checked
    clock: Clock | None = None  # the time of the last check of any kind
    members: Array | None = None  # observations by curve and class, as last counted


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
        self._n_classes = prior.spec.n_classes
        logs, rewriter = _by_rows(factor, Reader(prior.value, self._n_classes, point))
        if rewriter.sites is None or _is_uneven(rewriter.sites, self._graph.n_sites):
            raise NotClasswise("its observations are spread too unevenly over the sites")
        self._values = DistinctValues.of(rewriter.keys, rewriter.sites.ravel(), self._graph.n_sites)
        self._first_pieces = self._cut(self._values.first_breaks())
        n_rows = self._first_pieces.rows[0].size / self._n_classes
        if n_rows > max(FEW_VALUES, rewriter.sites.size / 3):
            raise NotClasswise("its observations differ in too many ways")
        if self._first_pieces.curves.size:
            self.route = "quartics in its data, checked as it runs"
        else:
            self.route = "a histogram of its data"
        if y is None and rewriter.keys:
            y = rewriter.keys[self._values.continuous or 0].reshape(rewriter.shape).astype(float)
        self._features = (
            [] if y is None else features_by_site(y, rewriter.sites, self._graph.n_sites)
        )
        inputs, self._histogram = [rewriter.classes, *rewriter.inputs], None
        if not self._first_pieces.curves.size:  # The rows then never change.
            self._histogram = Packed([logs], [self._first_pieces.rows[0].shape], options, inputs)
        self._logs = self._histogram or Compiled([logs], options, inputs)
        self.n_terms = self._first_pieces.rows[0].size
        weights = pt.dvector()
        self.inputs = [weights, rewriter.classes, *rewriter.inputs]
        self.logp = (weights * logs).sum()

    def _cut(self, breaks: Array) -> Pieces:
        return Pieces.of(self._values, breaks, self._graph, self._n_classes)

    def _evaluate(self, state: State, rows: list[Array]) -> Array:
        return self._logs(state.value, *rows)[0].reshape(-1, self._n_classes)

    def _fitted(self, state: State) -> tuple[Pieces, Array, Array]:
        """Give pieces that are accurate here, their coefficients, and their points' values."""
        clock = state.clock
        memory = state.memory.get(self._key, _CheckedPieces(self._first_pieces))
        pieces, checked_on, members = memory.pieces, memory.thorough_draw, memory.members
        is_due = clock.refits or clock.every(_THOROUGH_EVERY)
        is_thorough = is_due and checked_on != clock.draw
        if is_thorough and clock.starts_adaptation:  # The approach may have needed other pieces.
            pieces, members = self._first_pieces, None
        has_moving_support = is_thorough and pieces.curves.size and self._support_moves(state)
        while True:
            logs, n_nodes = self._evaluate(state, pieces.rows), len(pieces.curves) * TERMS
            nodes = logs[:n_nodes].reshape(-1, TERMS, self._n_classes)
            points = logs[n_nodes : n_nodes + pieces.n_points]
            if n_nodes and (has_moving_support or not np.isfinite(nodes).all()):
                pieces, members = self._cut(np.arange(pieces.breaks[-1] + 1)), None
                continue
            curves, errors = FROM_NODES @ nodes, np.zeros(0)
            if members is None:
                sums, _ = self._sums(state, pieces)
                members = sums[..., 0]
            if n_nodes and is_thorough:
                errors = self._all_errors(state, pieces, curves, members)
            elif n_nodes:
                exact = logs[n_nodes + pieces.n_points :].reshape(len(curves), -1, self._n_classes)
                errors = _sampled_errors(exact, pieces.checked @ curves, pieces.sizes, members)
            if errors.sum() <= _TOLERANCE:
                checked_on = clock.draw if is_thorough else checked_on
                state.memory[self._key] = _CheckedPieces(pieces, checked_on, clock, members)
                return pieces, curves, points
            is_accurate = errors < _TOLERANCE / (2 * errors.size)
            pieces = self._cut(pieces.halved(~is_accurate))
            members = None

    def _all_errors(self, state: State, pieces: Pieces, curves: Array, members: Array) -> Array:
        """Add up each curve's errors over all its values, in case a single value is special."""
        listed = np.flatnonzero(pieces.curve_of[:-1] < len(curves))
        exact = self._evaluate(
            state,
            for_every_class(
                [key[listed] for key in self._values.keys], listed.size, self._n_classes
            ),
        )
        curve, interpolated = pieces.curve_of[listed], np.zeros(exact.shape)
        for term in reversed(range(TERMS)):
            interpolated = interpolated * pieces.place_of[listed, None] + curves[curve, term]
        shares = (members / pieces.sizes[:, None])[curve]
        errors = _weighed(
            np.abs(exact - interpolated), exact, np.maximum(exact, interpolated), shares
        )
        return np.bincount(curve, self._values.counts[listed] * errors)

    def _support_moves(self, state: State) -> bool:
        """Say whether an end of any class's support changes when the parameters are nudged.

        A node that such an end passes would forbid parameters that every observation allows, and
        the chain would never visit them to find out.
        """
        rng = np.random.default_rng(0)  # This check must take nothing from the chain's stream.
        nudged = {
            name: np.asarray(value + rng.uniform(1e-5, 1e-4, value.shape), value.dtype)
            for name, value in state.point.items()
            if value.dtype.kind == "f"
        }
        with np.errstate(all="ignore"):
            ends, new_ends = self._support(state), self._support(state.moved(nudged))
        return not np.allclose(ends, new_ends, rtol=1e-12, atol=0)

    def _support(self, state: State) -> Array:
        """Find by bisection where each class's density stops short, below and above the data."""
        keys, continuous = self._values.keys, self._values.continuous
        assert continuous is not None
        values = keys[continuous]
        rows = for_every_class([key[[values.size // 2] * 2] for key in keys], 2, self._n_classes)

        def logs_at(points: Array) -> Array:
            rows[1 + continuous] = points.ravel()
            return self._evaluate(state, rows)

        inside = np.full((2, self._n_classes), values[values.size // 2])
        outside = inside + np.array([[-1e4], [1e4]]) * np.ptp(values)
        has_end = ~np.isfinite(logs_at(outside))
        if not has_end.any():
            return outside
        for _ in range(_BISECTIONS):
            middle = (inside + outside) / 2
            is_inside = np.isfinite(logs_at(middle))
            inside, outside = np.where(is_inside, [middle, outside], [inside, middle])
        return np.where(has_end & (logs_at(inside) > _VANISHED), inside, np.inf)

    def tabulate(self, state: State, base: Array, table: Array) -> None:
        pieces, curves, points = self._fitted(state)
        # fmax turns NaN into −inf. The added row is for sites with no observation.
        points = np.concatenate([np.fmax(points, -np.inf), np.zeros((1, self._n_classes))])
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
        memory = state.memory.get(self._key, _CheckedPieces(self._first_pieces))
        if memory.clock != state.clock:
            # Another step samples the labels, so no table has checked the pieces.
            self._fitted(state)
        memory = state.memory[self._key]
        pieces = memory.pieces
        sums, counts = self._sums(state, pieces)
        state.memory[self._key] = memory._replace(members=sums[..., 0])
        weights = np.concatenate([(sums @ FROM_NODES).mT, counts[:-1]], axis=None)
        used = weights.nonzero()[0]
        return [weights[used], *(row[used] for row in pieces.rows)]

    @property
    def shapes(self) -> list[tuple[int, ...]] | None:
        if not self._histogram:
            return None
        most_used = min(int(self._values.counts.sum()), self._histogram.size)
        return [(most_used,)] * len(self.inputs)

    def bind(self, workspace: Workspace, results: list[Array]) -> Call:
        pieces, chain = self._first_pieces, workspace.chains[self._labels]
        return bind_histogram(chain, pieces.pieces, pieces.places, pieces.rows, results)

    def bind_table(self, workspace: Workspace, base: Array, table: Array) -> Call:
        if not self._histogram:
            return super().bind_table(workspace, base, table)
        pieces = self._first_pieces
        points = np.zeros((pieces.n_points + 1, self._n_classes))
        refuse = callback(lambda: self.tabulate(workspace.state(), base, table))
        return in_order(
            workspace.bind(self._histogram, points[:-1].ravel(), pieces.rows),
            require(allow_a_class(points), refuse),
            bind_points_table(self._graph, pieces.pieces, pieces.places, points, base, table),
        )

    def _sums(self, state: State, pieces: Pieces) -> tuple[Array, Array]:
        """Sum the powers of t by curve and class, and count the points' observations by class."""
        sums = np.zeros((len(pieces.curves), self._n_classes, TERMS))
        counts = np.zeros((pieces.n_points + 1, self._n_classes))
        labels = state.chains[self._labels].state
        sum_pieces(self._graph, pieces.pieces, pieces.places, labels, sums, counts)
        return sums, counts

    def features(self) -> list[Array]:
        return self._features


def _is_uneven(sites: Array, n_sites: int) -> bool:
    """Say whether padding every site to the most observations of any would waste too much."""
    padded_size = np.bincount(sites.ravel()).max() * n_sites
    return bool(padded_size > 20 * max(sites.size, n_sites))


def _sampled_errors(exact: Array, interpolated: Array, sizes: Array, members: Array) -> Array:
    """Estimate each curve's total error from (curves, checks, K) exact and interpolated values.

    A narrow class may peak between the checks, so it is taken to be higher by its errors there.
    """
    with np.errstate(invalid="ignore"):
        errors = np.abs(exact - interpolated)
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


def _by_rows(factor: Tensor, reader: Reader) -> tuple[Tensor, RowRewriter]:
    """Rewrite a factor and its parameter checks as a function of rows."""
    conditions: list[Tensor] = []
    (terms,) = simplified([factor], reader.z, conditions)
    while terms.owner and isinstance(terms.owner.op, Sum):
        (terms,) = terms.owner.inputs
    if not terms.ndim:
        raise NotClasswise("it has no term for each observation")
    rewriter = RowRewriter(reader, reader.shape_of(terms))
    logs = rewriter.rewritten(terms).astype("float64")
    for condition in conditions:
        holds = rewriter.rewritten(condition) if reads(condition, {reader.z}) else condition[None]
        logs = pt.switch(holds.all(axis=tuple(range(1, holds.ndim))), logs, -np.inf)
    return logs, rewriter
