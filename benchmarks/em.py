"""Whole calls of ``fit_em``, with β estimated, against nipy with β given."""

from functools import partial

import numpy as np
from nipy.algorithms.segmentation import BrainT1Segmentation, Segmentation

import pymc_potts as pp
from benchmarks.common import best_time, noisy_brain, potts_image

MEAN_FIELD = {"method": "mean-field", "search": False}
SETTINGS = {
    "default": ({}, 3),
    "mean field, no search": (MEAN_FIELD, 10),
    "gibbsian, no search": ({"method": "gibbsian", "search": False}, 5),
}


def segment(y, mask, **options):
    graph = None if mask is None else pp.Graph.lattice(y.shape, mask=mask)
    return pp.fit_em(y, 3, graph=graph, random_seed=0, progressbar=False, **options).labels


def nipy_image(y):
    volume, mask = np.pad(y[..., None], 1), np.pad(np.ones((*y.shape, 1), bool), 1)
    model = Segmentation(volume, mask=mask, mu=[1, 2, 3], sigma=[0.25] * 3, ngb_size=6, beta=0.45)
    model.run(25)
    return model.map()[1:-1, 1:-1, 1]


def tables():
    z, image = potts_image(512)
    brain, mask, tissue = noisy_brain()
    tasks = {
        "512×512": (image, None, z, lambda: nipy_image(image)),
        "1 mm brain": (brain, mask, tissue, lambda: BrainT1Segmentation(brain, mask=mask).label),
    }
    rows = []
    for name, (y, inside, truth, nipy) in tasks.items():
        peer = best_time(nipy, 2)
        rows.append(
            {
                "data": name,
                "method": "nipy",
                "seconds": peer,
                "error, %": f"{100 * pp.error_rate(nipy(), truth):.2f}",
            }
        )
        for method, (options, goal) in SETTINGS.items():
            call = partial(segment, y, inside, **options)
            seconds, error = best_time(call), f"{100 * pp.error_rate(call(), truth):.2f}"
            rows.append(
                {
                    "data": name,
                    "method": method,
                    "seconds": seconds,
                    "error, %": error,
                    "ratio": peer / seconds,
                    "goal": goal,
                }
            )
        error = pp.error_rate(segment(y, inside, **MEAN_FIELD, tol=3e-4), truth)
        rows.append(
            {"data": name, "method": "mean field, tighter `tol`", "error, %": f"{100 * error:.2f}"}
        )
    known = pp.fit_em(image, 3, beta=0.9, fixed={"mu": [1, 2, 3], "sigma": 0.5}, random_seed=0)
    best = sum(known.predict_proba(image, random_seed=seed) for seed in range(25)).argmax(axis=-1)
    rows.insert(
        5,
        {
            "data": "512×512",
            "method": "true parameters",
            "error, %": f"{100 * pp.error_rate(best, z):.2f}",
        },
    )
    yield rows
