"""Maps of a segmentation and its uncertainty: images, slices of volumes, and points."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.colors import ListedColormap

from pymc_potts.aliases import Array
from pymc_potts.analysis.style import class_colours, many_axes, one_axes
from pymc_potts.analysis.summaries import as_probabilities, entropy
from pymc_potts.checks import as_count, as_floats
from pymc_potts.em.result import EMFit
from pymc_potts.graph import Graph


def plot_segmentation(
    result: Any, *, var_name: str = "z", n_classes: int | None = None, ax: Any = None, **where: Any
) -> Any:
    """Draw each site's most probable class.

    Parameters
    ----------
    result : xarray.DataTree, EMFit or array_like
        A posterior, a fit, or labels.
    var_name : str
        The Potts variable of a posterior.
    n_classes : int, optional
        For labels, the number of colours. By default, one more than the largest label.
    ax : matplotlib.axes.Axes, optional
        Where to draw.
    **where
        ``graph`` puts the sites of a masked lattice back in place. ``xy`` gives the positions of
        points. ``axis`` and ``index`` choose the slice of a volume, by default the middle one of
        the last axis. ``colorbar=False`` leaves out the key.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if isinstance(result, xr.DataTree | EMFit):
        probabilities = np.asarray(as_probabilities(result, var_name))
        labels = np.where(np.isnan(probabilities[..., 0]), -1, probabilities.argmax(axis=-1))
        n_classes = probabilities.shape[-1]
    else:
        labels = as_floats(result, "labels")
        n_classes = n_classes or int(np.nanmax(labels)) + 1
    style = {
        "cmap": ListedColormap(class_colours(n_classes)),
        "vmin": -0.5,
        "vmax": n_classes - 0.5,
    }
    key = {"label": "class", "ticks": range(0, n_classes, 1 + n_classes // 16)}
    return _draw(np.where(labels >= 0, labels, np.nan), one_axes(ax), style, key, **where)


def plot_probabilities(
    result: Any, k: int | None = None, *, var_name: str = "z", ax: Any = None, **where: Any
) -> Any:
    """Draw the probability of one class, or of each class in its own panel.

    Parameters
    ----------
    result : xarray.DataTree, EMFit or array_like
        A posterior, a fit, or probabilities with the classes on the last axis.
    k : int, optional
        The class. By default all are drawn, and ``ax`` and the result are arrays of axes.
    var_name, ax, **where
        As in :func:`plot_segmentation`.
    """
    probabilities = np.asarray(as_probabilities(result, var_name))
    n_classes = probabilities.shape[-1]
    classes = range(n_classes) if k is None else [as_count(k, "k", 0, n_classes - 1)]
    axes = many_axes(ax, len(classes))
    for label, panel in zip(classes, axes, strict=True):
        style = {"cmap": "cividis", "vmin": 0, "vmax": 1}
        _draw(probabilities[..., label], panel, style, {"label": f"P(class {label})"}, **where)
    return axes if k is None else axes[0]


def plot_uncertainty(result: Any, *, var_name: str = "z", ax: Any = None, **where: Any) -> Any:
    """Draw each site's entropy.

    Parameters
    ----------
    result : xarray.DataTree, EMFit or array_like
        A posterior, a fit, or probabilities with the classes on the last axis.
    var_name, ax, **where
        As in :func:`plot_segmentation`.
    """
    values = entropy(np.asarray(as_probabilities(result, var_name)))
    style = {"cmap": "magma", "vmin": 0, "vmax": max(np.nanmax(values), np.log(2))}
    return _draw(values, one_axes(ax), style, {"label": "entropy (nats)"}, **where)


def _draw(
    values: Array,
    ax: Any,
    style: dict[str, Any],
    key: dict[str, Any],
    graph: Graph | None = None,
    xy: Any = None,
    axis: int = -1,
    index: int | None = None,
    colorbar: bool = True,
) -> Any:
    if xy is not None:
        points = as_floats(xy, "xy")
        if points.shape != (values.size, 2):
            raise ValueError(f"xy must have shape ({values.size}, 2), got {points.shape}.")
        size = np.clip(2e4 / values.size, 1, 60)
        drawn = ax.scatter(*points.T, c=values.ravel(), s=size, linewidths=0, **style)
        ax.set_aspect("equal")
    else:
        image = values
        if graph is not None and values.shape != graph.full_shape:
            image = graph.unmask(values)
        if image.ndim == 3:
            image = image.take(image.shape[axis] // 2 if index is None else index, axis)
        if image.ndim != 2:
            raise ValueError(
                f"Cannot draw sites of shape {image.shape}; pass graph= for a masked lattice, or "
                "xy= for points."
            )
        drawn = ax.imshow(image, interpolation="nearest", **style)
    ax.set(xticks=[], yticks=[])
    if colorbar:
        ax.figure.colorbar(drawn, cax=ax.inset_axes((1.03, 0, 0.04, 1)), **key)
    return ax
