"""Noise about a mean that is linear in a few known columns.

The mean of a site in class k is xᵀθ_k, where θ may be any function of the parameters. With normal
noise, the sum of squares then needs only each class's XᵀX, Xᵀy and yᵀy, which change only where
labels do.
"""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.random.basic import NormalRV

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.reader.classwise import NotClasswise, Reader
from pymc_potts.bayes.reader.collapsed import by_site, observations, split_exposure
from pymc_potts.bayes.reader.expansion import Expansion, Term, value_by_class
from pymc_potts.bayes.reader.factors import simplified
from pymc_potts.bayes.reader.reduced import Reduced
from pymc_potts.bayes.reader.roles import Prior
from pymc_potts.bayes.reader.tags import Coupled, site_tags
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Point, value_ancestors
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.data.scales import thinned
from pymc_potts.kernels.calls import Call
from pymc_potts.kernels.regression import Coefficients, RegressionColumns

_INVALID_SIGMA = 1e60  # A class with this σ attracts no site.


class Regression(Reduced):
    """What the routes share whose residuals are weighted sums of :class:`RegressionColumns`."""

    _columns: RegressionColumns
    _features: Array

    def __init__(self, model: pm.Model, rv: Tensor, prior: Prior, point: Point) -> None:
        self._labels, self._n_classes = prior.name, prior.spec.n_classes
        self._graph, self._y = prior.spec.graph, observations(model, rv)
        self._reader = Reader(prior.value, self._n_classes, point)
        self._expansion = Expansion(self._reader, self._y.shape, point)
        arguments = model.replace_rvs_by_values(list(rv.owner.op.dist_params(rv.owner)))
        self._arguments = simplified(arguments, prior.value, [])
        (sites,) = site_tags([pt.add(*self._arguments)], prior.value, point)
        if isinstance(sites, Coupled) or sites.shape != self._y.shape or sites.min() < 0:
            raise NotClasswise("it does not have one value for each site")
        self._sites = sites.ravel()

    def _by_site(self, rows: Array) -> Array:
        """Put (P, observations) values in the order of the sites, with 0 where there are none."""
        return np.nan_to_num(by_site(rows.T, self._sites, self._graph.n_sites), copy=False)

    def _design(self, terms: list[Term]) -> tuple[Array, Tensor, int]:
        """Stack the columns of some terms and their (K, P) coefficients.

        Those that differ by class come first. Also give the columns' ``n_by_class``.
        """
        blocks = [(columns, theta) for columns, theta in terms if theta is not None]
        if not blocks:
            raise NotClasswise("its mean has no parameter")
        blocks.sort(key=lambda block: block[1].type.shape[0] == 1)
        self._expansion.check_size(sum(len(columns) for columns, _ in blocks))
        thetas = [pt.broadcast_to(theta, (self._n_classes, len(rows))) for rows, theta in blocks]
        n_by_class = 1 + sum(len(columns) for columns, theta in blocks if theta.type.shape[0] != 1)
        return np.vstack([rows for rows, _ in blocks]), pt.concatenate(thetas, axis=1), n_by_class

    def _weights(self, theta: Tensor) -> Tensor:
        """Give the weights with which the columns (1, x, y) sum to a site's residual."""
        ones = pt.ones((self._n_classes, 1))
        return pt.concatenate([0 * ones, theta, -ones], axis=1)

    def _for_each_class(self, value: Tensor) -> Tensor:
        by_class = value_by_class(value, self._reader).astype("float64")
        return pt.broadcast_to(by_class, (self._n_classes,))

    def _coefficients(self, state: State) -> Coefficients[Array]:
        return Coefficients._make(map(np.ascontiguousarray, self.parameters(state)))

    def tabulate(self, state: State, base: Array, table: Array) -> None:
        self._columns.tabulate(self._coefficients(state), base, table)

    def bind_table(self, workspace: Workspace, base: Array, table: Array) -> Call:
        _, parameters = self.bind_parameters(workspace)
        return self._columns.bind_table(Coefficients(*parameters), base, table)

    def features(self) -> list[Array]:
        return [self._features]


def safe_sigma(sigma: Tensor, is_valid: Tensor) -> Tensor:
    """Replace the σ of each class whose parameters are invalid."""
    return pt.switch(is_valid, sigma, _INVALID_SIGMA)


def total_over_classes(logs: Tensor, sizes: Tensor, is_valid: Tensor) -> Tensor:
    """Add up the classes' log-likelihoods. Invalid parameters do no harm in an empty class."""
    return pt.switch(is_valid | (sizes < 0.5), logs, -np.inf).sum()


class LinearMean(Regression):
    """A normal variable with a linear mean, and a σ by class that known factors may scale."""

    route = "the sums of squares of a linear mean"

    def __init__(self, model: pm.Model, rv: Tensor, prior: Prior, point: Point) -> None:
        if type(rv.owner.op) is not NormalRV:
            raise NotClasswise("it is not normal")
        super().__init__(model, rv, prior, point)
        self._key = f"sums of {rv.name}"
        mean, sigma = self._arguments
        sigma, scale = split_exposure(sigma, self._reader, np.ones(self._y.shape))
        has_one_sigma = prior.value not in value_ancestors(sigma)
        sigma = self._for_each_class(sigma)
        terms = self._expansion.terms(mean)
        y = self._y.ravel() - sum(term.columns[0] for term in terms if term.coefficients is None)
        design, theta, n_by_class = self._design(terms)
        self._features = by_site(y, self._sites, self._graph.n_sites)

        # Taking one regression out of the data keeps the sums of squares from cancelling.
        design, y = design / scale.ravel(), y / scale.ravel()
        centre = np.linalg.lstsq(thinned(design).T, thinned(y), rcond=1e-6)[0]
        rows = self._by_site(np.vstack([np.ones(y.size), design, y - centre @ design]))
        self._columns = RegressionColumns(self._graph, rows, n_by_class)
        # With one σ, products of the shared columns count the same in whichever class they are.
        self._n_summed = n_by_class if has_one_sigma else len(rows)
        self._unsummed = np.zeros((self._n_classes, len(rows), len(rows)))
        shared = rows[self._n_summed :]
        self._unsummed[0, self._n_summed :, self._n_summed :] = shared @ shared.T

        weights, is_valid = self._weights(theta - centre), sigma > 0
        sigma = safe_sigma(sigma, is_valid)
        self.canonical = Coefficients(weights, sigma, nu=pt.zeros(0), gain=pt.zeros(0))
        products = pt.tensor(dtype="float64", shape=self._unsummed.shape)
        self.inputs = [products]
        sizes = products[:, 0, 0]
        squares = ((products * weights[:, None, :]).sum(axis=2) * weights).sum(axis=1)
        logs = -sizes * pt.log(sigma) - squares / (2 * sigma**2)
        self.logp = total_over_classes(logs, sizes, is_valid)

    def compute(self, state: State) -> Sequence[Array]:
        n, result = self._n_summed, self._unsummed.copy()
        if self._key not in state.memory:
            state.memory[self._key] = self._columns.unsummed(), np.zeros(result[:, :n].shape)
        summed, products = state.memory[self._key]
        self._columns.update_products(state.chains[self._labels].state, summed, products)
        result[:, :n], result[:, n:, :n] = products, products[:, :, n:].mT
        return [result]
