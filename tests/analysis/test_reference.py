import dask.array as da
import numpy as np
import pytest
import rioxarray  # noqa: F401
import xarray as xr
from scenes import BLOBS, SHORT, fit
from scipy import ndimage

import pymc_potts as pp

# The map is confident and wrong, since class 1 is truly thicker than the data show.
NOISY = np.random.default_rng(0).normal(BLOBS, 0.3)
TRUTH = np.where(ndimage.binary_dilation(BLOBS == 1, iterations=1), 1, BLOBS)
SIZES = np.bincount(TRUTH.ravel())


@pytest.fixture(scope="module")
def result():
    return fit(NOISY)


def sample_of(labels, rng, is_stratified, n_sites=300):
    strata = [labels == k for k in range(3)] if is_stratified else [labels >= 0]
    reference = np.full(TRUTH.shape, -1)
    for stratum in strata:
        sites = rng.choice(np.flatnonzero(stratum), n_sites // len(strata), replace=False)
        reference.flat[sites] = TRUTH.flat[sites]
    return reference


@pytest.mark.parametrize("is_stratified", [False, True])
def test_intervals_cover_the_truth_that_the_models_own_miss(result, is_stratified, rng):
    own = pp.class_sizes(result)
    assert "assumes the model" in str(own)
    assert not ((own["lower"] <= SIZES) & (own["upper"] >= SIZES)).any()
    references = (sample_of(result.labels, rng, is_stratified) for _ in range(300))
    tables = [pp.class_sizes(result, reference=reference) for reference in references]
    means, sds, lower, upper = np.array(tables).transpose(2, 0, 1)
    assert ((lower <= SIZES) & (upper >= SIZES)).mean(axis=0).min() > 0.92
    assert (np.abs(means.mean(axis=0) - SIZES) < 4 * means.std(axis=0) / np.sqrt(300)).all()
    np.testing.assert_allclose(sds.mean(axis=0), means.std(axis=0), rtol=0.2)


def test_a_census_is_exact_and_a_missed_class_keeps_an_interval(result):
    census = pp.class_sizes(result, reference=TRUTH)
    np.testing.assert_allclose(census[["lower", "upper"]].T, [SIZES, SIZES])
    reference = np.where((TRUTH < 2) & (np.arange(60) % 9 == 0), TRUTH, np.nan)
    assert (pp.class_sizes(result, reference=reference).eval("upper - lower") > 0).all()


@pytest.mark.parametrize("is_stratified", [False, True])
def test_recalibrated_probabilities_are_right_as_often_as_they_say(result, is_stratified, rng):
    def miscalibration(probabilities):
        excess = probabilities.max(axis=-1) - (probabilities.argmax(axis=-1) == TRUTH)
        bins = (10 * probabilities.max(axis=-1)).astype(int)
        return np.abs(np.bincount(bins.ravel(), excess.ravel())).sum() / TRUTH.size

    references = (sample_of(result.labels, rng, is_stratified) for _ in range(10))
    gaps = [miscalibration(pp.class_probabilities(result, reference=r)) for r in references]
    assert np.mean(gaps) < 0.05 < 0.1 < miscalibration(result.probabilities)


def test_rasters_give_areas_from_fits_chunks_files_and_posteriors(monkeypatch, interpreted, rng):
    coords = {"y": -30.0 * np.arange(60), "x": 30.0 * np.arange(60)}
    raster = xr.DataArray(np.where(np.arange(60) < 5, np.nan, NOISY), coords).rio.write_crs(32633)
    reference = raster.copy(data=sample_of(BLOBS, rng, is_stratified=False)).T[::-1]
    whole = fit(raster)
    idata = pp.sample(model=pp.hidden_potts_model(raster, 3, beta=1.5), **SHORT)
    monkeypatch.setattr("pymc_potts.data.tiles.TILE_SITES", 30 * 60)
    chunked = fit(raster.copy(data=da.from_array(raster.values)), search=False)
    expected = pp.class_sizes(whole, reference=reference)
    assert expected["area"].sum() == pytest.approx(55 * 60 * 900)
    for other in chunked, pp.EMFit.from_datatree(whole.to_datatree()), idata:
        np.testing.assert_allclose(pp.class_sizes(other, reference=reference), expected, rtol=0.1)
        assert pp.class_probabilities(other, reference=reference).shape == (60, 60, 3)
    assert "area" not in pp.class_sizes(fit(raster.rio.write_crs(4326)))


def test_a_masked_posterior_needs_its_graph_and_bad_references_are_refused(interpreted):
    graph = pp.Graph.lattice(TRUTH.shape, mask=np.tri(60, dtype=bool))
    idata = pp.sample(model=pp.hidden_potts_model(NOISY, 3, graph=graph, beta=1.5), **SHORT)
    sizes = pp.class_sizes(idata, reference=TRUTH, graph=graph)
    np.testing.assert_allclose(sizes["mean"], np.bincount(TRUTH[graph.mask]))
    for reference, cause in (TRUTH, "graph="), (TRUTH[graph.mask] + 1, "from 0 to 2"):
        with pytest.raises(ValueError, match=cause):
            pp.class_sizes(idata, reference=reference)
