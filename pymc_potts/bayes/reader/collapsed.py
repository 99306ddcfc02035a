"""Match observed variables to families, whose density needs only a few sums for each class."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.reader.classwise import NotClasswise, Reader
from pymc_potts.bayes.reader.reduced import Reduced
from pymc_potts.bayes.reader.roles import Prior
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Point, evaluate, is_random, reads, scalar_operation, unnamed
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.data.observations import MAX_CHANNELS, Data, ValueKind
from pymc_potts.data.sparse import MOST_DENSE_CHANNELS, SparseData
from pymc_potts.families.built_in import BuiltIn
from pymc_potts.families.components import MAX_COMPONENTS, Components
from pymc_potts.families.effects import Link
from pymc_potts.families.spec import family_matching
from pymc_potts.families.symbolic import Matchable
from pymc_potts.graph import Graph
from pymc_potts.kernels.calls import Call, in_order
from pymc_potts.kernels.states import as_state


class Collapsed(Reduced):
    """An observed variable that a family matches, whose density needs only class statistics."""

    def __init__(
        self, labels: str, family: Matchable, canonical: tuple[Tensor, ...], point: Point
    ) -> None:
        self.family, self.canonical, self._labels = family, canonical, labels
        self.is_sufficient = family.is_sufficient
        self.is_drawn = family.is_drawn
        graph = family.data.graph
        self.route = f"the {family.name} family"
        values, blank = evaluate(canonical, point), as_state(graph, np.zeros(graph.n_sites))
        with np.errstate(all="ignore"):
            sums = family.statistics(family.drawn(blank, values, np.random.default_rng(0)), values)
        self.inputs = [pt.tensor(dtype="float64", shape=statistic.shape) for statistic in sums]
        self.logp = family.log_density(self.inputs, canonical)

    def tabulate(self, state: State, base: Array, table: Array) -> None:
        self.family.tabulate(self.parameters(state), base, table)

    def compute(self, state: State) -> Sequence[Array]:
        canonical = self.parameters(state)
        drawn = self.family.drawn(state.chains[self._labels].state, canonical, state.rng)
        return self.family.statistics(drawn, canonical)

    def bind_table(self, workspace: Workspace, base: Array, table: Array) -> Call:
        if not (kernels := self.family.kernels()):
            return super().bind_table(workspace, base, table)
        return kernels.table(self.bind_parameters(workspace)[1], base, table)

    def bind(self, workspace: Workspace, results: list[Array]) -> Call:
        if not (kernels := self.family.kernels()):
            return super().bind(workspace, results)
        evaluate, parameters = self.bind_parameters(workspace)
        sums = kernels.statistics(workspace.chains[self._labels], parameters, results)
        return in_order(evaluate, sums)

    def features(self) -> list[Array]:
        return [self.family.features()]


def observations(model: pm.Model, rv: Tensor) -> Array:
    """Give an observed variable's data."""
    if rv not in model.observed_RVs or is_random(model.rvs_to_values[rv]):
        raise NotClasswise("it is not a variable with fixed data")
    y = np.asarray(evaluate([model.rvs_to_values[rv]])[0], float)
    if not np.isfinite(y).all():
        raise ValueError(f"The data of {rv.name} have infinite or NaN values.")
    return y


def _family_of(op: Any) -> type[BuiltIn]:
    if kind := family_matching(op):
        return kind
    raise NotClasswise(f"no family matches its distribution, {getattr(op, 'name', op)}")


def match_family(model: pm.Model, rv: Tensor, prior: Prior, point: Point) -> Collapsed:
    """Match an observed variable, or raise ``NotClasswise`` with the reason why not."""
    matched = match_distribution(model, rv, observations(model, rv), prior, point)
    return Collapsed(prior.name, *matched, point)


def match_distribution(
    model: pm.Model, rv: Tensor, y: Array, prior: Prior, point: Point, margins: Array | None = None
) -> tuple[Matchable, tuple[Tensor, ...]]:
    """Give the family of a distribution of some data, and its canonical parameters.

    If the data are intervals, ``margins`` has their margins by channel and site.
    """
    op, graph = rv.owner.op, prior.spec.graph
    reader, exposure = Reader(prior.value, prior.spec.n_classes, point), None
    if type(op) is MixtureRV and len(rv.owner.inputs) == 3:
        return _match_mixture(model, rv, y, margins, prior, point)
    kind = _family_of(op)
    arguments = kind.natural_arguments(model.replace_rvs_by_values(list(op.dist_params(rv.owner))))
    if arguments is None:
        raise NotClasswise("it is not written in terms of its mean")
    if kind.traits.takes_exposure:
        arguments[0], exposure = split_exposure(arguments[0], reader, y)
    if kind.traits.link is Link.IDENTITY:
        arguments[-2], y = _split_offset(arguments[-2], reader, y)
    sites, by_class = reader.together(_with_batch_axes(op, arguments))
    family = kind(
        replace(_as_data(op, y, exposure, sites, graph, kind), margins=margins),
        prior.spec.n_classes,
        kind.distributions()[type(op)],
    )
    canonical = family.from_arguments(*by_class)
    if canonical is None:
        raise NotClasswise(f"the {kind.name} family has no such parameters")
    return family, canonical


