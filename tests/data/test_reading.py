"""Missing values and labelled axes, as users' containers carry them."""

import dask.array as da
import libpysal
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from oracle import stripes

import pymc_potts as pp
from pymc_potts import Graph

pytestmark = pytest.mark.usefixtures("interpreted")
TRUTH, IMAGE = stripes(sigma=0.5)
IMAGE = (100 + 20 * IMAGE).round()
HOLES = np.add(*np.indices(IMAGE.shape)) < 9


def fit(y, **options):
    return pp.fit_em(y, 3, method="mean-field", search=False, random_seed=0, **options)


def filled(value, dtype=float):
    return np.where(HOLES, value, IMAGE).astype(dtype)


def test_every_way_of_declaring_gaps_gives_the_fit_with_nan():
    expected, masked = fit(filled(np.nan)).probabilities, np.ma.array(filled(0), mask=HOLES)
    for y, nodata in [
        (filled(0, "u1"), 0),
        (filled(-0.1, "f4"), [7, -0.1]),
        (xr.DataArray(filled(0), attrs={"_FillValue": 0}), None),
        (xr.DataArray(filled(-3.4e38, "f4"), attrs={"nodata": -3.4e38}), None),
        (list(masked), None),
        (da.from_array(masked, chunks=16), None),
        (xr.DataArray(da.from_array(masked, chunks=16)), None),
    ]:
        np.testing.assert_array_equal(fit(y, nodata=nodata).probabilities, expected)
    declared = fit(filled(0), nodata=0)
    np.testing.assert_array_equal(declared.predict(filled(0)), declared.predict(filled(np.nan)))


@pytest.mark.parametrize(
    ("value", "dtype", "named"),
    [
        (-9999, "i2", "-9999"),
        (-(2**31), "i4", "-2.147484e"),
        (np.finfo("f4").min, "f4", "-3.402823e"),
        (9.96921e36, "f4", "9.96921e"),
    ],
)
def test_an_undeclared_fill_is_named_and_missing(value, dtype, named):
    with pytest.warns(UserWarning, match=named):
        found = fit(filled(value, dtype))
    np.testing.assert_array_equal(found.probabilities, fit(filled(np.nan)).probabilities)


def test_a_fill_that_is_declared_to_be_data_is_a_class_or_is_refused():
    for y in filled(-9999, "i2"), filled(np.finfo("f4").min, "f4"):
        kept = pp.fit_em(y, 4, nodata=np.nan, random_seed=0)
        assert pp.error_rate(kept.labels, np.where(HOLES, 3, TRUTH)) < 0.03
    with pytest.raises(ValueError, match="too far from the rest"):
        pp.fit_em(filled(-1e200, "f8"), 4, nodata=np.nan, random_seed=0)


@pytest.mark.parametrize(("value", "dtype"), [(65535, "u2"), (-32768, "i2")])
def test_a_bound_of_16_bits_is_a_class_with_a_hint(value, dtype):
    with pytest.warns(UserWarning, match=f"only the value {value}.*nodata={value}"):
        kept = pp.fit_em(filled(value, dtype), 4, random_seed=0)
    assert pp.error_rate(kept.labels, np.where(HOLES, 3, TRUTH)) < 0.03


def test_a_bound_of_8_bits_is_a_class():
    kept = pp.fit_em(filled(255, "u1"), 4, random_seed=0)
    assert kept.params["mu"][3] == pytest.approx(255, abs=0.5)
    assert pp.error_rate(kept.labels, np.where(HOLES, 3, TRUTH)) < 0.03


def test_a_fill_is_guessed_in_its_own_channel_alone(rng):
    other = rng.normal(-9999 + 20 * TRUTH, 3).round()
    assert (other == -9999).sum() > 20
    with pytest.warns(UserWarning, match="-9999 looks like a fill"):
        found = fit(np.stack([filled(-9999), other]), channel_axis=0)
    expected = fit(np.stack([filled(np.nan), other]), channel_axis=0)
    np.testing.assert_array_equal(found.probabilities, expected.probabilities)


