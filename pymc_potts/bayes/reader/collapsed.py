"""Match observed variables to families, whose density needs only a few sums for each class."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt

from pymc_potts.bayes.density import Statistics
from pymc_potts.bayes.reader.classwise import NotClasswise, Reader
from pymc_potts.bayes.reader.factors import too_short
from pymc_potts.bayes.reader.roles import Prior
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Compiled, Point, evaluate, is_random
from pymc_potts.checks import Array, Tensor
from pymc_potts.data.observations import MAX_CHANNELS, Data
from pymc_potts.families.base import BuiltIn
from pymc_potts.families.registry import families
from pymc_potts.kernels.states import as_state


class Match(NamedTuple):
    """An observed variable's family, and the parameters that its kernels take."""

    family: BuiltIn
    canonical: tuple[Tensor, ...]


class Collapsed(Statistics):
    """A matched variable, as a table for the labels and as statistics for the parameters.

    Its canonical parameters are some ``outputs`` of a function that it shares, to save calls.
    """

    def __init__(
        self, labels: str, match: Match, function: Compiled, outputs: slice, point: Point
    ) -> None:
        self.family, self._labels = match.family, labels
        self._function, self._outputs = function, outputs
        self.is_sufficient, graph = self.family.is_sufficient, self.family.data.graph
        try:
            values = evaluate(match.canonical, point)
        except IndexError as error:
            raise too_short(labels, self.family.n_classes, error) from None
        sums = self.family.statistics(as_state(graph, np.zeros(graph.n_sites)), values)
        self.inputs = [pt.tensor(dtype="float64", shape=each.shape) for each in sums]
        self.logp = self.family.log_density(self.inputs, match.canonical)  # up to a constant

    def tabulate(self, state: State, base: Array, table: Array) -> None:
        """Fill ``table`` with ``base`` plus the log-likelihood."""
        self.family.tabulate(state.evaluate(self._function)[self._outputs], base, table)

    def compute(self, state: State) -> Sequence[Array]:
        """Sum over the state's labels."""
        canonical = state.evaluate(self._function)[self._outputs]
        return self.family.statistics(state.chains[self._labels].state, canonical)


def match_family(model: pm.Model, rv: Tensor, prior: Prior, point: Point) -> Match:
    """Match an observed variable, or raise ``NotClasswise`` with the reason why not."""
    op, graph = rv.owner.op, prior.spec.graph
    kind = next((each for each in families().values() if type(op) in each.distributions()), None)
    if kind is None:
        raise NotClasswise(f"no family matches its distribution, {getattr(op, 'name', op)}")
    if is_random(model.rvs_to_values[rv]):
        raise NotClasswise("its data are random")
    y = np.asarray(evaluate([model.rvs_to_values[rv]])[0], float)
    if not np.isfinite(y).all():
        raise ValueError(f"The data of {rv.name} have infinite or NaN values.")
    arguments = model.replace_rvs_by_values(list(op.dist_params(rv.owner)))
    reader, exposure = Reader(prior.value, prior.spec.n_classes, point), None
    if "exposure" in kind.options:
        arguments[0], exposure = _split_exposure(arguments[0], reader, y)
    sites, by_class = reader.together(_with_batch_axes(op, arguments))
    if op.ndim_supp and y.ndim - op.ndim_supp != sites.ndim:
        raise NotClasswise("its channels are sites")
    values = _by_site(y, sites, graph.n_sites)
    if exposure is not None:
        exposure = _by_site(exposure, sites, graph.n_sites)
    data = Data(graph, values, exposure, -1)
    family = kind(data, prior.spec.n_classes, kind.distributions()[type(op)])
    canonical = family.from_arguments(*by_class)
    if canonical is None:
        raise NotClasswise(f"the {kind.name} family has no independent channels")
    return Match(family, canonical)


def _with_batch_axes(op: Any, arguments: list[Tensor]) -> list[Tensor]:
    """Give every argument the same number of axes before its own, as most operations do."""
    n_batch = max(each.ndim - own for each, own in zip(arguments, op.ndims_params, strict=True))
    return [
        pt.atleast_Nd(each, n=n_batch + own)
        for each, own in zip(arguments, op.ndims_params, strict=True)
    ]


def _split_exposure(mean: Tensor, reader: Reader, y: Array) -> tuple[Tensor, Array]:
    """Separate the random factors of a mean from the known ones."""
    factors, exposure = _factors(mean), np.ones(y.shape)
    for factor in reader.fixed_values([each for each in factors if not is_random(each)]):
        exposure = exposure * factor
    if not ((exposure > 0) | ((exposure == 0) & (y == 0))).all():
        raise NotClasswise("the known factors of its mean are not positive")
    return reduce(pt.mul, filter(is_random, factors)), exposure


def _factors(rate: Tensor) -> list[Tensor]:
    """Split a product or a quotient, or the exponential of a sum."""
    operation = rate.owner and getattr(rate.owner.op, "scalar_op", None)
    if isinstance(operation, ps.Mul):
        return [factor for each in rate.owner.inputs for factor in _factors(each)]
    if isinstance(operation, ps.TrueDiv):
        above, below = rate.owner.inputs
        return [*_factors(above), *(1 / each for each in _factors(below))]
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
        raise NotClasswise("it does not have one value, or one row of channels, for each site")
    if np.prod(channels) > MAX_CHANNELS:
        raise NotClasswise(f"it has over {MAX_CHANNELS} channels")
    result = np.full((*(channels or [1]), n_sites), np.nan)
    result[:, sites.ravel()] = values.reshape(sites.size, -1).T
    return result
