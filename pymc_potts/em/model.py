"""Everything that defines a fit but its method."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_potts.checks import Array, as_count, check_choice
from pymc_potts.data.observations import Data
from pymc_potts.data.recording import find_recording
from pymc_potts.families.base import Family, Params
from pymc_potts.families.blurred import Blurred
from pymc_potts.families.components import MAX_COMPONENTS
from pymc_potts.families.contaminated import Contaminated
from pymc_potts.families.custom import Emission
from pymc_potts.families.elliptical import Elliptical
from pymc_potts.families.registry import bind, check_options, family_of
from pymc_potts.graph import Graph
from pymc_potts.graph.axes import axes_of
from pymc_potts.kernels.tables import make_table
from pymc_potts.prior.coordinates import COORDINATES, Coordinates, Strength
from pymc_potts.prior.curve import LogNormalizer
from pymc_potts.prior.field import as_field
from pymc_potts.prior.interaction import Interaction, critical_scale
from pymc_potts.prior.transfer import MAX_MARGINAL_WORK, TransferMatrix, require_transfer

ADDED = Blurred.added + Contaminated.added  # the parameters that are not the classes' own
FIRST_STRENGTH = 0.7  # in critical values; below 1, so that the first labels are free to move
_MOST_BLURRED = 256  # classes × channels


@dataclass(frozen=True, eq=False)
class HiddenPotts:
    """A hidden Potts model and its data."""

    data: Data
    n_classes: int
    emission: str | Emission
    covariance: str
    field: Array  # (1, K) or (n_sites, K), with 0 as each row's largest value
    n_components: int | None = None
    bias: str | None = None  # a field of this kind that the data still have
    stands_for_mixtures: bool = False
    has_outliers: bool = False  # see ``Contaminated``
    is_blurred: bool = False  # see ``Blurred``

    @classmethod
    def checked(
        cls,
        data: Data,
        n_classes: int,
        emission: Any,
        covariance: Any,
        field: Any,
        n_components: Any = None,
        bias: Any = None,
    ) -> "HiddenPotts":
        """Check the user's options against each other."""
        covariance = "diagonal" if covariance == "diag" else covariance
        check_options(emission, covariance, data, n_components, bias)
        if n_components is not None:
            n_components = as_count(
                n_components, "n_components", 2, min(MAX_COMPONENTS, max(data.observed.sum(), 2))
            )
        if field is not None and len(axes_of(field)) != 1:
            field = data.aligned(field, "field")
            field = np.asanyarray(field) if axes_of(field) else field
        field = as_field(data.graph, field, n_classes, None if field is None else data.observed)
        return cls(
            data,
            n_classes,
            emission,
            covariance,
            field - field.max(axis=1, keepdims=True),
            n_components,
            bias,
        ).recorded()

    def recorded(self) -> "HiddenPotts":
        """Let rounded and clipped values stand for intervals, if the emission can read those."""
        if self.data.recording or not family_of(self.emission).reads_intervals:
            return self
        recording = find_recording(self.data.values, self.n_components or self.n_classes)
        return replace(self, data=self.data.recorded(recording))

    @property
    def graph(self) -> Graph:
        """The sites and their edges."""
        return self.data.graph

    @property
    def has_domains(self) -> bool:
        """Whether the classes are mixtures, which only a wide neighbourhood tells apart."""
        return bool(self.n_components) or self.stands_for_mixtures

    @cached_property
    def classes(self) -> Family:
        """The emission of the classes themselves, bound to the data."""
        return bind(self.emission, self.data, self.n_classes, self.covariance, self.n_components)

    @cached_property
    def family(self) -> Family:
        """That emission, with any mixed sites and outliers."""
        family = self.classes
        if self.is_blurred:
            assert isinstance(family, Elliptical)
            family = Blurred(family)
        if self.has_outliers:
            scale = self.classes.outlier_scale()
            assert scale is not None
            family = Contaminated(family, scale)
        return family

    @property
    def can_blur(self) -> bool:
        """Whether mixed sites can be modelled, at a cost that grows as (classes × channels)²."""
        is_affordable = self.n_classes * self.data.n_channels <= _MOST_BLURRED
        return isinstance(self.classes, Elliptical) and is_affordable and self.graph.n_edges > 0

    def allowing_outliers(self) -> "HiddenPotts":
        """Give the model with a component for outliers, if its emission takes one."""
        return self.with_parts(has_outliers=self.classes.outlier_scale() is not None)

    def used(self, params: Params) -> Params:
        """Leave out the parameters of any part that this model lacks."""
        unused = Contaminated.added * (not self.has_outliers) + Blurred.added * (
            not self.is_blurred
        )
        return {name: value for name, value in params.items() if name not in unused}

    def with_parts(self, **parts: bool) -> "HiddenPotts":
        """Set ``has_outliers`` or ``is_blurred``, without arranging the data again."""
        model = replace(self, **parts)  # type: ignore[arg-type]
        vars(model)["classes"] = self.classes
        return model

    @cached_property
    def field_table(self) -> Array:
        """The field as a table."""
        return make_table(self.graph, self.field)

    def prior_table(self, params: Params) -> Array:
        """Give that table, with the classes' ``weights`` if the parameters have any."""
        if "weights" not in params:
            return self.field_table
        return make_table(self.graph, self.field + np.log(params["weights"].clip(1e-300)))

    @cached_property
    def transfer(self) -> TransferMatrix:
        """The plan of exact sums over the labels, which is refused unless the graph is narrow."""
        return require_transfer(
            self.graph, self.n_classes, MAX_MARGINAL_WORK, "Exact or variational EM"
        )

    def normalizer(self, interaction: Interaction, method: str) -> LogNormalizer:
        """Build log Z of the prior, as a function of an interaction's strength."""
        from pymc_potts.prior.normalizer import curve_along

        return curve_along(self.graph, self.n_classes, self.field, interaction, method)

    def stand_in(self) -> "HiddenPotts | None":
        """Give a cheaper model of the same labels, if the search needs one."""
        if (simpler := self.classes.stand_in()) is None:
            return None
        data, emission, covariance = simpler
        return HiddenPotts(
            data,
            self.n_classes,
            emission,
            covariance,
            self.field,
            stands_for_mixtures=bool(self.n_components),
        ).allowing_outliers()

    def part(self, graph: Graph, sites: Array) -> "HiddenPotts":
        """Keep some sites, as those of another graph."""
        field = self.field if len(self.field) == 1 else self.field[sites]
        return replace(self, data=self.data.part(graph, sites), field=field)

    def log_likelihoods(self, params: Params) -> tuple[Array, float]:
        """Give float64 (n_sites, K) log-likelihoods, and a constant that their sum lacks."""
        return self.family.log_likelihoods(params)

    def without_buffers(self) -> "HiddenPotts":
        """Drop the arrays that can be rebuilt."""
        return replace(self)


