"""Sweeps through ``simulate``, set-up included, against mcising."""

from functools import partial

import numpy as np

import pymc_potts as pp
from benchmarks.common import best_time, mcising_sweep


def tables():
    rng, rows = np.random.default_rng(0), []
    for side in 100, 1000:
        lattice = pp.Graph.lattice((side, side))
        points = pp.Graph.from_points(rng.random((side**2, 2)))
        data = -2 * (rng.normal(1, 1, (side, side, 1)) - np.arange(3)) ** 2
        cases = {
            "Gibbs, K=2": (lattice, 2, None, "gibbs", 1e9, 10),
            "Gibbs, K=3, data term": (lattice, 3, data, "gibbs", 1e9, 8),
            "Gibbs, K=3, Delaunay": (points, 3, None, "gibbs", 1e8, 3),
            "Swendsen-Wang, K=2": (lattice, 2, None, "swendsen-wang", 1e8, 2.5),
        }
        for name, (graph, k, field, method, work, goal) in cases.items():
            sweeps = int(work) // side**2
            call = partial(pp.simulate, graph, k, 0.78, field=field, method=method, sweeps=sweeps)
            ours = best_time(call, 3) / sweeps
            peer = mcising_sweep(side, "metropolis" if method == "gibbs" else "swendsen_wang")
            per_site = {"ns per site": 1e9 * ours / side**2, "mcising": 1e9 * peer / side**2}
            rows.append(
                {
                    "sweep": name,
                    "size": f"{side}×{side}",
                    **per_site,
                    "ratio": peer / ours,
                    "goal": goal,
                }
            )
    yield rows
    yield [
        against_plain(shape, k, name)
        for shape in [(100, 100), (1000, 1000), (100, 100, 100)]
        for k, name in [(2, "directions"), (3, "directions"), (4, "pair costs")]
    ]


def against_plain(shape, k, name):
    graph, beta = pp.Graph.lattice(shape), 1.5 / len(shape)
    classes, sweeps = np.arange(k), 3 * 10**8 // graph.n_sites
    other = (
        {"beta": beta * np.linspace(0.5, 1.5, len(shape))}
        if name == "directions"
        else {"beta": beta, "costs": abs(classes - classes[:, None])}
    )
    plain, ours = (
        best_time(partial(pp.simulate, graph, k, method="gibbs", sweeps=sweeps, **options), 3)
        for options in ({"beta": beta}, other)
    )
    return {
        "interaction": f"{name}, K={k}",
        "size": "×".join(map(str, shape)),
        "ns per site": 1e9 * ours / sweeps / graph.n_sites,
        "cost over the plain sweep": ours / plain,
        "goal": 1.5 if name == "directions" else 2.5,
    }
