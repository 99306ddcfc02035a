import numpy as np
import oracle
import pytest
import xarray as xr
from oracle import stripes
from scenes import (
    BLOBS,
    ONE_CHAIN,
    fit,
)

import pymc_potts as pp

STRIP, _ = oracle.stripes((4, 60), 2)
ROWS, COLUMNS = np.indices(BLOBS.shape) / 30 - 1
DRIFT = np.sin(1.5 * COLUMNS + 0.4) + 0.7 * ROWS**2
Z, Y = stripes((40, 42), sigma=0.2)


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


@pytest.mark.parametrize("truth", [BLOBS, oracle.stripes((60, 60))[0]], ids=["blobs", "stripes"])
@pytest.mark.parametrize(
    ("options", "draw", "strength"),
    [
        ({"bias": "additive"}, lambda rng, z, b: rng.normal(z + b, 0.3), 1.0),
        ({"bias": "multiplicative"}, lambda rng, z, b: rng.normal(2 + z, 0.25) * np.exp(b), 0.3),
        (
            {"bias": "multiplicative", "emission": "poisson"},
            lambda rng, z, b: rng.poisson(20 * 2.0**z * np.exp(b)),
            0.5,
        ),
    ],
    ids=["additive", "multiplicative", "counts"],
)
def test_a_bias_field_is_recovered(rng, truth, options, draw, strength):
    mask = ROWS**2 + COLUMNS**2 < 1.3
    y = np.where(rng.random(mask.shape) < 0.03, np.nan, draw(rng, truth, -strength * DRIFT))
    result = fit(y, graph=pp.Graph.lattice(y.shape, mask=mask), **options)
    found = result.bias if options["bias"] == "additive" else np.log(result.bias)
    assert pp.error_rate(result.labels, truth) < 0.05
    assert np.std((found / strength + DRIFT)[mask]) < 0.08 and np.isnan(found[~mask]).all()
    other = draw(rng, truth, strength * (DRIFT.T - 0.5))
    assert np.mean((result.predict(other) != truth)[mask]) < 0.06


def test_bic_takes_a_bias_field_only_where_there_is_one(rng):
    for strength in 0, 0.1:
        y = rng.normal(20 + 10 * STRIP, 2) * np.exp(strength * np.sin(np.arange(60) / 12))
        plain, biased = (fit(y, 2, beta=1.0, bias=bias) for bias in (None, "multiplicative"))
        assert (biased.bic < plain.bic) == bool(strength)


def test_a_bias_field_follows_an_atlas_in_any_order(rng):
    truth, _ = oracle.noisy_image((60, 60))
    ramp = np.linspace(-1, 1, 60) + 0 * truth
    y, field = rng.normal(np.array([1, 2, 0])[truth] + ramp, 0.3), 2 * np.eye(3)[truth]
    fit = pp.fit_em(y, 3, field=field, bias="additive", random_seed=0)
    assert np.mean(fit.labels != truth) < 0.03 and np.abs(fit.bias - ramp).mean() < 0.05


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


@pytest.mark.thorough
def test_a_posterior_absorbs_them_too(rng):
    images = [gain * rng.normal(50 + 50 * Z[::2], 10) for gain in (1, 100)]
    graph = pp.Graph.union([pp.Graph.lattice((20, 42))] * 2)
    model = pp.hidden_potts_model(images, 3, graph=graph, bias="multiplicative", beta=1.0)
    labels = graph.unmask(pp.segmentation(pp.sample(30, tune=100, model=model, **ONE_CHAIN)))
    assert np.mean(np.equal(labels, Z[::2])) > 0.98


def test_a_bias_field_works_with_an_atlas(rng):
    z = rng.choice(3, (10, 10)).repeat(6, 0).repeat(6, 1)
    gain = np.exp(np.linspace(-0.5, 0.5, 60))
    y, atlas = gain * rng.normal(150 - 50 * z, 12), np.log(np.eye(3)[z] + 1)
    result = fit(y, field=atlas, bias="multiplicative")
    assert np.mean(result.labels == z) > 0.98
    assert np.abs(np.log(result.bias / gain)).mean() < 0.02
