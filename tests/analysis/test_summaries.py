import numpy as np
import oracle
import pytest
import xarray as xr
from scipy import stats

import pymc_potts as pp

TRUTH, IMAGE = oracle.noisy_image((100, 100))


def test_per_site_summaries(idata):
    z = idata.posterior["z"].values
    expected = np.stack([(z == k).mean(axis=(0, 1)) for k in range(3)], axis=-1)
    np.testing.assert_allclose(pp.class_probabilities(idata), expected)
    np.testing.assert_array_equal(pp.segmentation(idata), expected.argmax(axis=-1))
    np.testing.assert_allclose(pp.entropy(idata), stats.entropy(expected, axis=-1), atol=1e-12)
    sizes = pp.class_sizes(idata, ci_prob=0.9).loc[2, ["lower", "upper"]]
    np.testing.assert_allclose(sizes, np.quantile((z == 2).sum(axis=(2, 3)), [0.05, 0.95]))


def test_probabilities_are_calibrated(idata):
    confidence = pp.class_probabilities(idata).max("class").mean()
    assert 1 - pp.error_rate(pp.segmentation(idata), TRUTH) == pytest.approx(
        float(confidence), abs=0.015
    )


@pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore:.*[Cc]onsolidated metadata")
@pytest.mark.parametrize("form", ["netcdf", "zarr"])
def test_round_trips(idata, fits, form, tmp_path):
    for number, tree in enumerate(
        [idata.isel(draw=slice(20), missing_dims="ignore"), fits["mcvem"].to_datatree()]
    ):
        getattr(tree, f"to_{form}")(path := tmp_path / f"{number}.{form}")
        with xr.open_datatree(path, engine="zarr" if form == "zarr" else "h5netcdf") as stored:
            xr.testing.assert_equal(stored, tree)
            np.testing.assert_allclose(pp.entropy(stored), pp.entropy(tree))
