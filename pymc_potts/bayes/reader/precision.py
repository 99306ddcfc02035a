"""Write a normal density with a sparse precision as a term for each of its entries.

PyMC multiplies by the whole matrix, and factorises it, so that every site seems to meet every
other. Here a term reads two neighbours, so the sites can be coloured and the cost is linear.
"""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.multivariate import CARRV
from pytensor.tensor.linalg import matrix_inverse
from pytensor.tensor.random.basic import MvNormalRV
from scipy import linalg, sparse

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.symbolic import Point, evaluate, is_random, reads, scalar_operation, unnamed


class _NotSparse(Exception):
    """A precision is not a sum of fixed, sparse, symmetric matrices times scalars."""


class _Part(NamedTuple):
    """One term of a precision."""

    scalar: Tensor
    matrix: Any  # a SciPy sparse array


def sparse_factors(model: pm.Model, labels: set[Tensor], point: Point) -> dict[Tensor, Tensor]:
    """Give the log density, up to a constant, of each such vector whose mean reads some labels."""
    factors = {}
    for rv in model.basic_RVs:
        is_normal_vector = isinstance(rv.owner.op, CARRV | MvNormalRV) and rv.ndim == 1
        if is_normal_vector and not model.rvs_to_transforms.get(rv):
            mean, *others = model.replace_rvs_by_values(list(rv.owner.op.dist_params(rv.owner)))
            if isinstance(scalar_operation(mean), ps.Second):  # PyMC broadcasts it to the matrix.
                _, mean = mean.owner.inputs
            if reads(mean, labels) and not any(reads(other, labels) for other in others):
                with suppress(_NotSparse):
                    read = _car_precision if isinstance(rv.owner.op, CARRV) else _precision
                    residuals = model.rvs_to_values[rv] - mean
                    factors[rv] = _log_density(residuals, *read(*others), point)
    return factors


def _car_precision(
    weights: Tensor, alpha: Tensor, tau: Tensor, is_symmetric: Tensor
) -> tuple[list[_Part], list[Tensor]]:
    """Give τ (D − αW), where D has the sums of W's rows, and the conditions on α and τ."""
    adjacency, alpha, tau = _fixed_matrix(weights), alpha.squeeze(), tau.squeeze()
    degrees = sparse.diags_array(adjacency.sum(axis=0))
    return [_Part(tau, degrees), _Part(-tau * alpha, adjacency)], [abs(alpha) < 1, tau > 0]


def _precision(covariance: Tensor) -> tuple[list[_Part], list[Tensor]]:
    """Read the ``tau`` of a multivariate normal, which PyMC stores as the inverse of a matrix."""
    if not (covariance.owner and covariance.owner.op == matrix_inverse):
        raise _NotSparse
    return _parts(*covariance.owner.inputs), []


def _fixed_matrix(matrix: Tensor) -> Any:
    if is_random(matrix):
        raise _NotSparse
    values = sparse.csr_array(evaluate([matrix])[0], dtype=float)
    is_square = values.shape[0] == values.shape[1] > 1
    if not is_square or abs(values - values.T).max() > 1e-12 * abs(values).max():
        raise _NotSparse
    return values


def _parts(matrix: Tensor) -> list[_Part]:
    """Multiply out sums of fixed matrices and their products with scalars."""
    if not is_random(matrix):
        return [_Part(pt.ones(()), _fixed_matrix(matrix))]
    matrix = unnamed(matrix)
    operation = scalar_operation(matrix)
    operands = matrix.owner.inputs if operation else []
    if isinstance(operation, ps.Add):
        return [part for operand in operands for part in _parts(operand)]
    if isinstance(operation, ps.Sub):
        return [*_parts(operands[0]), *_parts(-operands[1])]
    matrices = [operand for operand in operands if not all(operand.type.broadcastable)]
    is_scaled = isinstance(operation, ps.Mul | ps.Neg) and len(matrices) == 1
    is_divided = isinstance(operation, ps.TrueDiv) and matrices == operands[:1]
    if not (is_scaled or is_divided):
        raise _NotSparse

    def scaled(scalar: Tensor) -> Tensor:
        scalars = (scalar if operand in matrices else operand.squeeze() for operand in operands)
        return matrix.owner.op(*scalars)

    return [_Part(scaled(scalar), values) for scalar, values in _parts(*matrices)]


def _log_density(
    residuals: Tensor, parts: list[_Part], conditions: list[Tensor], point: Point
) -> Tensor:
    pattern: Any = sum(abs(part.matrix) for part in parts)
    if pattern.nnz > math.prod(pattern.shape) / 2:
        raise _NotSparse
    rows, columns = (index.astype(np.int64) for index in sparse.triu(pattern).nonzero())
    halves = np.where(rows == columns, 0.5, 1.0)  # An entry off the diagonal stands for two.
    entries = pt.add(
        0.0, *(scalar * (halves * matrix.tocsr()[rows, columns]) for scalar, matrix in parts)
    )
    # The diagonal stays in the same array: alone, it could rule out a class that the rest favours.
    squares = entries * residuals[pt.constant(rows)] * residuals[pt.constant(columns)]
    pivots = _pivots(parts, point)
    is_definite = pt.all(pivots > 0)
    log_determinant = check_parameters(pt.log(pivots).sum(), is_definite, *conditions)
    return log_determinant / 2 - squares.sum()


def _pivots(parts: list[_Part], point: Point) -> Tensor:
    """Give values whose product is the determinant times a constant, if they are all positive.

    One change of basis makes two matrices diagonal, provided that some sum of them is positive
    definite, as the precision at the starting point is. More need a factorisation each time.
    """
    if len(parts) > 2:
        precision = pt.add(*(scalar * matrix.toarray() for scalar, matrix in parts))
        return pt.diagonal(pt.linalg.cholesky(precision)) ** 2
    starts = evaluate([scalar.copy() for scalar, _ in parts], point)
    reference: Any = sum(start * matrix for start, (_, matrix) in zip(starts, parts, strict=True))
    # In that basis the reference is the identity, so one matrix's diagonal gives the other's.
    main, *others = np.argsort(-np.abs(starts))
    ratio = parts[main].scalar / starts[main]
    pivots = ratio * np.ones(reference.shape[0])
    for other in others:
        scalar, matrix = parts[other]
        pivots += (scalar - ratio * starts[other]) * _eigenvalues(matrix, reference)
    return pivots


def _eigenvalues(matrix: Any, reference: Any) -> Array:
    try:
        return linalg.eigh(matrix.toarray(), reference.toarray(), eigvals_only=True, driver="gv")
    except (linalg.LinAlgError, ValueError):  # PyMC then reports that the start is invalid.
        raise _NotSparse from None
