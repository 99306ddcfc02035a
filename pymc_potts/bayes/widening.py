"""Convert stored int8 labels to int64 inside any function that takes a Potts variable as input.

``pm.compute_deterministics`` converts the first draw to its variables' types, and passes the others
as they are. Arithmetic on the labels of ``pp.sample`` would then wrap. Neither a variable's type
nor the stored array gets a say in those calls, so the conversion is made part of the compiled
graph. A graph with no Potts variable among its inputs is left alone, as are the sampler's graphs,
whose inputs are value variables.
"""

from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile import optdb
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.tensor.elemwise import Elemwise

_LAST = 300  # This comes after PyTensor's rewrites, which would drop a cast from int64 to int64.


def mark_as_labels(variable: Variable) -> None:
    """Ask for the conversion. The mark is kept when PyTensor copies the variable."""
    variable.tag.holds_potts_labels = True


class _Widen(Elemwise):
    """A cast to int64 whose input may be narrower than its declared type."""

    def __init__(self) -> None:
        super().__init__(ps.Cast(ps.int64))

    def make_thunk(self, *args: Any, **kwargs: Any) -> Any:
        """Run in Python under the C backend too, whose code would refuse a narrower input."""
        return super().make_thunk(*args[:4], **kwargs | {"impl": "py"})

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        """Convert with NumPy."""
        output_storage[0][0] = np.array(inputs[0], np.int64)


class _WidenLabels(GraphRewriter):
    """Makes everything that reads a marked input read its conversion."""

    def apply(self, fgraph: FunctionGraph) -> None:
        """Rewrite one graph."""
        for labels in fgraph.inputs:
            if getattr(labels.tag, "holds_potts_labels", False):
                widened = _Widen().make_node(labels).outputs[0]
                for node, position in list(fgraph.clients[labels]):
                    fgraph.change_node_input(node, position, widened, reason="widen_potts_labels")


optdb.register(
    "widen_potts_labels",
    _WidenLabels(),
    "fast_run",
    "fast_compile",
    "minimum_compile",
    position=_LAST,
)
