"""Any likelihood, as a table for the part that factors over sites and a function for the rest."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All, Sum

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.packed import Packed
from pymc_potts.bayes.reader.local import find_colours
from pymc_potts.bayes.reader.tags import FREE, Coupled, Tagger, site_tags
from pymc_potts.bayes.spec import PottsSpec
from pymc_potts.bayes.symbolic import (
    Compiled,
    Lookup,
    Options,
    Point,
    evaluate,
    name_of,
    reads,
    tensors,
    value_ancestors,
)
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call, in_order
from pymc_potts.kernels.cycle.sums import add_terms_by_site


class GeneralLikelihood:
    """The terms of the model's density that read one Potts variable.

    Terms whose elements each read one site fill a table. The others are compiled as ``coupled``,
    with ``colours`` if sites far enough apart share no term. ``coupling`` describes the expression
    in which two sites first meet.
    """

    def __init__(
        self,
        factors: Sequence[Tensor],
        z: Tensor,
        spec: PottsSpec,
        point: Point,
        options: Options,
    ) -> None:
        n_classes = spec.n_classes
        self._name, self._n_classes = name_of(z), n_classes
        self._shape = point[self._name].shape
        conditions: list[Tensor] = []
        plain = simplified(factors, z, conditions)
        terms = [term for factor in plain for term in _terms(factor, z)]
        terms += [pt.switch(check, 0.0, -np.inf) for check in conditions if reads(check, {z})]
        # A parameter vector may be too short for the last class, which compiled code would miss.
        try:
            last = {name_of(z): np.full_like(point[name_of(z)], n_classes - 1)}
            tags = site_tags([*terms, *plain], z, point | last)
        except IndexError as error:
            # If the error has any other cause, it is raised again with every label at 0.
            evaluate(plain, point | {name_of(z): np.zeros_like(point[name_of(z)])})
            cause = str(error).splitlines()[0]
            raise ValueError(
                f"{z.name} has {n_classes} classes, but indexes something shorter: {cause}"
            ) from None
        self.factor_tags = tags[len(terms) :]
        tagged = list(zip(terms, tags, strict=False))
        separate = [(term, tag) for term, tag in tagged if not isinstance(tag, Coupled)]
        coupled = [(term, tag) for term, tag in tagged if isinstance(tag, Coupled)]
        self._term_shapes = [tag.shape for _, tag in separate]
        # Bin 0 collects the elements that read no label, and bin i + 1 those that read site i.
        self._bins = [tag.ravel().astype(np.intp) - FREE for _, tag in separate]
        self._separate, self.n_terms = None, sum(bins.size for bins in self._bins)
        if separate:
            self._separate = Packed([term for term, _ in separate], self._term_shapes, options)
        self.coupled, self.colours = None, None
        if coupled:
            self.colours = find_colours(Tagger([term for term, _ in coupled], z, point), spec.graph)
            flat = [term.ravel() if self.colours else term.sum()[None] for term, _ in coupled]
            self.coupled = Compiled([pt.concatenate(flat).astype("float64")], options)
        self.coupling = next((tag.expression for _, tag in coupled), None)

    def assign_free_terms(self) -> None:
        """Assign terms that read no label, such as one channel's, to the site of their row."""
        for bins, shape in zip(self._bins, self._term_shapes, strict=True):
            for n_leading in range(len(shape), -1, -1):
                rows = bins.reshape(math.prod(shape[:n_leading]), -1)
                sites = rows.max(axis=1, keepdims=True, initial=0)
                if sites.all() and ((rows == 0) | (rows == sites)).all():
                    rows[:] = sites
                    break
            else:
                if bins.any():
                    raise NotImplementedError(
                        "Some observations read no label and belong to no site, so they have no "
                        "pointwise log-likelihood. Observe them as a variable of their own."
                    )

    def sites_with_data(self) -> Array:
        """List the sites on which some term depends."""
        return np.flatnonzero(np.bincount(np.concatenate(self._bins))[1:])

    def log_likelihoods(self, value: Lookup) -> Array:
        """Give the (n_sites, K) sum of the terms that depend on one site each."""
        labels = np.empty(self._shape, np.int64)
        logs = np.zeros((self._n_classes, labels.size))
        if self._separate is not None:
            for k, row in enumerate(logs):
                labels.fill(k)
                terms = self._separate(lambda name: labels if name == self._name else value(name))
                with np.errstate(invalid="ignore"):
                    for bins, term in zip(self._bins, terms, strict=True):
                        row += np.bincount(bins, term.ravel(), labels.size + 1)[1:]
        return logs.T

    def bind(self, workspace: Workspace) -> tuple[Call | None, Array]:
        """Bind :meth:`log_likelihoods`, and give the array that it fills."""
        labels = np.zeros(self._shape, np.int64)
        logs = np.zeros((labels.size, self._n_classes))
        if self._separate is None:
            return None, logs
        terms, bins = np.zeros(self._separate.size), np.concatenate(self._bins)
        evaluate = workspace.bind(self._separate, terms, given={self._name: labels})
        others = workspace.copy_labels(
            [name for name in self._separate.names if name != self._name]
        )
        return in_order(
            *others, add_terms_by_site(logs, labels.ravel(), evaluate, terms, bins)
        ), logs


