"""The one compiled pass, against the model's own density."""

import numpy as np
import oracle
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import pymc_potts as pp
from pymc_potts.bayes.density import Conditional
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Interpreted

GRAPH = pp.Graph.lattice((10, 12), periodic=True)  # Its ghost sites must not be counted.
TRUTH, Y = oracle.stripes(GRAPH.shape)
X = np.random.default_rng(1).normal(size=(*GRAPH.shape, 2))
ROWS, SEEN = np.arange(10)[:, None] // 5, np.flatnonzero(X[..., 0] > -1)


def student(z, mu, sigma, c):
    nu, slopes = pm.Gamma("nu", 4, 1, shape=3), pm.Normal("slopes", shape=(2, 3))
    mean = mu[z] + X @ c + slopes[ROWS, z] * X[..., 0] + 0.3 * X[..., 1]
    pm.StudentT("y", nu=nu[z], mu=mean, sigma=sigma[z] * np.exp(X[..., 0] / 4), observed=Y)


def gain_in_both(z, mu, sigma, c):
    labels, gains = z.ravel()[SEEN], pt.exp(X.reshape(-1, 2)[SEEN] @ c)
    pm.StudentT(
        "y", nu=4, mu=mu[labels] * gains, sigma=sigma[labels] * gains, observed=Y.flat[SEEN]
    )


def gain_in_mean(z, mu, sigma, c):
    gain = pm.Deterministic("gain", pt.exp(X @ c))
    pm.Normal("y", (mu[z] + 2) * gain, sigma[z], observed=Y)


def gain_in_sigma(z, mu, sigma, c):
    pm.Normal("y", mu[z] + c[0] * X[..., 1], sigma[z] * pt.exp(X @ c), observed=Y)


@pytest.mark.parametrize("observe", [student, gain_in_both, gain_in_mean, gain_in_sigma])
@pytest.mark.usefixtures("interpreted")
def test_the_pass_gives_the_models_own_density_and_gradient(observe, rng):
    with pm.Model() as model:
        z = pp.Potts("z", 0.9, 3, GRAPH)
        mu, sigma = pm.Normal("mu", shape=3), pm.HalfNormal("sigma", shape=3)
        observe(z, mu, sigma, pm.Normal("c", shape=2))
        step = pp.PottsGibbs(model.free_RVs)
    assert "one compiled pass" in str(step)
    reading = step.schedule.reading
    density, chain = reading.smooth_density, reading.sampled[0].chain({"z": TRUTH}, rng)
    logp = model.logp([rv for rv in model.basic_RVs if rv is not z])
    exact = Interpreted(
        [logp, *pytensor.grad(logp, [model.rvs_to_values[rv] for rv in model.free_RVs[1:]])]
    )
    gaps = []
    for position in rng.normal(0, 0.3, (2, density.size)):
        state = density.moved(State.detached({}, {"z": chain}, rng), position)
        value, gradient = Conditional(density, state)(position)
        exact_value, *slopes = exact(state.value)
        assert gradient == pytest.approx(np.concatenate(slopes, axis=None), rel=1e-5, abs=1e-4)
        gaps.append(value - exact_value)
    assert gaps[1] == pytest.approx(gaps[0], abs=1e-3)


@pytest.mark.usefixtures("interpreted")
def test_different_gains_in_the_mean_and_in_sigma_take_another_route():
    with pm.Model():
        z, c = pp.Potts("z", 0.9, 3, GRAPH), pm.Normal("c", shape=2)
        pm.Normal("y", z * pt.exp(c[0] * X[..., 0]), pt.exp(c[1] * X[..., 0]), observed=Y)
        assert "one compiled pass" not in str(pp.PottsGibbs())
