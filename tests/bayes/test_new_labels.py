import numpy as np
import oracle
import pymc as pm
import pytest
import xarray as xr
from oracle import stripes
from scenes import ONE_CHAIN
from scipy import special, stats

import pymc_potts as pp

TRUTH, IMAGE = oracle.stripes((20, 30), 2)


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
    idata = pp.sample(30, tune=60, model=pp.hidden_potts_model(y, 3), **ONE_CHAIN)
    truth = 1 + oracle.stripes((40, 50), 2)[0]
    new = pp.sample_labels(
        idata, model=pp.hidden_potts_model(rng.normal(truth + 1, 0.3), 3), random_seed=0
    )
    assert np.mean(pp.segmentation(new) != truth) < 0.03
    np.testing.assert_array_equal(new.posterior["beta"], idata.posterior["beta"])
    assert pp.class_sizes(new)["mean"][0] < 20


@pytest.mark.usefixtures("interpreted")
@pytest.mark.thorough
def test_a_new_image_has_a_bias_level_of_its_own(rng):
    model = pp.hidden_potts_model(rng.normal(TRUTH + 0.9, 0.2), 2, bias="additive")
    old = as_posterior(beta=0.8, mu=[0.0, 1.0], sigma=[0.2, 0.2])
    assert np.mean(pp.segmentation(pp.sample_labels(old, model, random_seed=0)) != TRUTH) < 0.01


@pytest.mark.usefixtures("interpreted")
def test_a_new_image_may_lack_a_category():
    model = pp.hidden_potts_model(TRUTH, 2, emission="categorical", categories=[0, 1, 2])
    old = as_posterior(beta=0.8, p=[[0.8, 0.01, 0.19], [0.01, 0.5, 0.49]])
    assert np.mean(pp.segmentation(pp.sample_labels(old, model, random_seed=0)) != TRUTH) < 0.01


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("n_images", [2, 3])
def test_new_images_get_effects_of_their_own(n_images, rng):
    """With two images, the offsets have the shape of the class means."""
    graph = pp.Graph.union([pp.Graph.lattice((10, 4))] * n_images)
    image, truth = np.arange(graph.n_sites) // 40, np.arange(graph.n_sites) // 20 % 2

    def model(shifts):
        with pm.Model() as built:
            offset = pm.Deterministic("offset", 0.4 * pm.Normal("standard", shape=n_images))
            mean = pm.Normal("mu", [0, 1], 0.05)[pp.Potts("z", 0.7, 2, graph)] + offset[image]
            pm.Normal(
                "y",
                mean,
                pm.HalfNormal("sigma", 0.3),
                observed=rng.normal(truth + shifts[image], 0.15),
            )
        return built

    shifts = np.linspace(-0.35, 0.35, n_images)
    old = pp.sample(20, tune=100, model=model(shifts), **ONE_CHAIN)
    new = pp.sample_labels(old, model=model(-shifts), random_seed=0)
    assert set(new.posterior) == {"mu", "sigma", "z"}
    assert pp.error_rate(pp.segmentation(new), truth) < 0.03


@pytest.mark.usefixtures("interpreted")
def test_new_labels_keep_fixed_costs_and_a_start_keeps_its_fits_names():
    z, y = stripes((24, 24), sigma=0.45)
    costs = [[0, 1, np.inf], [1, 0, 1], [np.inf, 1, 0]]
    fit = pp.fit_em(y, 3, costs=costs, start=2 - z, random_seed=0)
    options = {"costs": costs, "beta": 1.0}
    idata = pp.sample(
        20, tune=30, model=pp.hidden_potts_model(y, 3, start=fit, **options), **ONE_CHAIN
    )
    assert np.mean(pp.segmentation(idata) == 2 - z) > 0.95
    model = pp.hidden_potts_model(y[::-1, ::-1], 3, **options)
    new = pp.sample_labels(idata, model=model, random_seed=0)
    assert np.mean(pp.segmentation(new) == z) > 0.95
    assert np.abs(np.diff(new.posterior["z"].values, axis=-1)).max() == 1
