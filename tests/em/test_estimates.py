import nibabel
import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr
from oracle import stripes
from scenes import (
    fit,
)

import pymc_potts as pp

TRUTH, IMAGE = oracle.stripes((20, 30), 2)
POINTS = pd.DataFrame(np.argwhere(TRUTH >= 0), [f"cell {i}" for i in range(600)])
Z, Y = stripes((40, 42), sigma=0.2)


@pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore:.*[Cc]onsolidated metadata")
@pytest.mark.parametrize(
    ("y", "options", "inputs"),
    [
        (
            IMAGE,
            {
                "graph": pp.Graph.lattice(IMAGE.shape, connectivity=2, mask=IMAGE < 1.5),
                "field": [0, 0.3],
            },
            {},
        ),
        (np.stack([IMAGE, IMAGE**2]), {"channel_axis": 0, "n_components": 3, "nodata": 0}, {}),
        (IMAGE, {"emission": "partial-volume", "bias": "additive"}, {}),
        (
            (15 + 9 * IMAGE).round(),
            {"emission": "poisson"},
            {"exposure": 2, "covariates": np.sin(np.arange(600)).reshape(20, 30)},
        ),
        (
            pd.Series(np.where(IMAGE.ravel() > 0.5, "a", "b"), POINTS.index)[::-1],
            {"emission": "categorical", "graph": pp.Graph.from_points(POINTS, radius=1)},
            {},
        ),
        (
            [IMAGE, IMAGE[:9]],
            {"graph": pp.Graph.union(map(pp.Graph.lattice, [(20, 30), (9, 30)]))},
            {},
        ),
    ],
    ids=["mask", "components", "bias", "covariates", "points", "union"],
)
@pytest.mark.parametrize("engine", ["h5netcdf", "zarr"])
def test_a_saved_fit_predicts_as_the_original_does(tmp_path, y, options, inputs, engine):
    fit = pp.fit_em(y, 2, beta=1.0, search=False, random_seed=0, **options, **inputs)
    tree = fit.to_datatree()
    tree.to_zarr(tmp_path / "fit") if engine == "zarr" else tree.to_netcdf(tmp_path / "fit")
    with xr.open_datatree(tmp_path / "fit", engine=engine) as opened:
        restored = pp.EMFit.from_datatree(opened)
    first, second = (each.predict_proba(y, **inputs) for each in (fit, restored))
    np.testing.assert_array_equal(*map(fit.graph.concatenate, (first, second)))
    np.testing.assert_array_equal(restored.labels_by_site, fit.labels_by_site)
    np.testing.assert_allclose(restored.volumes, fit.volumes)
    with pytest.raises(ValueError, match="before the fit was saved"):
        _ = restored.bic


def test_a_union_lends_no_image_the_mask_of_another():
    masks = [IMAGE < 1.5, IMAGE > -0.5]
    union = pp.Graph.union(pp.Graph.lattice(IMAGE.shape, mask=each) for each in masks)
    fit = pp.fit_em([IMAGE] * 2, 2, graph=union, field=[np.eye(2)[TRUTH]] * 2, random_seed=0)
    np.testing.assert_array_equal(np.array(fit.predict([IMAGE] * 2)) >= 0, masks)
    with pytest.raises(ValueError, match="their own graph"):
        fit.predict(IMAGE)
    table = pd.Series(union.concatenate([IMAGE] * 2))
    assert pp.fit_em(table, 2, graph=union).labels[1].shape == IMAGE.shape


def test_named_channels_and_covariates_are_matched_by_name(rng):
    graph = pp.Graph.from_points(POINTS, radius=1)
    x = pd.DataFrame(rng.normal(size=(600, 2)), POINTS.index, ["age", "dose"])
    y = pd.DataFrame({"a": IMAGE.ravel() + x["age"], "b": -3 * IMAGE.ravel() + x["dose"]})
    fit = pp.fit_em(y, 2, graph=graph, covariates=x, random_seed=0)
    for each in fit, pp.EMFit.from_datatree(fit.to_datatree()):
        found = each.predict_proba(y[["b", "a"]], covariates=x[["dose", "age"]])
        np.testing.assert_array_equal(found, fit.predict_proba(y, covariates=x))
    with pytest.raises(ValueError, match=r"channels differ .*'b', 'c'"):
        fit.predict(y.rename(columns={"b": "c"}), covariates=x)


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
