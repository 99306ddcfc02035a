"""Common likelihoods, whose density needs only a few sums for each class."""

from abc import ABC, abstractmethod

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.tensor.random import basic as random

from pymc_potts.bayes.classwise import NotClasswise, Reader
from pymc_potts.bayes.ops import NormalLogDensity
from pymc_potts.bayes.spec import PottsSpec
from pymc_potts.bayes.symbolic import Point, Tensor, evaluate, is_random
from pymc_potts.checks import Array
from pymc_potts.em.counts import (
    Features,
    check_binary,
    check_counts,
    events_and_chances,
    root_rates,
)
from pymc_potts.em.data import MAX_CHANNELS
from pymc_potts.em.elliptical import NORMAL, Part

_NEVER = -1e30  # a log-probability that stays finite when multiplied by a feature of 0


class Collapsed(ABC):
    """One observed variable, as a table for the labels and as statistics for the parameters."""

    features: Array  # (channels, n_sites), for k-means
    parameters: list[Tensor]  # by class
    logp: Tensor  # up to a constant

    def __init__(self, name: str, spec: PottsSpec) -> None:
        self.name = f"{name} statistics"
        self.n_classes = spec.n_classes

    @abstractmethod
    def tabulate(self, parameters: list[Array], base: Array, table: Array) -> None:
        """Fill ``table`` with ``base`` plus the log-likelihood."""

    @abstractmethod
    def publish(self, parameters: list[Array], state: Array, values: Point) -> None:
        """Write the statistics of these labels, which ``logp`` reads."""

    def _input(self, name: str, n_columns: int) -> Tensor:
        return pt.tensor(name, dtype="float64", shape=(self.n_classes, n_columns))

    def _full(self, by_class: Tensor, *shape: int) -> Tensor:
        by_class = by_class.astype("float64")
        padded = by_class.dimshuffle(
            0, *["x"] * (len(shape) + 1 - by_class.ndim), *range(1, by_class.ndim)
        )
        return pt.broadcast_to(padded, (self.n_classes, *shape))


class _Normal(Collapsed):
    """Channels that are independent, given ``sigma``, or correlated, given a covariance."""

    def __init__(
        self, name: str, spec: PottsSpec, y: Array, mu: Tensor, spread: Tensor, diagonal: bool
    ) -> None:
        super().__init__(name, spec)
        n = len(y)
        self.features, self._part = y, Part(spec.graph.layout, y, diagonal)
        self._centre = f"{name} centre"
        rows, columns = self._part.pairs
        sums = self._input(self.name, 4 + n + rows.size)
        size, first, second = sums[:, :1], sums[:, 4 : 4 + n], sums[:, 4 + n :]
        mu = self._full(mu, n)
        move = mu - self._input(self._centre, n)
        half = size * move / 2 - first
        if diagonal:
            # A class with no valid σ may exist while it is empty. So wide a one attracts no site.
            valid = self._full(spread, n) > 0
            sigma = pt.switch(valid, self._full(spread, n), 1e150)
            self.parameters = [mu, sigma[:, :, None] ** 2 * np.eye(n)]
            terms = -size * pt.log(sigma) - (second / 2 + move * half) / sigma**2
            self.logp = pt.switch(valid | pt.eq(size, 0), terms, -np.inf).sum()
            return
        self.parameters = [mu, self._full(spread, n, n)]
        entries = np.zeros((n, n), int)
        entries[rows, columns] = entries[columns, rows] = np.arange(rows.size)
        cross = move[:, :, None] * half[:, None, :]
        scatter = second[:, entries] + cross + cross.mT
        self.logp = NormalLogDensity()(size[:, 0], scatter, self.parameters[1])[0]

    def tabulate(self, parameters: list[Array], base: Array, table: Array) -> None:
        mu, cov = parameters
        self._part.tabulate(mu, cov, NORMAL, base, table)

    def publish(self, parameters: list[Array], state: Array, values: Point) -> None:
        mu, cov = parameters
        values[self.name], values[self._centre] = self._part.sums(state, mu, cov, NORMAL), mu