def test_a_category_is_never_a_fill():
    assert 2**31 - 1 in fit(np.array([3, 7, 2**31 - 1])[TRUTH], emission="categorical").categories


def test_an_index_is_aligned_with_the_graphs_ids_and_with_other_input(rng):
    ids = [f"area {number}" for number in rng.permutation(900)]
    grid, exposure = Graph.lattice(IMAGE.shape), pd.Series(rng.uniform(1, 30, 900), ids)
    y = pd.Series(rng.poisson(exposure * 2.0 ** TRUTH.ravel()), ids)
    network = nx.relabel_nodes(nx.from_scipy_sparse_array(grid.adjacency()), dict(enumerate(ids)))
    weights = libpysal.weights.W({node: list(network[node]) for node in ids}, id_order=ids)
    table = pd.DataFrame(grid.adjacency().toarray(), ids, ids)
    shuffled = y.sample(frac=1, random_state=0)
    expected = fit(
        y.to_numpy(),
        graph=Graph.from_adjacency(grid.adjacency()),
        emission="poisson",
        exposure=exposure.to_numpy(),
    )
    for source in network, weights, libpysal.graph.Graph.from_W(weights), table[sorted(ids)]:
        found = fit(
            shuffled,
            graph=Graph.from_adjacency(source),
            emission="poisson",
            exposure=exposure.sort_index(),
        )
        assert found.labels.index.equals(shuffled.index)
        np.testing.assert_array_equal(found.labels[ids], expected.labels)
    graph = Graph.from_adjacency(network)
    for options in (
        {"y": y.rename({"area 3": "elsewhere"})},
        {"y": y, "field": pd.DataFrame(np.zeros((900, 3)))},
    ):
        with pytest.raises(ValueError, match="cannot be aligned"):
            fit(graph=graph, **options)


def test_coordinates_are_aligned_with_a_mask_and_a_field():
    coords = {"north": np.arange(30) / 7, "east": np.arange(30) / 3}
    y, keep = xr.DataArray(IMAGE, coords), xr.DataArray(np.where(HOLES, np.nan, 1), coords)
    field = xr.DataArray(np.eye(3)[TRUTH], coords, (*coords, "class"))
    expected = fit(IMAGE, graph=Graph.lattice(IMAGE.shape, mask=~HOLES), field=field.values).labels
    rounded = field.assign_coords(east=field["east"].astype("f4")).isel(east=slice(None, None, -1))
    turned = y.T.isel(north=slice(None, None, -1))
    found = fit(turned, graph=Graph.lattice(IMAGE.shape, mask=keep), field=rounded).labels
    xr.testing.assert_equal(found.coords.to_dataset(), turned.coords.to_dataset())
    np.testing.assert_array_equal(found.T[::-1], expected)
    with pytest.raises(ValueError, match="coordinate 'east' of field"):
        fit(y, field=field.assign_coords(east=field["east"] + 1))


def test_a_table_needs_a_graph():
    with pytest.raises(ValueError, match="graph="):
        fit(pd.DataFrame(IMAGE).add_prefix("gene"))


@pytest.mark.parametrize(
    ("shape", "options"), [((10**5, 10**5), {}), ((9, 9, 10**9), {"channel_axis": -1})]
)
def test_limits_are_checked_before_any_copy(shape, options):
    with pytest.raises(ValueError, match=r"limit|channels"):
        fit(np.broadcast_to(np.uint8(1), shape), **options)


def test_the_ready_made_model_leaves_out_only_what_is_missing():
    y = np.random.default_rng(0).normal(np.arange(40) // 20, 0.3, (40, 40))
    y[3, 4], y[20, 30], y[7, :5] = 500, -800, 77
    model = pp.hidden_potts_model(y, 2, beta=1.0, nodata=77)
    np.testing.assert_array_equal(model.rvs_to_values[model["y"]].data, y[y != 77])
