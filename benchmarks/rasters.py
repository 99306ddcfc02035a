"""Four bands from Zarr to Zarr, on a local cluster of two workers with 2 GB each."""

import os
import signal
import tempfile
import threading
import time

import dask.array as da
import numpy as np
import psutil
import zarr
from distributed import Client, LocalCluster
from scipy import ndimage

import pymc_potts as pp

CHUNK = 1000
MEANS = np.array([[60, 70, 50, 120], [75, 75, 65, 100], [90, 85, 80, 85], [70, 90, 70, 140]])


def true_labels(place):
    coarse = np.random.default_rng([0, *place]).normal(size=(CHUNK // 4,) * 2)
    smooth = ndimage.gaussian_filter(coarse, 2.5)
    return np.digitize(smooth / smooth.std(), [-0.7, 0, 0.7]).repeat(4, 0).repeat(4, 1).astype("i1")


def bands(block_id):
    noise = np.random.default_rng([1, *block_id]).standard_normal((4, CHUNK, CHUNK), np.float32)
    return (MEANS.T[:, true_labels(block_id[1:])] + 14 * noise).clip(0, 254).astype("u1")


def scene(n_rows, n_columns):
    chunks = ((4,), (CHUNK,) * n_rows, (CHUNK,) * n_columns)
    return da.map_blocks(bands, chunks=chunks, meta=np.empty((0, 0, 0), "u1"))


def peak_while(job, processes):
    """Give a job's time, and the largest resident size of any of some processes meanwhile."""
    done, sizes = threading.Event(), []

    def watch():
        while not done.wait(0.05):
            sizes.append(max(each.memory_info().rss for each in processes))

    watcher, started = threading.Thread(target=watch), time.perf_counter()
    watcher.start()
    job()
    done.set()
    watcher.join()
    return time.perf_counter() - started, max(sizes) / 1e9


def segment(source, target):
    fit = pp.fit_em(da.from_zarr(source), 4, channel_axis=0, random_seed=0, progressbar=False)
    fit.labels.to_zarr(target)


def on_a_cluster(n_rows, n_columns):
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            2,
            threads_per_worker=1,
            memory_limit="2GB",
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=50,
        ) as cluster,
        Client(cluster) as client,
    ):
        source, first, second = (f"{folder}/{name}.zarr" for name in ("bands", "first", "second"))
        scene(n_rows, n_columns).to_zarr(source)
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        seconds, peak = peak_while(lambda: segment(source, first), [*workers, psutil.Process()])
        killer = threading.Timer(0.6 * seconds, os.kill, [workers[0].pid, signal.SIGKILL])
        killer.start()
        segment(source, second)
        assert not killer.is_alive() and not workers[0].is_running()
        return {
            "size": f"{n_rows * CHUNK:,} × {n_columns * CHUNK:,}",
            "seconds": seconds,
            "peak GB in one process": peak,
            "error in the last chunk, %": 100
            * pp.error_rate(
                zarr.open_array(first)[-CHUNK:, -CHUNK:], true_labels((n_rows - 1, n_columns - 1))
            ),
            "labels changed by killing a worker": int(
                (da.from_zarr(first) != da.from_zarr(second)).sum()
            ),
        }


def against_memory():
    y = scene(3, 3).compute()
    truth = np.block([[true_labels((row, column)) for column in range(3)] for row in range(3)])
    near = np.isin(
        np.arange(3 * CHUNK), [CHUNK * k + step for k in (1, 2) for step in range(-2, 2)]
    )
    seams = near[:, None] | near
    for name, given in ("in memory", y), ("in chunks", da.from_array(y)):
        labels = np.asarray(
            pp.fit_em(given, 4, channel_axis=0, random_seed=0, progressbar=False).labels
        )
        yield {
            "3,000 × 3,000": name,
            "error, %": 100 * pp.error_rate(labels, truth),
            "along the seams, %": 100 * pp.error_rate(labels[seams], truth[seams]),
        }


def tables():
    yield list(against_memory())
    yield [on_a_cluster(5, 8), on_a_cluster(20, 20)]
