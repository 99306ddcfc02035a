"""What all the plots share."""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

# Okabe and Ito's palette, which people with any common colour blindness can tell apart.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
LINE_STYLES = ("-", "--", "-.", ":")


def class_colours(n_classes: int) -> list[Any]:
    """Give distinct colours, or steps of a uniform colour map when there are too many classes."""
    if n_classes <= len(PALETTE):
        return list(PALETTE[:n_classes])
    return list(plt.get_cmap("viridis")(np.linspace(0, 1, n_classes)))


def one_axes(ax: Any) -> Any:
    """Use the given axes, or make a figure."""
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def many_axes(ax: Any, n: int) -> Any:
    """Use the given axes, or make a figure with at most four panels in a row."""
    if ax is not None:
        axes = np.ravel(ax)
        if axes.size < n:
            raise ValueError(f"This plot needs {n} axes, got {axes.size}.")
        return axes[:n]
    n_rows, n_columns = math.ceil(n / 4), min(n, 4)
    size = (3.3 * n_columns, 2.9 * n_rows)
    _, grid = plt.subplots(n_rows, n_columns, figsize=size, squeeze=False, layout="constrained")
    axes = grid.ravel()
    for unused in axes[n:]:
        unused.remove()
    return axes[:n]


def literal(text: Any) -> str:
    """Keep a user's text from being read as mathematics, or dropped from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped
