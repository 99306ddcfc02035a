"""The default ``fit_em`` on images that break the Potts model, judged by the worst of two seeds."""

import pickle

import numpy as np
import oracle
import pytest
from scenes import (
    Exponential,
)

import pymc_potts as pp
from benchmarks import ordinary


def _excess_error(image, **options):
    """Give the worst of three seeds' points of error, above the best β with the true parameters."""
    worst = max(ordinary.error(image, random_seed=seed, **options) for seed in range(3))
    return worst - ordinary.best_fixed_beta(image)


@pytest.mark.parametrize(
    "name", ["checks", "texture_in_a_frame", "coarse_levels", "thick_slices_3d", "niches_of_cells"]
)
def test_the_search_and_the_choice_of_smoothing_mend_what_plain_em_gets_wrong(name):
    image = getattr(ordinary, name)(np.random.default_rng(0))
    assert _excess_error(image) < 2.5 < _excess_error(image, method="gibbsian", search=False)


@pytest.mark.parametrize(
    "name", ["calm_and_rough", "fields", "lesions", "salt", "dark_frame", "cloud_gaps", "photons"]
)
def test_the_default_loses_almost_nothing_where_plain_em_will_do(name):
    assert _excess_error(getattr(ordinary, name)(np.random.default_rng(0))) < 0.3


@pytest.mark.parametrize("far", [5, 2000])
def test_a_tiny_region_of_a_large_image_is_a_class_however_far(far, rng):
    image = ordinary.lesions(rng)
    fit = pp.fit_em(np.where(image.truth == 1, image.y - 5 + far, image.y), 3, random_seed=0)
    assert pp.dice(fit.labels, image.truth).min() > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_a_potts_image_keeps_its_one_beta(seed):
    fit = pp.fit_em(oracle.noisy_image((100, 100), seed=seed)[1], 3, random_seed=seed)
    assert (fit.smoothing, fit.notes, fit.alternatives) == ("estimated", (), ())
    assert fit.beta == pytest.approx(0.9, abs=0.07)
    np.testing.assert_array_equal(fit.costs, 1 - np.eye(3))


def test_a_texture_on_a_background_gets_pair_costs_where_one_beta_runs_away(rng):
    z = np.pad(oracle.noisy_image((50, 50))[0] + 1, 35)
    y = rng.normal(np.array([-7, 0, 1, 2])[z], 0.5)
    fit = pp.fit_em(y, 4, random_seed=0)
    assert fit.smoothing == "chosen by held-out sites"
    assert fit.costs[0, 1:].min() > 2 * fit.costs[1:, 1:].max()
    for labels in fit.labels, pickle.loads(pickle.dumps(fit)).predict(y):
        assert np.mean(labels[z > 0] != z[z > 0]) < 0.17
    with pytest.warns(pp.ConvergenceWarning, match="run away"):
        pp.fit_em(y, 4, method="gibbsian", random_seed=0)


@pytest.mark.parametrize("kind", ["normal", "uniform", "exponential"])
@pytest.mark.parametrize("k", [2, 3])
def test_pure_noise_does_not_support_classes(kind, k, rng):
    with pytest.warns(UserWarning, match=f"do not support {k} classes"):
        pp.fit_em(getattr(rng, kind)(size=(60, 60)), k, random_seed=0)


def test_scattered_sites_keep_a_class_that_nothing_else_needs(rng):
    z = rng.random((80, 80)) < 0.02
    np.testing.assert_array_equal(pp.fit_em(rng.normal(15 * z), 2, random_seed=0).labels, z)


def test_a_segmentation_that_scores_as_well_is_offered():
    z, y = oracle.stripes((60, 60), sigma=0.15)
    fit = pp.fit_em(y - y[::-1, ::-1], 2, random_seed=0)  # symmetric, so two merges tie
    assert "fit.alternatives" in repr(fit)
    (other,) = pickle.loads(pickle.dumps(fit)).alternatives
    assert pp.error_rate(other.labels, fit.labels) == pytest.approx(1 / 3, abs=0.01)
    assert {pp.error_rate(each.labels, z > 0) < 0.01 for each in (fit, other)} == {True, False}


def test_labels_scribbles_and_fits_are_kept_as_starts():
    z, y = oracle.stripes()
    scribbles = np.where(np.arange(30)[:, None] == 7, 2 - z, np.nan)
    first = pp.fit_em(y, 3, start=2 - z, random_seed=0)
    for start, data, expected in (
        (scribbles, y, 2 - z),
        (first, y, 2 - z),
        (first, y.T, 2 - z.T),
    ):
        assert (pp.fit_em(data, 3, start=start, random_seed=0).labels == expected).mean() > 0.97
    with pytest.raises(ValueError, match="no site with data in class 2"):
        pp.fit_em(y, 3, start=z.clip(max=1))


def test_the_search_serves_a_users_own_emission(rng):
    z = np.pad(1 + np.tri(24, dtype=int), 28)
    fit = pp.fit_em(
        rng.exponential(np.array([1, 20, 400])[z]), 3, emission=Exponential(), random_seed=0
    )
    assert pp.dice(fit.labels, z).min() > 0.9


def test_a_dominant_class_is_not_split_at_the_cost_of_two_small_ones():
    graph = pp.Graph.lattice((100, 100))
    truth = pp.simulate(graph, 3, 0.9, field=np.log([0.32, 0.33, 0.35]), random_seed=0)
    y = np.random.default_rng(1).normal(truth, 0.5)
    errors = [pp.error_rate(pp.fit_em(y, 3, random_seed=seed).labels, truth) for seed in range(5)]
    assert max(errors) < 0.12
