"""Fifty images of 64×64 in one union, against one image of as many sites."""

import numpy as np

import pymc_potts as pp
from benchmarks.common import best_time, cold_cache, potts_image


def costs(y, graph):
    def sample():
        model = pp.hidden_potts_model(y, 3, graph=graph(), interaction="potts")
        pp.sample(300, tune=300, chains=1, model=model, random_seed=0, quiet=True)

    seconds = {
        "`fit_em`": np.mean(
            [
                best_time(lambda s=seed: pp.fit_em(y, 3, graph=graph(), random_seed=s), 2)
                for seed in range(4)
            ]
        )
    }
    sample()
    with cold_cache():
        seconds["600 draws, and their table"] = best_time(sample, 1)
        seconds["600 draws"] = best_time(sample, 1)
    return seconds


def tables():
    images, whole = [potts_image(64, seed=seed)[1] for seed in range(50)], potts_image(452)[1]
    union = costs(images, lambda: pp.Graph.union(pp.Graph.lattice(each.shape) for each in images))
    one = costs(whole, lambda: pp.Graph.lattice(whole.shape))
    yield [
        {
            "job": job,
            "union, s": union[job],
            "452×452, s": one[job],
            "multiple": union[job] / one[job],
        }
        for job in one
    ]
