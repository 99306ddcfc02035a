"""The cost of a cold table, and its accuracy against exact values."""

import time

import numpy as np

import pymc_potts as pp
from benchmarks.common import cold_cache, mcising_sweep, plain_model, potts_image
from benchmarks.reference import NARROW, SQUARE, TORUS


def cpu_seconds(call):
    started = time.process_time()
    call()
    return time.process_time() - started


def cost(side, peers_seconds):
    """Take the difference between a cold and a warm run of a posterior."""
    y, graph = potts_image(side)[1], pp.Graph.lattice((side, side))

    def run():  # a model keeps its table, so each run builds its own
        pp.sample(200, tune=200, chains=1, model=plain_model(y), random_seed=0, quiet=True)

    run()  # compiles
    with cold_cache():
        posterior = cpu_seconds(run) - cpu_seconds(run)
    with cold_cache():
        absolute = cpu_seconds(lambda: pp.log_normalizer(graph, 3)(0.9))
    peer = peers_seconds * mcising_sweep(side) / (8e-9 * side**2)
    return {
        "size": f"{side}×{side}",
        "CPU s for a posterior near β=0.9": posterior,
        "CPU s for log Z(0.9) itself": absolute,
        "bayesImageS, rescaled": peer,
        "ratio for the posterior": peer / posterior,
        "goal": 5,
    }


def accuracy():
    errors, claimed = [], []
    for shape, k, beta, _, mean, variance in NARROW + SQUARE + TORUS:
        graph = pp.Graph.lattice(shape, periodic=shape == (512, 512))
        f = pp.log_normalizer(graph, k, method="mc", beta_range=(beta - 0.005, beta + 0.005))
        errors.append(abs(f.mean(beta) - mean) / np.sqrt(variance))
        claimed.append(f.mean_error(beta) / np.sqrt(variance))
    return {
        "exact values of E[S]": len(errors),
        "largest standard error / sd(S)": max(claimed),
        "largest error / sd(S)": max(errors),
        "within two standard errors": int(np.sum(np.less_equal(errors, 2 * np.array(claimed)))),
    }


def tables():
    yield [cost(100, 20), cost(512, 116)]
    yield [accuracy()]
