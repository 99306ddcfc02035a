"""Auxiliary draws from the Potts priors whose normaliser is unknown."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_potts.aliases import Array
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State
from pymc_potts.kernels.bridge import cross_bridge
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.kernels.tables import make_table
from pymc_potts.kernels.target import Target, affinities
from pymc_potts.prior.equilibrium import cycle, cycle_budget
from pymc_potts.prior.relaxation import meeting_time
from pymc_potts.prior.transfer import MAX_MARGINAL_WORK, plan_transfer

MAX_CYCLES = 4096
_MOST_NATURAL = 6  # Stored draws cannot cover a posterior of more parameters than this.


class ExchangePriors:
    """All the priors that need the exchange algorithm, as a function of their parameters.

    ``can_store`` says whether a few statistics of each draw suffice to estimate log Z later.
    """

    def __init__(self, reading: Reading) -> None:
        self.potts = [potts for potts in reading.potts if potts.prior.needs_exchange]
        self.n_sites = sum(potts.graph.n_sites for potts in self.potts)
        energy = pt.zeros(())
        for potts in self.potts:
            (membership,), field = potts.membership.inputs, potts.prior.parameters.field
            # A forbidden class is empty, and the switch keeps its 0 × −inf from giving NaN.
            field_energy = (membership * pt.switch(membership > 0, field, 0.0)).sum()
            energy += potts.boundaries.energy + field_energy
        self.energy = reading.density(reading.exchanged, energy)
        has_field_by_site = any(
            potts.fixed_field is None and potts.membership.inputs[0].type.shape[0] != 1
            for potts in self.potts
        )
        exchange_was_asked = any(potts.spec.normalizer == "exchange" for potts in self.potts)
        self.can_store = (
            not (exchange_was_asked or has_field_by_site) and self.energy.size <= _MOST_NATURAL
        )

    def targets(self, state: State) -> list[Target] | None:
        """Give each prior, or None if any has invalid parameters."""
        targets = []
        for potts in self.potts:
            interaction, field = potts.prior_at(state)
            if not (interaction.is_finite and _allows_a_class(field)):
                return None
            targets.append(interaction.target(potts.graph, make_table(potts.graph, field)))
        return targets

    def natural(self, state: State) -> tuple[Array, list[int]]:
        """Give the natural parameters η, and the class that each field favours."""
        if not self.can_store:
            return np.empty(0), []
        parts, favourites = [], []
        for potts in self.potts:
            interaction, field = potts.prior_at(state)
            if potts.boundaries.is_plain:
                parts.append(np.array([interaction.strength]))
            else:
                betas = np.broadcast_to(interaction.beta, potts.graph.n_edge_types)
                parts.append(
                    np.outer(betas, affinities(interaction.costs, potts.spec.n_classes)).ravel()
                )
            if potts.fixed_field is None:
                parts.append(np.where(field[0] > -np.inf, field[0] - field.max(), 0))
            favourites.append(int(field[0].argmax()))
        return np.concatenate(parts), favourites

    def statistics(self, state: State) -> Array:
        """Give the sufficient statistics of the labels, which η multiplies."""
        if not self.can_store:
            return np.empty(0)
        parts: list[Array] = []
        for potts in self.potts:
            parts += potts.boundaries.compute(state)
            if potts.fixed_field is None:
                parts += potts.membership.compute(state)
        return np.concatenate(parts, axis=None)

    def leaders(self, state: State) -> list[int]:
        """Give the class that fills each variable with a random field, or -1."""
        if not self.can_store:
            return []
        leaders = []
        for potts in self.potts:
            k = potts.spec.n_classes
            sizes = class_sizes(potts.graph, state.chains[potts.name].state, k)
            shares = sizes / potts.graph.n_sites
            filled = potts.fixed_field is None and shares.max() > 0.5 + 0.25 / k
            leaders.append(int(shares.argmax()) if filled else -1)
        return leaders

    def fork(self, state: State) -> State:
        """Give the state with copies of these priors' labels, from which auxiliary runs start."""
        copies = {potts.name: state.chains[potts.name].fork(state.rng) for potts in self.potts}
        return state._replace(chains=state.chains | copies)

    def scrambled(self, state: State) -> State:
        """Give the state with independent labels, drawn from the fields alone."""
        chains = {
            potts.name: Chain.disordered(target, state.rng)
            for potts, target in zip(self.potts, self.targets(state) or (), strict=True)
        }
        return state._replace(chains=state.chains | chains)

    def advance(self, auxiliary: State, targets: list[Target], n_cycles: int) -> None:
        """Run the auxiliary labels under their priors, in place."""
        for potts, target in zip(self.potts, targets, strict=True):
            for _ in range(n_cycles):
                cycle(auxiliary.chains[potts.name], target)

    def exchange(self, state: State, moved: State, n_cycles: int, n_steps: int) -> float:
        """Estimate the rise in the labels' log prior, by a bridge from a draw at the proposal."""
        old, new = self.targets(state), self.targets(moved)
        if old is None or new is None:
            return -math.inf
        auxiliary, gain = self.fork(state), 0.0
        self.advance(auxiliary, new, n_cycles)
        for potts, start, end in zip(self.potts, new, old, strict=True):
            gain += cross_bridge(auxiliary.chains[potts.name], start, end, n_steps, state.rng)
            # A bridge of no steps gives the plain difference in energy.
            gain -= cross_bridge(state.chains[potts.name], start, end, 0, state.rng)
        return gain

    def race(self, state: State, targets: list[Target]) -> int:
        """Count the cycles until runs from the labels, from disorder and from order meet.

        Raise an error if they do not meet within the budget.
        """
        times = []
        for potts, target in zip(self.potts, targets, strict=True):
            most = min(MAX_CYCLES // 4, cycle_budget(target))
            time = meeting_time(state.chains[potts.name], target, state.rng, most)
            if time is None:
                way = "a prior that keeps beta lower"
                if plan_transfer(potts.graph, potts.spec.n_classes, MAX_MARGINAL_WORK):
                    way = "normalizer='exact', which this narrow graph allows"
                raise pm.exceptions.SamplingError(
                    f"The exchange step for {potts.name} cannot be made accurate: at beta="
                    f"{np.round(potts.prior_at(state)[0].beta, 3)}, auxiliary runs from different "
                    f"starts are still trapped apart after {most} cycles. Use {way}, or one "
                    "random beta with everything else fixed, which has a tabulated normaliser."
                )
            times.append(time)
        return max(times)


def _allows_a_class(field: Array) -> bool:
    return bool(np.isfinite(field).all() or np.isfinite(field.max(axis=1)).all())
