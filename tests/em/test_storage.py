"""Random combinations of emission, options, graph and container survive a file."""

import tempfile
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from oracle import stripes
from scenes import fit

import pymc_potts as pp

TRUTH = stripes((14, 18), 2)[0]
DRAWS = {
    "normal": lambda rng, z: rng.normal(10 + 4 * z),
    "student-t": lambda rng, z: 10 + 6 * z + rng.standard_t(4, z.shape),
    "partial-volume": lambda rng, z: rng.normal(10 + 4 * z),
    "gamma": lambda rng, z: rng.gamma(20, 1 + 3 * z),
    "poisson": lambda rng, z: rng.poisson(3 + 20 * z),
    "negative-binomial": lambda rng, z: rng.negative_binomial(20, 20 / (23 + 30 * z)),
    "bernoulli": lambda rng, z: rng.binomial(1, 0.03 + 0.94 * z),
    "categorical": lambda rng, z: 2 * z + rng.integers(2, size=z.shape),
}
NUMBERS, COUNTS = {"normal", "student-t", "partial-volume"}, {"poisson", "negative-binomial"}
SINGLE = DRAWS.keys() - {"partial-volume", "categorical"}
TAKERS = {
    "covariates": SINGLE,
    "n_components": SINGLE,
    "exposure": COUNTS,
    "bias": NUMBERS | COUNTS | {"gamma"},
    "covariance": NUMBERS,
    "channels": DRAWS.keys() - {"categorical"},
    "field": DRAWS.keys(),
    "gaps": DRAWS.keys(),
    "labels": DRAWS.keys(),
}


def placed(values, layout, container):
    """Put values for each site of the image into a container, as the layout's graph takes them."""
    if layout == "union":
        return [placed(half, "lattice", container) for half in np.split(values, 2)]
    if layout == "points":
        values = values.reshape(TRUTH.size, *values.shape[2:])
    if container == "labelled" and layout == "points":
        return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, np.arange(len(values)) * 2)
    if container == "labelled":
        return xr.DataArray(values, {"a": np.arange(len(values)) / 2}, list("abc")[: values.ndim])
    wrap = {"dask": da.from_array, "masked": np.ma.masked_invalid, "numpy": np.asarray}
    return wrap[container](values)


def graph_for(layout, rng):
    if layout == "points":
        xy = np.indices(TRUTH.shape).reshape(2, -1).T
        return pp.Graph.from_points(xy + rng.uniform(-0.2, 0.2, xy.shape))
    if layout == "union":
        return pp.Graph.union([pp.Graph.lattice((7, 18))] * 2)
    mask = np.tri(*TRUTH.shape, 14, bool) if layout == "mask" else None
    return pp.Graph.lattice(TRUTH.shape, connectivity=2, mask=mask)


def as_array(result):
    return np.concatenate(result) if isinstance(result, list) else np.asarray(result)


@settings(max_examples=40)
@given(
    emission=st.sampled_from(sorted(DRAWS)),
    wanted=st.sets(st.sampled_from(sorted(TAKERS)), max_size=4),
    layout=st.sampled_from(["lattice", "mask", "points", "union"]),
    container=st.sampled_from(["numpy", "labelled", "masked", "dask"]),
)
@example(emission="normal", wanted=set(TAKERS), layout="union", container="labelled")
def test_fitting_saving_restoring_and_predicting_agree(emission, wanted, layout, container):
    rng = np.random.default_rng(0)
    chosen = {name for name in wanted if emission in TAKERS[name]}
    y = DRAWS[emission](rng, np.dstack([TRUTH] * 2) if "channels" in chosen else TRUTH) * 1.0
    if "gaps" in chosen:
        y[rng.random(y.shape) < 0.05] = np.nan
    by_site = {
        "covariates": rng.normal(size=TRUTH.shape),
        "exposure": rng.uniform(0.9, 1.1, TRUTH.shape),
        "labels": np.where(rng.random(TRUTH.shape) < 0.1, TRUTH, np.nan),
        "field": 0.1 * np.eye(2)[TRUTH],
    }
    inputs = {name: placed(by_site[name], layout, container) for name in chosen & by_site.keys()}
    values = {"n_components": 2, "bias": "multiplicative", "covariance": "tied"}
    options = {name: values[name] for name in chosen & values.keys()}
    y, graph = placed(y, layout, container), graph_for(layout, rng)

    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as folder:
        warnings.simplefilter("ignore", pp.ConvergenceWarning)
        result = fit(y, 2, graph=graph, emission=emission, max_iter=30, **inputs, **options)
        result.to_datatree().to_netcdf(Path(folder) / "fit.nc")
        restored = pp.EMFit.from_datatree(xr.load_datatree(Path(folder) / "fit.nc"))

    assert restored.estimates.spec == result.estimates.spec
    np.testing.assert_equal(restored.params, result.params)
    assert restored.maps.keys() == result.maps.keys()
    for name, saved in restored.maps.items():
        np.testing.assert_allclose(as_array(saved), as_array(result.maps[name]), atol=1e-6)
    predicted = as_array(result.predict(y, **inputs))
    np.testing.assert_array_equal(as_array(restored.predict(y, **inputs)), predicted)
    assert np.mean(predicted != as_array(result.labels)) < 0.05
    assert pp.error_rate(predicted.ravel(), TRUTH.ravel()) < 0.1
