"""``fit_em`` and ``select_n_classes``."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pymc_potts.checks import (
    Seed,
    as_n_classes,
)
from pymc_potts.data.containers import is_chunked, resized_for
from pymc_potts.data.masks import graph_of
from pymc_potts.data.reading import Form, read_data
from pymc_potts.data.tiles import read_tiles
from pymc_potts.em import pipeline
from pymc_potts.em.arguments import read_request
from pymc_potts.em.chunked import with_lazy_maps
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.patches import fit_in_chunks
from pymc_potts.em.predict import needs_every_site
from pymc_potts.em.result import EMFit
from pymc_potts.families.custom import Emission
from pymc_potts.families.registry import family_of
from pymc_potts.graph import Graph


def fit_em(
    y: Any,
    n_classes: int,
    *,
    graph: Graph | None = None,
    mask: Any = None,
    method: str = "auto",
    emission: str | Emission = "normal",
    covariance: str = "full",
    beta: Any = None,
    costs: Any = None,
    interaction: str | None = None,
    boundaries: str = "auto",
    fixed: Mapping[str, Any] | None = None,
    start: Any = None,
    field: Any = None,
    exposure: Any = None,
    covariates: Any = None,
    n_components: int | None = None,
    bias: str | None = None,
    channel_axis: int | str | None = None,
    nodata: Any = None,
    search: bool = True,
    n_init: int = 1,
    max_iter: int = 3000,
    tol: float | None = None,
    n_jobs: int | None = None,
    progressbar: bool = True,
    random_seed: Seed = None,
) -> EMFit:
    """Estimate a hidden Potts model by EM, and segment the data.

    Parameters
    ----------
    y : array_like
        Data at each site, full-size or as ``y[mask]``. NaN is a missing value. It may be a
        nibabel image, a rioxarray raster, a sparse matrix of sites by channels, or a list with an
        entry for each image of a union. A large Dask array is fitted in chunks.
    n_classes : int
        The number of classes K, from 2 to 64.
    graph : Graph, optional
        By default, the first-order lattice of the data's shape.
    mask : array_like, optional
        In place of a graph, the sites of that lattice to keep. A list of images takes a list.
    method : str
        ``"auto"`` is ``"gibbsian"``, unless mixed sites, another strength or a cost for each
        pair of classes predict held-out sites clearly better. The others are ``"gibbsian"``,
        ``"mc2em"``, ``"simulated-field"``, ``"mean-field"``, ``"mcvem"``, ``"icm"``,
        ``"independent"`` or, on narrow graphs, ``"vem"`` and ``"exact"``.
    emission : str or Emission
        The likelihood of a site's data given its class: ``"normal"``, ``"student-t"``, ``"gamma"``,
        ``"poisson"``, ``"negative-binomial"``, ``"bernoulli"``, ``"categorical"`` or
        ``"partial-volume"``.
    covariance : {"full", "diagonal", "tied"}
        ``"tied"`` shares one σ or covariance matrix between the classes.
    beta : float or array_like of shape (graph.n_edge_types,), optional
        Hold β at this value, of either sign. By default it is estimated.
    costs : array_like of shape (K, K), optional
        Hold the cost of a boundary between each two classes; ``inf`` forbids one. With
        ``interaction="pairs"`` the finite costs are only a start.
    interaction : {"potts", "directions", "pairs"}, optional
        What is learnt: one β, a β for each edge type, or β and a cost for each pair of classes.
    boundaries : {"auto", "sharp"}
        By default, ``method="auto"`` lets a site on a boundary hold some of its neighbour's class,
        if held-out sites show that normal or Student-t data are blurred.
    fixed : dict, optional
        Emission parameters to hold, such as ``{"mu": [0, 1]}``.
    start : dict, array_like or EMFit, optional
        Starting values of ``"beta"`` or of emission parameters; or labels, with −1 or NaN where
        there is none; or an earlier fit. One that tells the classes apart replaces the search.
    field : array_like of shape (K,) or sites + (K,), optional
        Log prior weights, such as the log of an atlas. ``-inf`` forbids a class at a site.
    exposure : array_like, optional
        Multiplies the mean count at each site.
    covariates : array_like of shape sites or sites + (covariates,), optional
        Each class gets its own ``slopes`` on these: of its mean, or of the log of a positive mean.
    n_components : int, optional
        Make each class a mixture, with its own ``proportions``, of this many shared components.
    bias : {"additive", "multiplicative"}, optional
        Estimate a smooth field that shifts or scales each channel of each image.
    channel_axis : int or str, optional
        The axis of ``y`` that holds channels. Given a graph, an extra last axis is taken as one.
    nodata : float or list of float, optional
        Values that mean missing, besides those in the data's ``_FillValue`` or ``nodata``
        attribute. Without any, a value that cannot be a measurement, such as −9999 far from the
        rest, is taken for one, with a warning.
    search : bool
        Whether to look for the best mode. ``False`` runs once, from one start.
    n_init : int
        How often to repeat the search, or that one start. The best mode of all is kept.
    max_iter : int
        The most iterations of the final run.
    tol : float, optional
        How little the estimates may move, in units of a class's spread, to count as converged.
    n_jobs : int, optional
        Passed to ``joblib.Parallel`` for the restarts.
    progressbar : bool
        Whether a long fit shows its progress.
    random_seed : int or numpy.random.Generator, optional
        Makes the fit reproducible.

    Returns
    -------
    EMFit
        Classes are sorted by their first channel's mean, unless ``field``, ``costs``, ``start`` or
        ``fixed`` tells them apart.

    Warns
    -----
    ConvergenceWarning
        If the estimates had not settled after ``max_iter`` iterations, or β has run away.
    UserWarning
        If a fill value was guessed, a class holds only zeros, or the data do not support K
        classes.
    """
    fit = partial(
        _fit_in_memory,
        n_classes=as_n_classes(n_classes),
        emission=emission,
        covariance=covariance,
        n_components=n_components,
        bias=bias,
        method=method,
        beta=beta,
        costs=costs,
        interaction=interaction,
        boundaries=boundaries,
        fixed=fixed,
        start=start,
        search=search,
        n_init=n_init,
        max_iter=max_iter,
        tol=tol,
        n_jobs=n_jobs,
        progressbar=progressbar,
    )
    graph = graph_of(graph, mask, y)
    by_site = {"field": field, "exposure": exposure, "covariates": covariates}
    obstacle = (
        "starting labels" if hasattr(start, "shape") else needs_every_site(method, emission, bias)
    )
    if is_chunked(y) and (
        tiles := read_tiles(y, graph, channel_axis, nodata, obstacle, {}, **by_site)
    ):
        result = fit_in_chunks(fit, tiles, np.random.default_rng(random_seed))
    else:
        if graph and is_chunked(y):  # as for tiles, it need give only the neighbourhood
            graph = resized_for(graph, y, channel_axis)
        result = fit(
            y=y,
            graph=graph,
            channel_axis=channel_axis,
            nodata=nodata,
            random_seed=random_seed,
            **by_site,
        )
        result = with_lazy_maps(result) if is_chunked(y) else result
    for warning in result.to_warn_of:
        warnings.warn(warning, stacklevel=2)
    return replace(result, nodata=nodata)


def _fit_in_memory(
    *,
    y: Any,
    n_classes: int,
    graph: Graph | None,
    emission: Any,
    covariance: str,
    n_components: int | None,
    bias: str | None,
    field: Any,
    exposure: Any,
    covariates: Any,
    channel_axis: Any,
    nodata: Any,
    random_seed: Seed,
    **how: Any,
) -> EMFit:
    data = read_data(
        y, graph, Form(family_of(emission).kind, channel_axis, nodata), exposure, covariates
    )
    model = HiddenPotts.checked(data, n_classes, emission, covariance, field, n_components, bias)
    return pipeline.fit(read_request(model, **how), np.random.default_rng(random_seed))


def select_n_classes(
    y: Any, n_classes: Iterable[int] = range(2, 7), *, n_jobs: int | None = None, **kwargs: Any
) -> Any:
    """Fit several numbers of classes, and rank them by BIC.

    Parameters
    ----------
    y : array_like
        The data.
    n_classes : iterable of int
        The values of K to try.
    n_jobs : int, optional
        Passed to ``joblib.Parallel``.
    **kwargs
        Passed to :func:`fit_em`.

    Returns
    -------
    pandas.DataFrame
        Indexed by ``n_classes``, best first, with the fits in the column ``fit``.
    """
    import pandas as pd
    from joblib import Parallel, delayed

    if not isinstance(n_classes, Iterable) or not (
        sizes := sorted(set(map(as_n_classes, n_classes)))
    ):
        raise ValueError(
            f"n_classes must list the values to try, such as range(2, 7); got {n_classes!r}."
        )
    rngs = np.random.default_rng(kwargs.pop("random_seed", None)).spawn(len(sizes))
    job = partial(delayed(_with_log_likelihood), y, **kwargs)
    fits = Parallel(n_jobs)(job(k, random_seed=rng) for k, rng in zip(sizes, rngs, strict=True))
    columns = ("bic", "log_likelihood", "log_likelihood_error", "n_parameters", "beta", "converged")
    table = {name: [getattr(fit, name) for fit in fits] for name in columns} | {"fit": fits}
    return pd.DataFrame(table, pd.Index(sizes, name="n_classes")).sort_values("bic")


def _with_log_likelihood(y: Any, n_classes: int, **options: Any) -> EMFit:
    """Pay for the log-likelihood in the worker. That some K are too many is the point, not news."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The data do not support")
        result = fit_em(y, n_classes, **options)
    result.log_likelihood  # noqa: B018
    return result
