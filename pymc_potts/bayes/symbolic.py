"""Small tools for PyTensor graphs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.traversal import ancestors, explicit_graph_inputs, walk
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from pymc_potts.checks import Array

type Tensor = Any
type Point = dict[str, Array]


def inputs_of(outputs: Iterable[Tensor]) -> list[Tensor]:
    """List the inputs that are neither constants nor data."""
    return list(explicit_graph_inputs(list(outputs)))


def reads(output: Tensor, variables: Collection[Tensor]) -> bool:
    """Say whether an expression reads any of some variables."""
    return any(each in variables for each in ancestors([output]))


def value_ancestors(output: Tensor) -> set[Tensor]:
    """Collect the variables whose values, and not just whose shapes, an expression reads."""

    def expand(variable: Tensor) -> Sequence[Tensor]:
        node = variable.owner
        return () if node is None or isinstance(node.op, Shape | Shape_i) else node.inputs

    return set(walk([output], expand))


def is_random(output: Tensor) -> bool:
    """Say whether an expression's values depend on more than constants and data."""
    roots = [each for each in value_ancestors(output) if each.owner is None]
    return bool(inputs_of(roots)) or any(isinstance(root.type, RandomType) for root in roots)


def evaluate(outputs: Sequence[Tensor], point: Mapping[str, Array] | None = None) -> list[Any]:
    """Compute expressions once, without the cost of compiling them."""
    inputs = inputs_of(outputs)
    function = pytensor.function(inputs, list(outputs), mode=Mode("py", None), accept_inplace=True)
    with np.errstate(all="ignore"):
        return list(function(*((point or {})[each.name] for each in inputs)))


class Compiled:
    """A compiled function that takes its inputs by name."""

    def __init__(
        self, outputs: Sequence[Tensor], options: Mapping[str, Any], first: Tensor = None
    ) -> None:
        rest = [each for each in inputs_of(outputs) if each is not first]
        self.names = [each.name for each in rest]
        inputs = rest if first is None else [first, *rest]
        self.function = pm.compile(inputs, list(outputs), on_unused_input="ignore", **options)
        self.function.trust_input = True

    def arguments(self, values: Mapping[str, Array]) -> list[Array]:
        """Pick the inputs that follow ``first``."""
        return [values[name] for name in self.names]

    def __call__(self, values: Mapping[str, Array], *first: Any) -> list[Array]:
        """Evaluate every output."""
        return self.function(*first, *self.arguments(values))
