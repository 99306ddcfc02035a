"""Each update of the parameters by itself, since either would hide a small error in the other."""

import numpy as np
import pymc as pm
import pytest
from oracle import assert_mean
from scenes import ONE_CHAIN, bound_density, design_model
from scipy import special

import pymc_potts as pp
from pymc_potts.kernels.cycle import nuts
from pymc_potts.kernels.cycle.reflection import reflect

SHAPE = 3.0
ROOTS = {"dense": np.array([[0.6, 0.0], [0.4, 0.8]]), "diagonal": np.array([[0.6, 1.2]])}


def skewed(q):
    """The first value is the log of a gamma variable, and the second is normal about the first."""
    residual = q[1] - q[0]
    logp = SHAPE * q[0] - np.exp(q[0]) - residual**2 / 2
    return logp, [SHAPE - np.exp(q[0]) + residual, -residual]


def assert_keeps_skewed(move, density, n_draws):
    draws = np.zeros((n_draws, 2))
    for draw in draws:
        density.evaluate()
        move()
        draw[:] = density.position
    centred = draws - special.digamma(SHAPE)
    assert_mean(centred, 0)
    assert_mean(centred**2, special.polygamma(1, SHAPE) + np.array([0, 1]))
    assert_mean(centred**3, special.polygamma(2, SHAPE))


@pytest.mark.parametrize("reach", [0.3, 1.0, 1.7])
def test_reflections_keep_a_skewed_density(reach):
    density, n_draws = bound_density(skewed, [1.0, 1.0]), 100_000
    move = reflect(
        density=density,
        root=ROOTS["dense"],
        reach=np.array([reach]),
        is_tuning=False,
        secants=np.zeros((n_draws, 2, 2)),
        n_secants=np.zeros(1, int),
        seed=np.zeros(1, np.uint64),
        scratch=np.zeros((5, 3)),
    )
    assert_keeps_skewed(move, density, n_draws)


def transition(density, root, step_size, max_depth):
    stats, tree = np.zeros(nuts.N_STATS), nuts.Tree.blank(density.position.size, max_depth)
    seed = np.zeros(1, np.uint64)
    return nuts.transition(density, root, step_size, max_depth, 1000.0, tree, stats, seed), stats


@pytest.mark.parametrize(
    ("metric", "step_size", "max_depth"),
    [("dense", 1.1, 10), ("diagonal", 0.3, 10), ("diagonal", 0.7, 2)],
)
def test_nuts_keeps_a_skewed_density(metric, step_size, max_depth):
    density = bound_density(skewed, [1.0, 1.0])
    move, stats = transition(density, ROOTS[metric], step_size, max_depth)
    assert_keeps_skewed(move, density, 50_000)
    assert (stats[nuts.UNFINISHED] > 0) == (max_depth == 2)


@pytest.mark.parametrize("step_size", [0.15, 0.8])
def test_trajectories_are_as_long_as_those_of_pymc(step_size):
    scales, n_draws = np.array([0.5, 1.0, 3.0]), 2000
    with pm.Model():
        pm.Normal("x", 0, scales)
        step = pm.NUTS(scaling=np.ones(3), step_scale=step_size * 3**0.25, adapt_step_size=False)
        expected = pm.sample(n_draws, tune=0, step=step, **ONE_CHAIN).sample_stats["n_steps"][0]
    density = bound_density(lambda q: (-(q**2 / scales**2).sum() / 2, -q / scales**2), np.zeros(3))
    move, stats = transition(density, np.ones((1, 3)), step_size, 10)
    totals = []
    for _ in range(n_draws):
        density.evaluate()
        move()
        totals.append(stats[nuts.N_STEPS])
    assert_mean(np.diff(totals, prepend=0) - expected.values, 0)


def test_nuts_counts_a_wall_as_a_divergence():
    density = bound_density(lambda q: (0.0 if abs(q[0]) < 1 else -np.inf, 0 * q), [0.0])
    move, stats = transition(density, np.ones((1, 1)), 0.5, 20)
    move()
    assert stats[nuts.DIVERGENCES] == 1
    assert abs(density.position[0]) < 1


def test_the_step_size_is_tuned_to_target_accept():
    def acceptances(**options):
        idata = pp.sample(600, tune=500, model=design_model(), **options, **ONE_CHAIN)
        stats = idata.sample_stats.isel(chain=0)
        return stats["acceptance_rate"].values[stats["n_steps"].values > 0]

    assert acceptances(target_accept=0.97).mean() > 0.95
    assert acceptances(target_accept=0.6).mean() < 0.8
    with pytest.raises(TypeError, match="step_rand"):
        acceptances(nuts={"step_rand": None})
