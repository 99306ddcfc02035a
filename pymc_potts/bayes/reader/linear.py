"""Normal noise about a mean that is linear in a few known columns.

The mean of a site in class k is xᵀθ_k, where θ may be any function of the parameters. The sum of
squares then needs only each class's XᵀX, Xᵀy and yᵀy, which change only where labels do.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.tensor import basic, elemwise, subtensor
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.random.basic import NormalRV
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, SpecifyShape

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.reader.classwise import NotClasswise, Reader
from pymc_potts.bayes.reader.collapsed import by_site, observations, split_exposure
from pymc_potts.bayes.reader.factors import simplified
from pymc_potts.bayes.reader.reduced import Reduced
from pymc_potts.bayes.reader.roles import Prior
from pymc_potts.bayes.reader.tags import Coupled, site_tags
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Interpreted, Point, describe, is_random, value_ancestors
from pymc_potts.data.scales import thinned
from pymc_potts.kernels.regression import Columns

_MOST_COLUMNS = 128
_MOST_CELLS = 10**8
# These operations are linear in their first input.
_LINEAR_OPS = (
    basic.Alloc, elemwise.DimShuffle, JoinDims, Reshape, SpecifyShape, SplitDims, Sum,
    subtensor.AdvancedSubtensor, subtensor.Subtensor,
)  # fmt: skip


class _Term(NamedTuple):
    """Known columns, and their coefficients for each class or for all."""

    columns: Array  # (P, observations)
    coefficients: Tensor | None  # (K or 1, P); None for one column that is simply added


class _Expansion:
    """Writes an expression as a sum of :class:`_Term`."""

    def __init__(self, reader: Reader, shape: tuple[int, ...], point: Point) -> None:
        self._reader, self._shape, self._point = reader, shape, point

    def terms(self, value: Tensor) -> list[_Term]:
        """Multiply out sums and products, and read what is left numerically."""
        is_elementwise = value.owner and isinstance(value.owner.op, elemwise.Elemwise)
        if is_elementwise and is_random(value) and not self._as_coefficient(value):
            operation, operands = value.owner.op.scalar_op, value.owner.inputs
            if isinstance(operation, ps.Add):
                return [term for operand in operands for term in self.terms(operand)]
            if isinstance(operation, ps.Sub):
                return [*self.terms(operands[0]), *self.terms(-1.0 * operands[1])]
            if isinstance(operation, ps.Mul):
                return reduce(self._product, map(self.terms, operands))
        return self._read_off(value)

    def _check_size(self, n_columns: int) -> None:
        if n_columns > _MOST_COLUMNS or n_columns * math.prod(self._shape) > _MOST_CELLS:
            raise NotClasswise("its mean has too many terms")

    def _product(self, first: list[_Term], second: list[_Term]) -> list[_Term]:
        self._check_size(_n_columns(first) * _n_columns(second))
        return [_times(a, b) for a in first for b in second]

    def _as_coefficient(self, value: Tensor) -> tuple[Tensor, int] | None:
        """Give a coefficient's (K or 1, ...) values and its number of site axes, or else None."""
        if self._reader.z in value_ancestors(value):
            try:
                sites, by_class = self._reader.read(value)
            except NotClasswise:
                return None
            return by_class, sites.ndim
        largest = min(_MOST_COLUMNS, math.prod(self._shape) // 2)
        is_small = math.prod(self._reader.shape_of(value)) <= largest
        return (value[None], 0) if is_small else None

    def _coefficients(self, value: Tensor) -> dict[Tensor, tuple[Tensor, int]]:
        """Find the coefficients that an expression is linear in."""
        if not is_random(value):
            return {}
        if coefficient := self._as_coefficient(value):
            return {value: coefficient}
        node = value.owner
        random = [operand for operand in node.inputs if is_random(operand)] if node else []
        op = node and getattr(node.op, "core_op", node.op)
        operation = op.scalar_op if isinstance(op, elemwise.Elemwise) else None
        is_sum = isinstance(operation, ps.Add | ps.Sub | ps.Neg) or isinstance(op, basic.Join)
        is_product = len(random) == 1 and (isinstance(operation, ps.Mul) or isinstance(op, Dot))
        is_move = (
            node
            and random == node.inputs[:1]
            and (isinstance(op, _LINEAR_OPS) or isinstance(operation, ps.TrueDiv))
        )
        if not (is_sum or is_product or is_move):
            raise NotClasswise(f"{describe(value)} is not linear in a few coefficients")
        coefficients: dict[Tensor, tuple[Tensor, int]] = {}
        for operand in random:
            coefficients |= self._coefficients(operand)
        return coefficients

    def _read_off(self, value: Tensor) -> list[_Term]:
        """Find the columns by evaluating with every coefficient at 0, and then with each at 1."""
        leaves = self._coefficients(value)
        inputs, shapes = [leaf.type() for leaf in leaves], list(map(self._reader.shape_of, leaves))
        core_shapes = [
            shape[n_axes:] for shape, (_, n_axes) in zip(shapes, leaves.values(), strict=True)
        ]
        self._check_size(sum(map(math.prod, core_shapes)))
        replaced: Any = graph_replace(value, list(zip(leaves, inputs, strict=True)), strict=False)
        function = Interpreted([replaced.copy()], inputs)
        settings = [
            np.zeros(shape, tensor.dtype) for shape, tensor in zip(core_shapes, inputs, strict=True)
        ]

        def column() -> Array:
            (result,) = function(self._point.__getitem__, *map(np.broadcast_to, settings, shapes))
            return np.broadcast_to(result, self._shape).astype(float).ravel()

        known = column()
        terms = [_Term(known[None], None)] if known.any() else []
        for setting, (values, _) in zip(settings, leaves.values(), strict=True):
            columns = np.empty((setting.size, known.size))
            for row, index in zip(columns, np.ndindex(setting.shape), strict=True):
                setting[index] = 1
                row[:] = column() - known
                setting[index] = 0
            terms.append(_Term(columns, _rows(values.astype("float64"), setting.size)))
        return terms


def _n_columns(terms: list[_Term]) -> int:
    return sum(len(term.columns) for term in terms)


def _rows(values: Tensor, size: int) -> Tensor:
    return values.reshape((1 if values.type.shape[0] == 1 else -1, size))


def _times(first: _Term, second: _Term) -> _Term:
    columns = (first.columns[:, None] * second.columns).reshape(-1, first.columns.shape[1])
    if first.coefficients is None:
        return _Term(columns, second.coefficients)
    if second.coefficients is None:
        return _Term(columns, first.coefficients)
    products = first.coefficients[:, :, None] * second.coefficients[:, None, :]
    return _Term(columns, _rows(products, len(columns)))


class LinearMean(Reduced):
    """A normal variable with a linear mean, and a σ by class that known factors may scale."""

    route = "the sums of squares of a linear mean"

    def __init__(self, model: pm.Model, rv: Tensor, prior: Prior, point: Point) -> None:
        y, graph, k = observations(model, rv), prior.spec.graph, prior.spec.n_classes
        if type(rv.owner.op) is not NormalRV:
            raise NotClasswise("it is not normal")
        self._labels = prior.name
        self._key = f"sums of {rv.name}"
        reader = Reader(prior.value, k, point)
        mean, sigma = simplified(
            model.replace_rvs_by_values(list(rv.owner.op.dist_params(rv.owner))), prior.value, []
        )
        (sites,) = site_tags([mean + sigma], prior.value, point)
        if isinstance(sites, Coupled) or sites.shape != y.shape or sites.min() < 0:
            raise NotClasswise("it does not have one value for each site")
        sigma, scale = split_exposure(sigma, reader, np.ones(y.shape))
        sigma = _by_class(sigma, reader)
        terms = _Expansion(reader, y.shape, point).terms(mean)
        y = y.ravel() - sum(term.columns[0] for term in terms if term.coefficients is None)
        blocks = [(columns, theta) for columns, theta in terms if theta is not None]
        # Coefficients that differ by class come first, and shared ones last.
        blocks.sort(key=lambda block: block[1].type.shape[0] == 1)
        if not 0 < sum(len(columns) for columns, _ in blocks) <= _MOST_COLUMNS:
            raise NotClasswise("its mean has too many terms, or none")
        self._features = by_site(y, sites.ravel(), graph.n_sites)

        # Taking one regression out of the data keeps the sums of squares from cancelling.
        design = np.vstack([columns for columns, _ in blocks]) / scale.ravel()
        y = y / scale.ravel()
        centre = np.linalg.lstsq(thinned(design).T, thinned(y), rcond=1e-6)[0]
        rows = np.vstack([np.ones(y.size), design, y - centre @ design])
        rows = by_site(rows.T, sites.ravel(), graph.n_sites)
        n_classwise = 1 + sum(len(columns) for columns, theta in blocks if theta.type.shape[0] != 1)
        self._columns = Columns(graph, np.nan_to_num(rows, copy=False), n_classwise)
        # With one σ, products of the shared columns count the same in whichever class they are.
        self._n_summed = n_classwise if sigma.type.shape == (1,) else len(rows)
        self._unsummed = np.zeros((k, len(rows), len(rows)))
        shared = rows[self._n_summed :]
        self._unsummed[0, self._n_summed :, self._n_summed :] = shared @ shared.T

        by_class = [pt.broadcast_to(theta, (k, len(columns))) for columns, theta in blocks]
        centred = pt.concatenate(by_class, axis=1) - centre
        # With these weights, the rows (1, x, y) sum to a site's residual.
        weights = pt.concatenate([pt.zeros((k, 1)), centred, -pt.ones((k, 1))], axis=1)
        sigma = pt.broadcast_to(sigma, (k,))
        safe_sigma = pt.switch(sigma > 0, sigma, 1e60)
        self.canonical = weights, safe_sigma
        products = pt.tensor(dtype="float64", shape=self._unsummed.shape)
        self.inputs = [products]
        sizes = products[:, 0, 0]
        squares = ((products * weights[:, None, :]).sum(axis=2) * weights).sum(axis=1)
        logs = -sizes * pt.log(safe_sigma) - squares / (2 * safe_sigma**2)
        # An invalid σ does no harm in an empty class.
        self.logp = pt.switch((sigma > 0) | (sizes < 0.5), logs, -np.inf).sum()

    def tabulate(self, state: State, base: Array, table: Array) -> None:
        weights, sigma = map(np.ascontiguousarray, self.parameters(state))
        self._columns.tabulate(weights, sigma, base, table)

    def compute(self, state: State) -> Sequence[Array]:
        n, result = self._n_summed, self._unsummed.copy()
        if self._key not in state.memory:
            state.memory[self._key] = self._columns.unsummed(), np.zeros(result[:, :n].shape)
        summed, products = state.memory[self._key]
        self._columns.update_products(state.chains[self._labels].state, summed, products)
        result[:, :n], result[:, n:, :n] = products, products[:, :, n:].mT
        return [result]

    def features(self) -> list[Array]:
        return [self._features]


def _by_class(sigma: Tensor, reader: Reader) -> Tensor:
    if reader.z in value_ancestors(sigma):
        _, by_class = reader.read(sigma)
        if by_class.ndim == 1:
            return by_class.astype("float64")
    elif math.prod(reader.shape_of(sigma)) == 1:
        return sigma.astype("float64").reshape((1,))
    raise NotClasswise("its sigma depends on more than each site's class")
