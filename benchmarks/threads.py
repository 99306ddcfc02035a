"""Two threads against one at 2000×2000, and the start of a new process."""

import os
import subprocess
import sys
import tempfile

import numpy as np

import pymc_potts as pp
from benchmarks.common import best_time, cold_cache

NEW_PROCESS = """
import numpy as np, pymc_potts as pp
pp.fit_em(np.arange(100) // 34 + np.random.default_rng(0).normal(0, 0.5, (100, 100)), 3).labels
"""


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

    with tempfile.TemporaryDirectory() as folder:

        def start():
            subprocess.run(
                [sys.executable, "-c", NEW_PROCESS],
                env=os.environ | {"NUMBA_CACHE_DIR": folder},
                check=True,
            )

        yield [
            {
                "seconds to import and fit 100×100, first time": best_time(start, 1),
                "afterwards": best_time(start),
            }
        ]
