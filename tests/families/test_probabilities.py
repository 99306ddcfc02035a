import dask.array as da
import numpy as np
import oracle
import pytest
import xarray as xr
from scenes import BLOBS, SHORT, fit
from scipy.special import softmax

import pymc_potts as pp

# The classes are in no order of their data, which must not be sorted.
TRUTH = np.array([2, 0, 1])[BLOBS]
VOTES = softmax(np.random.default_rng(0).normal(1.5 * np.eye(3)[TRUTH]), axis=-1)


def smoothed(votes, **options):
    return fit(votes, emission="probabilities", **options)


def test_the_exact_marginals_are_those_of_enumeration(rng):
    graph, votes = pp.Graph.lattice((2, 4)), rng.dirichlet([2, 2, 2], (2, 4))
    z, logs = oracle.log_weights(graph, 3, 0.8, np.log(votes))
    expected = np.tensordot(softmax(logs), np.eye(3)[z], 1).reshape(votes.shape)
    result = smoothed(votes, beta=0.8, method="exact")
    np.testing.assert_allclose(result.probabilities, expected, atol=1e-6)
    np.testing.assert_allclose(smoothed(votes, beta=0).probabilities, votes, atol=1e-6)


@pytest.mark.parametrize("votes", [VOTES, np.eye(3)[VOTES.argmax(axis=-1)]], ids=["soft", "hard"])
@pytest.mark.parametrize("beta", [None, 4])
def test_smoothing_mends_a_map_and_keeps_its_class_numbers(votes, beta):
    assert np.mean(votes.argmax(axis=-1) == TRUTH) < 0.8
    assert np.mean(smoothed(votes, beta=beta).labels == TRUTH) > 0.87


def test_strong_smoothing_does_not_freeze_near_its_start(rng):
    votes = softmax(rng.normal([0.03, 0, 0], 0.1, (40, 40, 3)), axis=-1)
    assert np.mean(smoothed(votes, beta=5).labels == 0) > 0.9  # as nearly all the posterior has it


@pytest.mark.parametrize(
    ("votes", "cause"),
    [
        (np.log(VOTES), "logits"),
        (100 * VOTES, "sums to 100"),
        (VOTES[..., :2], "a channel for each"),
    ],
)
def test_what_is_no_probability_is_refused(votes, cause):
    with pytest.raises(ValueError, match=cause):
        smoothed(votes)


def test_files_gaps_and_chunks_give_the_same_map(monkeypatch, tmp_path):
    votes = VOTES.astype(np.float16)
    votes[:3] = np.nan
    whole = smoothed(votes)
    whole.to_datatree().to_netcdf(tmp_path / "fit.nc")
    restored = pp.EMFit.from_datatree(xr.load_datatree(tmp_path / "fit.nc"))
    monkeypatch.setattr("pymc_potts.data.tiles.TILE_SITES", 30 * 60)
    for labels in restored.predict(votes), smoothed(da.from_array(votes), search=False).labels:
        assert np.mean(np.asarray(labels) == whole.labels) > 0.96


def test_the_posterior_is_close_to_the_fit(interpreted):
    known = np.where(np.random.default_rng(0).random(TRUTH.shape) < 0.03, TRUTH, -1)
    for labels in None, known:
        model = pp.hidden_potts_model(VOTES, 3, emission="probabilities", labels=labels, beta=1.2)
        posterior = pp.segmentation(pp.sample(model=model, **SHORT)).values
        expected = np.mean(smoothed(VOTES, labels=labels, beta=1.2).labels == TRUTH)
        assert np.mean(posterior == TRUTH) == pytest.approx(expected, abs=0.02)