class _Linear(Collapsed):
    """A log-likelihood that is linear in two terms for each channel."""

    def __init__(
        self, name: str, spec: PottsSpec, terms: Array, coefficients: list[Tensor], features: Array
    ) -> None:
        super().__init__(name, spec)
        self.features, self._terms = features, Features(spec.graph.layout, terms)
        self.parameters = [
            pt.concatenate([self._full(each, len(terms) // 2) for each in coefficients], axis=1)
        ]
        total = (self.parameters[0] * self._input(self.name, len(terms))).sum()
        self.logp = pt.switch(total > _NEVER / 1e6, total, -np.inf)

    def tabulate(self, parameters: list[Array], base: Array, table: Array) -> None:
        self._terms.tabulate(parameters[0], base, table)

    def publish(self, parameters: list[Array], state: Array, values: Point) -> None:
        values[self.name] = self._terms.sums(state, self.n_classes)


def _log(value: Tensor, valid: Tensor) -> Tensor:
    usable = valid & (value > 0)
    return pt.switch(usable, pt.log(pt.switch(usable, value, 1.0)), _NEVER)


def _factors(rate: Tensor) -> list[Tensor]:
    """Split a product, or the exponential of a sum."""
    operation = rate.owner and getattr(rate.owner.op, "scalar_op", None)
    if isinstance(operation, ps.Mul):
        return [factor for each in rate.owner.inputs for factor in _factors(each)]
    if isinstance(operation, ps.Exp):
        inner = rate.owner.inputs[0].owner
        if inner and isinstance(getattr(inner.op, "scalar_op", None), ps.Add):
            return [factor for each in inner.inputs for factor in _factors(pt.exp(each))]
    return [rate]


def _by_site(values: Array, sites: Array, n_sites: int) -> Array:
    """Arrange observations as (channels, n_sites), with NaN at the sites that have none."""
    channels = values.shape[sites.ndim :]
    one_each = np.bincount(sites.ravel()).max() == 1
    if values.shape[: sites.ndim] != sites.shape or len(channels) > 1 or not one_each:
        raise NotClasswise
    if np.prod(channels) > MAX_CHANNELS:
        raise NotClasswise
    result = np.full((*(channels or [1]), n_sites), np.nan)
    result[:, sites.ravel()] = values.reshape(sites.size, -1).T
    return result


_FAMILIES = (random.NormalRV, random.MvNormalRV, random.PoissonRV, random.BernoulliRV)


def recognise(
    model: Tensor, rv: Tensor, z: Tensor, spec: PottsSpec, point: Point
) -> Collapsed | None:
    """Collapse an observed variable whose parameters depend only on each site's class."""
    op = rv.owner.op
    if type(op) not in _FAMILIES or is_random(model.rvs_to_values[rv]):
        return None
    y = np.asarray(evaluate([model.rvs_to_values[rv]])[0], float)
    if not np.isfinite(y).all():
        raise ValueError(f"The data of {rv.name} have infinite or NaN values.")
    parameters = model.replace_rvs_by_values(list(op.dist_params(rv.owner)))
    try:
        return _collapse(rv.name, op, y, parameters, Reader(z, spec.n_classes, point), spec)
    except NotClasswise:
        return None


def _collapse(
    name: str, op: Tensor, y: Array, parameters: list[Tensor], reader: Reader, spec: PottsSpec
) -> Collapsed:
    exposure = np.ones(())
    if isinstance(op, random.PoissonRV):
        factors = _factors(parameters[0])
        for factor in reader.fixed_values([each for each in factors if not is_random(each)]):
            exposure = exposure * factor
        parameters = [each for each in factors if is_random(each)]
    sites, by_class = reader.together(parameters)
    if y.ndim - op.ndim_supp != sites.ndim and op.ndim_supp:
        raise NotClasswise
    values = _by_site(y, sites, spec.graph.n_sites)
    if isinstance(op, random.NormalRV | random.MvNormalRV):
        mu, spread = by_class
        return _Normal(name, spec, values, mu, spread, diagonal=not op.ndim_supp)
    if isinstance(op, random.BernoulliRV):
        check_binary(values)
        (p,) = by_class
        valid = (p >= 0) & (p <= 1)
        coefficients = [_log(p, valid), _log(1 - p, valid)]
        return _Linear(name, spec, events_and_chances(values, 1 - values), coefficients, values)
    check_counts(values)
    if not ((exposure > 0) | ((exposure == 0) & (y == 0))).all():
        raise NotClasswise
    rate = pt.mul(*by_class) if len(by_class) > 1 else by_class[0]
    chances = _by_site(np.broadcast_to(exposure, y.shape), sites, spec.graph.n_sites)
    coefficients = [_log(rate, rate >= 0), pt.switch(rate >= 0, -rate, _NEVER)]
    terms = events_and_chances(values, chances)
    return _Linear(name, spec, terms, coefficients, root_rates(values, chances))
