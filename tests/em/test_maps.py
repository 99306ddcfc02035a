import dask.array as da
import numpy as np
import pytest
from oracle import stripes
from scenes import (
    ONE_CHAIN,
    declared,
    fit,
)

import pymc_potts as pp

Z, Y = stripes((40, 42), sigma=0.2)
INSIDE = np.hypot(*np.indices(Z.shape) - 20) < 18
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
    idata = pp.sample(10, tune=20, model=model, **ONE_CHAIN)
    for each in idata, pp.sample_labels(idata, model=model, random_seed=0):
        np.testing.assert_allclose(pp.class_sizes(each)["mean"], np.bincount(Z[INSIDE]), atol=4)
