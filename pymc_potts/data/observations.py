"""Checked observations, with one column for each site."""

from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.containers.axes import Names
from pymc_potts.containers.frame import Frame
from pymc_potts.data.recording import Recording
from pymc_potts.graph.graph import Graph

MAX_CHANNELS = 256


class ValueKind(Enum):
    """What an emission takes the values for."""

    NUMBERS = "numbers"
    COUNTS = "counts"
    CATEGORIES = "categories"
    PROBABILITIES = "probabilities"


class Group(NamedTuple):
    """Some channels of some sites. ``sites`` may have any shape."""

    channels: Array
    sites: Array


@dataclass(frozen=True, eq=False)
class Data:
    """Observations with one column for each site, and NaN where they are missing."""

    graph: Graph
    values: Array  # (channels, n_sites)
    kind: ValueKind = ValueKind.NUMBERS
    exposure: Array | None = None  # broadcasts against values
    channel_axis: int | None = None  # of the user's array; -1 if it was the last
    frame: Frame = field(default_factory=Frame)
    notes: tuple[str, ...] = ()  # what was done to the values, in words
    covariates: Array | None = None  # (covariates, n_sites)
    known_labels: Array | None = None  # with -1 where there is none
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

    @property
    def n_covariates(self) -> int:
        """The number of covariates at each site."""
        return 0 if self.covariates is None else len(self.covariates)

    @property
    def rates(self) -> Array:
        """The values over their exposure, with NaN where that is 0."""
        if self.exposure is None:
            return self.values
        return self.values / np.where(self.exposure, self.exposure, np.nan)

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

    def aligned(self, values: Any, name: str) -> Array:
        """Read other per-site input as floats, in the order of these data's own labels."""
        return self.graph.aligned(values, name, self.frame)

    def at_sites(self, values: Any, name: str) -> Array:
        """Read other input that has one value for each site."""
        return self.graph.at_sites(self.aligned(values, name), name)

    @property
    def blank(self) -> Array:
        """Whether each site is a raster's pixel with no data, which gets no result."""
        frames = self.frame.parts or [self.frame]
        sizes = np.diff(self.graph.starts) if self.frame.parts else self.graph.n_sites
        in_raster = np.repeat([frame.raster is not None for frame in frames], sizes)
        return in_raster & ~self.observed if in_raster.any() else in_raster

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
            known_labels=None if self.known_labels is None else self.known_labels[sites],
            frame=Frame(),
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

    def is_whole(self, group: Group) -> bool:
        """Say whether a group has every site and every channel."""
        return group.sites.size == self.graph.n_sites and group.channels.size == self.n_channels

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
