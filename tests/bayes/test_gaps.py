import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_mean
from scenes import (
    ONE_CHAIN,
    bound_density,
)
from scipy import optimize

import pymc_potts as pp
from pymc_potts.bayes.gaps import in_gaps
from pymc_potts.kernels.cycle.density import Gaps

ORDERED = pm.distributions.transforms.ordered
HALVES = np.indices((30, 30))[1] // 15


@pytest.mark.thorough
def test_two_regions_with_one_mean_take_either_order_without_divergences(rng):
    z = HALVES.repeat(2, axis=0)
    y = rng.normal(0, 1 + 2 * z)
    y -= np.array([y[z == k].mean() for k in (0, 1)])[z]
    with pm.Model():
        labels = pp.Potts("z", 1.2, 2, shape=z.shape)
        mu, sigma = (
            pm.Normal("mu", [0, 1], 5, transform=ORDERED),
            pm.HalfNormal("sigma", 2, shape=2),
        )
        pm.Normal("y", mu[labels], sigma[labels], observed=y)
        idata = pp.sample(1000, tune=500, **ONE_CHAIN | {"chains": 3})
    assert (idata.sample_stats["diverging"].mean("draw") < 0.01).all()
    for mu, sigma in zip(
        idata.posterior["mu"].values, idata.posterior["sigma"].values, strict=True
    ):
        assert 0.4 < np.mean(sigma[:, 0] < sigma[:, 1]) < 0.6
        assert_mean(np.diff(mu) ** 2, (y[z == 0].var() + y[z == 1].var()) / 900)


@given(st.floats(-25, 4), st.floats(0.01, 3))
def test_the_coordinates_of_a_gap_keep_its_density(log_gap, scale):
    q = np.array([0.3, log_gap])
    plain = bound_density(lambda q: (-q @ q / 2, -q), q)
    converted, _ = in_gaps(plain, Gaps(np.array([1]), np.array([scale])))
    converted.refresh()
    u = converted.position.copy()

    def density(u):
        converted.position[:] = u
        return converted.evaluate(), converted.values[1:].copy()

    def position(u):
        converted.position[:] = u
        converted.commit()
        return plain.position.copy()

    np.testing.assert_allclose(position(u), q, atol=1e-9)
    slope = optimize.approx_fprime(u, lambda u: position(u)[1], 1e-5)[1]
    assert density(u)[0] == pytest.approx(np.log(slope) - q @ q / 2, abs=1e-3)
    np.testing.assert_allclose(
        density(u)[1], optimize.approx_fprime(u, lambda u: density(u)[0], 1e-6), atol=1e-3
    )
