"""The density of some continuous variables given the rest, with log Z supplied from outside."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.blocking import DictToArrayBijection, RaveledVars
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad

from pymc_potts.bayes.symbolic import Compiled, Point, Tensor
from pymc_potts.checks import Array
from pymc_potts.normalizer.curve import LogNormalizer, Window
from pymc_potts.progress import log

NOT_FINITE = (
    "Check that beta is not negative, that the data are finite and possible under the likelihood, "
    "and that any -inf in a field is added as a constant, not scaled by a random variable."
)


class TabulatedLogZ:
    """One chain's view of a tabulated normaliser.

    Until the labels have settled it is a stand-in, a parabola that draws β to a given value, so
    that the first steps build no table.
    """

    def __init__(self, name: str, beta: Tensor, normalizer: LogNormalizer) -> None:
        self.name, self.beta, self.normalizer = name, beta, normalizer
        self.stand_in(0.0, 0.0)

    def stand_in(self, beta: float, agreement: float) -> None:
        """Make ``beta`` the best fit to labels that have this S(z)."""
        self._window: Window | None = None
        self._parabola = (
            beta,
            agreement,
            0.5 * self.normalizer.graph.n_sites / self.normalizer.scale**2,
        )
        self._warned = False

    def open(self, beta: float) -> None:
        """Switch to the real log Z."""
        self._window = Window(self.normalizer, beta, beta)

    def __call__(self, beta: float) -> tuple[float, float]:
        """Give log Z up to a constant, and its derivative."""
        if self._window is not None:
            return self._window(beta)
        centre, agreement, curvature = self._parabola
        gap = beta - centre
        return gap * (agreement + curvature * gap / 2), agreement + curvature * gap

    def widen(self, beta: float) -> bool:
        """See :meth:`Window.widen`."""
        return self._window is not None and self._window.widen(beta)

    def check_accuracy(self, beta: float) -> None:
        """Object if the posterior lies where the Monte Carlo budget did not suffice."""
        if self.normalizer.method == "exact" or self._warned:
            return
        error, variance = self.normalizer.quantity(beta, 3), self.normalizer.quantity(beta, 2)
        edge = self.normalizer.graph.total_weight / self.normalizer.graph.n_edges
        if error > 0.5 * max(math.sqrt(variance), edge):
            problem = f"At beta={beta:.4g} the normaliser of {self.name} mixes too slowly"
            if len(self.normalizer.field) > 1:
                raise RuntimeError(
                    f"{problem} to tabulate with its field. Hold beta fixed, or bound it lower."
                )
            log.warning(
                "%s for full accuracy: beta may be off by %.1g.", problem, error / (variance or 1)
            )
            self._warned = True


class Density:
    """logp and its gradient, as functions of one vector."""

    def __init__(
        self,
        variables: Sequence[Tensor],
        logp: Tensor,
        tables: Sequence[TabulatedLogZ],
        point: Point,
        options: Mapping[str, Any],
    ) -> None:
        self.variables, self.tables = list(variables), list(tables)
        self.map_info = DictToArrayBijection.map(
            {v.name: point[v.name] for v in variables}
        ).point_map_info
        ends = np.cumsum([size for _, _, size, _ in self.map_info]).tolist()
        self.slices = {
            info[0]: slice(end - info[2], end)
            for info, end in zip(self.map_info, ends, strict=True)
        }
        outputs = []
        for value in rewrite_pregrad([logp, *(table.beta for table in tables)]):
            slopes = pytensor.grad(value, self.variables, disconnected_inputs="ignore")
            outputs.append(pt.concatenate([value[None], *(each.ravel() for each in slopes)]))
        (joined,), vector = join_nonshared_inputs(
            point, [pt.stack(outputs).astype("float64")], self.variables
        )
        self._dtype = vector.dtype
        self._compiled = Compiled([joined], options, first=vector)
        self.reads = self._compiled.names
        self._arguments: list[Array] = []
        self.betas: list[float] = []  # of the tables, at the last call

    def condition(self, values: Point) -> Array:
        """Hold everything else at these values, and give the variables' own as a vector."""
        self._arguments = self._compiled.arguments(values)
        return np.concatenate([values[name].ravel() for name in self.slices], dtype=float)

    def unravel(self, q: Array) -> Point:
        """Split a vector into the variables' values."""
        return {
            name: q[self.slices[name]].reshape(shape).astype(dtype)
            for name, shape, _, dtype in self.map_info
        }

    def raveled(self, q: Array) -> RaveledVars:
        """Label a vector for PyMC's NUTS."""
        return RaveledVars(q, self.map_info)

    def __call__(self, q: Array) -> tuple[float, Array]:
        """Evaluate. Each table's β comes with its own gradient, for the chain rule."""
        rows = self._compiled.function(q.astype(self._dtype, copy=False), *self._arguments)[0]
        logp, *self.betas = rows[:, 0].tolist()
        gradient = rows[0, 1:]
        for row, (table, beta) in enumerate(zip(self.tables, self.betas, strict=True), 1):
            if not 0 <= beta < math.inf:
                return -math.inf, np.zeros_like(gradient)
            log_z, mean = table(beta)
            logp, gradient = logp - log_z, gradient - mean * rows[row, 1:]
        return (logp if logp < math.inf else -math.inf), gradient

    def widen(self) -> bool:
        """Extend any table that the last call fell outside, and say whether there was one."""
        widened = [table.widen(beta) for table, beta in zip(self.tables, self.betas, strict=True)]
        return any(widened)

    def curvature(self, q: Array) -> Array:
        """Estimate minus the Hessian by differences, each over about a tenth of a deviation."""
        gradient = self(q)[1]
        rows = np.zeros((q.size, q.size))
        for index, row in enumerate(rows):
            step = 1e-5 * (1 + abs(q[index]))
            for _ in range(2):
                moved = q.copy()
                moved[index] += step
                with np.errstate(all="ignore"):
                    row[:] = np.nan_to_num((gradient - self(moved)[1]) / step, posinf=0, neginf=0)
                step = (
                    max(0.1 / math.sqrt(abs(row[index])), 1e-12 * abs(q[index]))
                    if abs(row[index]) > 1
                    else step * 10
                )
        return (rows + rows.T) / 2


def acceptance(log_ratio: float) -> float:
    """Give the Metropolis-Hastings probability; a ratio that overflowed or is NaN gets 0."""
    return math.exp(min(log_ratio, 0.0)) if log_ratio < math.inf else 0.0


def covariance_from(precision: Array) -> Array:
    """Invert a symmetric matrix, after making it safely positive definite."""
    diagonal = np.abs(precision.diagonal())
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    unit = precision * np.outer(scale, scale)
    np.fill_diagonal(unit, 1)
    values, vectors = np.linalg.eigh(unit)
    return (vectors / np.abs(values).clip(1e-6)) @ vectors.T * np.outer(scale, scale)


def score_covariance(scores: Array) -> Array:
    """Estimate the Fisher information, with correlations shrunk as far as the sample needs."""
    covariance = np.atleast_2d(np.cov(scores.T))
    shrinkage = min(1.0, (scores.shape[1] / len(scores)) ** 2 * 4)
    return (1 - shrinkage) * covariance + shrinkage * np.diag(covariance.diagonal())
