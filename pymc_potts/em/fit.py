"""``fit_em``."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_potts.aliases import Seed
from pymc_potts.checks import as_n_classes
from pymc_potts.data.channels import resized_for
from pymc_potts.data.inputs import DataForm, Inputs
from pymc_potts.data.tiles import read_tiles
from pymc_potts.em.estimates import obstacle_to_tiles
from pymc_potts.em.maps import Maps
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.patches import Fitter, fit_in_chunks
from pymc_potts.em.pipeline import run_plan
from pymc_potts.em.plan import read_plan
from pymc_potts.em.result import EMFit
from pymc_potts.families.custom import Emission
from pymc_potts.families.spec import EmissionSpec
from pymc_potts.graph import Graph


def fit_em(
    y: Any,
    n_classes: int,
    *,
    graph: Graph | None = None,
    mask: Any = None,
    labels: Any = None,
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
    **options: Any,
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
    labels : array_like, optional
        Known classes, with −1 or NaN elsewhere. They are held, number the classes and teach the
        emission. With ``method="auto"`` they also choose the smoothing, and how much the data and
        the other sites weigh.
    method : str
        ``"auto"`` is ``"gibbsian"``, unless mixed sites, another strength or a cost for each
        pair of classes predict held-out sites clearly better. The others are ``"gibbsian"``,
        ``"mc2em"``, ``"simulated-field"``, ``"mean-field"``, ``"mcvem"``, ``"icm"``,
        ``"independent"`` or, on narrow graphs, ``"vem"`` and ``"exact"``.
    emission : str or Emission
        The likelihood of a site's data given its class: ``"normal"``, ``"student-t"``, ``"gamma"``,
        ``"poisson"``, ``"negative-binomial"``, ``"bernoulli"``, ``"categorical"`` or
        ``"partial-volume"``. With ``"probabilities"``, channel k of ``y`` is a classifier's
        probability of class k.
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
    **options
        Any further option of the emission that is registered by a wrapper.

    Returns
    -------
    EMFit
        Classes are sorted by their first channel's mean, unless ``labels``, ``field``, ``costs``,
        ``start``, ``fixed`` or the emission tells them apart.

    Warns
    -----
    ConvergenceWarning
        If the estimates had not settled after ``max_iter`` iterations, or β has run away.
    UserWarning
        If a fill value was guessed, a class holds only zeros, or the data do not support K
        classes.
    """
    options |= {"covariates": covariates, "n_components": n_components, "bias": bias}
    spec = EmissionSpec.checked(emission, covariance, exposure is not None, options)
    n_classes = as_n_classes(n_classes)
    inputs = Inputs.given(
        y,
        graph,
        mask,
        channel_axis=channel_axis,
        nodata=nodata,
        field=field,
        exposure=exposure,
        covariates=covariates,
        labels=labels,
    ).read_as(spec.traits.kind)

    def fit_in_memory(inputs: Inputs, seed: Seed) -> EMFit:
        plan = read_plan(
            HiddenPotts.read(inputs, n_classes, spec),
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
            nodata=nodata,
        )
        return run_plan(plan, np.random.default_rng(seed))

    if inputs.is_lazy:
        has_start_labels = not isinstance(start, Mapping | EMFit | None)
        obstacle = "starting labels" if has_start_labels else obstacle_to_tiles(method, spec)
        fit = _fit_lazy_data(fit_in_memory, inputs, obstacle, random_seed)
    else:
        fit = fit_in_memory(inputs, random_seed)
    for warning in fit.run.to_warn_of:
        warnings.warn(warning, stacklevel=2)
    return fit


def _fit_lazy_data(fitter: Fitter, inputs: Inputs, obstacle: str | None, seed: Seed) -> EMFit:
    """Fit a Dask array in chunks, or whole if it is small. Either way its maps are lazy."""
    if tiles := read_tiles(inputs, DataForm(), obstacle):
        return fit_in_chunks(fitter, tiles, np.random.default_rng(seed))
    if inputs.graph:  # As for tiles, it need give only the neighbourhood.
        inputs = inputs._replace(graph=resized_for(inputs.graph, inputs.y, inputs.channel_axis))
    fit = fitter(inputs, seed)
    assert fit.segmentation is not None
    return replace(fit, maps=Maps.of(fit.segmentation, fit.estimates.spec, is_lazy=True))
