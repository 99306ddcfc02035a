"""Plots of estimates: EM's history, the normaliser, criteria against K, and comparisons."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_potts.analysis.comparison import align_fits, named_fits
from pymc_potts.analysis.style import (
    LINE_STYLES,
    PALETTE,
    class_colours,
    literal,
    many_axes,
    one_axes,
)
from pymc_potts.analysis.summaries import credible_interval
from pymc_potts.checks import as_betas, check_choice
from pymc_potts.em.result import EMFit
from pymc_potts.prior.curve import LogNormalizer


def plot_history(fit: EMFit, var_names: Sequence[str] | None = None, *, ax: Any = None) -> Any:
    """Draw the estimates and the objective against the iteration.

    Parameters
    ----------
    fit : EMFit
        The fit.
    var_names : list of str, optional
        Keys of ``fit.history``. By default, all but ``cov``.
    ax : array of matplotlib.axes.Axes, optional
        One for each name.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
    """
    names = var_names or [
        name
        for name in ("beta", "costs", *fit.params, "objective")
        if name in fit.history and name != "cov"
    ]
    axes = many_axes(ax, len(names))
    for name, panel in zip(names, axes, strict=True):
        check_choice(name, "name in the history", fit.history)
        values = fit.history[name]
        if values.ndim == 1:
            panel.plot(values, color="black")
        elif name in ("beta", "costs"):
            rows, columns = np.triu_indices(fit.n_classes, 1)
            labels = [f"{a}–{b}" for a, b in zip(rows, columns, strict=True)]
            if name == "beta":
                panel.plot(values, label=[f"type {t}" for t in range(values.shape[1])])
            else:
                panel.plot(values[:, rows, columns], label=labels)
            if len(panel.lines) <= 10:
                panel.legend(fontsize="small")
        else:
            for k, colour in enumerate(class_colours(fit.n_classes)):
                panel.plot(values[:, k].reshape(len(values), -1), color=colour)
        panel.set(xlabel="iteration", title=literal(name))
    return axes


def plot_normalizer(
    normalizer: LogNormalizer, beta_range: tuple[float, float] | None = None, *, ax: Any = None
) -> Any:
    """Draw E[S] with a band of two standard errors, and that error in units of sd(S).

    Parameters
    ----------
    normalizer : LogNormalizer
        The result of :func:`log_normalizer`.
    beta_range : tuple of float, optional
        By default, from 0 to about twice the critical value.
    ax : array of matplotlib.axes.Axes, optional
        Two axes.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
    """
    low, high = as_betas(
        (0, 1.99 * normalizer.scale) if beta_range is None else beta_range, "beta_range"
    )
    betas = np.linspace(low, high, 60 if normalizer.method == "exact" else 400)
    readings = [
        (normalizer.mean(beta), normalizer.var(beta), normalizer.mean_error(beta)) for beta in betas
    ]
    mean, variance, error = np.transpose(readings)
    axes = many_axes(ax, 2)
    left, right = axes
    left.fill_between(betas, mean - 2 * error, mean + 2 * error, color=PALETTE[4], linewidth=0)
    left.plot(betas, mean, color=PALETTE[0])
    left.set(xlabel="β", ylabel="E[S]")
    right.plot(betas, error / np.sqrt(variance.clip(1e-12)), color=PALETTE[0])
    right.set(xlabel="β", ylabel="standard error / sd(S)", ylim=(0, None))
    return axes


def plot_selection(table: Any, *, ax: Any = None) -> Any:
    """Draw the criterion against the number of classes, with two standard errors.

    Parameters
    ----------
    table : pandas.DataFrame
        The result of :func:`select_n_classes`.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, chosen, table = one_axes(ax), table.index[0], table.sort_index()
    if "bic" in table:
        chosen, errors = table["bic"].idxmin(), 4 * table["log_likelihood_error"]
        deviance = -2 * table["log_likelihood"]
        ax.errorbar(table.index, table["bic"], errors, color=PALETTE[0], marker="o", label="BIC")
        ax.errorbar(
            table.index, deviance, errors, color=PALETTE[1], linestyle="--", label="−2 log p(y)"
        )
    else:
        scores, errors = table["held_out"], 2 * table["held_out_error"]
        ax.errorbar(
            table.index, scores, errors, color=PALETTE[0], marker="o", label="held-out score"
        )
    ax.axvline(chosen, color="grey", linestyle=":")
    ax.set(xlabel="number of classes", xticks=table.index)
    ax.legend()
    return ax


def plot_comparison(
    fits: Any,
    idata: Any,
    var_names: Sequence[str] = ("beta", "costs", "mu", "rate", "p"),
    *,
    var_name: str = "z",
    ci_prob: float = 0.95,
    ax: Any = None,
) -> Any:
    """Draw EM estimates over the posterior densities, with the credible intervals shaded.

    Parameters
    ----------
    fits, idata, var_name, ci_prob
        As in :func:`compare`.
    var_names : list of str
        Parameters such as ``"mu"``, or entries such as ``"mu[0]"``, where the model has them.
    ax : array of matplotlib.axes.Axes, optional
        One for each entry.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
    """
    from scipy.stats import gaussian_kde

    aligned = align_fits(named_fits(fits), idata, var_name)
    wanted = {var_names} if isinstance(var_names, str) else set(var_names)
    scalars = [
        scalar
        for scalar, draws in aligned.draws.items()
        if wanted & {scalar, scalar.split("[")[0]} and draws.min() < draws.max()
    ]
    if not scalars:
        raise ValueError(f"The fits and the posterior share none of {sorted(wanted)}.")
    axes = many_axes(ax, len(scalars))
    for scalar, panel in zip(scalars, axes, strict=True):
        draws = aligned.draws[scalar]
        x = np.linspace(draws.min(), draws.max(), 200)
        density = gaussian_kde(draws)(x)
        lower, upper = credible_interval(draws, ci_prob)
        panel.plot(x, density, color="grey")
        panel.fill_between(x, density, where=(x >= lower) & (x <= upper), color="0.85")
        for number, (method, estimates) in enumerate(aligned.estimates.items()):
            style = {"color": PALETTE[number % len(PALETTE)], "linestyle": LINE_STYLES[number % 4]}
            panel.axvline(estimates.get(scalar, np.nan), label=literal(method), **style)
        panel.set(title=literal(scalar), yticks=[], ylim=(0, 1.45 * density.max()))
    axes[0].legend(fontsize="small", loc="upper center", ncols=2, framealpha=1)
    return axes
