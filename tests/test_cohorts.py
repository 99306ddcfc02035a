"""Unions of images, new images under a posterior, and saved fits."""

import numpy as np
import oracle
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats

import pymc_potts as pp
from pymc_potts.kernels.chain import Chain
from pymc_potts.prior.cache import cache_folder

QUIET = {"chains": 1, "random_seed": 0, "quiet": True, "progressbar": False}
SHAPES = st.lists(st.tuples(st.integers(1, 6), st.integers(2, 6)), min_size=1, max_size=4)


@given(SHAPES, st.integers(1, 2), st.booleans(), st.integers(0, 2**32))
def test_a_union_has_its_parts_edges_and_no_others(shapes, connectivity, periodic, seed):
    rng = np.random.default_rng(seed)
    masks = [(rng.random(shape) < 0.8) | np.eye(*shape, dtype=bool) for shape in shapes]
    parts = [
        pp.Graph.lattice(m.shape, mask=m, connectivity=connectivity, periodic=periodic)
        for m in masks
    ]
    union = pp.Graph.union(parts)
    assert (union.adjacency() != sparse.block_diag([each.adjacency() for each in parts])).nnz == 0
    z = rng.integers(3, size=union.n_sites)
    assert Chain(union, z, rng).agreement() == oracle.agreement(union, z)
    assert [each.shape for each in union.unmask(z)] == shapes
    np.testing.assert_array_equal(union.concatenate(union.unmask(z)), z)


def test_the_posterior_on_a_tiny_union_matches_enumeration(rng):
    parts = [pp.Graph.lattice((2, 2)), pp.Graph.lattice((2, 3))]
    union, images = pp.Graph.union(parts), [rng.normal(size=each.shape) for each in parts]
    with pm.Model():
        z = pp.Potts("z", pm.Uniform("beta", 0, 2), 2, union)
        pm.Normal("y", z, 0.6, observed=union.concatenate(images))
        posterior = pp.sample(2000, tune=200, **QUIET).posterior
    betas, logs, means = (np.arange(100) + 0.5) / 50, np.zeros(100), np.empty((100, 0))
    for part, y in zip(parts, images, strict=True):
        table = stats.norm.logpdf(y[..., None], [0, 1], 0.6)
        labellings, joint = zip(
            *(oracle.log_weights(part, 2, beta, table) for beta in betas), strict=True
        )
        logs += special.logsumexp(joint, axis=1) - [
            oracle.moments(part, 2, beta)[0] for beta in betas
        ]
        means = np.hstack([means, special.softmax(joint, axis=1) @ labellings[0]])
    oracle.assert_mean(posterior["beta"][0], special.softmax(logs) @ betas)
    oracle.assert_mean(posterior["z"][0], special.softmax(logs) @ means)


def test_copies_share_one_table_and_keep_its_accuracy():
    part, before = pp.Graph.lattice((9, 7)), set(cache_folder().glob("*"))
    table = pp.log_normalizer(
        pp.Graph.union([pp.Graph.lattice((9, 7)) for _ in range(30)]), 2, method="mc"
    )
    exact = pp.log_normalizer(part, 2, method="exact")
    assert abs(table.mean(0.7) - 30 * exact.mean(0.7)) < 4.5 * table.mean_error(0.7)
    assert table.mean_error(0.7) < 0.15 * np.sqrt(30 * exact.var(0.7))
    assert (
        table._parts[0][0] == 30
        and cache_folder() / table._key not in set(cache_folder().glob("*")) - before
    )


def test_a_cohort_shares_classes_and_has_a_bias_field_each(rng):
    truths = [
        oracle.noisy_image(shape, 2, 0.85, seed=seed)[0]
        for seed, shape in enumerate([(40, 50), (60, 30), (35, 35)])
    ]
    ramps = [
        sign * np.linspace(-1, 1, z.shape[1]) + level
        for z, sign, level in zip(truths, [1, -1, 0], [-0.3, 0, 0.3], strict=True)
    ]
    images = [rng.normal(z + ramp, 0.25) for z, ramp in zip(truths, ramps, strict=True)]
    images[1] = xr.DataArray(images[1], dims=("a", "b"))
    fit = pp.fit_em(
        images,
        2,
        graph=pp.Graph.union(pp.Graph.lattice(z.shape) for z in truths),
        bias="additive",
        random_seed=0,
    )
    assert fit.labels[1].dims == ("a", "b") and pp.entropy(fit)[2].shape == (35, 35)
    assert pp.error_rate(fit.labels, truths) < 0.03
    assert (
        max(
            np.sqrt(np.mean((found - ramp) ** 2))
            for found, ramp in zip(fit.bias, ramps, strict=True)
        )
        < 0.06
    )
    assert pp.error_rate(fit.predict(images[0][:30]), truths[0][:30]) < 0.03
    with pytest.raises(ValueError, match="Image 1"):
        pp.fit_em(
            images[::-1][:1] * 3,
            2,
            graph=pp.Graph.union([fit.graph.parts[2], *fit.graph.parts[:2]]),
        )


