"""What of an interaction is estimated, and its maximum pseudo-likelihood, which needs no log Z."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.kernels.pseudo import PseudoLikelihood, by_pair, by_strength, by_type
from pymc_potts.kernels.statistics import pair_weights
from pymc_potts.kernels.target import Target, affinities
from pymc_potts.prior.interaction import Interaction, critical_scale


@dataclass(frozen=True, eq=False)
class Coordinates(ABC):
    """The free parameters θ of an interaction, in which its energy is linear."""

    graph: Graph
    n_classes: int
    rest: Interaction  # supplies whatever θ does not
    bound: float = 10.0  # on θ, in units of its scale

    @abstractmethod
    def read(self, interaction: Interaction) -> Array:
        """Give the θ that is closest to an interaction."""

    @abstractmethod
    def interaction(self, theta: Array) -> Interaction:
        """Build the interaction."""

    @abstractmethod
    def statistics(self, pairs: Array) -> Array:
        """Give what θ multiplies, from (T, K, K) weights by edge type and pair of classes."""

    @abstractmethod
    def pseudo_likelihood(
        self, prior: Target, neighbours: Array, targets: Array
    ) -> PseudoLikelihood:
        """Score one state, given another for the neighbours."""

    def statistics_of(self, state: Array, pseudo: PseudoLikelihood) -> Array:
        """Give what θ multiplies in a state, whose pseudo-likelihood is at hand."""
        return self.statistics(pair_weights(self.graph, state, self.n_classes))

    @cached_property
    def scale(self) -> float:
        """The size of θ at which the labels order."""
        return critical_scale(self.graph, self.n_classes) / self.rest.unit

    @property
    def largest(self) -> float:
        """A bound on θ, which has no finite maximum when the labels are smooth enough."""
        return self.bound * self.scale

    def newton_step(self, theta: Array, score: Array, information: Array) -> Array:
        """Move towards the maximum, by a bounded step since the curvature vanishes far above it."""
        reach = 0.25 * (self.scale + np.abs(theta))
        curvature = information if information.ndim == 1 else information.diagonal()
        flat = curvature <= 1e-3
        if information.ndim == 1:
            step = score / np.where(flat, 1, curvature)
        else:
            step = np.linalg.solve(information + np.diag(1e-6 * curvature + flat), score)
        # With neither slope nor curvature left, every site is already certain of its class.
        onwards = np.where(
            np.abs(score) > 1e-3, np.sign(score), np.where(theta < 0, -1, 1) * (theta != 0)
        )
        step = np.where(flat, onwards * reach, step)
        return (theta + step.clip(-reach, reach)).clip(-self.largest, self.largest)

    def _affinities(self) -> Array:
        return affinities(self.rest.costs, self.n_classes)


class Strength(Coordinates):
    """One β."""

    def read(self, interaction: Interaction) -> Array:
        return np.array([interaction.strength])

    def interaction(self, theta: Array) -> Interaction:
        return self.rest.at(float(theta[0]))

    def statistics(self, pairs: Array) -> Array:
        by_type = (pairs * self._affinities()).sum(axis=(1, 2))
        return np.array(
            [by_type.sum() if self.rest.factors is None else by_type @ self.rest.factors]
        )

    def pseudo_likelihood(
        self, prior: Target, neighbours: Array, targets: Array
    ) -> PseudoLikelihood:
        return by_strength(prior, neighbours, targets)

    def statistics_of(self, state: Array, pseudo: PseudoLikelihood) -> Array:
        return np.array([pseudo.agreement])


class Directions(Coordinates):
    """A β for each edge type. One with no edges stays at 0."""

    def read(self, interaction: Interaction) -> Array:
        return interaction.beta * (
            np.bincount(self.graph.edge_types, minlength=self.graph.n_edge_types) > 0
        )

    def interaction(self, theta: Array) -> Interaction:
        return Interaction(1.0, theta, self.rest.costs)

    def statistics(self, pairs: Array) -> Array:
        return (pairs * self._affinities()).sum(axis=(1, 2))

    def pseudo_likelihood(
        self, prior: Target, neighbours: Array, targets: Array
    ) -> PseudoLikelihood:
        return by_type(prior, neighbours, targets)


class Pairs(Coordinates):
    """β × C for each pair of classes whose boundary is not forbidden."""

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
        return Interaction(1.0, None, costs)

    def statistics(self, pairs: Array) -> Array:
        return -2 * pairs.sum(axis=0)[self._free]

    def pseudo_likelihood(
        self, prior: Target, neighbours: Array, targets: Array
    ) -> PseudoLikelihood:
        """Overstate the curvature, since pairs that share a class all step at once."""
        log_total, score, information, _ = by_pair(prior, neighbours, targets)
        return PseudoLikelihood(log_total, score[self._free], 1.5 * information[self._free])


COORDINATES: dict[str, type[Coordinates]] = {
    "potts": Strength,
    "directions": Directions,
    "pairs": Pairs,
}


def maximise(coordinates: Coordinates, labels: Array, field: Array, highest: float) -> float:
    """Find the one β up to ``highest`` of greatest pseudo-likelihood, to about 0.01%."""
    theta = np.array([highest])
    for _ in range(30):
        prior = coordinates.interaction(theta).target(coordinates.graph, field)
        _, score, information, _ = coordinates.pseudo_likelihood(prior, labels, labels)
        theta, before = (
            coordinates.newton_step(theta, score, information).clip(-highest, highest),
            theta,
        )
        if abs(theta - before) <= 0.01 * abs(theta):  # Newton's error is about its step squared
            break
    return float(theta[0])
