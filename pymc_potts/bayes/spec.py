"""What defines a Potts variable besides β and the field."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_potts.aliases import Array, Tensor
from pymc_potts.families.symbolic import NewImage
from pymc_potts.graph import Graph
from pymc_potts.prior.curve import LogNormalizer
from pymc_potts.prior.field import as_field
from pymc_potts.prior.interaction import Interaction
from pymc_potts.prior.normalizer import curve_along
from pymc_potts.prior.transfer import (
    MAX_MARGINAL_WORK,
    TransferMatrix,
    plan_transfer,
    require_transfer,
)

# With a random field the transfer matrix runs for every gradient, so it must be this small.
_AUTO_GRADIENT_WORK = 20_000


@dataclass(frozen=True, eq=False)
class ModelRecord(ABC):
    """What a model's builder knows of it. Unlike ``initval``, PyMC copies it with the model."""

    segmentations: list[Array]  # for the chains to start from in turn
    starts: dict[str, Array]  # of value variables

    @property
    @abstractmethod
    def maps(self) -> Collection[str]:
        """The names of the Deterministics that have a value for each site."""

    # The rest lets ``sample_labels`` give the model the classes of another image's posterior.

    @abstractmethod
    def check_posterior(self, posterior: Any) -> None:
        """Refuse a posterior whose parameters mean something else."""

    @abstractmethod
    def image_variables(self) -> tuple[str, ...]:
        """Name the variables that belong to one image, and so are never carried over."""

    @abstractmethod
    def interaction_variables(self, posterior: Any) -> list[str]:
        """Name the posterior's variables that set the interaction."""

    @abstractmethod
    def with_interaction(self, model: Any, inputs: Mapping[str, Tensor]) -> Any:
        """Make a copy of the model read its interaction from the inputs of those names."""

    @abstractmethod
    def for_new_image(self, model: Any, given: Any) -> NewImage:
        """Say how the model's constants and starts change under the given draws."""


@dataclass(frozen=True, eq=False, repr=False)
class PottsSpec:
    """The fixed part of a Potts distribution."""

    graph: Graph
    n_classes: int
    normalizer: str | LogNormalizer
    known: Array | None = None  # a label, or -1, for each site of a partly observed variable
    record: ModelRecord | None = None

    def __repr__(self) -> str:
        """Be short, since this appears in printed graphs."""
        return f"K={self.n_classes}"

    @cached_property
    def transfer(self) -> TransferMatrix | None:
        """The exact calculation of log Z and its gradient in the field, if that is affordable."""
        if self.normalizer == "exact":
            what = "The exact normaliser of a random field"
            return require_transfer(self.graph, self.n_classes, MAX_MARGINAL_WORK, what)
        return plan_transfer(self.graph, self.n_classes, _AUTO_GRADIENT_WORK)

    @cached_property
    def _latest(self) -> list[LogNormalizer]:
        """A list that holds the last table used, if any, since the dataclass is frozen."""
        return [self.normalizer] if isinstance(self.normalizer, LogNormalizer) else []

    def restricted(self, log_weights: Array) -> Array:
        """Forbid every label but the known one, where there is one."""
        if self.known is None:
            return log_weights
        known = self.known[:, None]
        return np.where((known < 0) | (known == np.arange(self.n_classes)), log_weights, -np.inf)

    def checked_field(self, rows: Array) -> Array:
        """Check the (1, K) or (n_sites, K) value of the field parameter."""
        return as_field(self.graph, rows[0] if len(rows) == 1 else rows, self.n_classes)

    def table(self, rows: Array, interaction: Interaction) -> LogNormalizer:
        """Give log Z along an interaction for a fixed field; ``pm.set_data`` may change either."""
        field = self.checked_field(rows)
        for table in self._latest:
            if np.array_equal(table.field, field) and table.interaction.is_parallel(interaction):
                return table
        if isinstance(self.normalizer, LogNormalizer):
            raise ValueError("normalizer was built for a different field, costs or vector beta.")
        method = "auto" if self.normalizer == "exchange" else self.normalizer
        table = curve_along(self.graph, self.n_classes, field, interaction, method)
        self._latest[:] = [table]
        return table
