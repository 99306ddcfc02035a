"""A fit's per-site results, whether they come from memory, from lazy tiles or from a file."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.containers.frame import Frame
from pymc_potts.containers.reading import read
from pymc_potts.em.segmentation import Segmentation
from pymc_potts.families.spec import EmissionSpec
from pymc_potts.graph import Graph

OBSERVED = "observed"  # the map of the sites with data, which may be left out if all have some


class Maps(Mapping[str, Any]):
    """Gives each map by name, full-size and in the user's container. It is made on first use.

    A map's plain *array* has the graph's full shape, which for a union is one axis of all the
    sites. It holds −1 or NaN where there is no result.
    """

    def __init__(
        self,
        makers: Mapping[str, Callable[[], Any]],
        last_axes: Mapping[str, str],
        graph: Graph,
        frame: Frame,
        wraps_lazily: bool = False,
    ) -> None:
        self._makers, self.last_axes = makers, last_axes
        self.graph, self.frame = graph, frame
        self._wraps_lazily = wraps_lazily
        self._wrapped: dict[str, Any] = {}

    @classmethod
    def of(cls, segmentation: Segmentation, spec: EmissionSpec, is_lazy: bool = False) -> Self:
        """Give the maps of data in memory, as Dask arrays if the user's data were lazy."""
        data, last_axes = segmentation.model.data, map_axes(spec)
        makers = {name: partial(_full_size, segmentation, name) for name in last_axes}
        if not data.observed.all():
            makers[OBSERVED] = partial(_full_size, segmentation, OBSERVED)
        return cls(makers, last_axes, data.graph, data.frame, is_lazy)

    def array(self, name: str) -> Any:
        """Make the plain array of a map."""
        return self._makers[name]()

    def by_site(self, name: str) -> Array:
        """Give a map with a row for each site."""
        values = np.asarray(self.array(name))
        return self.graph.at_sites(values, f"The map {name}", values.ndim - len(self.frame.dims))

    def total(self, name: str) -> Any:
        """Add up a map over the sites with data."""
        values = self.array(name)
        if OBSERVED in self:
            values = values * self.array(OBSERVED)[..., None]
        return np.nansum(values, axis=tuple(range(values.ndim - 1)), dtype=float)

    def wrapped(self, values: Any, last_axis: str = "class") -> Any:
        """Put a plain array into the user's container."""
        if self.graph.parts:
            values = self.graph.unmask(values)
        elif self._wraps_lazily:
            import dask.array

            values = dask.array.from_array(values)
        return self.frame.wrap(values, last_axis)

    def aligned(self, values: Any, name: str = "reference") -> Any:
        """Read a map of the user's as a plain array. It stays lazy if the fit's own maps are."""
        graph = self.graph
        if read(self.array("labels"), "labels").is_lazy:
            return self.frame.aligned(values, name).values
        by_site = graph.at_sites(graph.aligned(values, name, self.frame), name)
        return by_site if graph.parts else graph.unmask(by_site)

    def __getitem__(self, name: str) -> Any:
        """Give a map in the user's container."""
        if name not in self._wrapped:
            self._wrapped[name] = self.wrapped(self.array(name), self.last_axes.get(name, ""))
        return self._wrapped[name]

    def __contains__(self, name: object) -> bool:
        """Say whether there is such a map, without making it."""
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        """Yield the names."""
        return iter(self._makers)

    def __len__(self) -> int:
        """Count the maps."""
        return len(self._makers)


def map_axes(spec: EmissionSpec) -> dict[str, str]:
    """Name each map of an emission, with any axis that it has after those of the sites."""
    return {"labels": "", "probabilities": "class", **spec.traits.maps}


def blanked(values: Array, is_blank: Array) -> Array:
    """Give some sites −1 for a whole number, and NaN for anything else."""
    if not is_blank.any():
        return values
    return np.where(is_blank, np.nan if values.dtype.kind == "f" else -1, values.T).T


def _full_size(segmentation: Segmentation, name: str) -> Array:
    data = segmentation.model.data
    values = data.observed if name == OBSERVED else blanked(segmentation.site_map(name), data.blank)
    return values if data.graph.parts else data.graph.unmask(values)
