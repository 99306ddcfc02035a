import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from oracle import assert_mean, stripes
from scipy import stats

import pymc_potts as pp
from pymc_potts.data.symmetry import symmetry_from_stats, symmetry_to_stats

ORDERED = pm.distributions.transforms.ordered
QUIET = {"cores": 1, "random_seed": 0, "quiet": True, "progressbar": False}


@pytest.mark.parametrize("by_hand", [False, True])
def test_classes_trade_places_as_often_as_the_posterior_says(rng, by_hand):
    right, _ = stripes((12, 12), 2)
    y = rng.normal(size=(12, 12, 2))
    for k in 0, 1:
        y[right == k] += [0.08 * k - y[right == k, 0].mean(), 12 * k]
    with pm.Model():
        z = pp.Potts("z", 1.0, 2, shape=right.shape)
        mu = pm.Normal(
            "mu", 0, 10, shape=2, initval=[-1, 1], default_transform=None if by_hand else ORDERED
        )
        if by_hand:
            pm.Potential("order", pt.switch(mu[0] < mu[1], 0, -np.inf))
        other = pm.Normal("other", [0, 1], 10)
        pm.Normal("y", pt.stack([mu, other], 1)[z], 1, observed=y)
        idata = pp.sample(1500, tune=200, chains=1, **QUIET)
    means = [y[right == k, 1].mean() for k in (0, 1)]
    weights = [
        stats.norm.cdf(sign * 0.08 * 6) * stats.norm.pdf(means[::sign], [0, 1], 10).prod()
        for sign in (1, -1)
    ]
    assert_mean(idata.posterior["z"].values[0, :, 0, -1], weights[0] / sum(weights))
    assert pp.entropy(idata).max() == 0 == pp.error_rate(pp.segmentation(idata), right)
    assert pp.relabel(idata).posterior["other"].std("draw").max() < 0.2


def recorded(build, n_classes=3, labels_only=False):
    """Give the constant statistics of a model's step, without their prefix."""
    with pm.Model() as model:
        build(lambda **options: pp.Potts("z", 0.5, n_classes, shape=(3, 3), **options))
        step = pp.PottsGibbs(None if labels_only else model.free_RVs)
    (swap,) = (move for move in step.schedule.moves if type(move).__name__ == "Swap")
    symmetry = swap.symmetries["z"]
    entries = symmetry_to_stats(symmetry, "z")
    assert symmetry_from_stats(entries, "z", n_classes) == symmetry
    return {name[2:]: int(value) for name, value in entries.items()}


Y = np.linspace(-1, 2, 9).reshape(3, 3)


@pytest.mark.parametrize(
    ("means", "n_classes", "expected"),
    [
        (lambda: pm.Normal("mu", 0, 1, shape=3), 3, {"identified": 0, "axes_mu": 1}),
        (
            lambda: pm.Normal("mu", pm.Normal("up", 0, 1, shape=3)),
            3,
            {"identified": 0, "axes_up": 1},
        ),
        (
            lambda: pm.Normal("mu", pm.Normal("up", [1, 2, 3]).sum(), shape=3),
            3,
            {"identified": 0, "axes_up": 0},
        ),
        (lambda: pm.Normal("mu", [0, 0, 1], 1), 3, {"identified": 4}),
        (lambda: pm.Normal("mu", 0, [1, 2, 1]), 3, {"identified": 2}),
        (lambda: pm.Normal("mu", 0, 1, shape=3) + np.arange(3), 3, {"identified": 7}),
        (lambda: pm.Normal("mu", [0, 1, 0, 1], 1), 4, {"identified": 0, "twin_2": 0, "twin_3": 1}),
    ],
)
@pytest.mark.usefixtures("interpreted")
def test_only_classes_that_the_whole_model_treats_alike_are_twins(means, n_classes, expected):
    found = recorded(lambda potts: pm.Normal("y", means()[potts()], 1, observed=Y), n_classes)
    assert expected.items() <= found.items()


@pytest.mark.usefixtures("interpreted")
def test_whole_numbers_thresholds_and_other_steps_variables_follow_the_classes():
    def build(potts):
        mu, spread = pm.Normal("mu", 0, 10, shape=3), pm.DiscreteUniform("spread", 1, 20, shape=3)
        pm.Deterministic("bright", mu > 5)
        pm.Deterministic("positive", mu > 0)
        z = potts()
        pm.Normal("y", mu[z], spread[z], observed=Y)

    expected = {"identified": 0, "axes_spread": 1, "axes_positive": 1, "axes_bright": -1}
    assert expected.items() <= recorded(build, labels_only=True).items()


@pytest.mark.usefixtures("interpreted")
@pytest.mark.thorough
def test_relabel_moves_exactly_what_follows_the_classes(rng):
    truth, _ = stripes((2, 3), 3)
    y = rng.normal(8.0 * truth[..., None] + np.arange(3), 0.1)
    with pm.Model():
        pairs = pm.LogNormal("pairs", 0, 0.2, shape=3)
        costs = pm.Deterministic(
            "costs", pt.concatenate([[0.0], pairs])[np.array([[0, 1, 2], [1, 0, 3], [2, 3, 0]])]
        )
        weights = pm.Dirichlet("weights", np.ones(3))
        z = pp.Potts("z", 0.5, 3, shape=truth.shape, costs=costs, field=pt.log(weights))
        mu, noise = pm.Normal("mu", 0, 20, shape=(3, 3)), pm.LogNormal("noise", -2, 0.1, shape=3)
        pm.Deterministic("gap", mu[0, 1] - mu[0, 0])
        pm.Normal("y", mu.T[z], noise, observed=y)
        starts = [{"z": truth}, {"z": (truth + 1) % 3}]
        idata = pp.sample(10, tune=30, chains=2, initvals=starts, **QUIET)
    before, after = (each.posterior.sel(chain=1) for each in (idata, pp.relabel(idata)))
    old = [1, 2, 0]
    assert (after["z"] == truth).all() and "gap" not in after
    np.testing.assert_array_equal(after["mu"], before["mu"][:, :, old])
    np.testing.assert_array_equal(after["weights"], before["weights"][:, old])
    np.testing.assert_array_equal(after["costs"], before["costs"][:, old, old])
    np.testing.assert_array_equal(after["pairs"], after["costs"].values[:, *np.triu_indices(3, 1)])
    np.testing.assert_array_equal(after["noise"], before["noise"])
