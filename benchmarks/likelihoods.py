"""What an effective draw of each likelihood costs, beside the README's Normal model."""

import time

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_potts as pp
from benchmarks.common import mcising_sweep, potts_image
from benchmarks.posterior import BAYESIMAGES

TUNE = 400


def normal(rng, truth, z, mu):
    pm.Normal("y", mu[z], pm.HalfNormal("sigma", 2, shape=3)[z], observed=rng.normal(truth, 0.5))


def student_t(rng, truth, z, mu):
    y = truth + 0.4 * rng.standard_t(5, truth.shape)
    pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=mu[z], sigma=pm.HalfNormal("sigma"), observed=y)


def laplace(rng, truth, z, mu):
    pm.Laplace("y", mu[z], pm.HalfNormal("b"), observed=rng.laplace(truth, 0.35))


def weibull(rng, truth, z, mu):
    y = np.exp(truth) * rng.weibull(2.5, truth.shape)
    pm.Weibull("y", pm.HalfNormal("shape", 5), pt.exp(mu)[z], observed=y)


def beta_binomial(rng, truth, z, mu):
    trials, p = rng.integers(20, 40, truth.shape), 1 / (1 + np.exp(2 - truth))
    mean, size = pm.math.sigmoid(mu - 2), pm.LogNormal("size", 3, 1)
    y = rng.binomial(trials, rng.beta(40 * p, 40 - 40 * p))
    pm.BetaBinomial("y", n=trials, alpha=(mean * size)[z], beta=((1 - mean) * size)[z], observed=y)


def counts_with_exposure(rng, truth, z, mu):
    exposure = rng.lognormal(0, 0.5, truth.shape)
    y = rng.negative_binomial(10, 10 / (10 + exposure * np.exp(truth)))
    pm.NegativeBinomial(
        "y", mu=pt.exp(mu)[z] * exposure, alpha=pm.HalfNormal("alpha", 20), observed=y
    )


def regression(rng, truth, z, mu):
    x = rng.normal(size=(*truth.shape, 3))
    mean = mu[z] + (pm.Normal("slopes", shape=(3, 3))[z] * x).sum(axis=-1)
    y = rng.normal(truth + 0.2 * truth * x.sum(axis=-1), 0.5)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2, shape=3)[z], observed=y)


def student_t_with_a_trend(rng, truth, z, mu):
    x = rng.normal(size=truth.shape)
    y = truth + 0.3 * x + 0.4 * rng.standard_t(5, truth.shape)
    pm.StudentT(
        "y", nu=5, mu=mu[z] + pm.Normal("slope") * x, sigma=pm.HalfNormal("sigma"), observed=y
    )


CASES = {
    "Normal": normal,
    "Student-t": student_t,
    "Laplace": laplace,
    "Weibull": weibull,
    "beta-binomial": beta_binomial,
    "negative binomial with an exposure": counts_with_exposure,
    "Normal, three slopes for each class": regression,
    "Student-t with a covariate": student_t_with_a_trend,
}


def measure(build, side):
    with pm.Model() as model:
        z = pp.Potts("z", pm.Uniform("beta", 0, 3), 3, shape=(side, side))
        means = pm.Normal("mu", [0, 1, 2], 5, transform=pm.distributions.transforms.ordered)
        build(np.random.default_rng(0), potts_image(side)[0] + 1, z, means)
    stamps = []
    idata = pp.sample(
        1500 if side < 200 else 600,
        tune=TUNE,
        chains=1,
        model=model,
        random_seed=0,
        quiet=True,
        callback=lambda **_: stamps.append(time.process_time()),
    )
    ess = az.ess(idata.posterior.to_dataset().drop_vars("z"))
    return (stamps[-1] - stamps[TUNE]) / min(float(each.min()) for each in ess.values())


def tables():
    rows = []
    costs = {name: [measure(build, side) for side in (100, 400)] for name, build in CASES.items()}
    peer = BAYESIMAGES[100] * mcising_sweep(100)
    for name, (small, large) in costs.items():
        rows.append(
            {
                "likelihood": name,
                "cost at 100×100": small / costs["Normal"][0],
                "at 400×400": large / costs["Normal"][1],
                "ratio to bayesImageS's Normal, 100×100": peer / small,
            }
        )
    yield rows
