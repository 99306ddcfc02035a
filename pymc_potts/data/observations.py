"""Checked observations, with one column for each site."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.checks import Array, as_floats
from pymc_potts.data.axes import Axes
from pymc_potts.data.columns import Names
from pymc_potts.data.recording import Recording
from pymc_potts.graph.graph import Graph

MAX_CHANNELS = 256


class Group(NamedTuple):
    """Some channels of some sites. ``sites`` may have any shape."""

    channels: Array
    sites: Array


@dataclass(frozen=True, eq=False)
class Data:
    """Observations with one column for each site, and NaN where they are missing."""

    graph: Graph
    values: Array  # (channels, n_sites)
    exposure: Array | None  # broadcasts against values
    channel_axis: int | None  # of the user's array; -1 if it was the last
    axes: Axes = field(default_factory=Axes)
    notes: tuple[str, ...] = ()  # what was done to the values, in words
    covariates: Array | None = None  # (covariates, n_sites)
    levels: Array | None = None  # what categorical values are the numbers of
    channel_names: Names = ()
    covariate_names: Names = ()
    recording: Recording | None = None  # without one, every value is exact
    margins: Array | None = None  # see ``Recording.margins``

    @property
    def has_channels(self) -> bool:
        """Whether the user's array had an axis of channels."""
        return self.channel_axis is not None

    @property
    def n_channels(self) -> int:
        """The number of values at each site."""
        return self.values.shape[0]

    @property
    def observed(self) -> Array:
        """Whether each site has any data."""
        return ~np.isnan(self.values).all(axis=0)

    def recorded(self, recording: Recording) -> "Data":
        """Let the rounded and clipped values stand for intervals."""
        return replace(self, recording=recording, margins=recording.margins(self.values))

    @property
    def is_inexact(self) -> Array:
        """Whether each site has a value that stands for an interval."""
        if self.margins is None:
            return np.zeros(self.graph.n_sites, bool)
        return (self.margins.any(axis=0) & ~np.isnan(self.values)).any(axis=0)

    def limits(self, sites: Array) -> tuple[Array, Array]:
        """Give the (C, len(sites)) ends of some sites' intervals, which are infinite at a gap."""
        values = self.values[:, sites]
        below, above = (0, 0) if self.margins is None else self.margins[:, :, sites]
        return np.fmax(values - below, -np.inf), np.fmin(values + above, np.inf)

    def aligned(self, values: Any, name: str) -> Any:
        """Put other per-site input in the order of the sites, if both have labels."""
        if (
            self.axes.parts
            and isinstance(values, list | tuple)
            and len(values) == len(self.axes.parts)
        ):
            values = [
                axes.aligned(each, name) for axes, each in zip(self.axes.parts, values, strict=True)
            ]
        values = self.axes.aligned(values, name)
        return values if self.axes.ours else self.graph.aligned(values, name)

    def at_sites(self, values: Any, name: str) -> Array:
        """Read other input that has one value for each site."""
        return self.graph.at_sites(as_floats(self.aligned(values, name), name), name)

    @property
    def blank(self) -> Array:
        """Whether each site is a raster's pixel with no data, which gets no result."""
        images = self.axes.parts or [self.axes]
        sizes = np.diff(self.graph.starts) if self.axes.parts else self.graph.n_sites
        in_raster = np.repeat([each.raster is not None for each in images], sizes)
        return in_raster & ~self.observed if in_raster.any() else in_raster

    def blanked(self, by_site: Array) -> Array:
        """Give those sites −1 for a label, and NaN for anything else."""
        if not (blank := self.blank).any():
            return by_site
        return np.where(blank, np.nan if by_site.dtype.kind == "f" else -1, by_site.T).T

    def labels(self, by_site: Array) -> Any:
        """Give a whole number for each site, full-size and in the user's container."""
        return self.maps(by_site.astype(np.int64))

    def maps(self, by_site: Array, last_axis: str = "class") -> Any:
        """Do the same for a number, or a row of them, at each site."""
        return self.axes.wrap(self.graph.unmask(self.blanked(by_site)), last_axis)

    def part(self, graph: Graph, sites: Array) -> "Data":
        """Keep some sites, as those of another graph."""

        def kept(rows: Array | None) -> Array | None:
            return rows if rows is None or rows.shape[1] == 1 else rows[:, sites]

        return replace(
            self,
            graph=graph,
            values=self._columns(sites),
            exposure=kept(self.exposure),
            covariates=kept(self.covariates),
            margins=None if self.margins is None else self.margins.take(sites, axis=2),
            axes=Axes(),
            notes=(),
        )

    def _columns(self, sites: Array) -> Array:
        return self.values.take(sites, axis=1)

    def dense(self) -> "Data":
        """Give the same data, with every value listed."""
        return self

    def is_same(self, other: "Data") -> bool:
        """Say whether other data have the same values."""
        return type(other) is Data and np.array_equal(self.values, other.values, equal_nan=True)

    def pick(self, rows: Array, group: Group) -> Array:
        """Select from what broadcasts against the values, and put any channels last."""
        rows = rows if rows.shape[0] == 1 else rows[group.channels]
        picked = rows.T[group.sites if rows.shape[1] > 1 else 0 * group.sites]
        return picked if self.has_channels else picked[..., 0]

    def partial_patterns(self) -> list[Group]:
        """Group the sites that lack some channels, but not all."""
        known = ~np.isnan(self.values)
        sites = np.flatnonzero(known.any(axis=0) & ~known.all(axis=0))
        if not sites.size:
            return []
        patterns, codes, counts = np.unique(
            known[:, sites].T, return_inverse=True, return_counts=True, axis=0
        )
        groups = np.split(sites[np.argsort(codes.ravel(), kind="stable")], counts.cumsum()[:-1])
        return list(map(Group, map(np.flatnonzero, patterns), groups))
