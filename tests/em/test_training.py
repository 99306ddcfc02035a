import dask.array as da
import numpy as np
import oracle
import pytest
import xarray as xr
from scenes import BLOBS, ONE_CHAIN, SHORT, fit
from scipy import ndimage, stats
from scipy.special import softmax

import pymc_potts as pp

TRUTH = np.array([2, 0, 1])[BLOBS]
RNG = np.random.default_rng(0)
NOISY = RNG.normal(2.0 * BLOBS)
POINTS = np.where(RNG.random(TRUTH.shape) < 0.03, TRUTH, -1)
# Patches of another material vary the data far more than the classes do, and EM would follow them.
PATCHES = 6.0 * (ndimage.gaussian_filter(RNG.normal(size=TRUTH.shape), 3) > 0)
MISLEADING = RNG.normal(np.dstack([BLOBS, PATCHES, -PATCHES]))


@pytest.mark.parametrize(
    "known",
    [
        POINTS,
        np.where(np.arange(60)[:, None] == 30, TRUTH, np.nan),
        np.where(TRUTH == 2, POINTS, -1),
        np.where(TRUTH > 0, POINTS, -1),
    ],
    ids=["points", "scribble", "one class", "two classes"],
)
def test_known_labels_are_held_and_number_the_classes(known):
    result = fit(NOISY, labels=known)
    np.testing.assert_array_equal(result.labels[known >= 0], known[known >= 0])
    assert np.mean(result.labels == TRUTH) > 0.93


def test_one_point_of_each_class_is_enough():
    known = np.full(TRUTH.shape, -1)
    for k in range(3):
        known.flat[ndimage.distance_transform_edt(k == TRUTH).argmax()] = k
    assert np.mean(fit(NOISY, labels=known).labels == TRUTH) > 0.93


def test_held_out_labels_stop_a_drift_away_from_the_training_classes(interpreted):
    options = {"channel_axis": -1, "covariance": "tied", "labels": POINTS}
    drifted, result = fit(MISLEADING, method="gibbsian", **options), fit(MISLEADING, **options)
    assert (result.smoothing, result.unlabelled_weight) == ("chosen by known labels", 0)
    accuracy = np.mean(result.labels == TRUTH)
    assert accuracy > 0.8 > np.mean(drifted.labels == TRUTH)
    means = [MISLEADING[k == POINTS].mean(axis=0) for k in range(3)]
    np.testing.assert_allclose(result.params["mu"], means, atol=1e-3)

    restored = pp.EMFit.from_datatree(result.to_datatree())
    assert restored.data_weight == result.data_weight
    assert np.mean(restored.predict(MISLEADING, labels=POINTS) == TRUTH) > accuracy - 0.03
    idata = pp.sample(model=pp.hidden_potts_model(MISLEADING, 3, **options), **SHORT)
    assert np.mean(pp.segmentation(idata) == TRUTH) > accuracy - 0.03
    assert {"beta", "mu"} <= set(pp.summary(idata).attrs["held"])


def tiny_problem(rng):
    graph, known = pp.Graph.lattice((2, 4)), np.array([[1, -1, -1, -1], [-1, -1, 0, 1]])
    y = rng.normal(0.5, 1, known.shape)
    z, logs = oracle.log_weights(graph, 2, 0.7, stats.norm.logpdf(y[..., None], [0, 1]))
    logs[((z != known.ravel()) & (known.ravel() >= 0)).any(axis=1)] = -np.inf
    options = {"labels": known, "beta": 0.7, "fixed": {"mu": [0, 1], "sigma": 1}}
    return y, options, softmax(logs) @ oracle.features(graph, z, 2)


def test_a_fit_and_a_posterior_with_known_labels_match_enumeration(rng):
    y, options, expected = tiny_problem(rng)
    exact = fit(y, 2, method="exact", **options).probabilities
    np.testing.assert_allclose(exact.ravel(), expected[: exact.size], atol=1e-6)
    idata = pp.sample(4000, tune=50, model=pp.hidden_potts_model(y, 2, **options), **ONE_CHAIN)
    draws = idata.posterior["z"].values.reshape(-1, y.size)
    oracle.assert_mean(oracle.features(pp.Graph.lattice(y.shape), draws, 2), expected)


def test_labels_work_in_unions_containers_and_chunks(monkeypatch):
    union = pp.Graph.union([pp.Graph.lattice(TRUTH.shape)] * 2)
    first = xr.DataArray(NOISY, {"a": np.arange(60)}, ("a", "b"))
    labels = first.copy(data=np.where(POINTS < 0, 255, POINTS).astype("u1"))[::-1]
    labels = [labels.assign_attrs(_FillValue=255), np.full(TRUTH.shape, np.nan)]
    assert np.mean(fit([first, NOISY.T], graph=union, labels=labels).labels[1] == TRUTH.T) > 0.93

    # No random patch need meet the one corner that has labels.
    monkeypatch.setattr("pymc_potts.data.tiles.TILE_SITES", 120**2)
    monkeypatch.setattr("pymc_potts.em.patches._PATCHES", 1)
    known = np.pad(POINTS, (0, 180), constant_values=-1)
    result = fit(
        da.from_array(np.tile(NOISY, (4, 4))), labels=da.from_array(known)
    ).labels.compute()
    np.testing.assert_array_equal(result[known >= 0], known[known >= 0])
    assert np.mean(result == np.tile(TRUTH, (4, 4))) > 0.92


def test_bad_labels_are_refused_by_name():
    with pytest.raises(ValueError, match=r"labels must be whole numbers from 0 to 2.*got 3"):
        fit(NOISY, labels=TRUTH + 1)
    with pytest.raises(ValueError, match="field forbids the known label"):
        fit(NOISY, labels=POINTS, field=[0, 0, -np.inf])
