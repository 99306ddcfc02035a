"""Simulation-based calibration on 32×32: the truth's rank among the draws must be uniform."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from joblib import Parallel, delayed
from scipy import stats

import pymc_potts as pp

N_DATA_SETS, N_RANKS, THIN = 100, 50, 6
GRAPH, MEANS = pp.Graph.lattice((32, 32)), np.array([0.0, 1.5, 3.0])
NAMES = ["beta", "mu[0]", "mu[1]", "mu[2]", "size[0]", "size[1]", "size[2]", "weight or beta[1]"]
ROUTES = ("tabulated normaliser", "random class weight", "vector β")


def ranks(seed, route):
    rng = np.random.default_rng([seed, ROUTES.index(route)])
    shape = 2 if route == "vector β" else None
    beta, mu = rng.uniform(0.2, 1, shape), rng.normal(MEANS, 0.25)
    weight = rng.normal(0, 0.05) if "weight" in route else 0
    z = pp.simulate(GRAPH, 3, beta, field=[0, 0, weight], random_seed=rng)
    with pm.Model():
        field = [0, 0, pm.Normal("weight", 0, 0.05)] if weight else None
        labels = pp.Potts("z", pm.Uniform("beta", 0.2, 1, shape=shape), 3, GRAPH, field)
        y = pm.Data("data", rng.normal(mu[z], 0.6))
        pm.Normal("y", pm.Normal("mu", MEANS, 0.25)[labels], 0.6, observed=y)
        idata = pm.sample(
            (N_RANKS - 1) * THIN,
            tune=150,
            chains=1,
            random_seed=rng,
            quiet=True,
            compute_convergence_checks=False,
        )
    found = idata.posterior.isel(chain=0, draw=slice(THIN - 1, None, THIN))
    sizes = (found["z"].values[..., None] == np.arange(3)).sum(axis=(1, 2))
    (first, *others) = np.atleast_2d(found["beta"].T)
    (true_first, *true_others) = np.atleast_1d(beta)
    if weight:
        others, true_others = [found["weight"]], [weight]
    draws = np.column_stack([first, found["mu"], sizes, *others])
    truth = np.r_[true_first, mu, np.bincount(z.ravel(), minlength=3), true_others]
    return (draws < truth).sum(axis=0) + rng.integers(1 + (draws == truth).sum(axis=0))


def all_ranks(route, n_data_sets=N_DATA_SETS):
    return np.array(Parallel(2)(delayed(ranks)(seed, route) for seed in range(n_data_sets)))


def p_values(found):
    """Test each column of ranks, and fail if any is too uneven to be chance at the 1% level."""
    counts = [np.bincount(column * 10 // N_RANKS, minlength=10) for column in found.T]
    result = stats.chisquare(counts, axis=1).pvalue
    assert result.min() > 0.01 / len(result), f"The ranks are not uniform: p = {result}"
    return result


def tables():
    figure, panels = plt.subplots(1, 3, figsize=(13, 3.6), sharey=True, layout="constrained")
    grid, rows = np.arange(1, N_RANKS + 1) / N_RANKS, []
    for title, ax in zip(ROUTES, panels, strict=True):
        found = all_ranks(title)
        band = stats.kstwo.ppf(0.95, N_DATA_SETS)
        ax.axhspan(-band, band, color="0.92", label="95% of one curve")
        row = {"p-value of uniform ranks": title} | dict(zip(NAMES, p_values(found), strict=False))
        for number, (name, column) in enumerate(zip(NAMES, found.T, strict=False)):
            counts = np.bincount(column, minlength=N_RANKS)
            colour = plt.get_cmap("viridis")(number / len(NAMES))
            ax.plot(
                grid,
                counts.cumsum() / N_DATA_SETS - grid,
                color=colour,
                linestyle="-" if number < 4 else "--",
                label=name,
            )
        ax.set(title=title, xlabel="fractional rank", ylim=(-0.16, 0.16))
        rows.append(row)
    panels[0].set_ylabel("empirical minus uniform CDF")
    panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")
    figure.savefig(Path(__file__).parents[1] / "docs" / "figures" / "calibration.png", dpi=100)
    yield rows
