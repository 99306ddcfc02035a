"""Nanoseconds for each site, for the public functions on each kind of graph."""

import time
import tracemalloc
import warnings

import matplotlib.pyplot as plt
import numpy as np

import pymc_potts as pp
from benchmarks.common import cold_cache

SIZES = {"10³": 10**3, "10⁵": 10**5, "10⁶": 10**6, "10⁷": 10**7}
RNG = np.random.default_rng(0)


def builders(n):
    """Give a call that builds each kind of graph with about n sites, where that is affordable."""
    square, cube = (round(n**0.5),) * 2, (round((2 * n) ** (1 / 3)),) * 3
    ball = sum(axis**2 for axis in np.ix_(*[np.linspace(-1, 1, cube[0])] * 3)) < 1
    edges, xy = pp.Graph.lattice(square).edges, RNG.random((min(n, 10**6), 2))
    matrix = pp.Graph.from_edges(edges).adjacency()
    return {
        "2-D": lambda: pp.Graph.lattice(square),
        "3-D, masked, 26": lambda: pp.Graph.lattice(cube, mask=ball, connectivity=3),
        "edge list": lambda: pp.Graph.from_edges(edges),
        "adjacency": lambda: pp.Graph.from_adjacency(matrix),
    } | ({"Delaunay": lambda: pp.Graph.from_points(xy)} if n <= 10**6 else {})


def timed(call, n):
    """Time a call once, after a first run where that is cheap."""
    for _ in range(2 if n <= 10**3 else 1):
        started = time.perf_counter()
        result = call()
    return result, 1e9 * (time.perf_counter() - started) / n


def data(graph, k, channels):
    z = np.arange(graph.n_sites) * k // graph.n_sites
    y = RNG.standard_normal((graph.n_sites, channels)) / 2 + z[:, None]
    return z, y if channels > 1 else y[:, 0]


def point_estimates(kind, graph, n):
    for k in (2, 6, 20) if n <= 10**6 else (2,):
        for method in "gibbs", "swendsen-wang":
            yield (
                f"`simulate`, 10 {method} sweeps",
                kind,
                k,
                "",
                lambda k=k, m=method: pp.simulate(graph, k, 0.1, method=m, sweeps=10),
            )
        if n <= 10**5:
            yield "`simulate`", kind, k, "", lambda k=k: pp.simulate(graph, k, 0.1)
            yield "`log_normalizer`, one piece", kind, k, "", lambda k=k: cold_table(graph, k)
        for channels in (1, 15) if n <= 10**5 or (n <= 10**6 and kind == "2-D") else (1,):
            y = data(graph, k, channels)[1]
            yield (
                "`fit_em`, 10 iterations",
                kind,
                k,
                channels,
                lambda k=k, y=y: (
                    pp.fit_em(
                        y,
                        k,
                        graph=graph,
                        method="gibbsian",
                        search=False,
                        max_iter=10,
                        progressbar=False,
                    ).labels
                ),
            )


def cold_table(graph, k):
    with cold_cache():
        pp.log_normalizer(graph, k, method="mc", beta_range=(0.01, 0.01))


def workflow(graph, n):
    """Yield the remaining functions, for K=6 and one channel."""
    import pymc as pm

    z, y = data(graph, 6, 1)
    y, z = y.reshape(graph.shape), z.reshape(graph.shape)
    fit, model = pp.fit_em(y, 6, beta=0.5), pp.hidden_potts_model(y, 6, beta=0.5)
    options = {"tune": 10, "chains": 1, "model": model, "quiet": True}
    idata = pp.sample(10, **options)
    pm.sample_posterior_predictive(idata, model, extend_inferencedata=True, progressbar=False)
    calls = {
        "`fit.predict`": lambda: fit.predict(y),
        "`hidden_potts_model`": lambda: pp.hidden_potts_model(y, 6),
        "`sample`, 10 + 10 draws": lambda: pp.sample(10, **options),
        "`error_rate`": lambda: pp.error_rate(fit.labels, z),
        "`dice`": lambda: pp.dice(fit.labels, z),
        "`compare`, 10 draws": lambda: pp.compare(fit, idata, z),
        "`spatial_check`, 10 draws": lambda: pp.spatial_check(idata, graph),
        "`compute_log_likelihood`, 10 draws": lambda: pp.compute_log_likelihood(idata, model=model),
    }
    for name in (
        "class_probabilities",
        "segmentation",
        "entropy",
        "class_sizes",
        "summary",
        "relabel",
        "plot_segmentation",
        "plot_uncertainty",
    ):
        calls[f"`{name}`, 10 draws"] = lambda name=name: getattr(pp, name)(idata)
    if n <= 10**5:
        calls["`select_n_classes`, K=2, 3"] = lambda: pp.select_n_classes(
            y, [2, 3], beta=0.3, max_iter=10
        )
    for name, call in calls.items():
        yield name, "2-D", 6, 1, call
    plt.close("all")


def bytes_per_site(build):
    tracemalloc.start()
    graph = build()
    pp.fit_em(data(graph, 2, 1)[1], 2, graph=graph, max_iter=2, progressbar=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / graph.n_sites


def tables():
    plt.switch_backend("agg")
    rows, memory = {}, {}
    with warnings.catch_warnings(action="ignore"):
        for label, n in SIZES.items():
            for kind, build in builders(n).items():
                graph, cost = timed(lambda build=build: (graph := build(), graph.layout)[0], n)
                rows.setdefault(("`Graph`, with its layout", kind, "", ""), {})[label] = cost
                if kind == "adjacency":
                    continue
                if n >= 10**6 and kind != "Delaunay":
                    memory.setdefault(kind, {})[label] = bytes_per_site(build)
                cases = [
                    point_estimates(kind, graph, n),
                    workflow(graph, n) if kind == "2-D" and n <= 10**6 else (),
                ]
                for *key, call in (case for each in cases for case in each):
                    rows.setdefault(tuple(key), {})[label] = timed(call, n)[1]
    columns = ("ns per site", "graph", "K", "channels")
    yield [
        dict(zip(columns, key, strict=True)) | dict.fromkeys(SIZES, "") | rows[key]
        for key in sorted(rows, key=lambda key: key[0])
    ]
    yield [
        {"peak bytes per site to build and fit": kind, **found} for kind, found in memory.items()
    ]
