import anndata
import libpysal
import networkx as nx
import nibabel
import numpy as np
import oracle
import pytest
import rioxarray
import xarray as xr

import pymc_potts as pp

TRUTH, IMAGE = oracle.stripes((24, 30))
AFFINE = np.array([[0, -2, 0, 30], [2, 0, 0, -10], [0, 0, 3, 5], [0, 0, 0, 1.0]])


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
