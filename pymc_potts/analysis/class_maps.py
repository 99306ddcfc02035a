"""The class probabilities of a fit or of a posterior, in one form."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from pymc_potts.aliases import Array
from pymc_potts.analysis.draws import group
from pymc_potts.analysis.reference import Calibration, ReferenceSample
from pymc_potts.checks import as_partial_labels
from pymc_potts.containers.reading import read
from pymc_potts.data.site_size import SITE_MEASURES, SiteSize, site_size_of
from pymc_potts.data.stored_names import has_data_name, site_size_name
from pymc_potts.em.maps import OBSERVED
from pymc_potts.em.result import EMFit
from pymc_potts.graph import Graph
from pymc_potts.graph.graph import as_graph


class ClassMap(NamedTuple):
    """Probabilities with the classes on the last axis. Both arrays may be lazy."""

    probabilities: Any
    has_data: Any  # at each site; only these sites count
    aligned: Callable[[Any], Any]  # puts a map of the user's in the same order and shape
    wrapped: Callable[[Any], Any]  # puts such probabilities into the user's container
    site_size: SiteSize | None

    @classmethod
    def of_fit(cls, fit: EMFit) -> Self:
        """Read a fit's maps."""
        maps = fit.maps
        probabilities = maps.array("probabilities")
        has_data = maps.array(OBSERVED) if OBSERVED in maps else True
        has_data = has_data & ~np.isnan(probabilities[..., 0])
        site_size = site_size_of(maps.frame, maps.graph)
        return cls(probabilities, has_data, maps.aligned, maps.wrapped, site_size)

    @classmethod
    def of_posterior(
        cls, idata: Any, probabilities: xr.DataArray, var_name: str, graph: Any
    ) -> Self:
        """Read a posterior's probabilities, with what its model recorded of the sites."""
        constants, sites = (
            group(idata, "constant_data"),
            probabilities.isel({"class": 0}, drop=True),
        )
        has_data = np.ones(sites.shape, bool)
        if has_data_name(var_name) in constants:
            has_data = constants[has_data_name(var_name)].values.reshape(sites.shape) > 0
        site_size = recorded_site_size(idata, var_name)
        aligned = partial(_aligned_with_draws, sites, None if graph is None else as_graph(graph))
        return cls(
            probabilities.values, has_data, aligned, partial(_like, probabilities), site_size
        )

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return self.probabilities.shape[-1]

    def stratum_sizes(self) -> Array:
        """Count the sites of each most probable class."""
        strata = np.where(self.has_data, self.probabilities.argmax(axis=-1), self.n_classes)
        return np.asarray(np.bincount(strata.ravel(), minlength=self.n_classes + 1))[:-1]

    def sample(self, reference: Any) -> ReferenceSample:
        """Pair the user's true labels with the map, at those sites that have data."""
        labels = self.aligned(reference)
        if labels.shape != self.has_data.shape:
            raise ValueError(
                f"reference has shape {labels.shape}, but the sites have {self.has_data.shape}. "
                "For a posterior on a masked lattice or a union, pass its graph= too."
            )
        sites = tuple(np.asarray(np.argwhere(~np.isnan(labels) & (labels != -1))).T)
        truth = as_partial_labels(_picked(labels, sites), "reference", self.n_classes)
        counts = _picked(self.has_data, sites)
        if not counts.any():
            raise ValueError("reference has no label at a site with data.")
        return ReferenceSample(
            _picked(self.probabilities, sites)[counts].astype(float), truth[counts]
        )

    def recalibrated(self, reference: Any) -> Any:
        """Give probabilities that are right as often as they say, by the user's true labels."""
        calibration = Calibration.fitted_to(self.sample(reference))
        if read(self.probabilities, "probabilities").is_lazy:
            dtype = self.probabilities.dtype
            return self.wrapped(self.probabilities.map_blocks(calibration.applied, dtype=dtype))
        return self.wrapped(calibration.applied(self.probabilities))


def recorded_site_size(idata: Any, var_name: str) -> SiteSize | None:
    """Give the size of a posterior's sites, if the ready-made model knew it."""
    constants = group(idata, "constant_data")
    for measure in SITE_MEASURES:
        if (name := site_size_name(var_name, measure)) in constants:
            return SiteSize(measure, constants[name].item())
    return None


def _picked(array: Any, sites: tuple[Array, ...]) -> Array:
    return np.asarray(array.vindex[sites] if read(array, "the map").is_lazy else array[sites])


def _like(probabilities: xr.DataArray, values: Array) -> xr.DataArray:
    return probabilities.copy(data=values)


def _aligned_with_draws(sites: xr.DataArray, graph: Graph | None, reference: Any) -> Array:
    if graph is not None and (graph.parts or graph.mask is not None):
        return graph.at_sites(graph.aligned(reference, "reference"), "reference")
    labelled = read(reference, "reference").without_fills().without_single_band()
    axes = list(read(sites, "the posterior").axes)
    for number, axis in enumerate(axes):
        # The ready-made model renames a dimension that has the name of one of its variables.
        if (name := str(axis.name).removesuffix("_dim")) in labelled.dims:
            axes[number] = axis._replace(name=name)
    return labelled.aligned(axes, "reference", "the posterior", to_graph=True).floats("reference")
