"""The ways to handle log Z in a PyMC model, and the choice between them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorConstant

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.spec import PottsSpec
from pymc_potts.bayes.symbolic import is_random
from pymc_potts.kernels.target import affinities
from pymc_potts.prior.curve import LogNormalizer
from pymc_potts.prior.interaction import Interaction
from pymc_potts.prior.ops import PythonOp

NORMALIZERS = ("auto", "exact", "mc", "pseudo", "exchange")
_exchange_is_handled: ContextVar[bool] = ContextVar("exchange_is_handled", default=False)


class MissingNormalizerError(NotImplementedError):
    """The density of a Potts variable was needed, but only the exchange step can handle it."""


class PottsParameters(NamedTuple):
    """The tensors that a Potts variable depends on."""

    beta: Tensor  # a scalar, or a vector over the edge types
    field: Tensor  # (1, K) or (n_sites, K)
    costs: Tensor

    @property
    def is_plain(self) -> bool:
        """Whether the interaction is certain to be the Potts model's."""
        if self.beta.ndim or not isinstance(self.costs, TensorConstant):
            return False
        return Interaction.of(0, self.costs.data).costs is None

    @property
    def beyond_a_table(self) -> list[str]:
        """The names of the random parameters that a table in one β cannot cover."""
        named = {"field": self.field, "costs": self.costs}
        if self.beta.ndim:
            named["vector beta"] = self.beta
        return [name for name, value in named.items() if is_random(value)]

    @property
    def affinities(self) -> Tensor:
        """1 − C, with 0 where a boundary is forbidden."""
        return pt.switch(pt.isinf(self.costs), 0.0, 1 - self.costs)

    def edge_energy(self, statistic: Tensor) -> Tensor:
        """Give the interaction's energy from S(z) if it is plain, or else from the pair weights."""
        if self.is_plain:
            return self.beta * statistic
        return (self.beta * (statistic * self.affinities).sum(axis=(1, 2))).sum()


def _index(numbers: Array) -> Tensor:
    """Wrap an index, since PyTensor would walk through a NumPy array in Python."""
    return pt.constant(np.ascontiguousarray(numbers))


@dataclass(frozen=True)
class Normalizer(ABC):
    """How one Potts variable's density is normalised."""

    spec: PottsSpec
    beyond_a_table: tuple[str, ...]
    needs_exchange = False

    @abstractmethod
    def describe(self) -> str:
        """Name the method."""

    def log_density(self, z: Tensor, parameters: PottsParameters) -> Tensor:
        """Give the log density of a flat vector of labels, as the model's logp has it."""
        return self._energy(z, parameters) - _LogZ(self).make_node(*parameters).outputs[0]

    def sampler_term(self, log_density: Tensor, edge_energy: Tensor) -> Tensor | None:
        """Give the term that the sampler uses for this density, not counting any :meth:`table`."""
        return log_density

    def table(self, field: Array, interaction: Interaction) -> LogNormalizer | None:
        """Give the curve that the sampler subtracts outside the graph, if there is one."""
        return None

    def evaluate(self, beta: Array, field: Array, costs: Array) -> tuple[Any, ...]:
        """Give log Z and its derivatives in β, the field and the costs, or raise if unknown."""
        interaction = Interaction.of(beta, costs)
        if not self.beyond_a_table:
            table, strength = self.spec.table(field, interaction), interaction.strength
            slope = np.zeros(beta.shape) if beta.ndim else table.mean(strength)
            return table(strength), slope, np.zeros(field.shape), np.zeros(costs.shape)
        if self.spec.transfer is None:
            raise MissingNormalizerError(
                "The normaliser of this Potts variable depends on its random "
                f"{self.beyond_a_table[0]}, so its density cannot be evaluated. Sample with "
                "pm.sample() and no step=, which does not need it, or ask for the approximation "
                "normalizer='pseudo'."
            )
        moments, labels, pairs = self.spec.transfer.expectations(interaction, field)
        by_type = (pairs * affinities(costs, len(costs))).sum(axis=(1, 2))
        by_field = labels if len(field) > 1 else labels.sum(axis=0, keepdims=True)
        by_cost = -(pairs.T * beta).sum(axis=2)
        return moments.log_z, by_type if beta.ndim else by_type.sum(), by_field, by_cost

    def _energy(self, z: Tensor, parameters: PottsParameters) -> Tensor:
        graph, (beta, field, costs) = self.spec.graph, parameters
        first, second = z[_index(graph.edges[:, 0])], z[_index(graph.edges[:, 1])]
        rows = pt.arange(graph.n_sites) if field.type.shape[0] != 1 else 0
        field_energy = field[rows, z].sum()
        if parameters.is_plain:
            return beta * (pt.eq(first, second) * graph.weights.copy()).sum() + field_energy
        by_edge = self._by_edge(beta) * parameters.affinities[first, second]
        return pt.switch(pt.isinf(costs[first, second]), -np.inf, by_edge).sum() + field_energy

    def _by_edge(self, beta: Tensor) -> Tensor:
        """Give each edge's β times its weight."""
        graph = self.spec.graph
        by_edge = beta[_index(graph.edge_types.astype(int))] if beta.ndim else beta
        return by_edge * graph.weights.copy()


