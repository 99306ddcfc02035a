"""A hidden Potts model with its data: everything that defines a fit but its method."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.inputs import DataForm, Inputs
from pymc_potts.data.observations import Data
from pymc_potts.data.reading import read_data, with_known_labels
from pymc_potts.data.recording import find_recording
from pymc_potts.families.base import Family, Traits
from pymc_potts.families.parameters import Params
from pymc_potts.families.spec import EmissionSpec
from pymc_potts.graph import Graph
from pymc_potts.graph.parts import without_edges
from pymc_potts.kernels.tables import make_table
from pymc_potts.prior.curve import LogNormalizer
from pymc_potts.prior.field import as_field
from pymc_potts.prior.interaction import Interaction
from pymc_potts.prior.transfer import MAX_MARGINAL_WORK, TransferMatrix, require_transfer

FIRST_STRENGTH = 0.7  # in critical values; below 1, so that the first labels are free to move
_MOST_BLURRED = 256  # classes × channels


@dataclass(frozen=True, eq=False)
class HiddenPotts:
    """A hidden Potts model and its data."""

    data: Data
    n_classes: int
    spec: EmissionSpec
    field: Array  # (1, K) or (n_sites, K), with 0 as each row's largest value
    stands_for_mixtures: bool = False  # whether it replaces, in the search, classes that are such

    @classmethod
    def read(
        cls, inputs: Inputs, n_classes: int, spec: EmissionSpec, levels: Array | None = None
    ) -> "HiddenPotts":
        """Read the user's data, and check them against the emission."""
        data = read_data(inputs, DataForm(spec.traits.kind, levels))
        data = with_known_labels(data, inputs.labels, n_classes)
        spec.check_data(data)
        field = read_field(data, inputs.field, n_classes)
        return cls(data, n_classes, spec, field).with_recording()

    def with_recording(self) -> "HiddenPotts":
        """Let rounded and clipped values stand for intervals, if the emission can read those."""
        if self.data.recording or not self.traits.reads_intervals:
            return self
        recording = find_recording(self.data.values, self.spec.n_distributions(self.n_classes))
        return replace(self, data=self.data.recorded(recording))

    @property
    def graph(self) -> Graph:
        """The sites and their edges."""
        return self.data.graph

    @property
    def traits(self) -> Traits:
        """What the emission can do."""
        return self.spec.traits

    @property
    def has_domains(self) -> bool:
        """Whether the classes are mixtures, which only a wide neighbourhood tells apart."""
        return self.traits.classes_are_mixtures or self.stands_for_mixtures

    @cached_property
    def classes(self) -> Family:
        """The emission of the classes themselves, bound to the data."""
        return self.spec.bind(self.data, self.n_classes)

    @cached_property
    def family(self) -> Family:
        """That emission, with any mixed sites, outliers, discount and known labels."""
        return self.spec.blend(self.classes, self.data.known_labels)

    @property
    def can_blur(self) -> bool:
        """Whether mixed sites can be modelled, at a cost that grows as (classes × channels)²."""
        is_affordable = self.n_classes * self.data.n_channels <= _MOST_BLURRED
        return self.traits.can_blur and is_affordable and self.graph.n_edges > 0

    def allowing_outliers(self) -> "HiddenPotts":
        """Give the model with a component for outliers, if its emission takes one."""
        return self.with_parts(has_outliers=self.classes.outlier_scale() is not None)

    def with_parts(self, **parts: Any) -> "HiddenPotts":
        """Set parts of the spec, such as ``has_outliers``, without arranging the data again."""
        return self._with_same_classes(spec=replace(self.spec, **parts))

    def with_labels(self, known: Array | None) -> "HiddenPotts":
        """Do the same for the known labels."""
        return self._with_same_classes(data=replace(self.data, known_labels=known))

    def _with_same_classes(self, **changes: Any) -> "HiddenPotts":
        model = replace(self, **changes)
        if "classes" in vars(self):
            vars(model)["classes"] = self.classes
        return model

    @property
    def may_freeze(self) -> bool:
        """Whether the smoothing may be so much stronger than the data that a chain cannot move."""
        return self.spec.data_weight < 1 or not self.classes.parameters

    @cached_property
    def field_table(self) -> Array:
        """The field as a table."""
        return make_table(self.graph, self.field)

    def weighted_field(self, weights: Array | None) -> Array:
        """Add the logs of the classes' prior weights to the field, if there are any."""
        return self.field if weights is None else self.field + np.log(weights.clip(1e-300))

    def prior_table(self, weights: Array | None) -> Array:
        """Give that sum as a table."""
        if weights is None:
            return self.field_table
        return make_table(self.graph, self.weighted_field(weights))

    @cached_property
    def transfer(self) -> TransferMatrix:
        """The plan of exact sums over the labels, which is refused unless the graph is narrow."""
        job = "Exact or variational EM"
        return require_transfer(self.graph, self.n_classes, MAX_MARGINAL_WORK, job)

    def normalizer(self, interaction: Interaction, method: str) -> LogNormalizer:
        """Build log Z of the prior, as a function of an interaction's strength."""
        from pymc_potts.prior.normalizer import curve_along

        return curve_along(self.graph, self.n_classes, self.field, interaction, method)

    def stand_in(self) -> "HiddenPotts | None":
        """Give a cheaper model of the same labels, if the search needs one."""
        if (simpler := self.classes.stand_in()) is None:
            return None
        model = replace(
            self,
            data=simpler.data,
            spec=EmissionSpec(simpler.family, simpler.covariance),
            stands_for_mixtures=self.traits.classes_are_mixtures,
        )
        return model.allowing_outliers()

    def part(self, graph: Graph, sites: Array) -> "HiddenPotts":
        """Keep some sites, as those of another graph."""
        field = self.field if len(self.field) == 1 else self.field[sites]
        return replace(self, data=self.data.part(graph, sites), field=field)

    def unconnected(self, sites: Array) -> "HiddenPotts":
        """Keep some sites, with no edges between them."""
        return self.part(without_edges(sites.size), sites)

    def log_likelihoods(self, params: Params) -> tuple[Array, float]:
        """Give float64 (n_sites, K) log-likelihoods, and a constant that their sum lacks."""
        return self.family.log_likelihoods(params)

    def without_buffers(self) -> "HiddenPotts":
        """Drop the arrays that can be rebuilt."""
        return replace(self)


def read_field(data: Data, field: Any, n_classes: int) -> Array:
    """Check the user's field against the data, and give each row a largest value of 0."""
    values = as_field(data.graph, field, n_classes, data)
    if (known := data.known_labels) is not None:
        sites = np.flatnonzero(known >= 0)
        is_forbidden = np.isneginf(values[sites if len(values) > 1 else 0, known[sites]])
        if is_forbidden.any():
            raise ValueError(f"field forbids the known label of site {sites[is_forbidden][0]}.")
    return values - values.max(axis=1, keepdims=True)
