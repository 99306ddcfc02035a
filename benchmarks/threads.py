"""Two threads against one at 2000×2000."""

import numpy as np

import pymc_potts as pp
from benchmarks.common import best_time, cold_cache


def tables():
    graph = pp.Graph.lattice((2000, 2000))
    z = pp.simulate(graph, 3, 0.9, method="gibbs", sweeps=100, random_seed=0)
    y = z + np.random.default_rng(0).normal(0, 0.5, z.shape)

    def table():
        with cold_cache():
            pp.log_normalizer(graph, 3, beta_range=(0.1, 0.2))

    calls = {
        "`simulate`, 500 Gibbs sweeps": lambda: pp.simulate(
            graph, 3, 0.9, method="gibbs", sweeps=500
        ),
        "`simulate`, to equilibrium": lambda: pp.simulate(graph, 3, 0.9, random_seed=0),
        "`fit_em`": lambda: pp.fit_em(y, 3, graph=graph, random_seed=0, progressbar=False),
        "`log_normalizer`": table,
    }
    rows = []
    for name, call in calls.items():
        repeats = 1 if call is table else 3
        one = best_time(call, repeats)
        with pp.threads(2):
            two = best_time(call, repeats)
        rows.append(
            {
                "call": name,
                "seconds, one thread": one,
                "two threads": two,
                "ratio": one / two,
                "goal": 1.6,
            }
        )
    yield rows
