"""Data as users hold it: awkward, in other containers, or wrong."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from oracle import stripes

import pymc_potts as pp
from pymc_potts import Graph

pytestmark = pytest.mark.usefixtures("interpreted")
TRUTH, IMAGE = stripes()
METHODS = ["gibbsian", "mean-field", "simulated-field", "icm", "independent", "mc2em", "mcvem"]


def fit(y, k=3, **options):
    result = pp.fit_em(y, k, random_seed=0, **options)
    assert all(np.isfinite(values).all() for values in [result.beta, *result.params.values()])
    assert np.isfinite(np.asarray(result.probabilities)[np.asarray(result.labels) >= 0]).all()
    return result


@pytest.mark.parametrize("method", METHODS)
def test_mostly_exact_zeros(method, rng):
    y = np.zeros((40, 40))
    y[:9, :9] = rng.normal(5, 1, (9, 9))
    with pytest.warns(UserWarning, match="nodata=0"):
        result = fit(y, 2, method=method)
    np.testing.assert_array_equal(result.labels, y != 0)
    assert result.sigma_at_floor.tolist() == [True, False]
    assert "floor" in repr(result)


@pytest.mark.parametrize("method", METHODS)
def test_two_levels_with_no_noise(method):
    result = fit(1 + 254 * (TRUTH > 0), 2, method=method)
    np.testing.assert_array_equal(result.labels, TRUTH > 0)
    assert result.sigma_at_floor.all()
    assert result.beta_at_bound == (method in METHODS[:4])


@pytest.mark.filterwarnings("ignore::pymc_potts.ConvergenceWarning", "ignore:Class . holds only")
@pytest.mark.parametrize("method", METHODS[:5])
def test_empty_tiny_and_surplus_classes(method):
    empty = fit(IMAGE, 4, method=method, start={"mu": [0, 1, 2, 1e3]})
    assert "Class 3 is empty." in empty.notes
    assert (empty.labels == TRUTH).mean() > 0.9
    y = IMAGE.copy()
    y[5, 5] = 30
    assert (fit(y, 4, method=method, start={"mu": [0, 1, 2, 30]}).labels == 3).sum() == 1
    assert np.unique(fit(TRUTH, 9, method=method, max_iter=50).labels).size >= 3
    assert fit(np.ones((5, 5)), method=method).params["mu"] == pytest.approx(1)


def test_one_enormous_outlier():
    y = IMAGE.copy()
    y[5, 5] = 3e5
    normal = fit(y)
    assert 2 <= normal.outlier_shares @ normal.volumes < 4  # with half a site for each other class
    for result in normal, fit(y, emission="student-t"):
        assert (result.labels == TRUTH).mean() > 0.99
        np.testing.assert_allclose(result.params["mu"], [0, 1, 2], atol=0.06)
    for result in normal, fit(IMAGE):
        is_right = result.predict(y) == TRUTH
        assert is_right.mean() > 0.99 and is_right[5, 5]


@pytest.mark.parametrize("method", METHODS[:4])
def test_huge_beta_with_26_neighbours(method):
    z, y = stripes((8, 8, 24), sigma=0.1)
    result = fit(y, graph=Graph.lattice(y.shape, connectivity=3), beta=50, method=method)
    np.testing.assert_array_equal(result.labels, z)


@pytest.mark.parametrize("covariance", ["full", "diagonal", "tied"])
@pytest.mark.parametrize("extra", [IMAGE, np.full(IMAGE.shape, 7.0)], ids=["duplicate", "constant"])
def test_a_useless_channel(extra, covariance):
    y, options = np.stack([IMAGE, extra]), {"channel_axis": 0, "covariance": covariance}
    assert (fit(y, method="gibbsian", **options).labels == TRUTH).mean() > 0.98
    # A diagonal covariance counts a duplicate twice, which held-out sites cannot make up for.
    assert (fit(y, **options).labels == TRUTH).mean() > 0.97


HOLES = np.random.default_rng(0).random((30, 30)) < 0.5
AWKWARD = {
    "isolated sites and components": lambda: (Graph.lattice((30, 30), mask=HOLES), TRUTH[HOLES]),
    "one row": lambda: (None, np.sort(TRUTH.ravel())[None]),
    "hub": lambda: (Graph.from_edges([[0, i] for i in range(1, 10_001)]), np.arange(10_001) % 3),
}


@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_graphs(name, method, rng):
    graph, z = AWKWARD[name]()
    labels = fit(z + 0.1 * rng.normal(size=z.shape), graph=graph, method=method).labels
    assert (labels[labels >= 0] == z.ravel()).mean() > 0.99


WHOLE = np.round(20 * IMAGE + 40)


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def mapped(values, folder):
    np.save(folder / "y.npy", values)
    return np.load(folder / "y.npy", mmap_mode="r")


def containers(values, folder):
    yield from (
        values.astype(dtype) for dtype in ("u1", "i1", "i8", "u8", "f2", "f4", ">f8", ">i2", "g")
    )
    yield from (
        np.asfortranarray(values),
        values.repeat(2, axis=0)[::2],
        read_only(values),
        mapped(values, folder),
    )
    yield from (values.tolist(), np.ma.array(values), xr.DataArray(values))
    if values.ndim == 2:
        yield from (pd.DataFrame(values), pd.DataFrame(values).astype("Int64"))


@pytest.mark.thorough
def test_every_container_gives_the_same_fit_and_model(tmp_path):
    expected = fit(WHOLE).probabilities
    for y in containers(WHOLE, tmp_path):
        np.testing.assert_array_equal(fit(y).probabilities, expected)
        model = pp.hidden_potts_model(y, 3)
        np.testing.assert_array_equal(model.rvs_to_values[model["y"]].data, WHOLE)


def test_every_container_gives_the_same_field(tmp_path, rng):
    graph, field = Graph.lattice(12), rng.integers(3, size=(12, 3)).astype(float)

    def results(field):
        return [
            *pp.simulate(graph, 3, 0.5, field=field, random_seed=0),
            pp.log_normalizer(graph, 3, field=field)(0.5),
        ]

    assert all(results(each) == results(field) for each in containers(field, tmp_path))


def test_masked_values_are_missing_values():
    expected = fit(np.where(HOLES, np.nan, WHOLE)).probabilities
    for y in (
        np.ma.array(WHOLE.astype(int), mask=HOLES),
        pd.DataFrame(WHOLE).astype("Int64").mask(HOLES),
    ):
        np.testing.assert_array_equal(fit(y).probabilities, expected)


def test_coordinates_carry_through():
    y = xr.DataArray(
        np.stack([IMAGE, IMAGE.T]),
        {"band": ["a", "b"], "lat": np.arange(30) / 2, "lon": np.arange(30) + 5},
    )
    result = fit(y, channel_axis="band")
    assert result.probabilities.dims == ("lat", "lon", "class")
    for found in result.labels, result.predict(y), result.to_datatree()["fit"]:
        xr.testing.assert_equal(found["lon"], y["lon"])
    assert pp.hidden_potts_model(y, 3, channel_axis="band").coords["lat"][1] == 0.5
    atlas = xr.DataArray(9 * np.eye(3)[TRUTH].T, dims=("tissue", "lon", "lat"))
    np.testing.assert_array_equal(fit(y[0], field=atlas).labels, TRUTH)
    raster = pp.hidden_potts_model(y.rename(lat="y", lon="x"), 3, channel_axis="band")
    assert raster.named_vars_to_dims["z"] == ("y_dim", "x")
    series = pd.Series(IMAGE[0], pd.Index(range(100, 130), name="county"))
    assert fit(series, 2, method="mean-field").labels.index.equals(series.index)


@pytest.mark.parametrize("method", ["gibbsian", "mean-field"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-30, 0), (1e30, 0), (1, 1e9), (1e-9, -1)])
def test_shifted_and_rescaled_data(scale, shift, method):
    expected, found = fit(IMAGE, method=method), fit(IMAGE * scale + shift, method=method)
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.params["sigma"] / scale, expected.params["sigma"], rtol=1e-3)
    assert found.beta == pytest.approx(expected.beta, rel=0.01)


def test_float32_matches_its_own_cast():
    y = (IMAGE + 1e4).astype(np.float32)
    np.testing.assert_array_equal(fit(y).probabilities, fit(y.astype(float)).probabilities)


GRID = Graph.lattice((30, 30))
BAD_DATA = [
    (IMAGE[:5], {"graph": GRID}, "graph's sites have shape"),
    (IMAGE, {"graph": np.eye(900)}, "must be a pymc_potts.Graph"),
    (IMAGE, {"beta": [1, 1, 1]}, "2 edge types"),
    (IMAGE, {"costs": np.tri(3, k=-1)}, "symmetric"),
    (IMAGE, {"costs": np.ones((3, 3))}, "zero diagonal"),
    (IMAGE, {"costs": np.zeros((2, 2))}, r"shape \(3, 3\)"),
    (IMAGE, {"interaction": "triples"}, "'directions', 'pairs'"),
    (IMAGE, {"interaction": "pairs", "beta": 1}, "cannot be held"),
    (IMAGE, {"beta": np.nan}, "finite"),
    (np.where(HOLES, np.inf, IMAGE), {}, "infinite"),
    (IMAGE * np.nan, {}, "All the data are missing"),
    (IMAGE + 1j, {}, "real numbers"),
    ([[1, 2], [3]], {}, "regular array"),
    ([], {}, "a value for each site"),
    (-TRUTH, {"emission": "poisson"}, "not negative"),
    (TRUTH / 2, {"emission": "poisson"}, "whole"),
    (TRUTH, {"emission": "poisson", "exposure": 0}, "exposure"),
    (TRUTH, {"exposure": 1}, "only to emission=.*'poisson'"),
    (TRUTH, {"emission": "bernoulli"}, "0 or 1"),
    (
        IMAGE,
        {"field": np.where(HOLES[..., None], -np.inf, np.zeros(3))},
        "forbids every class at site",
    ),
    (IMAGE, {"field": [0, 1]}, "last axis must have 3"),
    (IMAGE, {"emission": "cauchy"}, "'normal', .*'poisson'"),
    (TRUTH, {"emission": "gamma"}, "must be positive"),
    (IMAGE, {"covariance": "round"}, "'full', 'diagonal', 'tied'"),
    (IMAGE, {"fixed": {"mean": 0}}, "'mu', 'sigma'"),
    (IMAGE, {"fixed": {"sigma": 0}}, "positive"),
    (IMAGE, {"fixed": {"mu": [0, 1]}}, r"shape \(3,\)"),
    ([0, 1, 2], {"graph": Graph.from_edges([], n_sites=3)}, "no edges"),
    (np.zeros((4, 4, 3)), {}, "colour or depth"),
]


@pytest.mark.parametrize("name", ["fit_em", "hidden_potts_model"])
@pytest.mark.parametrize(("y", "options", "message"), BAD_DATA)
def test_bad_data_is_refused_by_name(name, y, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(pp, name)(y, 3, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pp.fit_em(IMAGE, 3, method="em"), "'independent', 'mean-field'"),
        (lambda: pp.fit_em(IMAGE, 3, method="exact"), "limit"),
        (lambda: pp.fit_em(IMAGE, 3, beta=1, start={"beta": 1}), "both"),
        (lambda: pp.fit_em(IMAGE, 2.5), "whole number"),
        (lambda: pp.fit_em(IMAGE, 10**9), "2 to 64"),
        (lambda: pp.simulate(GRID, 3, [0.1]), "2 edge types"),
        (lambda: pp.simulate(GRID, 3, 1, method="wolff"), "'gibbs', 'swendsen-wang'"),
        (lambda: pp.simulate(GRID, 3, 1, method="gibbs"), "sweeps"),
        (lambda: pp.simulate(GRID, 3, 1, draws=10**9), "limit"),
        (lambda: pp.log_normalizer(GRID, 3, method="ais"), "'exact', 'mc'"),
        (lambda: pp.log_normalizer(GRID, 3, beta_range=(1, 0)), "low ≤ high"),
        (lambda: pp.log_normalizer(GRID, 3)(np.nan), "finite"),
        (lambda: pp.log_normalizer(Graph.lattice((5000, 5000)), 3, method="exact"), "limit"),
    ],
)
def test_bad_options_are_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_no_call_changes_its_input_or_the_global_random_state():
    y, field, mask = IMAGE.copy(), np.zeros((30, 30, 3)), ~np.eye(30, dtype=bool)
    field[0, 0, 0] = 5
    copies, state = (y.copy(), field.copy(), mask.copy()), np.random.get_state()[1:3]  # noqa: NPY002
    graph = Graph.lattice(y.shape, mask=mask)
    result = pp.fit_em(y, 3, graph=graph, field=field)
    pp.simulate(graph, 3, 0.5, field=field)
    pp.log_normalizer(graph, 3, field=field).mean(0.1)
    pp.hidden_potts_model(y, 3, graph=graph, field=field, start=result).initial_point()
    np.testing.assert_equal(((y, field, mask), np.random.get_state()[1:3]), (copies, state))  # noqa: NPY002
    assert all(each.flags.writeable for each in (y, field, mask))
