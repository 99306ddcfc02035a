"""Small tools for PyTensor graphs."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pymc as pm
import pytensor
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.mode import Mode
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import ancestors, explicit_graph_inputs, walk
from pytensor.tensor.elemwise import CAReduce, DimShuffle
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.xtensor.type import XTensorType

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.rewrites import quick_to_compile

type Point = dict[str, Array]
type Options = Mapping[str, Any]  # for compiling PyTensor functions
type Lookup = Callable[[str], Array]  # gives a variable's value by name


def tensors(variables: Iterable[Variable]) -> list[Tensor]:
    """Type the variables of a graph, which PyTensor declares only by their base class."""
    return cast("list[Tensor]", list(variables))


def as_plain(value: Any) -> Any:
    """Drop the names of a ``pymc.dims`` variable's axes. Anything else stays as it is."""
    return value.values if isinstance(getattr(value, "type", None), XTensorType) else value


def name_of(variable: Variable) -> str:
    """Give the name that every variable of a model has."""
    return str(variable.name)


def describe(variable: Variable, depth: int = 3) -> str:
    """Write the top of an expression on one line."""
    node = variable.owner
    if variable.name or node is None:
        return variable.name or f"constant{getattr(variable.type, 'shape', '')}"
    if isinstance(node.op, DimShuffle):
        return describe(node.inputs[0], depth)
    inputs = (
        ", ".join(describe(operand, depth - 1) for operand in node.inputs) if depth > 1 else "…"
    )
    return f"{str(node.op).split('{')[0]}({inputs})"


def scalar_operation(variable: Variable) -> Any:
    """Give the scalar operation, such as ``Add``, behind an expression, or None if it has none."""
    return getattr(variable.owner.op, "scalar_op", None) if variable.owner else None


def unnamed(variable: Tensor) -> Tensor:
    """Give the expression that a ``pm.Deterministic`` names. Any other stays as it is."""
    is_named = variable.owner and isinstance(variable.owner.op, ViewOp)
    return unnamed(*variable.owner.inputs) if is_named else variable


def inputs_of(outputs: Iterable[Variable]) -> list[Tensor]:
    """List the inputs that are neither constants nor data."""
    return tensors(explicit_graph_inputs(list(outputs)))


def reads(output: Variable, variables: Collection[Variable]) -> bool:
    """Say whether an expression reads any of some variables."""
    return any(ancestor in variables for ancestor in ancestors([output]))


def value_ancestors(output: Variable) -> set[Variable]:
    """Collect the variables whose values, and not just whose shapes, an expression reads."""

    def expand(variable: Variable) -> Sequence[Variable]:
        node = variable.owner
        return () if node is None or isinstance(node.op, Shape | Shape_i) else node.inputs

    return set(walk([output], expand))


def is_random(output: Variable) -> bool:
    """Say whether an expression's values depend on more than constants and data."""
    roots = [ancestor for ancestor in value_ancestors(output) if ancestor.owner is None]
    return bool(inputs_of(roots)) or any(isinstance(root.type, RandomType) for root in roots)


@node_rewriter([CAReduce])
def _no_reduction(_: Any, node: Any) -> Any:
    """Drop a reduction of a scalar. PyTensor's rewrites allow it an axis, but NumPy does not."""
    (value,) = node.inputs
    return None if value.ndim else [value.astype(node.outputs[0].dtype)]


def _numpy_mode(*rewrites: str) -> Mode:
    """Interpret a graph. An invalid parameter gives a log-density of −inf, as it does in PyMC."""
    mode = Mode("py", RewriteDatabaseQuery(include=rewrites))
    return mode.register((dfs_rewriter(local_check_parameter_to_ninf_switch, _no_reduction), 0))


def evaluate(outputs: Sequence[Variable], point: Point | None = None) -> list[Any]:
    """Compute expressions once, without the cost of compiling them."""
    inputs = inputs_of(outputs)
    function = pytensor.function(inputs, list(outputs), mode=_numpy_mode(), accept_inplace=True)
    with np.errstate(all="ignore"):
        values = point or {}
        return list(function(*(values[name_of(variable)] for variable in inputs)))


def shapes_of(outputs: Sequence[Tensor], point: Point) -> list[tuple[int, ...]]:
    """Give the shapes of expressions. Only those whose type does not say are evaluated."""
    unknown = [output for output in outputs if None in output.type.shape]
    values = dict(zip(unknown, evaluate(unknown, point), strict=True)) if unknown else {}
    return [values[output].shape if output in values else output.type.shape for output in outputs]


def compile_function(inputs: list[Any], outputs: list[Any], options: Options) -> Any:
    """Compile a function that trusts its caller to pass arrays of the right types."""
    options = {**options, "mode": quick_to_compile(options.get("mode"))}
    function = pm.compile(inputs, outputs, on_unused_input="ignore", **options)
    function.trust_input = True
    return function


class Compiled:
    """A compiled function of some ``leading`` inputs, and of the model's variables by name."""

    def __init__(
        self, outputs: Sequence[Variable], options: Options, leading: Sequence[Variable] = ()
    ) -> None:
        named = [variable for variable in inputs_of(outputs) if variable not in leading]
        self.names = [name_of(variable) for variable in named]
        self.function = compile_function([*leading, *named], list(outputs), options)

    def arguments(self, value: Lookup) -> list[Array]:
        """Pick the inputs that follow the leading ones."""
        return list(map(value, self.names))

    def __call__(self, value: Lookup, *leading: Any) -> list[Array]:
        """Evaluate every output."""
        return self.function(*leading, *map(value, self.names))


class Interpreted(Compiled):
    """A ``Compiled`` that NumPy runs, for a function called too seldom to repay compiling."""

    def __init__(self, outputs: Sequence[Variable], leading: Sequence[Variable] = ()) -> None:
        super().__init__(outputs, {"mode": _numpy_mode("minimum_compile")}, leading)
        self.function.trust_input = False
