"""ArviZ's summary for label fields, and a check of spatial structure."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_potts.aliases import Array
from pymc_potts.analysis.draws import LabelDraws, group, potts_names
from pymc_potts.analysis.occupancy import occupancy, size_draws
from pymc_potts.analysis.relabelling import (
    best_permutation,
    movable_classes,
    read_symmetry,
    without_trades,
)
from pymc_potts.checks import ConvergenceWarning, check_choice
from pymc_potts.data.stored_names import held_name, internal_names
from pymc_potts.graph.graph import Graph, as_graph

_LARGEST_VARIABLE = 1000  # A variable with more values is a map, not a parameter.
_DIFFERENT_MODES = 1.2  # R-hat
_DISPUTED_SHARE = 0.01  # of the sites


def summary(idata: Any, var_names: Sequence[str] | None = None, **kwargs: Any) -> Any:
    """Give ArviZ's summary of the parameters, S(z) and the class sizes.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of ``pm.sample`` or ``pp.sample``.
    var_names : list of str, optional
        By default, every variable with at most 1,000 values but the ready-made model's internal
        ones, and for each Potts variable ``z`` the rows ``z_agreement``, which is S(z), and
        ``z_size``. If a class is ever empty, ``z_occupied`` is the number that are not, and the
        mean of ``z_occupied_is[k]`` is the probability that this number is k.
    **kwargs
        Passed to ``arviz.summary``. The values are not rounded unless ``round_to`` is given.

    Returns
    -------
    pandas.DataFrame
        Its ``attrs["problems"]`` lists what was warned about. If the ready-made model held
        ``beta``, a column ``held`` marks it, and every other row is conditional on it.

    Warns
    -----
    ConvergenceWarning
        If the chains have switched labels, disagree on the segmentation, or sit in different modes.
    """
    import arviz_stats

    for name in potts_names(idata):
        idata = without_trades(idata, name) if name in group(idata, "posterior") else idata
    posterior = group(idata, "posterior")
    stats = group(idata, "sample_stats")
    names = potts_names(idata)
    n_samples = posterior.sizes["chain"] * posterior.sizes["draw"]
    wanted = [var_names] if isinstance(var_names, str) else var_names or ()
    variables, constants = list(map(str, posterior)), list(map(str, group(idata, "constant_data")))
    hidden = [*names, *internal_names(variables, constants)]
    small = [
        name
        for name, values in posterior.items()
        if name in wanted or (name not in hidden and values.size <= _LARGEST_VARIABLE * n_samples)
    ]
    table, problems = posterior[small], []
    for name in names:
        if f"{name}_agreement" in stats:
            table[f"{name}_agreement"] = stats[f"{name}_agreement"]
        if name in posterior:
            draws = LabelDraws(idata, name)
            by_site, sizes = draws.tally()
            movable = movable_classes(read_symmetry(idata, draws), draws)
            problems += _disagreements(name, by_site, draws.n_draws, movable)
        else:
            sizes = size_draws(idata, name)
        dim = f"{name}_class"
        table[f"{name}_size"] = xr.DataArray(
            sizes, {dim: np.arange(sizes.shape[-1])}, ("chain", "draw", dim)
        )
        if not sizes.all() or f"{name}_occupied" in wanted or f"{name}_occupied_is" in wanted:
            table = table.assign(occupancy(sizes, name))
    with np.errstate(all="ignore"):  # A constant has no R-hat.
        result = arviz_stats.summary(table, var_names=var_names, **{"round_to": "none", **kwargs})
    if not problems and "r_hat" in result:
        r_hat = result["r_hat"].astype(float)
        if r_hat.max() > _DIFFERENT_MODES:
            problems.append(
                f"The chains sit in different modes, or have not mixed: R-hat is {r_hat.max():.2f} "
                f"for {r_hat.idxmax()}. Start them from the best of several EM fits, or run them "
                "longer."
            )
    for problem in problems:
        warnings.warn(problem, ConvergenceWarning, stacklevel=2)
    held = [name for name in variables if held_name(name) in constants]
    if held and kwargs.get("fmt", "wide") == "wide":
        result["held"] = result.index.str.split("[").str[0].isin(held)
    result.attrs["problems"], result.attrs["held"] = problems, held
    return result


def _disagreements(name: str, counts: Array, n_draws: int, movable: list[Array]) -> list[str]:
    """Compare each chain's (class, site) counts with the first chain's."""
    reference = counts[0].astype(np.float32) / n_draws
    switched, disputed = [], 0.0
    for chain in range(1, len(counts)):
        probabilities = counts[chain].astype(np.float32) / n_draws
        matched = probabilities[np.argsort(best_permutation(probabilities @ reference.T, movable))]
        before = _disputed_share(probabilities, reference)
        after = _disputed_share(matched, reference)
        if before > after + _DISPUTED_SHARE:
            switched.append(chain)
        disputed = max(disputed, min(before, after))
    problems = []
    if switched:
        problems.append(
            f"Label switching in {name}: chains {switched} name the classes differently from the "
            "first. pp.relabel undoes it."
        )
    if disputed > _DISPUTED_SHARE:
        problems.append(
            f"The chains disagree on the segmentation {name} at {disputed:.0%} of the sites, "
            "however the classes are named, so they sit in different modes or have not mixed."
        )
    return problems


def _disputed_share(probabilities: Array, reference: Array) -> float:
    """Give the share of sites at which most of the probability lies in other classes."""
    return float((np.abs(probabilities - reference).sum(axis=0) > 1).mean())


def spatial_check(idata: Any, graph: Graph, var_name: str = "y") -> Any:
    """Compare the roughness of the data with that of posterior predictive draws.

    The statistic is Geary's C: the weighted mean squared difference between neighbours, over twice
    the variance. It is 1 for data with no spatial structure, and lower for smooth data. Data that
    are smoother than every replicate have structure within the classes that the model lacks.

    Parameters
    ----------
    idata : xarray.DataTree
        With ``posterior_predictive`` and ``observed_data`` groups.
    graph : Graph
        The graph of the sites.
    var_name : str
        An observed variable with a value, or a last axis of channels, at every site.

    Returns
    -------
    xarray.Dataset
        ``observed``, ``replicated`` by chain and draw, and ``p_value``, the share of replicates
        at or below the observed value.
    """
    graph, predictive = as_graph(graph), group(idata, "posterior_predictive")
    if not predictive:
        raise ValueError(
            "idata has no posterior predictive draws; run pm.sample_posterior_predictive first."
        )
    check_choice(var_name, "predicted variable", [str(name) for name in predictive])
    draws = predictive[var_name].transpose("chain", "draw", ...)
    observed = _geary(graph, group(idata, "observed_data")[var_name].values, var_name)
    replicated = xr.DataArray(
        np.empty(draws.shape[:2]), {dim: draws[dim] for dim in draws.dims[:2]}
    )
    for index in np.ndindex(replicated.shape):
        replicated.values[index] = _geary(graph, draws.variable[index].values, var_name)
    return xr.Dataset(
        {"observed": observed, "replicated": replicated, "p_value": (replicated <= observed).mean()}
    )


def _geary(graph: Graph, values: Array, name: str) -> float:
    """Give Geary's C, averaged over the channels that vary."""
    n_channel_axes = 1 if values.ndim > len(graph.shape) else 0
    rows = graph.at_sites(values, name, n_channel_axes).reshape(graph.n_sites, -1).astype(float)
    squares = graph.weights @ (rows[graph.edges[:, 0]] - rows[graph.edges[:, 1]]) ** 2
    variances = rows.var(axis=0)
    varies = variances > 0
    if not varies.any():
        return 1.0
    return float(np.mean(squares[varies] / (2 * graph.total_weight * variances[varies])))
