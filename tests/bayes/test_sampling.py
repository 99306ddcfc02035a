import errno
import pickle
import tracemalloc

import numpy as np
import oracle
import pymc as pm
import pytest
import xarray as xr
from scenes import (
    SHORT,
    STRIPED,
    STRIPES,
    design_model,
    halves_model,
)
from scipy import stats

import pymc_potts as pp
from pymc_potts.data.label_file import LabelFile

pytestmark = pytest.mark.usefixtures("interpreted")
QUICK = {
    "draws": 40, "tune": 100, "chains": 2, "cores": 1, "random_seed": 0, "quiet": True,
    "progressbar": False,
}  # fmt: skip
HALVES = np.arange(20) // 10 + np.zeros((20, 1), int)


def test_draws_outlive_a_full_disk_and_a_failed_density(monkeypatch, rng):
    append = LabelFile.append

    def limited(self, chain, labels):
        if sum(self.counts.values()) == 25:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(self, chain, labels)

    monkeypatch.setattr(LabelFile, "append", limited)
    groups = {"log_prior": ["mu"], "log_likelihood": ["nothing"]}
    with pytest.warns(UserWarning, match="No space left|no log_likelihood") as caught:
        idata = pp.sample(model=halves_model(rng.normal(HALVES, 0.2)), idata_kwargs=groups, **QUICK)
    assert [str(each.message)[:22] for each in caught] == [
        "Sampling stopped early",
        "The result has no log_",
    ]
    assert idata.posterior["z"].shape == (1, 25, 20, 20)
    assert pp.error_rate(pp.segmentation(idata), HALVES) < 0.01
    np.testing.assert_allclose(
        idata.log_prior["mu"], stats.norm.logpdf(idata.posterior["mu"], 0, 5)
    )


def test_same_result_as_pm_sample():
    model = design_model()
    ours, theirs = (
        sample(model=model, **SHORT | {"chains": 2, "cores": 2})
        for sample in (pp.sample, pm.sample)
    )
    assert ours.children.keys() == theirs.children.keys()
    xr.testing.assert_equal(ours.posterior.to_dataset(), theirs.posterior.to_dataset())
    xr.testing.assert_equal(pickle.loads(pickle.dumps(ours)).posterior, ours.posterior)
    z = theirs.posterior["z"].values
    np.testing.assert_array_equal(
        ours.posterior["z"][[1, 0], ::-3, 4, [2, 9]], z[::-1, ::-3, 4][..., [2, 9]]
    )
    np.testing.assert_array_equal(ours.sample_stats["z_size_1"], (z == 1).sum(axis=(2, 3)))
    graph = pp.Graph.lattice(STRIPED.shape)
    np.testing.assert_array_equal(
        ours.sample_stats["z_agreement"], oracle.agreement(graph, z.reshape(2, 30, -1))
    )


def test_predictions_use_posterior_labels_even_if_they_were_not_asked_for():
    with design_model():
        idata = pp.sample(var_names=["beta", "mu", "sigma"], **SHORT)
        replicated = pm.sample_posterior_predictive(idata, progressbar=False).posterior_predictive[
            "y"
        ]
    assert np.abs(replicated.mean(["chain", "draw"]) - STRIPES).mean() < 0.1


def test_memory_does_not_grow_with_the_draws():
    with pm.Model():
        pm.Deterministic("twice", 2 * pp.Potts("z", 0.3, 2, shape=(300, 300)))
        pp.sample(**SHORT)
        tracemalloc.start()
        idata = pp.sample(**SHORT | {"draws": 600, "compute_convergence_checks": True})
        probabilities = pp.class_probabilities(idata)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 600 * 300 * 300 / 2
    assert probabilities.std() == pytest.approx(0.5 / np.sqrt(600), rel=0.1)


@pytest.mark.parametrize("cores", [1, 2])
def test_an_interrupt_returns_the_draws_so_far(cores):
    def interrupt(trace, draw):
        if draw.chain == 0 and draw.draw_idx == 75:
            raise KeyboardInterrupt

    idata = pp.sample(
        model=design_model(),
        callback=interrupt,
        **SHORT | {"chains": 2, "cores": cores, "draws": 200},
    )
    z = idata.posterior["z"]
    assert 16 <= z.sizes["chain"] * z.sizes["draw"] < 400
    np.testing.assert_array_equal((z == 0).sum(["row", "column"]), idata.sample_stats["z_size_0"])
