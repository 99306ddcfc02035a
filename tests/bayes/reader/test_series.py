"""A reduced series has the log-likelihood that PyMC gives the whole of it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_potts.bayes.reader.series import reduce_series
from pymc_potts.bayes.symbolic import evaluate

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 9)), RNG.normal(size=(3, 9))
POINT = {"a": RNG.normal(size=3), "b": RNG.normal(size=3), "s": np.array(0.7)}
# Each gives the mean, the standard deviation and the data, and then the axis of the series.
MODELS = {
    "product": lambda a, b, s: (a[:, None] * X[0], s, Y, 1),
    "baseline and offset": lambda a, b, s: (b[:, None] - a[:, None] * X[0] / 2 + X[1], s, Y, 1),
    "design matrix": lambda a, b, s: (pt.stack([a, b], 1) @ X, pt.exp(b)[:, None], Y, 1),
    "regressor by site": lambda a, b, s: (a[:, None] * Y**2 + s, s, Y, 1),
    "collinear": lambda a, b, s: (a[:, None] * X[0] + b[:, None] * X[0], s, Y, 1),
    "time first": lambda a, b, s: (X[0][:, None] * a, s, Y.T, 0),
    "not linear": lambda a, b, s: (pt.tanh(a[:, None] * X[0]), s, Y, None),
    "changing noise": lambda a, b, s: (a[:, None] * X[0], s * np.exp(X[1]), Y, None),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_series_is_reduced_exactly_or_not_at_all(name):
    with pm.Model() as model:
        a, b, s = pm.Normal("a", shape=3), pm.Normal("b", shape=3), pm.Normal("s")
        mean, sigma, data, axis = MODELS[name](a, b, s)
        y = pm.Normal("y", mean, sigma, observed=data)
    reduced = reduce_series(model, {a}, POINT)
    assert bool(reduced) == (axis is not None)
    if reduced:
        whole, by_site = evaluate([*model.logp([y], sum=False), reduced[y].logp], POINT)
        np.testing.assert_allclose(by_site, whole.sum(axis=axis))
