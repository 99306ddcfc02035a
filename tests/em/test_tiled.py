from unittest.mock import Mock

import dask
import dask.array as da
import numpy as np
import oracle
import pytest
import xarray as xr

import pymc_potts as pp
from pymc_potts.em import patches

TRUTH, IMAGE = oracle.stripes((24, 30))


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


def test_tiles_guess_a_fill_value_as_the_whole_would(small_tiles, scene):
    y = scene[1][0, :200, :200].copy()
    fit = pp.fit_em(y[:100], 3, random_seed=0)
    y[100:, 100:] = -9999
    for each in fit, pp.EMFit.from_datatree(fit.to_datatree()):
        with pytest.warns(UserWarning, match="-9999"):
            guessed = each.predict(da.from_array(y)).compute()
        np.testing.assert_array_equal(guessed, fit.predict(da.from_array(y), nodata=-9999))


def test_an_island_gets_every_patch(small_tiles, scene, monkeypatch):
    y = np.full((600, 600), np.nan)
    y[:100, :100] = scene[1][0, :100, :100]
    fit_patches = Mock(wraps=patches._fit_patches)
    monkeypatch.setattr(patches, "_fit_patches", fit_patches)
    pp.fit_em(da.from_array(y), 3, search=False, random_seed=0)
    assert len(fit_patches.call_args.args[1]) >= patches._PATCHES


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
