"""Peak memory of large jobs, each in a new process with no tables cached."""

import time

import numpy as np

import pymc_potts as pp
from benchmarks.common import (
    cold_cache,
    in_new_process,
    noisy_brain,
    peak_gigabytes,
    plain_model,
    potts_image,
)


def posterior(y, mask, draws, chains):
    started = time.perf_counter()
    model = plain_model(y, None if mask is None else pp.Graph.lattice(mask.shape, mask=mask))
    idata = pp.sample(draws, chains=chains, cores=2, model=model, random_seed=0, mp_ctx="fork")
    table = pp.summary(idata)
    print(table.to_string())
    return {
        "seconds": time.perf_counter() - started,
        "peak GB": peak_gigabytes(),
        "largest R-hat": f"{table['r_hat'].max():.3f}",
    }


def em(y, mask):
    pp.fit_em(np.eye(9), 2)
    before, started = (
        peak_gigabytes() - y.nbytes / 1e9,
        time.perf_counter(),
    )  # unpickling held y twice
    fit = pp.fit_em(y, 3, graph=pp.Graph.lattice(y.shape, mask=mask))
    assert fit.labels.shape == fit.probabilities.shape[:-1]
    return {"seconds": time.perf_counter() - started, "peak GB": peak_gigabytes() - before}


def tables():
    image, (brain, mask, _) = potts_image(512)[1], noisy_brain()
    with cold_cache():
        yield [
            {"job": "`fit_em`, 1 mm brain, beyond its input", **in_new_process(em, brain, mask)},
            {
                "job": "`pp.sample`, 512×512, 4 × 1000 draws",
                **in_new_process(posterior, image, None, 1000, 4),
            },
            {
                "job": "`pp.sample`, 1 mm brain, 2 × 500 draws",
                **in_new_process(posterior, brain[mask], mask, 500, 2),
            },
        ]
