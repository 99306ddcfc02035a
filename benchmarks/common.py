"""Timers, the yardstick, and the standard images."""

import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from unittest import mock

import numpy as np

import pymc_potts as pp


def best_time(call, repeats=5):
    """Give the least wall time, which leaves out compiling and other processes."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def mcising_sweep(side, algorithm="metropolis"):
    """Time one sweep of the fastest peer."""
    from mcising._core import IsingSimulation

    simulation, n = IsingSimulation(side, 1.0, 0.0, 0.0, 0.0, 0, algorithm), 10**7 // side**2
    return best_time(lambda: simulation.sweep(n, temperature=2 / 0.78)) / n


@contextmanager
def cold_cache():
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, PYMC_POTTS_CACHE=folder),
    ):
        yield


def peak_gigabytes():
    """Give the largest resident size of this process or any finished child, on Linux."""
    with open(
        "/proc/self/status"
    ) as status:  # getrusage would include the parent's, from before exec
        own = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) * 1024 / 1e9


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def potts_image(side, n_classes=3, beta=0.9, seed=0):
    z = pp.simulate(pp.Graph.lattice((side, side)), n_classes, beta, random_seed=seed)
    return z, z + 1 + np.random.default_rng([seed, 1]).normal(0, 0.5, z.shape)


def noisy_brain():
    """Give the 1 mm MNI152 template with 9% noise, its mask, and its tissue labels."""
    from nilearn import datasets

    image, grey, white, mask = (
        getattr(datasets, f"load_mni152_{name}")(resolution=1).get_fdata()
        for name in ("template", "gm_template", "wm_template", "brain_mask")
    )
    truth = np.where(mask > 0, np.argmax([1 - grey - white, grey, white], axis=0), -1)
    noise = np.random.default_rng(0).normal(0, 0.09 * image[truth == 2].mean(), image.shape)
    return image + noise, mask > 0, truth


def plain_model(y, graph=None, **options):
    import pymc as pm

    with pm.Model() as model:
        beta = pm.Uniform("beta", 0, 3)
        z = pp.Potts(
            "z", beta=beta, n_classes=3, graph=graph or pp.Graph.lattice(y.shape), **options
        )
        mu = pm.Normal("mu", [0, 1, 2], 5, transform=pm.distributions.transforms.ordered)
        sigma = pm.HalfNormal("sigma", 2, shape=3)
        pm.Normal("y", mu[z], sigma[z], observed=y)
    return model
