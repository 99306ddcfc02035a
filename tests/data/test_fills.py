import nibabel
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from oracle import stripes
from scenes import declared, fit

import pymc_potts as pp

Z, Y = stripes((40, 42), sigma=0.2)
INSIDE = np.hypot(*np.indices(Z.shape) - 20) < 18


def test_a_mask_and_a_graph_are_refused_together():
    with pytest.raises(ValueError, match="either graph or mask"):
        fit(Y, mask=INSIDE, graph=pp.Graph.lattice(Y.shape))


@pytest.mark.parametrize("name", ["covariates", "exposure", "field"])
def test_a_fill_in_another_input_is_missing_and_is_never_data(name, rng):
    y = rng.poisson(5 * 3.0**Z)
    clean = rng.uniform(0.9, 1, (*Z.shape, 3) if name == "field" else Z.shape)
    filled = declared(clean, 9999.0, ("y", "x", "class")[: clean.ndim])
    with pytest.raises(ValueError, match=name):
        fit(y, emission="poisson", **{name: filled})
    first, second = (
        fit(np.where(INSIDE, y, np.nan), emission="poisson", **{name: each})
        for each in (filled, clean)
    )
    np.testing.assert_allclose(first.params["rate"], second.params["rate"], rtol=0.02)


def test_nodata_is_found_in_a_scaled_nifti():
    y = np.where(INSIDE, 300 + 300 * Y, 0)[..., None].repeat(3, axis=2)
    y[20, 20, 0] = -40
    stored = nibabel.Nifti1Image(y, np.eye(4), dtype="int16").to_bytes()
    scan = nibabel.Nifti1Image.from_bytes(stored)
    assert not (scan.get_fdata() == 0).any()
    assert fit(scan, nodata=0).volumes.sum() == pytest.approx(3 * INSIDE.sum())


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("source", ["file", "masked file", "chunked file", "array"])
def test_transparent_pixels_take_no_class(source, tmp_path):
    bands = np.stack([60 + 60 * Y, 200 - 50 * Y[::-1], 100 + 10 * Y, 255 + 0 * Y]).astype("u1")
    bands[3 if source.endswith("file") else slice(None), ~INSIDE] = 0
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
    profile = {"dtype": "uint8", "photometric": "RGB", "alpha": "YES"} | place
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 42, 40, 4, **profile) as file:
        file.write(bands)
    options = {"masked": source == "masked file", "chunks": source == "chunked file" or None}
    with rioxarray.open_rasterio(tmp_path / "a.tif", **options) as scene:
        if source == "array":
            with pytest.warns(UserWarning, match="alpha channel"):
                result = fit(bands, channel_axis=0)
        else:
            result = fit(scene)
        np.testing.assert_allclose(result.volumes, np.bincount(Z[INSIDE]), atol=3)


def test_a_scan_with_one_time_point_needs_no_graph_and_saves_compactly(rng, tmp_path):
    z = np.pad(stripes((30, 30, 30))[0], 45, constant_values=-1)[..., None]
    scan, mask = (
        nibabel.Nifti1Image(each.astype("f4"), np.eye(4)) for each in (rng.normal(z, 0.3), z >= 0)
    )
    result = fit(scan, mask=mask)
    assert np.mean(pp.to_nifti(result, scan).get_fdata() == z[..., 0]) > 0.9999
    assert pp.Graph.lattice(scan.shape, mask=mask).fingerprint == result.graph.fingerprint
    result.to_datatree().to_netcdf(tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < 10**6  # of 55 MB in memory
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        restored = pp.EMFit.from_datatree(tree)
    assert restored.graph.fingerprint == result.graph.fingerprint
    np.testing.assert_array_equal(restored.labels, result.labels, strict=True)
    np.testing.assert_allclose(restored.probabilities, result.probabilities, atol=1e-7)
