import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scenes import SHORT, STRIPED, STRIPES, design_model, halves_model, state_at

import pymc_potts as pp
from benchmarks.common import plain_model, potts_image
from pymc_potts.bayes.moves import start
from pymc_potts.bayes.moves.start import Start
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.warmup import Clock, build_warm_up

QUICK = {
    "draws": 40, "tune": 100, "chains": 2, "cores": 1, "random_seed": 0, "quiet": True,
    "progressbar": False,
}  # fmt: skip
HALVES = np.arange(20) // 10 + np.zeros((20, 1), int)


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
@pytest.mark.thorough
def test_chains_start_from_the_data_under_an_off_centre_prior():
    idata = pm.sample(
        model=design_model(12 + 2 * STRIPED), **SHORT | {"chains": 4, "cores": 1}, target_accept=0.9
    )
    assert ((idata.posterior["z"] == STRIPES).mean(["draw", "row", "column"]) > 0.98).all()
    assert idata.posterior["row"][-1] == 58


@pytest.mark.usefixtures("interpreted")
def test_a_start_that_fits_is_kept():
    with pm.Model():
        z = pp.Potts("z", 1.0, 3, shape=STRIPED.shape)
        pm.Normal("y", pm.Normal("mu", 0, 5, shape=3)[z], 0.3, observed=STRIPED)
        by_mean = pm.sample(initvals={"mu": [2, 0, 1]}, **SHORT)
        by_label = pm.sample(initvals={"z": 2 - STRIPES}, **SHORT)
    np.testing.assert_allclose(by_mean.posterior["mu"].mean(["chain", "draw"]), [2, 0, 1], atol=0.1)
    np.testing.assert_allclose(
        by_label.posterior["mu"].mean(["chain", "draw"]), [2, 1, 0], atol=0.1
    )


@pytest.mark.usefixtures("interpreted")
def test_chains_find_classes_that_differ_only_in_spread(rng):
    truth = HALVES.repeat(3, 0).repeat(3, 1)
    idata = pp.sample(
        model=halves_model(rng.normal(0, 1 + 2 * truth)), **QUICK | {"draws": 5, "tune": 2}
    )
    assert max(pp.error_rate(z, truth) for z in idata.posterior["z"].values[:, 0]) < 0.03


@pytest.mark.usefixtures("interpreted")
def test_chains_take_rival_modes_in_turn(monkeypatch, rng):
    rivals = [HALVES.ravel(), HALVES.T.ravel()]
    monkeypatch.setattr(start, "search_segmentations", lambda *_: rivals)
    y = rng.normal(np.stack([HALVES, HALVES.T], -1), 0.1)
    with pm.Model():
        z = pp.Potts("z", 1.2, 2, shape=HALVES.shape)
        pm.Normal("y", pm.Normal("mu", 0, 2, shape=(2, 2))[z], 0.3, observed=y)
        idata = pp.sample(**QUICK | {"chains": 4, "cores": 2})
    errors = [pp.error_rate(z, HALVES) for z in idata.posterior["z"].values[:, -1]]
    assert errors == pytest.approx([0, 0.5, 0, 0.5], abs=0.01)
    with pytest.warns(pp.ConvergenceWarning, match="disagree on the segmentation"):
        assert pp.summary(idata)["r_hat"].max() > 1.5


@pytest.mark.usefixtures("interpreted")
def test_a_centred_hierarchy_stays_out_of_its_funnel(rng):
    with pm.Model():
        z = pp.Potts("z", 1.0, 2, shape=HALVES.shape)
        eta = pm.Normal("eta", pm.Normal("mu", 0, 5, shape=2)[z], pm.HalfNormal("tau", 1))
        pm.Normal("y", eta, 0.3, observed=rng.normal(3 * HALVES, 0.5))
        tau = pp.sample(**QUICK).posterior["tau"].mean("draw")
    np.testing.assert_allclose(tau, 0.4, atol=0.1)


@pytest.mark.usefixtures("interpreted")
def test_no_draw_breaks_a_constraint_that_the_data_would(rng):
    with pm.Model():
        z = pp.Potts("z", 0.5, 2, shape=(6, 6))
        pm.Potential("few", pt.switch(z.sum() > 5, -np.inf, 0))
        pm.Normal("y", 1.0 * z, 0.3, observed=rng.normal(HALVES[:6, 7:13], 0.3))
        sizes = pp.sample(**QUICK).sample_stats["z_size_1"]
    assert sizes.max() == 5