def simplified(outputs: Sequence[Tensor], z: Tensor, conditions: list[Tensor]) -> list[Tensor]:
    """Inline composite operations, and move parameter checks to ``conditions``.

    A check spans all the sites, so left in place it would seem to couple them.
    """
    new: dict[Tensor, Tensor] = {z: z}
    for node in toposort(outputs):
        if not any(operand in new for operand in node.inputs):
            continue
        inputs = [new.get(operand, operand) for operand in tensors(node.inputs)]
        if isinstance(node.op, CheckParameterValue):
            conditions.extend(leaf for condition in inputs[1:] for leaf in _conjuncts(condition))
            results = inputs[:1]
        elif isinstance(node.op, OpFromGraph):
            results = simplified(tensors(node.op.fgraph.bind(inputs)), z, conditions)
        elif inputs == list(node.inputs):
            results = tensors(node.outputs)
        else:
            results = tensors(node.clone_with_new_inputs(inputs, strict=False).outputs)
        new.update(zip(tensors(node.outputs), results, strict=True))
    return [new.get(output, output) for output in outputs]


def _conjuncts(condition: Tensor) -> Iterator[Tensor]:
    node = condition.owner
    if node and isinstance(node.op, All | MakeVector | ScalarFromTensor):
        for operand in node.inputs:
            yield from _conjuncts(operand)
    else:
        yield pt.as_tensor(condition)


def _terms(total: Tensor, z: Tensor) -> list[Tensor]:
    """Undo sums that a ``Potential`` or ``CustomDist`` took, as far as they are linear."""
    if not reads(total, {z}):
        return []
    node = total.owner
    if node and isinstance(node.op, Sum | DimShuffle | MakeVector):
        return [term for operand in node.inputs for term in _terms(operand, z)]
    if node is None or total.ndim:
        return [total]
    operation = getattr(node.op, "scalar_op", None)
    first, *others = node.inputs
    if isinstance(operation, ps.Add):
        return [term for operand in node.inputs for term in _terms(operand, z)]
    if isinstance(operation, ps.Sub):
        return [*_terms(first, z), *(-1.0 * term for term in _terms(others[0], z))]
    varying = [operand for operand in node.inputs if z in value_ancestors(operand)]
    is_scaled = isinstance(operation, ps.Mul | ps.Neg) and len(varying) == 1
    is_divided = isinstance(operation, ps.TrueDiv) and varying == [first]
    if is_scaled or is_divided:
        (inner,) = varying

        def scaled(term: Tensor) -> Tensor:
            term = term.astype("float64")
            return node.op(*(term if operand is inner else operand for operand in node.inputs))

        return [scaled(term) for term in _terms(inner, z)]
    return [total]
