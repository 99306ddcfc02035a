"""Fit a cohort of simulated images on a local Dask cluster."""

import joblib
import numpy as np
from common import options
from dask.distributed import Client

import pymc_potts as pp

if __name__ == "__main__":
    args = options(__doc__)
    graph, rng = pp.Graph.lattice((40, 6) if args.small else (200, 200)), np.random.default_rng(0)
    betas = np.linspace(0.5, 0.9, 2 if args.small else 8)
    images = [rng.normal(pp.simulate(graph, 3, beta, random_seed=rng), 0.4) for beta in betas]

    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as client:
        fits = client.gather(client.map(pp.fit_em, images, n_classes=3, graph=graph, random_seed=0))
        with joblib.parallel_config(backend="dask", n_jobs=-1):
            ranking = pp.select_n_classes(images[-1], [2, 3, 4], method="mcvem", random_seed=0)

    for beta, fit in zip(betas, fits, strict=True):
        print(f"true β = {beta:.2f}, estimated {fit.beta:.2f}")
    print(ranking.drop(columns="fit").to_string())
