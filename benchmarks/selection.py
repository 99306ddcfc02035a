"""How often held-out sites find the true number of classes, and what the table costs."""

import time
import warnings

import numpy as np

import pymc_potts as pp
from benchmarks.ordinary import INSTRUMENTS, random_scene

N_SCENES = 8


def tables():
    rng, rows = np.random.default_rng(0), []
    for name, instrument in INSTRUMENTS.items():
        errors, ratios = [], []
        for image in (random_scene(rng, instrument) for _ in range(N_SCENES)):
            started = time.perf_counter()
            with warnings.catch_warnings(action="ignore"):
                table = pp.select_n_classes(
                    image.y, range(2, 8), progressbar=False, random_seed=0, **image.options
                )
            ratios.append((time.perf_counter() - started) / sum(f.seconds for f in table["fit"]))
            errors.append(np.sign(table.index[0] - image.truth.max() - 1))
        counts = {
            "too few": errors.count(-1),
            "right": errors.count(0),
            "too many": errors.count(1),
        }
        rows.append({"instrument": name, **counts, "time over the fits'": np.median(ratios)})
    yield rows
