import logging
import os
import pickle
import re

import numpy as np
import pymc as pm
import pytest
from pymc.exceptions import SamplingError
from scenes import (
    SHORT,
    STRIPED,
    STRIPES,
    design_model,
)

import pymc_potts as pp
from pymc_potts.bayes.moves import start
from pymc_potts.kernels import calls

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.mark.thorough
def test_a_seed_fixes_the_draws_in_every_kind_of_process(tmp_path, monkeypatch):
    monkeypatch.setenv("PYMC_POTTS_CACHE", str(tmp_path))  # cold for the first run only
    with pp.threads(2):  # forking must survive a pool that has run
        pp.simulate(pp.Graph.lattice((800, 800)), 2, 0.1, method="gibbs", sweeps=1)
    runs = [
        pm.sample(
            model=design_model(),
            **SHORT | {"chains": 2, "cores": 2 if context else 1},
            mp_ctx=context,
        )
        for context in ("fork", None, "spawn", "forkserver")
    ]
    for run in runs[1:]:
        for name in "z", "beta", "mu":
            np.testing.assert_array_equal(run.posterior[name], runs[0].posterior[name])
    assert (runs[0].posterior["beta"][0] != runs[0].posterior["beta"][1]).any()


def test_a_step_of_labels_alone_keeps_its_start_and_follows_new_data():
    with design_model(12 + 2 * STRIPED):
        step = pp.PottsGibbs()
        first = pm.sample(step=step, **SHORT)
        pm.set_data({"data": 12 + 2 * STRIPED.T})
        second = pm.sample(step=step, **SHORT)
    assert (pp.segmentation(first) == STRIPES).mean() > 0.98
    assert (pp.segmentation(second) == STRIPES.T).mean() > 0.98


def test_a_built_step_notices_two_arrays_being_swapped():
    with design_model() as model:
        pm.Normal("unrelated", observed=pm.Data("other", STRIPED.T))
        step = pp.PottsGibbs(model.free_RVs)
        pm.set_data({"data": STRIPED.T, "other": STRIPED})
        assert (pp.segmentation(pm.sample(step=step, **SHORT)) == STRIPES.T).mean() > 0.98


@pytest.mark.parametrize("normalizer", ["auto", "exchange"])
def test_sampling_state_restores_a_chain_in_another_step(normalizer):
    model = design_model(STRIPED[:, ::-1] + STRIPES.T, normalizer=normalizer)

    def run(step, point, draws):
        for draw in draws:
            step.tune = draw < 50
            point, _ = step.step(point)
        return point

    first, second = (pp.PottsGibbs(model.free_RVs, model=model) for _ in range(2))
    first.setup_chain(np.random.default_rng(0), 50, 10)
    point = run(first, model.initial_point(), range(30))
    saved = pickle.dumps(first.sampling_state)
    expected = run(first, point, range(30, 60))
    for step in first, second:
        step.sampling_state = pickle.loads(saved)
        np.testing.assert_equal(run(step, point, range(30, 60)), expected)


def test_a_printed_step_names_each_route_and_its_cause():
    with design_model() as model:
        z, mu = model["z"], model["mu"]
        pm.Normal("lit", mu[z] * pm.Data("light", STRIPED), observed=STRIPED)
        pm.Potential("total", -(z.sum() ** 2))
        text = str(pp.PottsGibbs(model.free_RVs, compile_kwargs={"mode": "FAST_COMPILE"}))
    for line in [
        r"z: site by site \(slow\), as Sum\(z\) couples them",
        "beta, mu, sigma: NUTS",
        "normaliser of z: a table",
        "y given z: the normal family",
        "lit given z: the sums of squares of a linear mean",
        r"total given z: the general route \(slow\), since",
    ]:
        assert re.search(line, text), text


def test_a_scaled_infinite_field_is_refused_by_name():
    with pm.Model():
        field = pm.HalfNormal("scale") * np.where(np.eye(3)[STRIPES], 0.5, -np.inf)
        pp.Potts("z", 0.5, 3, shape=STRIPES.shape, field=field)
        with pytest.raises(SamplingError, match="added as a constant"), np.errstate(all="ignore"):
            pm.sample(**SHORT)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning", "ignore:invalid value")
def test_which_missing_values_are_summed_out():
    y = np.array([0, 1, np.nan])
    with pm.Model() as model:
        z = pp.Potts("z", 0.5, 2, shape=3)
        pm.Bernoulli("binary", 0.2 + 0.6 * z, observed=y)
        pm.CustomDist("custom", z, logp=lambda y, z: -((y - z) ** 2), observed=y)
    assert list(pm.sampling.mcmc.assign_step_methods(model)[1]) == [pp.PottsGibbs]
    assert "  binary_unobserved: summed out" in str(pp.PottsGibbs(model.value_vars, model=model))


def test_a_large_plain_run_names_pp_sample(caplog, monkeypatch):
    monkeypatch.setattr("pymc_potts.bayes.step._MANY_LABELS", 1000)
    for sample, lines in (pm.sample, 1), (pp.sample, 0):
        caplog.clear()
        with caplog.at_level(logging.INFO, "pymc.potts"):
            sample(model=design_model(), **SHORT)
        assert caplog.text.count("pp.sample") == lines


@pytest.mark.thorough
def test_forked_chains_repeat_no_compiling_or_searching(table_folder, monkeypatch):
    parent = os.getpid()

    def only_in_parent(function):
        def guarded(*arguments, **named):
            assert os.getpid() == parent
            return function(*arguments, **named)

        return guarded

    monkeypatch.setattr(calls, "_addresses", only_in_parent(calls._addresses))
    monkeypatch.setattr(start, "search_segmentations", only_in_parent(start.search_segmentations))
    for sample in pm.sample, pp.sample:
        sample(model=design_model(), mp_ctx="fork", **SHORT | {"chains": 2, "cores": 2})
