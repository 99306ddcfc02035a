"""Every way of saying that a site has no data, and new or joined images on other scales."""

import dask.array as da
import nibabel
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from oracle import stripes

import pymc_potts as pp

Z, Y = stripes((40, 42), sigma=0.2)
INSIDE = np.hypot(*np.indices(Z.shape) - 20) < 18
QUIET = {"chains": 1, "random_seed": 0, "quiet": True, "progressbar": False}


def fit(y, n_classes=3, **options):
    return pp.fit_em(y, n_classes, random_seed=0, **options)


def declared(values, fill=-7.0, dims=("y", "x")):
    filled = np.where(INSIDE.T, values.T, fill).T
    return xr.DataArray(filled, dims=dims, attrs={"_FillValue": fill})


WAYS = {
    "NaN": lambda: (np.where(INSIDE, Y, np.nan), {}),
    "nodata": lambda: (np.where(INSIDE, Y, 9), {"nodata": 9}),
    "masked array": lambda: (np.ma.array(Y, mask=~INSIDE), {}),
    "attribute": lambda: (declared(Y), {}),
    "raster": lambda: (declared(Y).rio.write_crs(4326), {}),
    "mask": lambda: (Y, {"mask": INSIDE}),
    "mask with a fill": lambda: (Y, {"mask": declared(np.ones(Y.shape), 255)}),
    "masks of a list": lambda: ([Y[:20], Y[20:]], {"mask": [INSIDE[:20], INSIDE[20:]]}),
    "dask": lambda: (da.from_array(np.where(INSIDE, Y, np.nan)), {}),
}


@pytest.mark.parametrize("way", WAYS)
def test_volumes_count_only_sites_with_data(way):
    y, options = WAYS[way]()
    result = fit(y, **options)
    for each in result, pp.EMFit.from_datatree(result.to_datatree()):
        np.testing.assert_allclose(each.volumes, np.bincount(Z[INSIDE]), atol=3)


def test_so_do_the_volumes_of_a_raster_in_chunks():
    z, y = stripes((1050, 1050), sigma=0.2)
    y[:300] = 9
    result = fit(da.from_array(y, 500), nodata=9)
    np.testing.assert_allclose(result.volumes.compute(), np.bincount(z[300:].ravel()), rtol=1e-3)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("way", ["nodata", "mask"])
def test_so_do_a_posteriors_class_sizes(way):
    y, options = WAYS[way]()
    model = pp.hidden_potts_model(y, 3, beta=1.0, **options)
    idata = pp.sample(10, tune=20, model=model, **QUIET)
    for each in idata, pp.sample_labels(idata, model=model, random_seed=0):
        np.testing.assert_allclose(pp.class_sizes(each)["mean"], np.bincount(Z[INSIDE]), atol=4)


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


@pytest.mark.parametrize("container", ["nifti", "xarray"])
def test_predict_refuses_data_that_lie_elsewhere_than_the_fits_atlas(container):
    field = np.log(np.eye(3)[Z] + 0.01)
    if container == "nifti":
        y, field = (
            nibabel.Nifti1Image(each[:, :, None], np.diag([1.0, -1, 1, 1])) for each in (Y, field)
        )
        flipped = nibabel.as_closest_canonical(y)
    else:
        y = xr.DataArray(Y, {"y": range(40), "x": range(42)})
        flipped = y[:, ::-1]
    result = fit(y, field=field)
    for each in result, pp.EMFit.from_datatree(result.to_datatree()):
        assert np.mean(np.squeeze(each.predict(y)) == Z) > 0.99
        with pytest.raises(ValueError, match="the fit's field"):
            each.predict(flipped)


@pytest.mark.parametrize("gain", [0.5, 1.4, 2, 1000])
def test_predict_warns_of_another_scale_but_not_of_a_lacking_class(gain):
    result = fit(Y + 1)
    result.predict(Y[:, :10] + 1)
    with pytest.warns(UserWarning, match="does not describe these data"):
        result.predict(gain * (Y + 1))


@pytest.mark.parametrize(
    ("bias", "emission", "levels"),
    [
        ("multiplicative", "normal", [1, 1.5, 0.7]),
        ("multiplicative", "normal", [1, 300, 0.01]),
        ("multiplicative", "poisson", [1, 9, 0.5]),
        ("additive", "normal", [0, 70, -1e6]),
    ],
)
def test_each_images_field_absorbs_its_level(bias, emission, levels, rng):
    shares = [[1, 1, 1], [6, 2, 1], [1, 2, 6]]
    truths = [
        rng.choice(3, (8, 8), p=np.divide(each, sum(each))).repeat(6, 0).repeat(6, 1)
        for each in shares
    ]

    def images(levels):
        pairs = zip(truths, levels, strict=True)
        if emission == "poisson":
            return [rng.poisson(level * (50 + 50 * z)) for z, level in pairs]
        combine = np.add if bias == "additive" else np.multiply
        return [combine(rng.normal(50 + 50 * z, 10), level) for z, level in pairs]

    graph = pp.Graph.union([pp.Graph.lattice((48, 48))] * 3)
    result = fit(images(levels), graph=graph, bias=bias, emission=emission)
    for labels in result.labels, result.predict(images(levels[::-1])):
        assert np.mean(np.equal(labels, truths)) > 0.98
    assert np.mean(result.predict(images(levels)[2]) == truths[2]) > 0.98


def test_a_posterior_absorbs_them_too(rng):
    images = [gain * rng.normal(50 + 50 * Z[::2], 10) for gain in (1, 100)]
    graph = pp.Graph.union([pp.Graph.lattice((20, 42))] * 2)
    model = pp.hidden_potts_model(images, 3, graph=graph, bias="multiplicative", beta=1.0)
    labels = graph.unmask(pp.segmentation(pp.sample(30, tune=100, model=model, **QUIET)))
    assert np.mean(np.equal(labels, Z[::2])) > 0.98


def test_a_bias_field_works_with_an_atlas(rng):
    z = rng.choice(3, (10, 10)).repeat(6, 0).repeat(6, 1)
    gain = np.exp(np.linspace(-0.5, 0.5, 60))
    y, atlas = gain * rng.normal(150 - 50 * z, 12), np.log(np.eye(3)[z] + 1)
    result = fit(y, field=atlas, bias="multiplicative")
    assert np.mean(result.labels == z) > 0.98
    assert np.abs(np.log(result.bias / gain)).mean() < 0.02