def _match_mixture(
    model: pm.Model, rv: Tensor, y: Array, margins: Array | None, prior: Prior, point: Point
) -> tuple[Matchable, tuple[Tensor, ...]]:
    """Match a mixture whose weights depend on the class and whose components do not."""
    _, weights, component = rv.owner.inputs
    reader = Reader(prior.value, prior.spec.n_classes, point)
    op, kind = component.owner.op, _family_of(component.owner.op)
    weights, *arguments = model.replace_rvs_by_values([weights, *op.dist_params(component.owner)])
    sites, (proportions,) = reader.together([weights])
    shared = []
    for argument, n_core in zip(_with_batch_axes(op, arguments), op.ndims_params, strict=True):
        argument = pt.atleast_Nd(argument, n=n_core + 1)
        n_leading = argument.ndim - n_core - 1
        if reads(argument, {prior.value}) or not all(argument.type.broadcastable[:n_leading]):
            raise NotClasswise("its components differ between sites")
        shared.append(argument[(0,) * n_leading])
    if (
        not kind.is_sufficient
        or not kind.traits.can_be_component
        or proportions.ndim != 2
        or y.ndim != sites.ndim + op.ndim_supp
    ):
        raise NotClasswise("its components have no statistics of their own")
    n_components = len(evaluate([proportions], point)[0].T)
    if n_components > MAX_COMPONENTS:
        raise NotClasswise(f"it has over {MAX_COMPONENTS} components")
    components = kind(
        replace(_as_data(op, y, None, sites, prior.spec.graph, kind), margins=margins),
        n_components,
        kind.distributions()[type(op)],
    )
    canonical = components.from_arguments(*shared)
    assert canonical is not None
    family = Components(components, prior.spec.n_classes)
    return family, (proportions.astype("float64"), *canonical)


def _as_data(
    op: Any, y: Array, exposure: Array | None, sites: Array, graph: Graph, kind: type[BuiltIn]
) -> Data:
    if op.ndim_supp and y.ndim - op.ndim_supp != sites.ndim:
        raise NotClasswise("its channels are sites")
    if exposure is not None:
        exposure = np.nan_to_num(by_site(exposure, sites, graph.n_sites))
        exposure = exposure[:1] if (exposure == exposure[:1]).all() else exposure
    data = Data(
        graph, by_site(y, sites, graph.n_sites), kind.traits.kind, exposure, channel_axis=-1
    )
    if (
        kind.traits.kind is ValueKind.COUNTS
        and data.n_channels > MOST_DENSE_CHANNELS
        and (exposure is None or len(exposure) == 1)
    ):
        return SparseData.of(data)
    if data.n_channels > MAX_CHANNELS:
        raise NotClasswise(f"it has over {MAX_CHANNELS} channels")
    return data


def _split_offset(mean: Tensor, reader: Reader, y: Array) -> tuple[Tensor, Array]:
    """Move the known terms of a mean over to the data."""
    terms = summands_of(mean)
    random = [term for term in terms if is_random(term)]
    known = [term for term in terms if not is_random(term)]
    if not (random and known):
        return mean, y
    return reduce(pt.add, random), y - sum(reader.fixed_values(known))


def summands_of(total: Tensor) -> list[Tensor]:
    """Split a sum or a difference into its terms."""
    operation = scalar_operation(total)
    if isinstance(operation, ps.Add):
        return [term for operand in total.owner.inputs for term in summands_of(operand)]
    if isinstance(operation, ps.Sub):
        first, second = total.owner.inputs
        return [*summands_of(first), *(-1.0 * term for term in summands_of(second))]
    return [total]


def _with_batch_axes(op: Any, arguments: list[Tensor]) -> list[Tensor]:
    """Give every argument the same number of batch axes before its core axes."""
    pairs = list(zip(arguments, op.ndims_params, strict=True))
    n_batch = max(argument.ndim - n_core for argument, n_core in pairs)
    return [pt.atleast_Nd(argument, n=n_batch + n_core) for argument, n_core in pairs]


def split_exposure(mean: Tensor, reader: Reader, y: Array) -> tuple[Tensor, Array]:
    """Separate the random factors of a mean from the known ones."""
    factors, exposure = factors_of(mean), np.ones(y.shape)
    known = [factor for factor in factors if not is_random(factor)]
    for factor in reader.fixed_values(known):
        exposure = exposure * factor
    if not ((exposure > 0) | ((exposure == 0) & (y == 0))).all():
        raise NotClasswise("the known factors of its mean are not positive")
    return reduce(pt.mul, list(filter(is_random, factors)) or [pt.ones(())]), exposure


def factors_of(rate: Tensor) -> list[Tensor]:
    """Split a product or a quotient, or the exponential of a sum, into its factors."""
    rate = unnamed(rate)
    operation = scalar_operation(rate)
    if isinstance(operation, ps.Mul):
        return [factor for operand in rate.owner.inputs for factor in factors_of(operand)]
    if isinstance(operation, ps.TrueDiv):
        above, below = rate.owner.inputs
        return [*factors_of(above), *(1 / factor for factor in factors_of(below))]
    if isinstance(operation, ps.Exp):
        (exponent,) = rate.owner.inputs
        if isinstance(scalar_operation(exponent), ps.Add):
            return [factor for term in exponent.owner.inputs for factor in factors_of(pt.exp(term))]
    return [rate]


def by_site(values: Array, sites: Array, n_sites: int) -> Array:
    """Arrange observations as (channels, n_sites), with NaN at the sites that have none."""
    channels = values.shape[sites.ndim :]
    is_one_per_site = np.bincount(sites.ravel()).max() == 1
    if values.shape[: sites.ndim] != sites.shape or len(channels) > 1 or not is_one_per_site:
        raise NotClasswise("it does not have one value, or one row of channels, for each site")
    result = np.full((*(channels or [1]), n_sites), np.nan)
    result[:, sites.ravel()] = values.reshape(sites.size, -1).T
    return result
