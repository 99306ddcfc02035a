"""How well the ready-made model's probabilities and intervals hold when it is only roughly true."""

import numpy as np
from scipy import ndimage

import pymc_potts as pp
from benchmarks.common import noisy_brain, potts_image
from pymc_potts.search.matching import match_clusters

BANDS = [(0.6, 0.7), (0.8, 0.9), (0.95, 0.99)]


def blobs(rng):
    return np.digitize(ndimage.gaussian_filter(rng.normal(size=(128, 128)), 4), [-0.03, 0.03])


def images(rng):
    z = blobs(rng)
    yield "a draw from the model", *potts_image(128), None
    yield "smooth blobs", z, rng.normal(z, 0.7), None
    yield "blobs, with blurred edges", z, rng.normal(ndimage.gaussian_filter(1.0 * z, 1), 0.4), None
    noise = ndimage.gaussian_filter(rng.normal(size=z.shape), 0.7)
    yield "blobs, with correlated noise", z, z + 0.5 * noise / noise.std(), None
    y, mask, truth = (each[::2, ::2, ::2] for each in noisy_brain())
    yield "the brain, at 2 mm", truth[mask], y, pp.Graph.lattice(mask.shape, mask=mask)


def calibration(truth, y, graph):
    model = pp.hidden_potts_model(y, 3, graph=graph)
    idata = pp.sample(300, tune=300, chains=1, model=model, random_seed=0, quiet=True)
    probabilities = pp.class_probabilities(idata).values.reshape(-1, 3)
    truth = match_clusters(np.eye(3)[truth.ravel()].T @ probabilities)[truth.ravel()]
    stated, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    row = {
        f"right when {low} to {high} is stated": float(
            right[(stated >= low) & (stated < high)].mean()
        )
        for low, high in BANDS
    }
    sizes, true_sizes = pp.class_sizes(idata), np.bincount(truth)
    errors = np.abs(sizes["mean"] - true_sizes)
    return row | {
        "worst size error, %": float((100 * errors / true_sizes).max()),
        "in deviations": float((errors / sizes["sd"]).max()),
    }


def tables():
    yield [{"image": name} | calibration(*case) for name, *case in images(np.random.default_rng(0))]
