"""Dask rasters, and the containers of imaging, mapping and spatial biology."""

import anndata
import dask
import dask.array as da
import libpysal
import networkx as nx
import nibabel
import numpy as np
import oracle
import pytest
import rioxarray
import xarray as xr
from scipy import ndimage

import pymc_potts as pp
from pymc_potts.data import tiles
from pymc_potts.em import patches

TRUTH, IMAGE = oracle.stripes((24, 30))
AFFINE = np.array([[0, -2, 0, 30], [2, 0, 0, -10], [0, 0, 3, 5], [0, 0, 0, 1.0]])


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "TILE_SITES", 100**2)
    monkeypatch.setattr(patches, "_SIDE", {2: 30})
    monkeypatch.setattr(patches, "_PATCHES", 12)


@pytest.fixture(scope="module")
def scene():
    rng = np.random.default_rng(0)
    truth = np.digitize(ndimage.gaussian_filter(rng.normal(size=(400, 300)), 4), [-0.03, 0.03])
    return truth, rng.normal(np.stack([truth, -truth]), 0.8)


def test_a_small_dask_array_gives_what_its_copy_does():
    lazy, whole = (pp.fit_em(y, 3, random_seed=0) for y in (da.from_array(IMAGE, 7), IMAGE))
    assert isinstance(lazy.labels, da.Array)
    np.testing.assert_array_equal(lazy.probabilities, whole.probabilities)
    np.testing.assert_array_equal(
        whole.predict(da.from_array(IMAGE, 9)).compute(), whole.predict(IMAGE)
    )


def test_tiles_leave_no_seams_and_ignore_chunks_and_workers(small_tiles, scene):
    truth, y = scene
    whole = pp.fit_em(y, 3, channel_axis=0, random_seed=0)
    fit = pp.fit_em(da.from_array(y, (1, 64, 300)), 3, channel_axis=0, random_seed=0)
    labels = fit.labels.compute()
    assert fit.labels.chunks == ((64,) * 6 + (16,), (300,))
    assert pp.error_rate(labels, truth) < pp.error_rate(whole.labels, truth) + 0.003
    with dask.config.set(scheduler="synchronous"):
        other = pp.fit_em(da.from_array(y, (2, 90, 70)), 3, channel_axis=0, random_seed=0)
        np.testing.assert_array_equal(other.probabilities.argmax(axis=-1), labels)
    seams = np.isin(np.arange(400), [99, 100, 199, 200, 299, 300])
    change = np.abs(whole.predict_proba(da.from_array(y)).compute() - whole.probabilities).sum(
        axis=-1
    )
    assert change[seams].mean() < 1.2 * change[~seams].mean()
    with pytest.raises(NotImplementedError, match="BIC"):
        _ = fit.bic
    np.testing.assert_array_equal(
        pp.EMFit.from_datatree(fit.to_datatree()).predict(da.from_array(y)), labels
    )


def test_patches_miss_no_rare_class_and_no_fill_value(small_tiles, scene, rng):
    truth = scene[0].copy()
    truth[301:305, 17:22] = 3
    size = rng.uniform(5, 10, truth.shape)
    y = rng.poisson(np.array([2, 5, 10, 30])[truth] * size).astype("i2")
    y[:130, :130] = -9999
    with pytest.warns(UserWarning, match="-9999"):
        fit = pp.fit_em(
            da.from_array(y), 4, emission="poisson", exposure=da.from_array(size), random_seed=1
        )
    labels = fit.labels.compute()
    assert pp.dice(labels[130:], truth[130:]).min() > 0.95


def test_what_needs_every_site_is_refused_by_name():
    huge = da.zeros((30_000, 30_000))
    with pytest.raises(NotImplementedError, match="a bias field"):
        pp.fit_em(huge, 2, bias="additive")


