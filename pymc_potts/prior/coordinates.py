"""The ways to parametrise an interaction for estimation: by one β, by direction or by pair."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.graph import Graph
from pymc_potts.kernels.pseudo import PseudoLikelihood, by_pair, by_strength, by_type
from pymc_potts.kernels.statistics import pair_weights
from pymc_potts.kernels.target import Target, affinities
from pymc_potts.prior.interaction import Interaction, critical_scale

_NEGLIGIBLE = 1e-3  # a slope or a curvature of the log pseudo-likelihood below this counts as 0
_LONGEST_STEP = 0.25  # as a share of scale + |θ|
_RIDGE = 1e-6  # relative; keeps the information matrix invertible
# Pairs that share a class all step at once, with only the diagonal of the information. It is
# multiplied by this so that together they do not overshoot.
_PAIR_DAMPING = 1.5


def within(values: Array, bound: Array | float) -> Array:
    """Clip values to ± a bound. On a few values this takes a third of the time of ``clip``."""
    return np.maximum(np.minimum(values, bound), -bound)


@dataclass(frozen=True, eq=False)
class Coordinates(ABC):
    """The free parameters θ of an interaction, in which its energy is linear."""

    graph: Graph
    n_classes: int
    rest: Interaction  # supplies the parts of the interaction that θ does not set
    bound: float = 10.0  # the largest |θ|, in units of ``scale``

    @abstractmethod
    def read(self, interaction: Interaction) -> Array:
        """Give the θ that is closest to an interaction."""

    @abstractmethod
    def interaction(self, theta: Array) -> Interaction:
        """Build the interaction that θ describes."""

    @abstractmethod
    def statistics(self, pairs: Array) -> Array:
        """Give θ's sufficient statistics, from (T, K, K) weights by type and pair of classes."""

    @abstractmethod
    def pseudo_likelihood(
        self, prior: Target, neighbours: Array, targets: Array
    ) -> PseudoLikelihood:
        """Compute the pseudo-likelihood of ``targets`` given ``neighbours``, as a function of θ."""

    def statistics_of(self, state: Array, pseudo: PseudoLikelihood) -> Array:
        """Give the sufficient statistics of a state, reusing its pseudo-likelihood if possible."""
        return self.statistics(pair_weights(self.graph, state, self.n_classes))

    @cached_property
    def scale(self) -> float:
        """The rough size of θ at the phase transition."""
        return critical_scale(self.graph, self.n_classes) / self.rest.unit

    @property
    def largest(self) -> float:
        """The largest |θ| allowed. On very smooth labels the estimate would be infinite."""
        return self.bound * self.scale

    def newton_step(self, theta: Array, score: Array, information: Array) -> Array:
        """Take one Newton step towards the maximum, and return the new θ.

        The step is bounded because the curvature vanishes far above the maximum. ``information`` is
        a matrix or its diagonal.
        """
        longest = _LONGEST_STEP * (self.scale + np.abs(theta))
        curvature = information if information.ndim == 1 else information.diagonal()
        flat = curvature <= _NEGLIGIBLE
        if information.ndim == 1:
            step = score / (curvature + flat)
        else:
            step = np.linalg.solve(information + np.diag(_RIDGE * curvature + flat), score)
        if flat.any():
            # A flat coordinate takes the longest step uphill. If it has no slope either, every site
            # is already certain of its class, and the maximum lies further from 0.
            direction = np.where(np.abs(score) > _NEGLIGIBLE, np.sign(score), np.sign(theta))
            step = np.where(flat, direction * longest, step)
        return within(theta + within(step, longest), self.largest)

    def _affinities(self) -> Array:
        return affinities(self.rest.costs, self.n_classes)


class Strength(Coordinates):
    """θ is one β for all edges."""

    def read(self, interaction: Interaction) -> Array:
        return np.array([interaction.strength])

    def interaction(self, theta: Array) -> Interaction:
        return self.rest.at(float(theta[0]))

    def statistics(self, pairs: Array) -> Array:
        type_totals = (pairs * self._affinities()).sum(axis=(1, 2))
        factors = self.rest.factors
        return np.array([type_totals.sum() if factors is None else type_totals @ factors])

    def pseudo_likelihood(
        self, prior: Target, neighbours: Array, targets: Array
    ) -> PseudoLikelihood:
        return by_strength(prior, neighbours, targets)

    def statistics_of(self, state: Array, pseudo: PseudoLikelihood) -> Array:
        return np.array([pseudo.agreement])


class Directions(Coordinates):
    """θ has a β for each edge type. A type with no edges stays at 0."""

    def read(self, interaction: Interaction) -> Array:
        has_edges = np.bincount(self.graph.edge_types, minlength=self.graph.n_edge_types) > 0
        return interaction.beta * has_edges

    def interaction(self, theta: Array) -> Interaction:
        return Interaction(1.0, factors=theta, costs=self.rest.costs)

    def statistics(self, pairs: Array) -> Array:
        return (pairs * self._affinities()).sum(axis=(1, 2))

    def pseudo_likelihood(
        self, prior: Target, neighbours: Array, targets: Array
    ) -> PseudoLikelihood:
        return by_type(prior, neighbours, targets)


class Pairs(Coordinates):
    """θ has β × the cost for each pair of classes whose boundary is not forbidden."""

    @cached_property
    def scale(self) -> float:
        return critical_scale(self.graph, self.n_classes)

    @cached_property
    def _free(self) -> tuple[Array, ...]:
        return np.nonzero(np.triu(np.isfinite(self.rest.cost_matrix(self.n_classes)), 1))

    def read(self, interaction: Interaction) -> Array:
        return np.mean(interaction.beta) * interaction.cost_matrix(self.n_classes)[self._free]

    def interaction(self, theta: Array) -> Interaction:
        costs = self.rest.cost_matrix(self.n_classes).copy()
        costs[self._free] = costs.T[self._free] = theta
        return Interaction(1.0, costs=costs)

    def statistics(self, pairs: Array) -> Array:
        return -2 * pairs.sum(axis=0)[self._free]

    def pseudo_likelihood(
        self, prior: Target, neighbours: Array, targets: Array
    ) -> PseudoLikelihood:
        log_total, score, information, _ = by_pair(prior, neighbours, targets)
        damped = _PAIR_DAMPING * information[self._free]
        return PseudoLikelihood(log_total, score[self._free], damped)


COORDINATES: dict[str, type[Coordinates]] = {
    "potts": Strength,
    "directions": Directions,
    "pairs": Pairs,
}
