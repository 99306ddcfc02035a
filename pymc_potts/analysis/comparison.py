"""EM estimates beside the posterior."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.analysis.draws import group
from pymc_potts.analysis.metrics import error_rate
from pymc_potts.analysis.relabelling import without_trades
from pymc_potts.analysis.summaries import class_probabilities, credible_interval
from pymc_potts.em.result import EMFit
from pymc_potts.families.parameters import reordered
from pymc_potts.search.matching import match_clusters


class AlignedFits(NamedTuple):
    """Fits and a posterior, with the fits' classes renamed to match."""

    draws: dict[str, Array]  # for each scalar that the posterior has, such as "mu[0]"
    estimates: dict[str, dict[str, float]]  # by method, and then by scalar
    labels: dict[str, Array]  # by method, in site order
    segmentation: Array  # the posterior's most probable labels


def named_fits(fits: Any) -> dict[str, EMFit]:
    """Accept one fit, several, or a dict that names them."""
    if not isinstance(fits, Mapping):
        listed = [fits] if isinstance(fits, EMFit) else list(fits)
        fits = {getattr(fit, "method", None): fit for fit in listed}
        if len(fits) < len(listed):
            raise ValueError("Two fits have the same method; pass a dict that names them.")
    if not fits or not all(isinstance(fit, EMFit) for fit in fits.values()):
        raise TypeError("fits must hold one or more results of fit_em.")
    return dict(fits)


def align_fits(fits: Mapping[str, EMFit], idata: Any, var_name: str) -> AlignedFits:
    """Match each fit's classes to the posterior's by their overlap."""
    idata = without_trades(idata, var_name)
    posterior = group(idata, "posterior")
    probabilities = class_probabilities(idata, var_name).values
    probabilities = probabilities.reshape(-1, probabilities.shape[-1])
    result = AlignedFits(
        draws={}, estimates={}, labels={}, segmentation=probabilities.argmax(axis=1)
    )
    for method, fit in fits.items():
        if fit.site_probabilities.T.shape != probabilities.shape:
            raise ValueError(
                f"{method} has {fit.graph.n_sites} sites and {fit.n_classes} classes, but "
                f"{var_name} has {len(probabilities)} and {probabilities.shape[1]}."
            )
        new_class = match_clusters(fit.site_probabilities @ probabilities)
        result.labels[method] = new_class[fit.site_probabilities.argmax(axis=0)]
        result.estimates[method] = estimates = {}
        old_class = np.argsort(new_class)
        values = reordered(*fit.estimates.reported, old_class)
        beta = np.asarray(np.nan if fit.method == "independent" else fit.beta)
        if fit.estimates.interaction.costs is not None:
            values["costs"] = fit.costs[np.ix_(old_class, old_class)]
        for name, value in ({"beta": beta} | values).items():
            draws = None
            if name in posterior:
                draws = posterior[name].transpose("chain", "draw", ...).values
            for index in np.ndindex(value.shape):
                scalar = f"{name}[{', '.join(map(str, index))}]" if index else name
                estimates[scalar] = float(value[index])
                if draws is not None and draws.shape[2:] in (value.shape, value.shape[1:]):
                    # The posterior lacks the class axis if its classes share the parameter.
                    shared = value.ndim - (draws.ndim - 2)
                    result.draws[scalar] = draws[(..., *index[shared:])].ravel()
    return result


def compare(
    fits: Any, idata: Any, truth: Any = None, *, var_name: str = "z", ci_prob: float = 0.95
) -> Any:
    """Tabulate EM estimates against a posterior, after aligning their classes.

    Parameters
    ----------
    fits : dict of EMFit, or one or several EMFit
        The point estimates.
    idata : xarray.DataTree
        A posterior whose variables have :func:`fit_em`'s names, such as ``beta`` and ``mu``.
    truth : array_like, optional
        The true labels.
    var_name : str
        The Potts variable.
    ci_prob : float
        The probability of the equal-tailed credible intervals.

    Returns
    -------
    pandas.DataFrame
        A row for each method. Each estimate, such as ``beta``, comes with ``beta_z``, its distance
        from the posterior mean in posterior standard deviations, and ``beta_in_ci``. Then come
        ``agreement`` with the posterior's segmentation, ``error`` against the truth, and
        ``seconds``. ``attrs["posterior"]`` has the posterior's own means and error.
    """
    import pandas as pd

    fits = named_fits(fits)
    aligned = align_fits(fits, idata, var_name)
    maps, true = next(iter(fits.values())).maps, None
    if truth is not None:
        true = maps.graph.at_sites(maps.graph.aligned(truth, "truth", maps.frame), "truth")
    rows = []
    for method, fit in fits.items():
        row: dict[str, Any] = {}
        for scalar, estimate in aligned.estimates[method].items():
            row[scalar] = estimate
            draws = aligned.draws.get(scalar)
            if draws is not None and draws.min() < draws.max():
                lower, upper = credible_interval(draws, ci_prob)
                row[f"{scalar}_z"] = (estimate - draws.mean()) / draws.std()
                row[f"{scalar}_in_ci"] = bool(lower <= estimate <= upper)
        row["agreement"] = (aligned.labels[method] == aligned.segmentation).mean()
        if true is not None:
            row["error"] = error_rate(aligned.labels[method], true)
        rows.append(row | {"seconds": fit.seconds})
    table = pd.DataFrame(rows, pd.Index(fits, name="method"))
    table.attrs["posterior"] = {
        scalar: float(draws.mean()) for scalar, draws in aligned.draws.items()
    }
    if true is not None:
        table.attrs["posterior"]["error"] = error_rate(aligned.segmentation, true)
    return table