def read_interaction(
    model: HiddenPotts, kind: str | None, beta: Any, costs: Any, first: Any
) -> tuple[Coordinates, bool]:
    """Check what is held and what is learnt, and say whether anything is learnt.

    ``first`` is a starting β. The result's ``rest`` is where the interaction starts or is held.
    """
    graph, k = model.graph, model.n_classes
    if beta is not None and first is not None:
        raise ValueError("beta is both held fixed and given a start.")
    kind = kind or ("directions" if np.ndim(first) else "potts")
    check_choice(kind, "interaction", COORDINATES)
    if beta is not None:
        if kind == "pairs":
            raise ValueError(
                "interaction='pairs' learns beta with the costs, so beta cannot be held."
            )
        return Strength(graph, k, Interaction.checked(graph, k, beta, costs)), False
    if not graph.n_edges:
        raise ValueError("beta cannot be estimated on a graph with no edges; pass beta=0.")
    rest = Interaction.checked(graph, k, 1.0 if first is None else first, costs)
    if rest.factors is not None and kind != "directions":
        raise ValueError(f"interaction={kind!r} has one beta, but start['beta'] is a vector.")
    if first is None:
        rest = rest.at(FIRST_STRENGTH * critical_scale(graph, k) / rest.unit)
    return COORDINATES[kind](graph, k, rest), True
