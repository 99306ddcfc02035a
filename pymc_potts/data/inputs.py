"""The data arguments that every entry point takes, and the form that earlier data settled."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import as_floats
from pymc_potts.containers.axes import Names
from pymc_potts.containers.reading import is_list, lists_arrays, read
from pymc_potts.data.observations import Data, ValueKind
from pymc_potts.data.recording import Recording
from pymc_potts.data.scales import bulk_range
from pymc_potts.data.sparse import SparseData
from pymc_potts.graph import Graph
from pymc_potts.graph.graph import as_graph


class Inputs(NamedTuple):
    """Those arguments of ``fit_em`` that describe one data set, as the user gave them."""

    y: Any
    graph: Graph | None = None
    channel_axis: Any = None
    nodata: Any = None
    field: Any = None
    exposure: Any = None
    covariates: Any = None
    labels: Any = None

    @classmethod
    def given(cls, y: Any, graph: Any = None, mask: Any = None, **others: Any) -> Self:
        """Settle the graph, and read ``y`` unless it is a list, which may be of several images."""
        return cls(y if is_list(y) else read(y, "y"), _graph_of(graph, mask, y), **others)

    @property
    def is_lazy(self) -> bool:
        """Whether ``y`` is one Dask array."""
        return not is_list(self.y) and read(self.y, "y").is_lazy

    @property
    def has_bands(self) -> bool:
        """Whether ``y`` is one raster with an axis of bands."""
        return not is_list(self.y) and read(self.y, "y").band_axis is not None

    def read_as(self, kind: ValueKind) -> Self:
        """Take the last axis as the channels, if such values always have some."""
        if kind is not ValueKind.PROBABILITIES or self.channel_axis is not None:
            return self
        return self if self.has_bands or self.graph else self._replace(channel_axis=-1)

    @property
    def per_site(self) -> dict[str, Any]:
        """The arguments besides ``y`` that may have a value for each site."""
        return {name: getattr(self, name) for name in ("field", "exposure", "covariates", "labels")}

    @property
    def fills(self) -> Array:
        """The values of ``nodata``."""
        return as_floats(() if self.nodata is None else self.nodata, "nodata").ravel()


def _graph_of(graph: Any, mask: Any, y: Any) -> Graph | None:
    """Check the user's graph, or build the lattice of a mask, or the union of a list of masks."""
    if mask is None:
        return None if graph is None else as_graph(graph)
    if graph is not None:
        raise ValueError("Pass either graph or mask. Graph.lattice takes a mask too.")
    if lists_arrays(y) and lists_arrays(mask):
        return Graph.union(map(_masked_lattice, mask))
    return _masked_lattice(mask)


def _masked_lattice(mask: Any) -> Graph:
    mask = read(mask, "mask").without_fills().without_single_band()
    return Graph.lattice(mask.shape, mask=mask)


@dataclass(frozen=True, eq=False)
class DataForm:
    """All that a fit remembers of its data, so that new data are read in the same way."""

    kind: ValueKind = ValueKind.NUMBERS
    levels: Array | None = None  # of categories
    channel_names: Names = ()
    covariate_names: Names = ()
    channel_axis: int | None = None
    n_channels: int = 1
    n_covariates: int = 0
    has_exposure: bool = False
    nodata: Any = None
    recording: Recording | None = None
    usual_range: Array | None = None  # each channel's (low, high), against which fills are guessed

    @classmethod
    def of(cls, data: Data) -> Self:
        """Describe some data."""
        is_sparse = isinstance(data, SparseData)
        return cls(
            kind=data.kind,
            levels=data.levels,
            channel_names=data.channel_names,
            covariate_names=data.covariate_names,
            channel_axis=data.channel_axis,
            n_channels=data.n_channels,
            n_covariates=data.n_covariates,
            has_exposure=data.exposure is not None,
            recording=data.recording,
            usual_range=None if is_sparse else np.hstack(bulk_range(data.values)),
        )

    def completed(self, inputs: Inputs) -> Inputs:
        """Give new inputs the old channel axis and ``nodata``, unless they have their own."""
        if self.has_exposure and inputs.exposure is None:
            raise ValueError("The fit had an exposure, so new counts need one too.")
        if inputs.channel_axis is None and not inputs.has_bands:
            inputs = inputs._replace(channel_axis=self.channel_axis)
        return inputs._replace(nodata=self.nodata) if inputs.nodata is None else inputs

    def check_matches(self, data: Data) -> None:
        """Refuse new data with other numbers of channels or covariates."""
        if (data.has_channels, data.n_channels) != (self.channel_axis is not None, self.n_channels):
            raise ValueError(
                f"The fit had {self.n_channels} channels, but y has {data.n_channels}."
            )
        if data.n_covariates != self.n_covariates:
            raise ValueError(
                f"The fit had {self.n_covariates} covariates, but {data.n_covariates} were given."
            )