class Tabulated(Normalizer):
    """Reads log Z from a curve in one β."""

    def describe(self) -> str:
        return "a table in beta"

    def sampler_term(self, log_density: Tensor, edge_energy: Tensor) -> Tensor:
        return edge_energy

    def table(self, field: Array, interaction: Interaction) -> LogNormalizer:
        return self.spec.table(field, interaction)


class Transfer(Normalizer):
    """Computes log Z with the transfer matrix, for every gradient."""

    def describe(self) -> str:
        return "the exact transfer matrix"


class Exchanged(Normalizer):
    """Never computes log Z, since the exchange algorithm needs only ratios of Z."""

    needs_exchange = True

    def describe(self) -> str:
        cause = "it was asked for"
        if self.beyond_a_table:
            cause = f"of its random {' and '.join(self.beyond_a_table)}"
        return f"ratios from draws of the prior (slow), because {cause}"

    def log_density(self, z: Tensor, parameters: PottsParameters) -> Tensor:
        if _exchange_is_handled.get():
            return self._energy(z, parameters)
        return super().log_density(z, parameters)

    def sampler_term(self, log_density: Tensor, edge_energy: Tensor) -> None:
        return None


class Pseudo(Normalizer):
    """Replaces the density by the pseudo-likelihood, the product of the sites' conditionals."""

    def describe(self) -> str:
        return "the pseudo-likelihood, an approximation"

    def log_density(self, z: Tensor, parameters: PottsParameters) -> Tensor:
        graph, (beta, field, costs) = self.spec.graph, parameters
        near, far = map(_index, np.concatenate([graph.edges, graph.edges[:, ::-1]]).T)
        blank = pt.zeros((graph.n_sites, self.spec.n_classes))[near, z[far]]
        energy = blank.inc(pt.tile(self._by_edge(beta), 2))
        if not parameters.is_plain:
            forbidden = blank.inc(1.0) @ pt.isinf(costs) > 0
            energy = pt.switch(forbidden, -1e30, energy @ parameters.affinities)
        return pt.special.log_softmax(energy + field, axis=1)[pt.arange(graph.n_sites), z].sum()


def choose_normalizer(spec: PottsSpec, parameters: PottsParameters) -> Normalizer:
    """Follow the user's choice, or else take the fastest exact one."""
    kind: type[Normalizer]
    random = tuple(parameters.beyond_a_table)
    if spec.normalizer == "pseudo":
        kind = Pseudo
    elif spec.normalizer == "exchange":
        kind = Exchanged
    elif not random:
        kind = Tabulated
    elif spec.normalizer in ("auto", "exact"):
        kind = Exchanged if spec.transfer is None else Transfer
    else:
        raise ValueError(
            f"A normaliser tabulated in one beta is wrong for a random {random[0]}, since log Z "
            "depends on that too. Use normalizer='auto' or 'exchange'."
        )
    return kind(spec, random)


@contextmanager
def exchange_is_handled() -> Iterator[None]:
    """Leave the unknown log Z out of densities, for steps that do not change its parameters."""
    token = _exchange_is_handled.set(True)
    try:
        yield
    finally:
        _exchange_is_handled.reset(token)


class _LogZ(PythonOp):
    """log Z of a Potts variable, with its derivative in each parameter."""

    __props__ = ("normalizer",)

    def __init__(self, normalizer: Normalizer) -> None:
        self.normalizer = normalizer

    def make_node(self, *inputs: Any) -> Apply:
        """Take β, the field and the costs."""
        parameters = [parameter.astype("float64") for parameter in inputs]
        slopes = [parameter.type() for parameter in parameters]
        return Apply(self, parameters, [pt.dscalar(), *slopes])

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        """Evaluate. Invalid parameters get a density of 0."""
        beta, field, costs = map(np.asarray, inputs)
        if not (Interaction.of(beta, costs).is_finite and np.isfinite(field.max(axis=1)).all()):
            return np.array(np.inf), *(np.zeros(value.shape) for value in (beta, field, costs))
        outputs = self.normalizer.evaluate(beta, field, costs)
        return tuple(np.array(output, float, order="C") for output in outputs)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """Use the derivatives that came with log Z."""
        if not all(isinstance(tensor.type, DisconnectedType) for tensor in cotangents[1:]):
            return [
                grad_not_implemented(self, index, tensor) for index, tensor in enumerate(inputs)
            ]
        return [cotangents[0] * slope for slope in outputs[1:]]
