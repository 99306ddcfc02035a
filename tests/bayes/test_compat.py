import re
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scenes import (
    SHORT,
    design_model,
)

import pymc_potts as pp
from pymc_potts.bayes import compat
from pymc_potts.bayes.reader.roles import has_default_transform
from pymc_potts.bayes.sampling import log_convergence_problems

PACKAGE = Path(pp.__file__).parent


def test_pm_sample_gives_the_whole_model_to_our_step_outside_its_context():
    choices = pm.sampling.mcmc.assign_step_methods(design_model())[1]
    assert {step: len(variables) for step, variables in choices.items()} == {pp.PottsGibbs: 4}


def test_a_model_that_cannot_be_seen_is_reported_and_pp_sample_does_not_need_it(monkeypatch):
    monkeypatch.setattr(compat, "_calling_frames", lambda: iter(()))
    with pytest.warns(UserWarning, match="100 times slower"):
        pm.sampling.mcmc.assign_step_methods(design_model())
    stats = pp.sample(model=design_model(), **SHORT).sample_stats
    assert "z_agreement" in stats
    assert "lp" not in stats  # which PyMC's own NUTS would add


def test_stock_choices_and_transforms():
    model = design_model()
    assert len(compat.stock_choices(model)[pm.NUTS]) == 3
    assert has_default_transform(model, model["sigma"])
    assert not has_default_transform(model, model["mu"])


def test_progress_bar_shows_the_divergences(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    pp.sample(model=design_model(), **SHORT | {"progressbar": True})
    assert "Diverg" in "".join(capsys.readouterr())


def test_convergence_checks_run_without_a_model(caplog, rng):
    apart = xr.Dataset({"x": (("chain", "draw"), rng.normal([[0], [9]], size=(2, 200)))})
    log_convergence_problems(xr.DataTree.from_dict({"posterior": apart}))
    assert "rhat" in caplog.text


@pytest.fixture(scope="module")
def stored_labels():
    with pm.Model() as model:
        z = pp.Potts("z", 0.1, 3, shape=(4, 5))
        idata = pp.sample(6, tune=0, chains=1, random_seed=0, quiet=True, progressbar=False)
        pm.Deterministic("scaled", z * 100)
        pm.Deterministic("means", pt.constant([1.5, 2.5, 3.5])[z])
        pm.Deterministic("written", z[0, 0].set(1000))
    return model, idata


@pytest.mark.parametrize("mode", [None, "FAST_COMPILE", "CVM"])
@pytest.mark.parametrize("loaded", [False, True])
def test_int8_labels_are_int64_in_compute_deterministics(stored_labels, mode, loaded):
    model, idata = stored_labels
    posterior = idata.posterior.compute() if loaded else idata.posterior
    assert posterior["z"].dtype == posterior["z"].values.dtype == np.int8
    computed = pm.compute_deterministics(
        posterior, model=model, progressbar=False, compile_kwargs={"mode": mode}
    )
    z = posterior["z"].values.astype(np.int64)
    np.testing.assert_array_equal(computed["scaled"], 100 * z)
    np.testing.assert_array_equal(computed["means"], 1.5 + z)
    z[..., 0, 0] = 1000
    np.testing.assert_array_equal(computed["written"], z)


def test_other_integer_inputs_are_not_widened():
    counts = pt.lvector()
    function = pytensor.function([counts], counts * 100)
    assert len(function.maker.fgraph.apply_nodes) == 1
    assert (
        pm.sampling.deterministic.apply_function_over_dataset
        is pm.backends.arviz.apply_function_over_dataset
    )


def test_private_names_of_pymc_stay_in_one_file():
    private = re.compile(r"^from pymc\b.* import .*\b_|pm\.[\w.]+\._|import inspect\b.*frame", re.M)
    assert [f.name for f in PACKAGE.rglob("*.py") if private.search(f.read_text("utf-8"))] == [
        "compat.py"
    ]


def test_only_graph_and_kernels_touch_the_layout():
    files = (file for file in PACKAGE.rglob("*.py") if ".layout" in file.read_text("utf-8"))
    users = {file.relative_to(PACKAGE).parts[0] for file in files}
    assert users == {"graph", "kernels"}
