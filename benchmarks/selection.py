"""How often BIC finds the true number of classes."""

import warnings

import pymc_potts as pp
from benchmarks.common import potts_image


def tables():
    rows = []
    for k, beta in (2, 0.78), (3, 0.9), (4, 0.9):
        with warnings.catch_warnings(action="ignore", category=pp.ConvergenceWarning):
            chosen = [
                pp.select_n_classes(
                    potts_image(100, k, beta, seed)[1],
                    range(2, 6),
                    progressbar=False,
                    random_seed=seed,
                ).index[0]
                for seed in range(20)
            ]
        rows.append({"true K": k, **{f"chose {each}": chosen.count(each) for each in range(2, 6)}})
    yield rows
