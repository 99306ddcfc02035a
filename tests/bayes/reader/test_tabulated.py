import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_mean, cases
from scenes import (
    ONE_CHAIN,
    state_at,
)
from scipy import special, stats

import pymc_potts as pp
from pymc_potts.bayes.density import Conditional
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.kernels.tables import read_table

HALVES = np.indices((30, 30))[1] // 15


# PyMC's family of a location and a scale, and SciPy's.
FAMILIES = {
    "logistic": (pm.Logistic, stats.logistic),
    "laplace": (pm.Laplace, stats.laplace),
    "cauchy": (pm.Cauchy, stats.cauchy),
    "moyal": (pm.Moyal, stats.moyal),
}


@pytest.mark.usefixtures("interpreted")
@settings(max_examples=25)
@given(st.sampled_from(list(FAMILIES)), st.integers(0, 10**6))
def test_the_quartics_match_the_exact_density_of_random_classes(name, seed):
    rng, (family, exact) = np.random.default_rng(seed), FAMILIES[name]
    z = rng.choice(3, (40, 40), p=[0.8, 0.17, 0.03])
    mu, scale = rng.uniform(0, 10, 3), np.array([1, *10 ** rng.uniform(-2.5, 0, 2)])
    y = exact.rvs(mu[z], scale[z], random_state=rng)
    with pm.Model() as model:
        labels = pp.Potts("z", 0.0, 3, shape=z.shape)
        location, width = pm.Normal("mu", 0, 1e6, shape=3), pm.Normal("scale", 1, 1e6, shape=3)
        family("y", location[labels], width[labels], observed=y)
    reading = Reading(model, model.value_vars, None, {}, {})
    (route,) = reading.sampled[0].collapsed.values()
    assert route.route.startswith("quartics")
    # On an ordinary draw only a few values are checked.
    for draw in 0, 7:
        state = state_at(reading, {"z": z, "mu": mu, "scale": scale}, draw)
        found = special.softmax(
            read_table(reading.sampled[0].graph, reading.sampled[0].target(state).table), 1
        )
        with np.errstate(over="ignore"):
            logs = exact.logpdf(y.reshape(-1, 1), mu, scale)
        assert np.abs(found - special.softmax(logs, 1)).max() < 0.05
        density = Conditional(reading.smooth_density, state)
        moved = np.append(mu + 0.03 * scale, 1.03 * scale)
        rise = density(moved)[0] - density(np.append(mu, scale))[0]
        before, after = (
            exact.logpdf(y, *np.reshape(each, (2, 3))[:, z]).sum() for each in ([mu, scale], moved)
        )
        assert rise == pytest.approx(after - before, abs=0.2)


@pytest.mark.parametrize("written", cases(["as a distribution", "by hand"], "as a distribution"))
def test_a_support_that_moves_is_not_cut_off(written, rng):
    y = np.array([1.0, 1.01])[HALVES] * (1 + rng.pareto(np.array([3.0, 1.0])[HALVES]))
    with pm.Model():
        z = pp.Potts("z", 0.8, 2, shape=y.shape, field=np.where(np.eye(2)[HALVES], 0, -np.inf))
        m, alpha = pm.Uniform("m", 0, 1.5, shape=2)[z], pt.as_tensor([3.0, 1.0])[z]
        if written == "by hand":
            pm.Potential("y", alpha * pt.log(m) + 1e-9 * pt.log(y - m))
        else:
            pm.Pareto("y", alpha, m, observed=y)
        draws = pp.sample(1000, tune=500, initvals={"z": HALVES}, **ONE_CHAIN).posterior["m"][
            0, :, 1
        ]
    assert_mean(draws, y[HALVES == 1].min() * 451 / 452)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("kind", ["a scale that may be negative", "CAR with one precision"])
def test_a_probe_does_not_refuse_a_valid_model(kind, rng):
    graph, truth = pp.Graph.lattice((6, 6)), np.arange(36) // 18
    y = rng.normal(2 * truth, 0.3)
    with pm.Model() as model:
        mean = pm.Normal("mu", [0, 2], 1)[pp.Potts("z", 0.6, 2, graph)].ravel()
        if kind.startswith("CAR"):
            adjacency = graph.adjacency().toarray().astype(int)
            pm.CAR("y", mean, adjacency, 0.5, pm.Gamma("tau", 2, 1), observed=y)
        else:
            mean += pm.Normal("own", 0, 0.1, shape=36)
            pm.Normal("y", mean, pm.Normal("sigma", 0.03, 0.003), observed=y)
        assert "general route" in str(pp.PottsGibbs(model.free_RVs))
