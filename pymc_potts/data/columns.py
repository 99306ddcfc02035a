"""The names of channels and covariates, by which new data are matched to old."""

from typing import Any

from pymc_potts.graph.axes import axes_of

type Names = tuple[str, ...]


def column_names(container: Any) -> Names:
    """Give the labels of the last axis, if it has distinct ones."""
    axes = axes_of(container)
    if len(axes) < 2 or axes[-1].index is None or not axes[-1].index.is_unique:
        return ()
    return tuple(map(str, axes[-1].index))


def in_order(container: Any, wanted: Names, what: str) -> Any:
    """Reorder the last axis. Wholly different names, such as other dates, pair by position."""
    own = column_names(container)
    if own == wanted or set(own).isdisjoint(wanted):
        return container
    if odd := sorted(set(own) ^ set(wanted)):
        raise ValueError(
            f"The {what} differ from the earlier ones in {odd[:3]}. Give both the same names, or "
            "pass a plain array to match them by position."
        )
    positions = {name: number for number, name in enumerate(own)}
    order = [positions[name] for name in wanted]
    return container.iloc[:, order] if hasattr(container, "iloc") else container[..., order]
