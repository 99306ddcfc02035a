"""Ordinary models on which a sampler can be quietly wrong, or lose its draws."""

import errno

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from oracle import assert_mean, noisy_image
from scipy import special, stats

import pymc_potts as pp
from benchmarks.common import plain_model
from pymc_potts.bayes.moves import start
from pymc_potts.data.label_file import LabelFile
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.tables import flat_table
from pymc_potts.prior.interaction import Interaction
from pymc_potts.prior.rough import rough_strength

pytestmark = pytest.mark.usefixtures("interpreted")
QUICK = {
    "draws": 40, "tune": 100, "chains": 2, "cores": 1, "random_seed": 0, "quiet": True,
    "progressbar": False,
}  # fmt: skip
HALVES = np.arange(20) // 10 + np.zeros((20, 1), int)


def halves_model(y):
    with pm.Model() as model:
        z = pp.Potts("z", 1.2, 2, shape=y.shape)
        pm.Normal(
            "y", pm.Normal("mu", 0, 5, shape=2)[z], pm.HalfNormal("sd", 3, shape=2)[z], observed=y
        )
    return model


def test_chains_find_classes_that_differ_only_in_spread(rng):
    truth = HALVES.repeat(3, 0).repeat(3, 1)
    idata = pp.sample(
        model=halves_model(rng.normal(0, 1 + 2 * truth)), **QUICK | {"draws": 5, "tune": 2}
    )
    assert max(pp.error_rate(z, truth) for z in idata.posterior["z"].values[:, 0]) < 0.03


def test_chains_take_rival_modes_in_turn(monkeypatch, rng):
    rivals = [HALVES.ravel(), HALVES.T.ravel()]
    monkeypatch.setattr(start, "rival_segmentations", lambda *_: rivals)
    y = rng.normal(np.stack([HALVES, HALVES.T], -1), 0.1)
    with pm.Model():
        z = pp.Potts("z", 1.2, 2, shape=HALVES.shape)
        pm.Normal("y", pm.Normal("mu", 0, 2, shape=(2, 2))[z], 0.3, observed=y)
        idata = pp.sample(**QUICK | {"chains": 4, "cores": 2})
    errors = [pp.error_rate(z, HALVES) for z in idata.posterior["z"].values[:, -1]]
    assert errors == pytest.approx([0, 0.5, 0, 0.5], abs=0.01)
    with pytest.warns(pp.ConvergenceWarning, match="disagree on the segmentation"):
        assert pp.summary(idata)["r_hat"].max() > 1.5


def test_a_centred_hierarchy_stays_out_of_its_funnel(rng):
    with pm.Model():
        z = pp.Potts("z", 1.0, 2, shape=HALVES.shape)
        eta = pm.Normal("eta", pm.Normal("mu", 0, 5, shape=2)[z], pm.HalfNormal("tau", 1))
        pm.Normal("y", eta, 0.3, observed=rng.normal(3 * HALVES, 0.5))
        tau = pp.sample(**QUICK).posterior["tau"].mean("draw")
    np.testing.assert_allclose(tau, 0.4, atol=0.1)


def test_no_draw_breaks_a_constraint_that_the_data_would(rng):
    with pm.Model():
        z = pp.Potts("z", 0.5, 2, shape=(6, 6))
        pm.Potential("few", pt.switch(z.sum() > 5, -np.inf, 0))
        pm.Normal("y", 1.0 * z, 0.3, observed=rng.normal(HALVES[:6, 7:13], 0.3))
        sizes = pp.sample(**QUICK).sample_stats["z_size_1"]
    assert sizes.max() == 5


def test_the_ready_made_priors_reach_a_rare_far_class(rng):
    truth = HALVES.repeat(5, 0).repeat(5, 1)
    truth[40:43, 20:23] = 2
    model = pp.hidden_potts_model(rng.normal(np.array([0, 1, 300])[truth], 0.2), 3, beta=1.2)
    idata = pp.sample(model=model, **QUICK)
    np.testing.assert_allclose(
        idata.posterior["mu"].median(("chain", "draw")), [0, 1, 300], atol=0.3
    )
    assert "energy" not in idata.sample_stats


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


