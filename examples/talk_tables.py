"""Regenerate the comparison of estimators in Gersende Fort's talk on work with Florence Forbes."""

import numpy as np
import pandas as pd
from common import TALK_METHODS, options, save_table

import pymc_potts as pp

# For each (K, β) and method: β, the error in %, and that error given the true parameters.
PUBLISHED = {
    (2, 0.78): [(0, 15.91, 15.85), (0.94, 10.28, 9.77), (0.78, 10.96, 11.04),
                (0.73, 9.87, 9.77), (0.77, 9.81, 9.81), (0.77, 9.79, 9.81)],
    (3, 0.9): [(0, 21.31, 21.14), (1.03, 14.03, 13.78), (0.90, 15.67, 15.69),
               (0.85, 14.02, 13.78), (0.89, 13.77, 13.79), (0.89, 13.77, 13.79)],
    (4, 0.9): [(0, 24.23, 23.87), (1.05, 18.32, 18.38), (0.90, 20.73, 20.82),
               (0.81, 18.66, 18.38), (0.89, 18.15, 18.24), (0.89, 18.14, 18.24)],
    (4, 1.0): [None] * 6,
}  # fmt: skip


def scores(z, y, k, beta, method):
    truth = {"mu": np.arange(1, k + 1), "sigma": 0.5}
    truth |= {"weights": 1 / k} if method == "independent" else {"beta": beta}
    fit, reference = (
        pp.fit_em(y, k, method=method, fixed=fixed, random_seed=0) for fixed in (None, truth)
    )
    return fit.beta, 100 * np.mean(fit.labels != z), 100 * np.mean(reference.labels != z)


args = options(__doc__)
graph, n_images = pp.Graph.lattice((100, 100)), 1 if args.small else 20
rng, rows = np.random.default_rng(0), []
for (k, beta), published in list(PUBLISHED.items())[: 1 if args.small else None]:
    labels = pp.simulate(graph, k, beta, draws=n_images, random_seed=rng)
    images = rng.normal(labels + 1, 0.5)
    for method, theirs in zip(TALK_METHODS, published, strict=True):
        ours = np.mean(
            [scores(z, y, k, beta, method) for z, y in zip(labels, images, strict=True)], axis=0
        )
        row = {"model": f"K={k}, β={beta}", "method": method}
        for column, (name, digits) in enumerate([("β", 3), ("error, %", 2), ("ref., %", 2)]):
            row[name] = f"{ours[column]:.{digits}f}" + (
                f" ({theirs[column]:.2f})" if theirs else ""
            )
        rows.append(row | {"β": "–"} if method == "independent" else row)
save_table(args, "talk_tables", pd.DataFrame(rows).set_index("model"))
