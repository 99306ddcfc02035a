"""The ways to handle log Z in a PyMC model, and the choice between them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply

from pymc_potts.bayes.spec import PottsSpec
from pymc_potts.checks import Array, Tensor
from pymc_potts.prior.curve import LogNormalizer
from pymc_potts.prior.ops import PythonOp

NORMALIZERS = ("auto", "exact", "mc", "pseudo", "exchange")
_exchange_is_handled: ContextVar[bool] = ContextVar("exchange_is_handled", default=False)


class MissingNormalizerError(NotImplementedError):
    """The density of a Potts variable was needed, but only the exchange step can handle it."""


@dataclass(frozen=True)
class Normalizer(ABC):
    """How one Potts variable's density is normalised."""

    spec: PottsSpec
    random_field: bool
    needs_exchange = False

    @abstractmethod
    def describe(self) -> str:
        """Name the method."""

    def log_density(self, z: Tensor, beta: Tensor, field: Tensor) -> Tensor:
        """Give the model's own density of flat labels."""
        return self._energy(z, beta, field) - _LogZ(self).make_node(beta, field).outputs[0]

    def sampler_term(self, own: Tensor, beta: Tensor, agreement: Tensor) -> Tensor | None:
        """Give what NUTS must see of that density, beside any :meth:`table`."""
        return own

    def table(self, field: Array) -> LogNormalizer | None:
        """Give the curve that the sampler subtracts outside the graph, if there is one."""
        return None

    def evaluate(self, beta: float, field: Array) -> tuple[float, float, Array]:
        """Give log Z and its derivatives, or refuse: no density goes without its normaliser."""
        if not self.random_field:
            table = self.spec.table(field)
            return table(beta), table.mean(beta), np.zeros(field.shape)
        if self.spec.transfer is None:
            raise MissingNormalizerError(
                "The normaliser of this Potts variable depends on a random field, so its density "
                "cannot be evaluated. Sample with pm.sample() and no step=, which uses the "
                "exchange algorithm, or ask for the approximation normalizer='pseudo'."
            )
        moments, marginals = self.spec.transfer.marginals(beta, field)
        slopes = marginals if len(field) > 1 else marginals.sum(axis=0, keepdims=True)
        return moments.log_z, moments.mean, slopes

    def _energy(self, z: Tensor, beta: Tensor, field: Tensor) -> Tensor:
        graph = self.spec.graph
        agreement = (pt.eq(z[graph.edges[:, 0]], z[graph.edges[:, 1]]) * graph.weights.copy()).sum()
        rows = np.arange(graph.n_sites) if field.type.shape[0] != 1 else 0
        return beta * agreement + field[rows, z].sum()


class Tabulated(Normalizer):
    """A curve in β, for a fixed field."""

    def describe(self) -> str:
        return "a table in beta"

    def sampler_term(self, own: Tensor, beta: Tensor, agreement: Tensor) -> Tensor:
        return beta * agreement

    def table(self, field: Array) -> LogNormalizer:
        return self.spec.table(field)


class Transfer(Normalizer):
    """The transfer matrix, run for every gradient."""

    def describe(self) -> str:
        return "the exact transfer matrix, since the graph is tiny"


class Exchanged(Normalizer):
    """No value at all: log Z cancels in the exchange move."""

    needs_exchange = True

    def describe(self) -> str:
        cause = "its field is random" if self.random_field else "it was asked for"
        return f"cancels in the exchange algorithm, since {cause} (slow)"

    def log_density(self, z: Tensor, beta: Tensor, field: Tensor) -> Tensor:
        if _exchange_is_handled.get():
            return self._energy(z, beta, field)
        return super().log_density(z, beta, field)

    def sampler_term(self, own: Tensor, beta: Tensor, agreement: Tensor) -> None:
        return None


class Pseudo(Normalizer):
    """The product of each site's conditional."""

    def describe(self) -> str:
        return "the pseudo-likelihood, an approximation"

    def log_density(self, z: Tensor, beta: Tensor, field: Tensor) -> Tensor:
        graph = self.spec.graph
        near, far = np.concatenate([graph.edges, graph.edges[:, ::-1]]).T
        support = pt.zeros((graph.n_sites, self.spec.n_classes))
        support = support[near, z[far]].inc(np.tile(graph.weights, 2))
        return pt.special.log_softmax(beta * support + field, axis=1)[
            np.arange(graph.n_sites), z
        ].sum()


def choose_normalizer(spec: PottsSpec, random_field: bool) -> Normalizer:
    """Follow the user's choice, or else take the fastest exact one."""
    kind: type[Normalizer]
    if spec.normalizer == "pseudo":
        kind = Pseudo
    elif spec.normalizer == "exchange":
        kind = Exchanged
    elif not random_field:
        kind = Tabulated
    elif spec.normalizer in ("auto", "exact"):
        kind = Exchanged if spec.transfer is None else Transfer
    else:
        raise ValueError(
            "A normaliser tabulated in beta is wrong for a random field, since log Z depends "
            "on the field too. Use normalizer='auto' or 'exchange'."
        )
    return kind(spec, random_field)


@contextmanager
def exchange_is_handled() -> Iterator[None]:
    """Build densities without the normalisers that are constant for every step but exchange."""
    token = _exchange_is_handled.set(True)
    try:
        yield
    finally:
        _exchange_is_handled.reset(token)


class _LogZ(PythonOp):
    """log Z of a Potts variable, with its derivatives in β and in the field."""

    __props__ = ("normalizer",)

    def __init__(self, normalizer: Normalizer) -> None:
        self.normalizer = normalizer

    def make_node(self, *inputs: Any) -> Apply:
        """Take a scalar β and a (1, K) or (n_sites, K) field."""
        beta, field = (each.astype("float64") for each in inputs)
        return Apply(self, [beta, field], [beta.type(), beta.type(), field.type()])

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        """Evaluate. Invalid parameters get a density of 0."""
        beta, field = float(inputs[0]), inputs[1]
        if not 0 <= beta < np.inf or not np.isfinite(field.max(axis=1)).all():
            return np.array(np.inf), np.array(0.0), np.zeros(field.shape)
        return tuple(np.array(each, float) for each in self.normalizer.evaluate(beta, field))

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        """Use the derivatives that came with log Z."""
        if not all(isinstance(each.type, DisconnectedType) for each in cotangents[1:]):
            return [grad_not_implemented(self, index, each) for index, each in enumerate(inputs)]
        return [cotangents[0] * outputs[1], cotangents[0] * outputs[2]]