def test_pointwise_likelihood_counts_a_potential_and_a_channel_without_labels(rng):
    y, atlas = rng.normal(size=(5, 2)), rng.normal(size=(5, 2))
    with pm.Model():
        z = pp.Potts("z", 0.0, 2, shape=5)
        pm.Potential("atlas", pt.as_tensor(atlas)[np.arange(5), z])
        pm.Normal("y", pt.stack([1.0 * z, pt.zeros(5)], -1), 1, observed=y)
        idata = pp.compute_log_likelihood(pp.sample(**QUICK))
    mixture = (special.softmax(atlas, 1) * stats.norm.pdf(y[:, :1], [0, 1])).sum(axis=1)
    exact = np.log(mixture) + stats.norm.logpdf(y[:, 1])
    np.testing.assert_allclose(idata.log_likelihood["y"][0, 0], exact, rtol=1e-5)


def test_stored_labels_do_not_wrap_in_a_deterministic(rng):
    with halves_model(rng.normal(HALVES, 0.2)) as model:
        idata = pp.sample(**QUICK)
        pm.Deterministic("scaled", (model["z"] * 100 * 100).max())
        assert (
            pm.compute_deterministics(idata.posterior, progressbar=False)["scaled"] == 10**4
        ).all()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_find_map_points_to_fit_em():
    with halves_model(1.0 * HALVES), pytest.raises(NotImplementedError, match="fit_em"):
        pm.find_MAP(progressbar=False)


def test_variables_with_named_dimensions_give_the_exact_posterior(rng):
    y = rng.normal(5 * HALVES, 0.3)
    with pm.Model(coords={"row": range(20), "column": range(20), "k": range(2)}):
        z = pmd.as_xtensor(pp.Potts("z", 1.0, 2, dims=("row", "column")), dims=("row", "column"))
        mu = pmd.Normal("mu", 0, 100, dims="k")
        pmd.Normal("y", mu.isel(k=z), 0.3, observed=pmd.as_xtensor(y, dims=("row", "column")))
        draws = pp.sample(**QUICK | {"draws": 500, "chains": 1}).posterior["mu"][0]
    assert_mean(np.sort(draws), [y[:, :10].mean(), y[:, 10:].mean()])


def test_the_ready_made_model_holds_only_a_beta_that_predicts_poorly(rng, caplog):
    truth = np.pad(noisy_image((50, 60))[0] + 1, 25)
    y = rng.normal(np.array([0, 6, 7, 8])[truth], 0.5)
    with caplog.at_level("INFO", "pymc.potts"):
        idata = pp.sample(model=pp.hidden_potts_model(y, 4), **QUICK)
    assert "beta is held" in caplog.text and idata.posterior["beta"].std() < 1e-12
    assert pp.error_rate(pp.segmentation(idata), np.where(truth, truth, -1)) < 0.18
    assert not pp.summary(idata, kind="stats").index.str.contains("standard").any()
    for model in (
        pp.hidden_potts_model(y, 4, interaction="potts"),
        pp.hidden_potts_model(noisy_image((80, 80))[1], 3),
    ):
        assert model["beta"] in model.free_RVs


@pytest.mark.parametrize("beta", [0.4, 0.8, 1.1])
def test_the_rough_strength_is_near_the_truth(beta, rng):
    graph = pp.Graph.lattice((100, 100))
    chain = Chain(graph, pp.simulate(graph, 2, beta, random_seed=0), rng)
    assert rough_strength(chain, Interaction(1.0), flat_table(2), rng) == pytest.approx(
        beta, rel=0.08
    )


def test_beta_stays_near_its_posterior_while_uneven_classes_settle():
    truth = pp.simulate(
        pp.Graph.lattice((100, 100)), 3, 0.9, field=np.log([0.35, 0.32, 0.33]), random_seed=3
    )
    model = plain_model(np.random.default_rng(3).normal(truth + 1, 0.5))
    idata = pp.sample(model=model, **QUICK | {"chains": 3})
    assert max(pp.error_rate(z, truth) for z in idata.posterior["z"].values[:, -1]) < 0.2
