"""Data, models and settings that several test files use."""

import numpy as np
import oracle
import pymc as pm
import xarray as xr
from scipy import ndimage, stats

import pymc_potts as pp
from pymc_potts.bayes.state import State
from pymc_potts.kernels.calls import callback, in_order
from pymc_potts.kernels.cycle.density import BoundDensity

BLOBS = np.digitize(
    ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(60, 60)), 4), [-0.03, 0.03]
)
ONE_CHAIN = {"chains": 1, "cores": 1, "random_seed": 0, "quiet": True, "progressbar": False}


INSIDE = np.hypot(*np.indices((40, 42)) - 20) < 18
UNCHECKED = {"progressbar": False, "compute_convergence_checks": False}
SHORT = {"draws": 30, "tune": 60, "chains": 1, "random_seed": 0, **UNCHECKED}
STRIPES, STRIPED = oracle.stripes()


class Exponential:
    def log_prob(self, y, params):
        return stats.expon.logpdf(y[:, None], scale=params["scale"])

    def fit(self, y, weights, fixed):
        return {"scale": y @ weights / weights.sum(axis=0)}


def fit(y, n_classes=3, **options):
    return pp.fit_em(y, n_classes, random_seed=0, progressbar=False, **options)


def counts(rng, mean, alpha):
    return rng.negative_binomial(alpha, alpha / (alpha + mean))


def nbinom(y, mean, alpha):
    return stats.nbinom.logpmf(y, alpha, alpha / (alpha + mean))


def state_at(reading, point, draw=0):
    rng = np.random.default_rng(0)
    point = reading.point | point
    chains = {each.name: each.chain(point, rng) for each in reading.potts}
    state = State.detached({k: v for k, v in point.items() if k not in chains}, chains, rng)
    return state.at(state.clock._replace(draw=draw))


def bound_density(function, start):
    """Present a function that gives a log density and its gradient to the compiled moves."""
    position, values = np.array(start, float), np.zeros(1 + len(start))

    def evaluate():
        values[0], values[1:] = function(position)
        return values[0]

    evaluate()
    nothing = in_order()
    return BoundDensity(
        position, values, np.zeros(1, bool), nothing, callback(evaluate), nothing, nothing
    )


def declared(values, fill=-7.0, dims=("y", "x")):
    filled = np.where(INSIDE.T, values.T, fill).T
    return xr.DataArray(filled, dims=dims, attrs={"_FillValue": fill})


def design_model(y=STRIPED, **options):
    with pm.Model(coords={"row": np.arange(30) * 2.0, "column": range(30)}) as model:
        beta = pm.Uniform("beta", 0, 3)
        z = pp.Potts("z", beta=beta, n_classes=3, dims=("row", "column"), **options)
        mu = pm.Normal("mu", [0, 1, 2], 5, transform=pm.distributions.transforms.ordered)
        sigma = pm.HalfNormal("sigma", 2, shape=3)
        pm.Normal("y", mu[z], sigma[z], observed=pm.Data("data", y), dims=("row", "column"))
    return model


def halves_model(y):
    with pm.Model() as model:
        z = pp.Potts("z", 1.2, 2, shape=y.shape)
        pm.Normal(
            "y", pm.Normal("mu", 0, 5, shape=2)[z], pm.HalfNormal("sd", 3, shape=2)[z], observed=y
        )
    return model


def table_value():
    return pp.log_normalizer(pp.Graph.lattice((9, 9)), 2, method="mc").mean(0.2)
