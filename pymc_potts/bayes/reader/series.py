"""Reduce each site's series of normal observations to the statistics of a regression.

The mean of the series must be known regressors X times coefficients b, and neither b nor the
noise may change along it. With X = QR, the sum of squares is then |y − QQᵀy|² + |Qᵀy − Rb|². Its
first part is fixed, and its second has a term for each regressor and not for each observation.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.tensor.math import Dot

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.reader.collapsed import factors_of, observations, summands_of
from pymc_potts.bayes.symbolic import Point, evaluate, is_random, reads


class _Product(NamedTuple):
    """One term of a mean. Both factors have as many axes as the data."""

    coefficient: Tensor
    regressor: Array


class Series(NamedTuple):
    """What stands in for an observed variable."""

    logp: Tensor  # with the axis of the series summed out
    projections: Array  # Qᵀy, on a last axis


def reduce_series(
    model: pm.Model, effects: Collection[Tensor], point: Point
) -> dict[Tensor, Series]:
    """Reduce each observed variable that is such a series, and depends on one of some variables."""
    reduced = {}
    for rv in model.observed_RVs:
        is_normal = type(rv.owner.op) is pm.Normal.rv_type and rv.ndim > 1
        if is_normal and reads(rv, effects) and not is_random(model.rvs_to_values[rv]):
            mean, sigma = model.replace_rvs_by_values(list(rv.owner.op.dist_params(rv.owner)))
            if series := _as_series(observations(model, rv), mean, sigma, point):
                reduced[rv] = series
    return reduced


def _as_series(y: Array, mean: Tensor, sigma: Tensor, point: Point) -> Series | None:
    """Sum the log-likelihood along the axis of the series, or give None if there is none."""
    mean, sigma = (pt.atleast_Nd(parameter, n=y.ndim) for parameter in (mean, sigma))
    products = []
    for term in summands_of(mean):
        if is_random(term):
            products += _as_products(term, point)
        else:
            y = y - evaluate([term], point)[0]
    random = [sigma, *(product.coefficient for product in products)]
    axes = [
        axis
        for axis, length in enumerate(y.shape)
        if length > len(products) and all(tensor.type.broadcastable[axis] for tensor in random)
    ]
    if not (axes and products):
        return None
    axis = max(axes, key=y.shape.__getitem__)
    length = y.shape[axis]
    columns = [np.moveaxis(product.regressor, axis, -1) for product in products]
    design = np.stack(np.broadcast_arrays(np.zeros(length), *columns)[1:], axis=-1)
    q, r = np.linalg.qr(design)
    series = np.moveaxis(y, axis, -1)[..., None]
    projections = q.swapaxes(-1, -2) @ series
    sigma, *coefficients = (tensor.squeeze(axis) for tensor in random)
    squares = pt.constant(np.square(series - q @ projections).sum(axis=(-2, -1)))
    for row in range(len(products)):
        fitted = sum(r[..., row, at] * coefficients[at] for at in range(row, len(products)))
        squares += pt.sqr(projections[..., row, 0] - fitted)
    logp = -0.5 * squares / pt.sqr(sigma) - length * (pt.log(sigma) + math.log(math.tau) / 2)
    # With these signs a projection rises with its coefficient, which orders the starting labels.
    signs = np.where(r.diagonal(axis1=-2, axis2=-1) < 0, -1, 1)
    return Series(check_parameters(logp, sigma > 0, msg="sigma > 0"), signs * projections[..., 0])


def _as_products(term: Tensor, point: Point) -> list[_Product]:
    """Split a random term into products of a random factor and a known one."""
    op = term.owner and term.owner.op
    if isinstance(getattr(op, "core_op", op), Dot) and not is_random(term.owner.inputs[1]):
        coefficients, (design,) = term.owner.inputs[0], evaluate(term.owner.inputs[1:], point)
        return [
            _Product(coefficients[..., row, None], design[..., row, None, :].astype(float))
            for row in range(design.shape[-2])
        ]
    factors = factors_of(term)
    known = [factor for factor in factors if not is_random(factor)]
    regressor = math.prod(evaluate(known, point), start=np.ones([1] * term.ndim))
    return [_Product(math.prod(filter(is_random, factors), start=pt.ones(())), regressor)]
