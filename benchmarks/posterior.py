"""Effective draws for each CPU second after tuning, against bayesImageS's recorded figures."""

import time

import arviz as az
import pymc as pm

import pymc_potts as pp
from benchmarks.common import mcising_sweep, plain_model, potts_image

# mcising sweeps for each effective draw. Its exchange run gave 2.6 a second, at 8 ns a site.
BAYESIMAGES = {100: 158, 512: 280, "exchange": 1 / (2.6 * 8e-9 * 100**2)}


def measure(sample, side, goal, normalizer="auto"):
    clock = {}

    def callback(trace, draw):
        clock[draw.tuning] = time.process_time()

    idata = sample(
        4000 if side == 100 else 1500,
        chains=1,
        model=plain_model(potts_image(side)[1], normalizer=normalizer),
        callback=callback,
        compute_convergence_checks=False,
        random_seed=0,
    )
    exchange = normalizer == "exchange"
    ess = az.ess(idata, var_names=["beta"] if exchange else ["beta", "mu"])
    rate = min(float(each.min()) for each in ess.values()) / (clock[False] - clock[True])
    sweeps = 1 / rate / mcising_sweep(side)
    return {
        "call": f"`{'pp' if sample is pp.sample else 'pm'}.sample`" + ", exchange" * exchange,
        "size": f"{side}×{side}",
        "ESS per CPU second": rate,
        "mcising sweeps per ESS": sweeps,
        "ratio": BAYESIMAGES["exchange" if exchange else side] / sweeps,
        "goal": goal,
    }


def tables():
    cases = [
        (pp.sample, 100, 5),
        (pm.sample, 100, 2.5),
        (pp.sample, 512, 30),
        (pm.sample, 512, 15),
        (pp.sample, 100, 10, "exchange"),
    ]
    yield [measure(*case) for case in cases]