def test_nifti_goes_in_and_out_with_its_geometry(tmp_path):
    volume = np.stack([IMAGE, IMAGE[::-1]], axis=-1)
    scan, mask = (
        nibabel.Nifti1Image(each, AFFINE) for each in (volume, (volume < 2.5).astype("u1"))
    )
    scan.set_data_dtype("i2")  # so that the file has a slope
    scan.to_filename(tmp_path / "scan.nii.gz")
    scan, graph = nibabel.load(tmp_path / "scan.nii.gz"), pp.Graph.lattice(scan.shape, mask=mask)
    atlas = nibabel.Nifti1Image(np.eye(3)[np.stack([TRUTH] * 2, axis=-1)], AFFINE)
    fit = pp.fit_em(scan, 3, graph=graph, field=atlas, random_seed=0)
    plain = pp.fit_em(scan.get_fdata(), 3, graph=graph, field=atlas.get_fdata(), random_seed=0)
    pp.to_nifti(fit, scan).to_filename(tmp_path / "labels.nii.gz")
    back = nibabel.load(tmp_path / "labels.nii.gz")
    np.testing.assert_array_equal(back.get_fdata(), plain.labels)
    np.testing.assert_allclose(back.affine, AFFINE)
    assert pp.to_nifti(fit.probabilities, scan).shape == (24, 30, 2, 3)
    assert pp.fit_em(scan, 3).labels.shape == scan.shape
    elsewhere = AFFINE + np.eye(4, k=3)
    for y, options in [
        (nibabel.Nifti1Image(volume, elsewhere), {"graph": graph}),
        (scan, {"field": nibabel.Nifti1Image(atlas.dataobj, elsewhere)}),
    ]:
        with pytest.raises(ValueError, match="affine"):
            pp.fit_em(y, 3, **options)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("n_bands", "options"), [(1, {}), (2, {"masked": True}), (2, {"chunks": 50})]
)
def test_a_geotiff_keeps_its_place_and_its_gaps(tmp_path, small_tiles, scene, n_bands, options):
    truth, values = scene[0][:130, :110], (100 + 20 * scene[1][:n_bands, :130, :110]).astype("u1")
    values[:, :5] = 255
    coords = {
        "band": range(1, n_bands + 1),
        "y": 4e6 - 30 * np.arange(130),
        "x": 5e5 + 30 * np.arange(110),
    }
    xr.DataArray(values, coords).rio.write_crs(32617).rio.write_nodata(255).rio.to_raster(
        tmp_path / "in.tif"
    )
    with rioxarray.open_rasterio(tmp_path / "in.tif", **options) as raster:
        fit = pp.fit_em(raster, 3, random_seed=0)
        fit.labels.rio.to_raster(tmp_path / "out.tif")
        assert ("sigma" in fit.params) == (
            n_bands == 1
        ) and fit.probabilities.rio.crs == raster.rio.crs
        with rioxarray.open_rasterio(tmp_path / "out.tif") as back:
            assert (back.rio.crs, back.rio.transform(), back.rio.nodata) == (
                raster.rio.crs,
                raster.rio.transform(),
                255,
            )
            assert (back[0, :5] == 255).all() and pp.error_rate(back[0], truth) < 0.12
        assert pp.error_rate(fit.predict(raster[:, :60]), truth[:60]) < 0.12


def test_other_packages_graphs_work_and_anndata_says_what_to_write():
    weights = libpysal.weights.lat2W(*IMAGE.shape)
    for graph in weights, nx.from_scipy_sparse_array(weights.sparse):
        assert (
            pp.error_rate(
                pp.fit_em(IMAGE.ravel(), 3, graph=graph, random_seed=0).labels, TRUTH.ravel()
            )
            < 0.02
        )
    with pytest.raises(TypeError, match="obsm"):
        pp.fit_em(anndata.AnnData(IMAGE), 3)


def test_tiles_guess_a_fill_value_as_the_whole_would(small_tiles, scene):
    y = scene[1][0, :200, :200].copy()
    fit = pp.fit_em(y[:100], 3, random_seed=0)
    y[100:, 100:] = -9999
    for each in fit, pp.EMFit.from_datatree(fit.to_datatree()):
        with pytest.warns(UserWarning, match="-9999"):
            guessed = each.predict(da.from_array(y)).compute()
        np.testing.assert_array_equal(guessed, fit.predict(da.from_array(y), nodata=-9999))


def test_an_island_gets_every_patch(small_tiles, scene):
    y = np.full((600, 600), np.nan)
    y[:100, :100] = scene[1][0, :100, :100]
    fit = pp.fit_em(da.from_array(y), 3, search=False, random_seed=0)
    assert len(fit.graph.parts) >= patches._PATCHES


def test_a_small_lattice_will_do_for_a_small_dask_array():
    volume = da.from_array(np.stack([IMAGE] * 4))
    assert pp.fit_em(volume, 3, graph=pp.Graph.lattice((3, 3, 3))).labels.shape == volume.shape


def test_a_rasters_gaps_stay_gaps_in_volumes_unions_and_files():
    coords = {"y": np.arange(24.0), "x": np.arange(30.0)}
    raster = xr.DataArray(np.where(np.arange(30) < 5, -9999, IMAGE), coords)
    raster = raster.rio.write_crs(32617).rio.write_nodata(-9999)
    fit = pp.fit_em(raster, 3, random_seed=0)
    restored = pp.EMFit.from_datatree(fit.to_datatree())
    xr.testing.assert_identical(restored.labels, fit.labels)
    np.testing.assert_allclose([fit.volumes.sum(), restored.volumes.sum()], 24 * 25)
    pair = pp.fit_em([raster, IMAGE], 3, graph=pp.Graph.union([fit.graph] * 2)).labels
    assert (pair[0][:, :5] == -9999).all() and pair[0][:, 5:].min() == pair[1].min() == 0