@pytest.mark.usefixtures("interpreted")
def test_new_labels_match_enumeration_under_each_draw(rng):
    graph, y = pp.Graph.lattice((2, 4)), rng.normal(0.5, 1, (2, 4))
    settings = {"beta": [0.2, 1.4], "mu": [[0, 1], [-1, 0.5]]}
    draws = {
        "beta": (("chain", "draw"), np.tile(settings["beta"], (1, 1000))),
        "mu": (("chain", "draw", "k"), np.tile(settings["mu"], (1, 1000, 1))),
    }
    idata = xr.DataTree.from_dict(
        {"posterior": xr.Dataset(draws, {"chain": [0], "draw": range(2000)})}
    )
    with pm.Model() as model:
        z = pp.Potts("z", pm.Uniform("beta", 0, 2), 2, graph)
        pm.Normal("y", pm.Normal("mu", shape=2, initval=[0, 1])[z], 0.8, observed=y)
    labels = (
        pp.sample_labels(idata, model=model, random_seed=0).posterior["z"].values[0].reshape(-1, 8)
    )
    for number, (beta, mu) in enumerate(zip(*settings.values(), strict=True)):
        z, logs = oracle.log_weights(graph, 2, beta, stats.norm.logpdf(y[..., None], mu, 0.8))
        oracle.assert_mean(
            oracle.features(graph, labels[number::2], 2),
            special.softmax(logs) @ oracle.features(graph, z, 2),
        )
    with pytest.raises(ValueError, match="none of the model's parameters"):
        pp.sample_labels(
            xr.DataTree.from_dict(
                {"posterior": idata.posterior.to_dataset().rename(beta="b", mu="m")}
            ),
            model,
        )


@pytest.mark.usefixtures("interpreted")
def test_a_ready_made_posterior_labels_an_image_that_lacks_a_class(rng):
    _, y = oracle.noisy_image((30, 6), sigma=0.3)
    idata = pp.sample(30, tune=60, model=pp.hidden_potts_model(y, 3), **QUIET)
    truth = 1 + oracle.stripes((40, 50), 2)[0]
    new = pp.sample_labels(
        idata, model=pp.hidden_potts_model(rng.normal(truth + 1, 0.3), 3), random_seed=0
    )
    assert np.mean(pp.segmentation(new) != truth) < 0.03
    np.testing.assert_array_equal(new.posterior["beta"], idata.posterior["beta"])
    assert pp.class_sizes(new)["mean"][0] < 20


TRUTH, IMAGE = oracle.stripes((20, 30), 2)
POINTS = pd.DataFrame(np.argwhere(TRUTH >= 0), [f"cell {i}" for i in range(600)])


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


def as_posterior(**values):
    draws = {
        name: (
            ("chain", "draw", *(f"{name}_{axis}" for axis in range(np.ndim(value)))),
            [[value] * 20],
        )
        for name, value in values.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(draws)})


@pytest.mark.usefixtures("interpreted")
def test_a_new_image_has_a_bias_level_of_its_own(rng):
    model = pp.hidden_potts_model(rng.normal(TRUTH + 0.9, 0.2), 2, bias="additive")
    old = as_posterior(beta=0.8, mu=[0.0, 1.0], sigma=[0.2, 0.2])
    assert np.mean(pp.segmentation(pp.sample_labels(old, model, random_seed=0)) != TRUTH) < 0.01


@pytest.mark.usefixtures("interpreted")
def test_a_new_image_may_lack_a_category():
    model = pp.hidden_potts_model(TRUTH, 2, emission="categorical", categories=[0, 1, 2])
    old = as_posterior(beta=0.8, p=[[0.8, 0.01, 0.19], [0.01, 0.5, 0.49]])
    assert np.mean(pp.segmentation(pp.sample_labels(old, model, random_seed=0)) != TRUTH) < 0.01
