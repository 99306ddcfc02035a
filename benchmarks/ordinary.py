"""SIMULATED images that are not Potts draws: the default against the best fixed β.

The first table averages over random scenes, which played no part in developing the defaults. The
twenty named images of the second did.
"""

import time
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage, spatial

import pymc_potts as pp


class Image(NamedTuple):
    """A problem with a known answer."""

    truth: np.ndarray
    y: np.ndarray
    params: dict  # of the classes, before any damage
    options: dict
    clean: np.ndarray  # the data, with NaN where they were damaged


def noisy(rng, truth, mu, sigma, **options):
    mu = np.asarray(mu, float)
    sigma = np.broadcast_to(sigma, len(mu)).astype(float)
    if mu.ndim == 1:
        y, params = rng.normal(mu[truth], sigma[truth]), {"mu": mu, "sigma": sigma}
    else:
        y = rng.normal(mu[truth], sigma[truth][..., None])
        params = {"mu": mu, "cov": sigma[:, None, None] ** 2 * np.eye(mu.shape[1])}
        options["channel_axis"] = -1
    if truth.ndim == 3:
        options.setdefault("graph", pp.Graph.lattice(truth.shape))
    return Image(truth, y, params, options, y)


def smooth(rng, shape, width, shares):
    field = ndimage.gaussian_filter(rng.normal(size=shape), width)
    return np.digitize(field, np.quantile(field, np.cumsum(shares)[:-1]))


def discs(rng, shape, n, radii, n_classes):
    truth, grid = np.zeros(shape, int), np.moveaxis(np.indices(shape), 0, -1)
    for number in range(n):
        distance = np.linalg.norm(grid - rng.random(len(shape)) * shape, axis=-1)
        truth[distance < rng.uniform(*radii)] = 1 + number % (n_classes - 1)
    return truth


def nuclei(rng):
    return noisy(rng, discs(rng, (150, 150), 24, (3, 7), 3), [10, 40, 70], [6, 12, 15])


