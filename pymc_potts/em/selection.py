"""``select_n_classes``."""

import math
import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import as_n_classes, check_choice
from pymc_potts.em.estimates import Estimates
from pymc_potts.em.fit import fit_em
from pymc_potts.em.held_out import HeldOut
from pymc_potts.em.result import EMFit
from pymc_potts.em.segmentation import Segmentation
from pymc_potts.progress import silenced
from pymc_potts.search.noise_range import noise_range
from pymc_potts.search.paired import is_clearly_better
from pymc_potts.search.proposals import indistinct_pairs
from pymc_potts.search.starts import Features

_BLOCK_FOLDS = 12  # Where the noise is correlated, each scores only one site of every block.
_COLUMNS = ("n_parameters", "beta", "converged")


def select_n_classes(
    y: Any,
    n_classes: Iterable[int] = range(2, 7),
    *,
    criterion: str = "held-out",
    n_jobs: int | None = None,
    **kwargs: Any,
) -> Any:
    """Fit several numbers of classes, and rank them.

    Parameters
    ----------
    y : array_like
        The data.
    n_classes : iterable of int
        The values of K to try.
    criterion : {"held-out", "bic"}
        ``"held-out"`` scores how well each fit predicts the data of hidden sites, and puts first
        the smallest supported K that is not clearly worse than the best. ``"bic"`` needs log Z for
        each K, which takes far longer than the fits.
    n_jobs : int, optional
        Passed to ``joblib.Parallel``.
    **kwargs
        Passed to :func:`fit_em`.

    Returns
    -------
    pandas.DataFrame
        Indexed by ``n_classes``, best first, with the fits in the column ``fit``. ``held_out`` is
        the mean log-density of a hidden site less the best K's, and ``held_out_error`` is the
        standard error of that difference. A K is not ``supported`` if two of its classes overlap
        and form no pattern in space.
    """
    import pandas as pd
    from joblib import Parallel, delayed

    check_choice(criterion, "criterion", ("held-out", "bic"))
    sizes = sorted(set(map(as_n_classes, n_classes))) if isinstance(n_classes, Iterable) else []
    if not sizes:
        raise ValueError(
            f"n_classes must list the values to try, such as range(2, 7); got {n_classes!r}."
        )
    rng = np.random.default_rng(kwargs.pop("random_seed", None))
    job = partial(delayed(_fit), y, needs_bic=criterion == "bic", **kwargs)
    seeds = rng.spawn(len(sizes))
    fits = Parallel(n_jobs)(job(k, random_seed=seed) for k, seed in zip(sizes, seeds, strict=True))
    columns = {name: [getattr(fit, name) for fit in fits] for name in _COLUMNS} | {"fit": fits}
    index = pd.Index(sizes, name="n_classes")
    if criterion == "bic":
        names = ("bic", "log_likelihood", "log_likelihood_error")
        evidence = {name: [getattr(fit, name) for fit in fits] for name in names}
        return pd.DataFrame(evidence | columns, index).sort_values("bic")

    with silenced(not kwargs.get("progressbar", True)):
        scores, is_supported = _held_out_scores(fits, rng)
    is_eligible = is_supported if is_supported.any() else np.arange(len(fits)) == 0
    best = max(scores[is_eligible], key=np.sum)
    is_close = np.array([not is_clearly_better(best, row) for row in scores])
    held_out = {
        "held_out": (scores - best).mean(axis=1),
        "held_out_error": (scores - best).std(axis=1) / math.sqrt(best.size),
        "supported": is_supported,
    }
    table, chosen = pd.DataFrame(held_out | columns, index), index[is_eligible & is_close][0]
    others = table.drop(chosen).sort_values(["supported", "held_out"], ascending=False)
    return table.loc[[chosen, *others.index]]


def _fit(y: Any, n_classes: int, needs_bic: bool, **options: Any) -> EMFit:
    """Pay for any log-likelihood in the worker. That some K are too many is the point, not news."""
    with warnings.catch_warnings(), silenced(not options.get("progressbar", True)):
        warnings.filterwarnings("ignore", "The data do not support")
        fit = fit_em(y, n_classes, **options)
        if needs_bic:
            fit.log_likelihood  # noqa: B018
    return fit


def _held_out_scores(fits: list[EMFit], rng: np.random.Generator) -> tuple[Array, Array]:
    """Score fits of the same data on the same hidden sites, and say which have distinct classes.

    Two classes that form no pattern in space are one class whose noise has a better shape. That
    predicts well, but says nothing about regions.
    """
    segmentations = [fit.segmentation for fit in fits if fit.segmentation]
    if len(segmentations) < len(fits):
        raise NotImplementedError(
            "A raster that is fitted in chunks cannot be scored. Pass a part that memory holds."
        )
    first = segmentations[0].model.without_buffers()
    features = Features(first.graph, first.classes.features())
    is_supported = np.array([_has_distinct_classes(result, features) for result in segmentations])
    # Regions that a fit lacks look like correlated noise, so the range is that of the finest fit.
    finest = segmentations[np.flatnonzero(is_supported).max(initial=0)]
    held_out = HeldOut(first, rng, noise_range(features, finest.labels), n_block_folds=_BLOCK_FOLDS)
    pairs = zip(fits, segmentations, strict=True)
    return np.array(
        [_scores(fit.estimates, result, held_out) for fit, result in pairs]
    ), is_supported


def _has_distinct_classes(segmentation: Segmentation, features: Features) -> bool:
    logs, _ = segmentation.model.without_buffers().log_likelihoods(segmentation.params)
    return not indistinct_pairs(features, segmentation.labels, logs)


def _scores(estimates: Estimates, segmentation: Segmentation, held_out: HeldOut) -> Array:
    """Add the terms that differ between fits with different bias fields."""
    model, params, bias = (
        segmentation.model.without_buffers(),
        segmentation.params,
        segmentation.bias,
    )
    scores = held_out.scores(
        model, params, estimates.interaction, segmentation.labels, estimates.weights
    )
    if bias is None:
        return scores
    terms = model.family.site_constants(slice(None)) + bias.log_jacobian
    return scores + np.broadcast_to(terms, model.graph.n_sites)[held_out.sites]
