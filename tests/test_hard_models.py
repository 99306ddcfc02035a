"""Valid models on which an approximation, a probe or an ordering could mislead the sampler."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_mean, cases, stripes
from scipy import optimize, special, stats

import pymc_potts as pp
from benchmarks.common import plain_model, potts_image
from pymc_potts.bayes.density import Conditional
from pymc_potts.bayes.gaps import Gaps
from pymc_potts.bayes.moves.drag import Drag
from pymc_potts.bayes.moves.start import Start
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State
from pymc_potts.bayes.warmup import Clock, build_warm_up
from pymc_potts.kernels.tables import read_table

QUIET = {"chains": 1, "cores": 1, "random_seed": 0, "quiet": True, "progressbar": False}
ORDERED = pm.distributions.transforms.ordered
HALVES = np.indices((30, 30))[1] // 15
# PyMC's family of a location and a scale, and SciPy's.
FAMILIES = {
    "logistic": (pm.Logistic, stats.logistic),
    "laplace": (pm.Laplace, stats.laplace),
    "cauchy": (pm.Cauchy, stats.cauchy),
    "moyal": (pm.Moyal, stats.moyal),
}


def state_at(reading, point, draw=0):
    rng = np.random.default_rng(0)
    point = reading.point | point
    chains = {each.name: each.chain(point, rng) for each in reading.potts}
    state = State.detached({k: v for k, v in point.items() if k not in chains}, chains, rng)
    return state.at(state.clock._replace(draw=draw))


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
        draws = pp.sample(1000, tune=500, initvals={"z": HALVES}, **QUIET).posterior["m"][0, :, 1]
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
        idata = pp.sample(1000, tune=500, **QUIET | {"chains": 3})
    assert (idata.sample_stats["diverging"].mean("draw") < 0.01).all()
    for mu, sigma in zip(
        idata.posterior["mu"].values, idata.posterior["sigma"].values, strict=True
    ):
        assert 0.4 < np.mean(sigma[:, 0] < sigma[:, 1]) < 0.6
        assert_mean(np.diff(mu) ** 2, (y[z == 0].var() + y[z == 1].var()) / 900)


@given(st.floats(-25, 4), st.floats(0.01, 3))
def test_the_coordinates_of_a_gap_keep_its_density(log_gap, scale):
    gaps, q = Gaps(np.array([1]), np.array([scale])), np.array([0.3, log_gap])
    u = gaps.coordinates(q)
    np.testing.assert_allclose(gaps.position(u), q, atol=1e-9)

    def density(u):
        q = gaps.position(u)
        return gaps.converted(u, -q @ q / 2, -q)

    slope = optimize.approx_fprime(u, lambda u: gaps.position(u)[1], 1e-5)[1]
    assert density(u)[0] == pytest.approx(np.log(slope) - q @ q / 2, abs=1e-3)
    np.testing.assert_allclose(
        density(u)[1], optimize.approx_fprime(u, lambda u: density(u)[0], 1e-6), atol=1e-3
    )


@pytest.mark.usefixtures("interpreted")
def test_chains_of_one_mode_start_apart():
    truth, y = potts_image(30)
    model = plain_model(y)
    reading = Reading(model, model.value_vars, None, {}, {})
    move, means, labels = Start(reading), [], []
    for rng in np.random.default_rng(0).spawn(8):
        state = state_at(reading, {})._replace(rng=rng)
        state.chains["z"] = state.chains["z"].fork(rng)
        state = move.prepare(state.at(Clock(build_warm_up(100), tuning=True)))
        means.append(state.point["mu_ordered__"][0])
        labels.append(state.value("z"))
    assert np.std(means) > 2 * 0.5 / np.sqrt(300)
    assert np.mean(labels[0] != labels[1]) > 0.1 and pp.error_rate(labels[0], truth) < 0.4


@pytest.mark.usefixtures("interpreted")
def test_a_drag_past_a_linking_constraint_is_as_likely_as_its_reverse():
    with pm.Model() as model:
        a, b = pm.Normal("a", 0.3), pm.Normal("b", 0.5)
        pm.Potential("linked", pt.switch(a < b, 0, -np.inf))
        pm.Normal("y", a * pp.Potts("z", b, 2, shape=3, normalizer="exchange"), observed=[0, 1, 1])
    reading = Reading(model, model.value_vars, None, {}, {})
    drag, here = Drag(reading), state_at(reading, {})
    rest = reading.density(reading.exchanged, sum(each.sum() for each in reading.other_terms))
    there = here.moved({"a": np.array(0.7), "b": np.array(0.9)})
    forward, backward = (
        np.array([drag.gain_given_labels(*pair, rest) for _ in range(400)])
        for pair in ((here, there), (there, here))
    )
    assert abs(np.isfinite(forward).mean() - np.isfinite(backward).mean()) < 4.5 * np.sqrt(
        0.5 / 400
    )
    assert forward[np.isfinite(forward)][0] == pytest.approx(-backward[np.isfinite(backward)][0])


@pytest.mark.usefixtures("interpreted")
def test_a_held_beta_is_marked_and_obeys_do():
    model = pp.hidden_potts_model(stripes((60, 60), sigma=0.6)[1], 3)
    table = pp.summary(pp.sample(20, tune=20, model=model, **QUIET), kind="stats")
    assert table["held"]["beta"] and not table["held"]["mu[0]"]
    free = pp.sample(20, tune=20, model=pm.do(model, {"beta": 0.0}), **QUIET)
    assert free.sample_stats["z_agreement"].mean() < 0.7 * table["mean"]["z_agreement"]


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("n_images", [2, 3])
def test_new_images_get_effects_of_their_own(n_images, rng):
    """With two images, the offsets have the shape of the class means."""
    graph = pp.Graph.union([pp.Graph.lattice((10, 4))] * n_images)
    image, truth = np.arange(graph.n_sites) // 40, np.arange(graph.n_sites) // 20 % 2

    def model(shifts):
        with pm.Model() as built:
            offset = pm.Deterministic("offset", 0.4 * pm.Normal("standard", shape=n_images))
            mean = pm.Normal("mu", [0, 1], 0.05)[pp.Potts("z", 0.7, 2, graph)] + offset[image]
            pm.Normal(
                "y",
                mean,
                pm.HalfNormal("sigma", 0.3),
                observed=rng.normal(truth + shifts[image], 0.15),
            )
        return built

    shifts = np.linspace(-0.35, 0.35, n_images)
    old = pp.sample(20, tune=100, model=model(shifts), **QUIET)
    new = pp.sample_labels(old, model=model(-shifts), random_seed=0)
    assert set(new.posterior) == {"mu", "sigma", "z"}
    assert pp.error_rate(pp.segmentation(new), truth) < 0.03


@pytest.mark.usefixtures("interpreted")
def test_new_labels_keep_fixed_costs_and_a_start_keeps_its_fits_names():
    z, y = stripes((24, 24), sigma=0.45)
    costs = [[0, 1, np.inf], [1, 0, 1], [np.inf, 1, 0]]
    fit = pp.fit_em(y, 3, costs=costs, start=2 - z, random_seed=0)
    options = {"costs": costs, "beta": 1.0}
    idata = pp.sample(20, tune=30, model=pp.hidden_potts_model(y, 3, start=fit, **options), **QUIET)
    assert np.mean(pp.segmentation(idata) == 2 - z) > 0.95
    model = pp.hidden_potts_model(y[::-1, ::-1], 3, **options)
    new = pp.sample_labels(idata, model=model, random_seed=0)
    assert np.mean(pp.segmentation(new) == z) > 0.95
    assert np.abs(np.diff(new.posterior["z"].values, axis=-1)).max() == 1