def rings(rng):
    radius = np.hypot(*(np.indices((140, 140)) - 70))
    return noisy(rng, (radius // 9).astype(int) % 4, [0, 1, 2, 3], 0.8)


def vessels(rng):
    ridge = np.abs(ndimage.gaussian_filter(rng.normal(size=(160, 160)), 8))
    return noisy(rng, (ridge < np.quantile(ridge, 0.12)).astype(int), [0, 1], 0.45)


def checks(rng):
    return noisy(rng, (np.indices((120, 120)) // 6).sum(axis=0) % 2, [0, 1], 0.7)


def fields(rng):
    plots = rng.permutation(np.arange(48) % 6).reshape(6, 8).repeat(22, 0).repeat(18, 1)
    return noisy(rng, plots, rng.uniform(0, 4, (6, 4)), 1.3)


def texture_in_a_frame(rng):
    truth = np.pad(1 + smooth(rng, (70, 70), 1.2, [0.5, 0.5]), 45)
    return noisy(rng, truth, [-5, 0, 1], [0.2, 0.45, 0.45])


def calm_and_rough(rng):
    return noisy(rng, smooth(rng, (130, 130), 9, [0.45, 0.35, 0.2]), [0, 0, 3], [0.5, 1.5, 1])


def lesions(rng):
    truth = smooth(rng, (500, 600), 25, [0.5, 0.5]) * 2
    truth[400:406, 100:107] = 1
    return noisy(rng, truth, [0, 5, 10], 0.6)


def salt(rng):
    image = noisy(rng, smooth(rng, (140, 140), 7, [0.3, 0.4, 0.3]), [30, 50, 70], 9)
    hit = rng.random(image.y.shape) < 0.03
    return image._replace(y=np.where(hit, 250, image.y), clean=np.where(hit, np.nan, image.y))


def dark_frame(rng):
    image = noisy(rng, discs(rng, (140, 140), 10, (8, 16), 3), [-1, 9, 20], 6)
    return image._replace(y=image.y.clip(0).round())


def coarse_levels(rng):
    image = noisy(rng, smooth(rng, (150, 150), 12, [0.5, 0.5]), [100, 110], 9)
    return image._replace(y=16 * (image.y / 16).round())


def cloud_gaps(rng):
    image = noisy(
        rng, smooth(rng, (150, 150), 6, [0.6, 0.25, 0.1, 0.05]), 300 * rng.random((4, 3)), 50
    )
    cloud = smooth(rng, (150, 150), 3, [0.9, 0.1])[..., None] == 1
    return image._replace(y=np.where(cloud, -9999, image.y), clean=np.where(cloud, np.nan, image.y))


def photons(rng):
    truth, rate = discs(rng, (140, 140), 14, (6, 14), 3), np.array([0.4, 2.0, 6.0])
    y = rng.poisson(rate[truth])
    return Image(truth, y, {"rate": rate}, {"emission": "poisson"}, y)


def speckle(rng):
    truth, mu = smooth(rng, (140, 140), 8, [0.2, 0.5, 0.3]), np.array([1.0, 2.5, 7.0])
    y = rng.gamma(2, mu[truth] / 2)
    return Image(truth, y, {"mu": mu, "shape": 2}, {"emission": "gamma"}, y)


def shells_3d(rng):
    radius = np.linalg.norm(np.indices((44, 44, 44)) - 22, axis=0)
    return noisy(rng, np.digitize(radius, [7, 11, 17]), [3, 1, 2, 0], 0.7)


def pores_3d(rng):
    return noisy(rng, smooth(rng, (60, 60, 60), 2, [0.8, 0.2]), [1, 0], 0.7)


def thick_slices_3d(rng):
    return noisy(rng, smooth(rng, (70, 70, 8), (5, 5, 0.6), [0.3, 0.4, 0.3]), [0, 1, 2], 0.6)


def layers_of_cells(rng):
    xy = rng.random((6000, 2))
    truth = (5 * xy[:, 1] + 0.4 * np.sin(9 * xy[:, 0])).astype(int).clip(0, 4)
    return noisy(rng, truth, rng.normal(0, 0.45, (5, 10)), 1, graph=pp.Graph.from_points(xy))


def niches_of_cells(rng):
    xy, centres = rng.random((8000, 2)), rng.random((9, 2))
    distance, nearest = spatial.KDTree(centres).query(xy)
    truth = np.where(distance < 0.07, 1 + nearest % 3, 0)
    return noisy(
        rng, truth, rng.normal(0, 0.9, (4, 5)), 1, graph=pp.Graph.from_points(xy, n_neighbors=6)
    )


def point_cloud_3d(rng):
    xyz = rng.random((60_000, 3))
    truth = spatial.KDTree(rng.random((9, 3))).query(xyz)[1] % 3
    return noisy(rng, truth, [0, 1, 2], 0.9, graph=pp.Graph.from_points(xyz, n_neighbors=8))


MAKERS = [
    nuclei, rings, vessels, checks, fields, texture_in_a_frame, calm_and_rough, lesions, salt,
    dark_frame, coarse_levels, cloud_gaps, photons, speckle, shells_3d, pores_3d, thick_slices_3d,
    layers_of_cells, niches_of_cells, point_cloud_3d,
]  # fmt: skip


def random_regions(rng):
    """Give the labels of cells, bands, spots or grains, in 2D or sometimes in 3D."""
    shape = tuple(rng.integers(26, 38, 3) if rng.random() < 0.2 else rng.integers(80, 150, 2))
    k, kind = rng.integers(2, 7), rng.choice(["cells", "bands", "spots", "grains"])
    if kind == "cells":
        sites = np.moveaxis(np.indices(shape), 0, -1)
        return spatial.KDTree(rng.random((8 * k, len(shape))) * shape).query(sites)[1] % k
    if kind == "spots":
        return discs(rng, shape, 6 * k, (3, 8), k)
    width = rng.uniform(4, 9) if kind == "bands" else rng.uniform(2, 3)
    return smooth(rng, shape, width, rng.dirichlet(np.full(k, 6)))


def quantised(rng, clean, noise):
    y = clean + noise
    low, high = np.quantile(y, [rng.uniform(0, 0.05), rng.uniform(0.9, 1)])
    return (y.clip(low, high) * rng.choice([0.7, 3, 20])).round()


def with_hot_sites(rng, clean, noise):
    hot = rng.random(clean.shape) < rng.uniform(0.001, 0.02)
    return clean + noise + hot * rng.lognormal(3, 1.5, clean.shape)


def correlated(rng, clean, noise):
    noise = ndimage.gaussian_filter(noise, rng.uniform(0.5, 1))
    return clean + noise / noise.std()


INSTRUMENTS = {
    "white noise": lambda rng, clean, noise: clean + noise,
    "noise that grows with the signal": lambda rng, clean, noise: (
        clean + noise * (0.6 + 0.8 * clean / clean.max())
    ),
    "magnitudes, as in MRI": lambda rng, clean, noise: np.hypot(
        clean + noise, rng.normal(size=noise.shape)
    ),
    "hot sites": with_hot_sites,
    "clipped and rounded": quantised,
    "blurred": lambda rng, clean, noise: (
        ndimage.gaussian_filter(clean, rng.uniform(0.5, 1)) + noise
    ),
    "correlated noise": correlated,
}
SETTINGS = {
    "default": {},
    '`boundaries="sharp"`': {"boundaries": "sharp"},
    "`search=False`": {"search": False},
    '`method="gibbsian"`': {"method": "gibbsian"},
}
N_SCENES = 12  # for each instrument


def random_scene(rng, instrument):
    """Record random regions. The reference gets each class's own mean and deviation."""
    truth = np.unique(random_regions(rng), return_inverse=True)[1]
    means = rng.uniform(1.8, 3.5, truth.max() + 1).cumsum()
    y = instrument(rng, (means - means[0])[truth], rng.normal(size=truth.shape))
    clean = y
    if instrument is with_hot_sites:  # the reference also knows which sites are hot
        clean = np.where(y - (means - means[0])[truth] > 5, np.nan, y)
    classes = [clean[truth == k] for k in range(means.size)]
    params = {
        "mu": [np.nanmean(each) for each in classes],
        "sigma": [max(np.nanstd(each), 0.3) for each in classes],
    }
    return Image(truth, y, params, {"graph": pp.Graph.lattice(truth.shape)}, clean)


def error(image, y=None, **options):
    with warnings.catch_warnings(action="ignore"):
        y = image.y if y is None else y
        fit = pp.fit_em(y, image.truth.max() + 1, progressbar=False, **image.options, **options)
    return 100 * pp.error_rate(fit.labels, image.truth)


def best_fixed_beta(image):
    """Give the lowest error with the true parameters, over β from a third to 3 critical values."""
    graph = image.options.get("graph") or pp.Graph.lattice(image.truth.shape)
    critical = 2 * np.log1p(np.sqrt(image.truth.max() + 1)) * graph.n_sites / graph.total_weight
    options = {"fixed": image.params, "method": "gibbsian", "random_seed": 0}
    return min(
        error(image, image.clean, beta=beta, **options)
        for beta in critical * np.geomspace(0.33, 3, 10)
    )


def regrets():
    """Give the mean of each setting's error less the reference's, in points, by instrument."""
    rng, rows = np.random.default_rng(0), []
    for name, instrument in INSTRUMENTS.items():
        for image in (random_scene(rng, instrument) for _ in range(N_SCENES)):
            best = best_fixed_beta(image)
            found = {key: error(image, random_seed=0, **each) for key, each in SETTINGS.items()}
            rows.append(
                {"instrument": name, "reference's error, %": best}
                | {key: value - best for key, value in found.items()}
            )
    scenes = pd.DataFrame(rows).set_index("instrument")
    means = scenes.groupby(level=0, sort=False).mean()
    means.loc[f"all {len(scenes)} scenes"] = scenes.mean()
    return means.map("{:.2f}".format).reset_index().to_dict("records")


def tables():
    yield regrets()
    rows = []
    for make in MAKERS:
        image, started = make(np.random.default_rng(0)), time.process_time()
        found = max(error(image, random_seed=seed) for seed in range(3))
        seconds = (time.process_time() - started) / 3
        plain = max(
            error(image, method="gibbsian", search=False, random_seed=seed) for seed in range(3)
        )
        rows.append(
            {
                "image": make.__name__.replace("_", " "),
                "best fixed β, %": f"{best_fixed_beta(image):.1f}",
                "default, %": f"{found:.1f}",
                "gibbsian with no search, %": f"{plain:.1f}",
                "CPU s": seconds,
            }
        )
    yield rows
