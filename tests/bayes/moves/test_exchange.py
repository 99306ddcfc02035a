"""Priors with several parameters on graphs that are not tiny, against a transfer matrix."""

import numpy as np
import oracle
import pymc as pm
import pytest
from pymc.exceptions import SamplingError
from scenes import (
    SHORT,
    UNCHECKED,
)
from scipy.special import softmax

import pymc_potts as pp
from pymc_potts.bayes.moves.auxiliary import ExchangePriors
from pymc_potts.kernels.calls import callback, in_order
from pymc_potts.kernels.cycle import exchange

SHAPE = (40, 7)
GRAPH = pp.Graph.lattice(SHAPE)


@pytest.mark.parametrize("per_site", [False, True], ids=["stored draws", "bridged exchange"])
def test_beta_and_a_field_match_quadrature(per_site, rng, monkeypatch):
    x = rng.normal(size=SHAPE) if per_site else np.ones(())
    unit = np.stack([0 * x, x], axis=-1)
    z = pp.simulate(GRAPH, 2, 0.6, field=0.2 * unit, random_seed=0)
    calls, bind_exchange = [], ExchangePriors.bind_exchange

    def counted(priors, workspace, *arguments):
        gain, runs = bind_exchange(priors, workspace, *arguments)
        note = callback(lambda: calls.append(workspace.state().clock.tuning))
        return in_order(note, gain), runs

    monkeypatch.setattr(ExchangePriors, "bind_exchange", counted)
    with pm.Model():
        pp.Potts(
            "z", pm.Uniform("beta", 0, 1.2), 2, field=pm.Normal("h", 0, 0.3) * unit, observed=z
        )
        found = pm.sample(2000, tune=400, chains=1, random_seed=0, **UNCHECKED).posterior.isel(
            chain=0
        )
    assert (calls.count(False) > 2000) == per_site
    beta, h = np.meshgrid(np.linspace(0.1, 1.2, 23), np.linspace(-0.3, 0.7, 41))
    log_z = np.vectorize(lambda b, h: oracle.strip_log_z(SHAPE, b, h * unit))(beta, h)
    p = softmax(beta * oracle.agreement(GRAPH, z.ravel()) + h * (x * z).sum() - log_z - h**2 / 0.18)
    for name, grid in ("beta", beta), ("h", h):
        mean = (p * grid).sum()
        oracle.assert_mean(found[name], mean, name)
        oracle.assert_mean((found[name] - mean) ** 2, (p * (grid - mean) ** 2).sum(), name)


def test_a_trapped_auxiliary_run_is_refused_with_the_way_out():
    """Stripes that the field holds look stationary, although one class throughout is likelier."""
    x = np.tile(np.where(np.arange(48) // 8 % 2, 0.6, -0.6), (8, 1))
    with pm.Model():
        field = pm.Normal("a", 0, 0.2) * np.stack([0 * x, x], axis=-1)
        pp.Potts("z", pm.Uniform("beta", 0, 4), 2, field=field, observed=x > 0)
        for seed in range(3):
            with pytest.raises(SamplingError, match=r"trapped.*normalizer='exact'"):
                pm.sample(chains=1, random_seed=seed, **UNCHECKED)


def test_starting_values_beside_a_random_field_and_a_discrete_variable():
    z, y = oracle.stripes(n_classes=2)
    with pm.Model():
        labels = pp.Potts("z", 0.5, 2, shape=y.shape, field=[0, pm.Normal("h", initval=0.1)])
        pm.Normal("y", labels + pm.Bernoulli("shift", 0.5, initval=0), 0.3, observed=y)
        assert (pp.segmentation(pp.sample(**SHORT)) == z).mean() > 0.95


@pytest.mark.parametrize("interaction", ["directions", "pairs"])
@pytest.mark.usefixtures("interpreted")
@pytest.mark.thorough
def test_the_ready_made_model_learns_what_em_does(interaction, rng):
    costs = np.array([[0, 0.5, 2.0], [0.5, 0, 1.0], [2.0, 1.0, 0]])
    options = {"beta": [0.8, 0.2]} if interaction == "directions" else {"beta": 0.5, "costs": costs}
    y = rng.normal(pp.simulate(pp.Graph.lattice((40, 40)), 3, random_seed=0, **options), 0.3)
    idata = pp.sample(
        model=pp.hidden_potts_model(y, 3, interaction=interaction),
        **SHORT | {"draws": 150, "tune": 150},
    )
    fit = pp.fit_em(y, 3, interaction=interaction, method="mc2em", random_seed=0)
    distances = pp.compare(fit, idata).iloc[0].filter(regex="(beta|costs).*_z").astype(float)
    assert len(distances) == (2 if interaction == "directions" else 7)
    assert distances.abs().max() < 1.5
    assert len(pp.plot_comparison(fit, idata)) == len(distances) + 3


@pytest.mark.usefixtures("interpreted")
def test_exchange_agrees_with_the_table_on_an_image():
    labels = oracle.noisy_image((32, 32), beta=1.0)[0]
    found = {}
    for normalizer in "mc", "exchange":
        with pm.Model():
            pp.Potts("z", pm.HalfNormal("beta", 2), 3, observed=labels, normalizer=normalizer)
            found[normalizer] = pm.sample(
                1500, tune=300, chains=1, random_seed=0, **UNCHECKED
            ).posterior["beta"]
    # The table itself may be off by 0.07 standard deviations.
    assert abs(found["exchange"].mean() - found["mc"].mean()) < 0.3 * found["mc"].std()
    assert found["exchange"].std() == pytest.approx(float(found["mc"].std()), rel=0.15)


@pytest.mark.usefixtures("interpreted")
def test_exchange_stops_if_its_runs_cannot_be_long_enough(monkeypatch):
    monkeypatch.setattr("pymc_potts.bayes.moves.auxiliary.MAX_CYCLES", 16)
    with pm.Model():
        pp.Potts(
            "z",
            pm.Uniform("beta", 0, 3),
            6,
            observed=oracle.noisy_image((60, 60), 6, 1.27)[0],
            normalizer="exchange",
        )
        with pytest.raises(SamplingError, match="cannot be made accurate"):
            pm.sample(**SHORT)


@pytest.mark.parametrize("estimate", [-9.0, -1.0, 0.5, 9.0, np.nan])
def test_screening_keeps_detailed_balance_whatever_the_estimate(estimate):
    def chances(sign):
        old, new = np.zeros((2, exchange.NATURAL))
        new[exchange.LOG_Z] = -sign * estimate
        chance = exchange.chance_with_prior(
            gain=np.array([sign * 0.3]),
            old=old,
            new=new,
            covariance=np.empty((0, 0)),
            count=in_order(),
            statistics=np.empty(0),
            exchange=callback(lambda: sign * -1.0),
            seed=np.array([sign + 1], np.uint64),
        )
        return np.array([chance() for _ in range(50_000)])

    oracle.assert_mean(chances(1) - np.exp(0.3 - 1.0) * chances(-1), 0)
