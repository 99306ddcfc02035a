"""A linear mean with no sufficient statistics, as under Student-t noise or a multiplicative field.

One compiled pass over the sites gives the log-likelihood and its slopes. The density that the
sampler differentiates has that value and those slopes, at the parameters of the pass.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import equal_computations
from pytensor.tensor.random.basic import NormalRV, StudentTRV

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.reader.classwise import NotClasswise
from pymc_potts.bayes.reader.collapsed import by_site, factors_of, split_exposure
from pymc_potts.bayes.reader.expansion import Term
from pymc_potts.bayes.reader.linear import Regression, safe_sigma, total_over_classes
from pymc_potts.bayes.reader.roles import Prior
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Point, is_random, scalar_operation, shapes_of, value_ancestors
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call, in_order
from pymc_potts.kernels.cycle.vectors import copy_values
from pymc_potts.kernels.regression import (
    LOG_KERNEL,
    SIZE,
    SLOPES,
    SQUARES,
    Coefficients,
    Gain,
    RegressionColumns,
)


class ScoredRegression(Regression):
    """A normal or Student-t variable with a linear mean, and perhaps a gain.

    A gain is the exponential of a linear term that reads no label. It multiplies the mean, σ, or
    both.
    """

    route = "one compiled pass over a linear mean"
    is_sufficient = False
    has_costly_gradient = True

    def __init__(self, model: pm.Model, rv: Tensor, prior: Prior, point: Point) -> None:
        if type(rv.owner.op) not in (NormalRV, StudentTRV):
            raise NotClasswise("it is neither normal nor Student-t")
        super().__init__(model, rv, prior, point)
        *tails, mean, sigma = self._arguments
        mean, mean_exponents = self._split_gain(mean)
        sigma, sigma_exponents = self._split_gain(sigma)
        sigma, scale = split_exposure(sigma, self._reader, np.ones(self._y.shape))
        sigma, tails = self._for_each_class(sigma), list(map(self._for_each_class, tails))
        design, theta, n_by_class = self._design(self._terms(mean))
        gain, gain_coefficients = self._gain(mean_exponents, sigma_exponents)
        y = self._y.ravel()
        self._features = by_site(y, self._sites, self._graph.n_sites)
        rows = np.vstack([np.ones(y.size), design / scale.ravel(), y / scale.ravel()])
        self._columns = RegressionColumns(self._graph, self._by_site(rows), n_by_class, gain)

        is_valid = reduce(pt.and_, [parameter > 0 for parameter in (sigma, *tails)])
        self.canonical = coefficients = Coefficients(
            weights=self._weights(theta),
            sigma=safe_sigma(sigma, is_valid),
            nu=pt.switch(is_valid, *tails, 1.0) if tails else pt.zeros(0),
            gain=gain_coefficients,
        )
        shapes = [(self._n_classes, self._columns.n_scores), *shapes_of(coefficients, point)]
        self.inputs = [pt.tensor(dtype="float64", shape=shape) for shape in shapes]
        scores, *at_pass = self.inputs
        logs = _class_densities(scores, coefficients, Coefficients(*at_pass))
        self.logp = total_over_classes(logs, scores[:, SIZE], is_valid)
        if gain and gain.scales_data:  # This is the Jacobian of scaling the data.
            self.logp += (gain.columns.sum(axis=1) * gain_coefficients).sum()

    def _terms(self, value: Tensor) -> list[Term]:
        """Expand an expression, with a coefficient of 1 for any known term."""
        return [
            Term(columns, pt.ones((1, 1)) if theta is None else theta)
            for columns, theta in self._expansion.terms(value)
        ]

    def _split_gain(self, value: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Give an expression without its gain, and the terms of the gain's log."""
        others, exponents = [], []
        for factor in factors_of(value):
            if self._is_gain(factor):
                exponents += factor.owner.inputs
            else:
                others.append(factor)
        return reduce(pt.mul, others or [pt.ones(())]) if exponents else value, exponents

    def _is_gain(self, factor: Tensor) -> bool:
        return (
            isinstance(scalar_operation(factor), ps.Exp)
            and is_random(factor)
            and self._reader.z not in value_ancestors(factor)
            and math.prod(self._reader.shape_of(factor)) > 1
        )

    def _gain(self, in_mean: list[Tensor], in_sigma: list[Tensor]) -> tuple[Gain | None, Tensor]:
        """Give the gain as the kernels apply it, and its coefficients.

        A gain in σ divides the residual instead, and so cancels the same gain in the mean.
        """
        if not (in_mean or in_sigma):
            return None, pt.zeros(0)
        is_in_both = bool(in_mean and in_sigma)
        if is_in_both and not (
            len(in_mean) == len(in_sigma) and equal_computations([*in_mean], [*in_sigma])
        ):
            raise NotClasswise("its mean and its sigma have different gains")
        terms = [term for exponent in in_sigma or in_mean for term in self._terms(exponent)]
        columns, theta, _ = self._design(terms)
        gain = Gain(self._by_site(columns), scales_mean=not is_in_both, scales_data=bool(in_sigma))
        return gain, -theta[0] if in_sigma else theta[0]

    def compute(self, state: State) -> Sequence[Array]:
        """Give the scores, and the parameters that they were taken at."""
        coefficients = self._coefficients(state)
        return [self._columns.scores(coefficients, state.chains[self._labels].state), *coefficients]

    def bind(self, workspace: Workspace, results: list[Array]) -> Call:
        """Bind :meth:`compute`."""
        evaluate, parameters = self.bind_parameters(workspace)
        labels, (scores, *at_pass) = workspace.chains[self._labels].state, results
        return in_order(
            evaluate,
            self._columns.bind_scores(Coefficients(*parameters), labels, scores),
            *map(copy_values, map(np.ravel, at_pass), map(np.ravel, parameters)),
        )


def _class_densities(
    scores: Tensor, now: Coefficients[Tensor], at_pass: Coefficients[Tensor]
) -> Tensor:
    """Give each class's log-likelihood, to first order in the change since the pass."""
    sizes, squares = scores[:, SIZE], scores[:, SQUARES]
    first_gain = SLOPES + at_pass.weights.type.shape[1]
    logs = squares * (now.sigma / at_pass.sigma - 1) - sizes * pt.log(now.sigma)
    logs += (scores[:, SLOPES:first_gain] * (now.weights - at_pass.weights)).sum(axis=1)
    if at_pass.gain.type.shape != (0,):
        logs += (scores[:, first_gain:] * (now.gain - at_pass.gain)).sum(axis=1)
    if at_pass.nu.type.shape == (0,):
        return logs - squares / 2
    nu = now.nu
    logs += sizes * (pt.gammaln((nu + 1) / 2) - pt.gammaln(nu / 2) - pt.log(nu) / 2)
    return logs - (nu + 1) / 2 * scores[:, LOG_KERNEL] + squares * (nu / at_pass.nu - 1) / 2
