"""What the compiled cycles compute, against the same quantities from Python."""

import numpy as np
import oracle
import pymc as pm
import pytensor.tensor as pt
import pytest
from scenes import state_at
from scipy import special

import pymc_potts as pp
from pymc_potts.bayes.density import Conditional
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.targets import bind_conditional, bind_prior
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Repeated
from pymc_potts.kernels.cycle.targets import bind_bridge
from pymc_potts.kernels.tables import read_table
from pymc_potts.prior.window import Window

RNG = np.random.default_rng(0)
SHAPE = (9, 8)
X, COUNTS = RNG.normal(size=SHAPE), RNG.poisson(3, SHAPE)
KNOWN = np.where(RNG.random(SHAPE) < 0.2, 1.0, np.nan)
LIKELIHOODS = {
    "normal": lambda mu: pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=X),
    "poisson": lambda mu: pm.Poisson("y", pt.exp(mu), observed=COUNTS),
    "histogram": lambda mu: pm.Poisson("y", pt.exp(mu) + 1 + X.round().clip(0), observed=COUNTS),
    "general": lambda mu: pm.Normal("y", mu * pm.Normal("gain", 1, shape=SHAPE), observed=X),
}


def workspace_at(reading, rng, point=None):
    names = [value.name for value in reading.exchanged + reading.smooth]
    state = state_at(reading, point or {})
    state = state.moved({name: np.asarray(rng.normal(state.point[name], 0.3)) for name in names})
    windows = {
        name: Window((normalizer.piece(0.4),)).towards(normalizer, 0.0)
        for name, _, normalizer in reading.tables
    }
    return Workspace(state, names), state._replace(windows=windows)


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_bound_table_and_density_are_those_of_python(name, rng):
    with pm.Model() as model:
        graph = pp.Graph.lattice(SHAPE, periodic=name == "poisson")
        z = pp.Potts("z", pm.Uniform("beta", 0, 1), 3, graph, observed=KNOWN, normalizer="mc")
        LIKELIHOODS[name](pm.Normal("mu", shape=3)[z])
        reading = Reading(model, model.value_vars, None, {}, {})
        (potts,), density = reading.sampled, reading.smooth_density
    labels = np.where(np.isnan(KNOWN), rng.integers(3, size=SHAPE), 1)
    workspace, state = workspace_at(reading, rng, {"z": labels})
    (update, target), bound = bind_conditional(potts, workspace), density.bind(workspace)
    workspace.load(state)
    assert update()
    assert not workspace.has_slow_part
    np.testing.assert_allclose(
        read_table(graph, target.table), read_table(graph, potts.target(state).table), atol=1e-5
    )
    bound.refresh()
    bound.evaluate()
    logp, gradient = Conditional(density, state)(density.position(state))
    np.testing.assert_allclose(bound.values, [logp, *gradient], rtol=1e-9)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("n_steps", [0, 3])
@pytest.mark.parametrize(
    "graph",
    [pp.Graph.lattice((2, 3)), pp.Graph.from_points(RNG.random((6, 2)))],
    ids=["lattice", "links"],
)
def test_a_compiled_bridge_estimates_the_ratio_of_normalisers(graph, n_steps, rng):
    unit = rng.normal(size=(6, 2))
    with pm.Model() as model:
        field = pm.Normal("h") * unit.reshape(*graph.shape, 2)
        pp.Potts("z", pm.Normal("beta"), 2, graph, field=field, normalizer="exchange")
    reading = Reading(model, model.value_vars, None, {}, {})
    (potts,), (workspace, _) = reading.potts, workspace_at(reading, rng)
    chain, targets, log_zs = workspace.chains["z"], [], []
    for beta, h in (0.6, 0.2), (0.2, 0.7):
        update, target = bind_prior(potts, workspace)
        workspace.set_point({"beta": beta, "h": h})
        update()
        targets.append(target)
        shifted = h * (unit - unit.max(axis=1, keepdims=True))  # as every table is
        log_zs.append(special.logsumexp(oracle.log_weights(graph, 2, beta, shifted)[1]))
    mix = Repeated(targets[0].cycle(chain, 1), 8).call
    bridge = bind_bridge(chain, *targets, n_steps, workspace.seed, rng=None)
    works = [(mix(), bridge())[1] for _ in range(40_000)]
    oracle.assert_mean(np.exp(works), np.exp(log_zs[1] - log_zs[0]))
