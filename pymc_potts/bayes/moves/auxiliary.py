"""Draws from the priors whose normaliser has no value."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State
from pymc_potts.checks import Array
from pymc_potts.kernels.bridge import cross_bridge
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.kernels.tables import make_table
from pymc_potts.kernels.target import Target, affinities
from pymc_potts.prior.equilibrium import cycle, cycle_budget
from pymc_potts.prior.relaxation import meeting_time
from pymc_potts.prior.transfer import MAX_MARGINAL_WORK, plan_transfer

MAX_CYCLES = 4096
_MOST_NATURAL = 6  # parameters, past which stored draws cannot cover a posterior


class Priors:
    """Those Potts variables together, as a function of the parameters that they depend on."""

    def __init__(self, reading: Reading) -> None:
        self.potts = [each for each in reading.potts if each.prior.needs_exchange]
        self.n_sites = sum(each.graph.n_sites for each in self.potts)
        energy = pt.zeros(())
        for each in self.potts:
            (membership,), field = each.membership.inputs, each.prior.parameters.field
            # A forbidden class is empty.
            energy += (
                each.boundaries.energy + (membership * pt.switch(membership > 0, field, 0.0)).sum()
            )
        self.energy = reading.density(reading.exchanged, energy)
        per_site = any(
            each.fixed_field is None and each.membership.inputs[0].type.shape[0] != 1
            for each in self.potts
        )
        asked = any(each.spec.normalizer == "exchange" for each in self.potts)
        self.can_store = not (asked or per_site) and self.energy.size <= _MOST_NATURAL

    def targets(self, state: State) -> list[Target] | None:
        """Give each prior, or None if any has invalid parameters."""
        targets = []
        for each in self.potts:
            interaction, field = each.prior_at(state)
            if not (interaction.is_finite and _allows_a_class(field)):
                return None
            targets.append(interaction.target(each.graph, make_table(each.graph, field)))
        return targets

    def natural(self, state: State) -> tuple[Array, list[int]]:
        """Give the η that :meth:`statistics` multiplies, and the class that each field favours."""
        if not self.can_store:
            return np.empty(0), []
        parts, favourites = [], []
        for each in self.potts:
            interaction, field = each.prior_at(state)
            if each.boundaries.is_plain:
                parts.append(np.array([interaction.strength]))
            else:
                betas = np.broadcast_to(interaction.beta, each.graph.n_edge_types)
                parts.append(
                    np.outer(betas, affinities(interaction.costs, each.spec.n_classes)).ravel()
                )
            if each.fixed_field is None:
                parts.append(np.where(field[0] > -np.inf, field[0] - field.max(), 0))
            favourites.append(int(field[0].argmax()))
        return np.concatenate(parts), favourites

    def statistics(self, state: State) -> Array:
        """Give the few sums over the labels that the parameters multiply."""
        if not self.can_store:
            return np.empty(0)
        parts: list[Array] = []
        for each in self.potts:
            parts += each.boundaries.compute(state)
            if each.fixed_field is None:
                parts += each.membership.compute(state)
        return np.concatenate(parts, axis=None)

    def leaders(self, state: State) -> list[int]:
        """Give the class that fills each variable with a random field, or -1."""
        if not self.can_store:
            return []
        leaders = []
        for each in self.potts:
            k = each.spec.n_classes
            shares = class_sizes(each.graph, state.chains[each.name].state, k) / each.graph.n_sites
            filled = each.fixed_field is None and shares.max() > 0.5 + 0.25 / k
            leaders.append(int(shares.argmax()) if filled else -1)
        return leaders

    def fork(self, state: State) -> State:
        """Give the state with copies of these labels, to run on."""
        copies = {each.name: state.chains[each.name].fork(state.rng) for each in self.potts}
        return state._replace(chains=state.chains | copies)

    def scrambled(self, state: State) -> State:
        """Give the state with independent labels, drawn from the fields alone."""
        chains = {
            each.name: Chain.disordered(target, state.rng)
            for each, target in zip(self.potts, self.targets(state) or (), strict=True)
        }
        return state._replace(chains=state.chains | chains)

    def advance(self, auxiliary: State, targets: list[Target], n_cycles: int) -> None:
        """Run the copies."""
        for each, target in zip(self.potts, targets, strict=True):
            for _ in range(n_cycles):
                cycle(auxiliary.chains[each.name], target)

    def exchange(self, state: State, moved: State, n_cycles: int, n_steps: int) -> float:
        """Estimate the rise in the labels' log prior, by a bridge from a draw at the proposal."""
        old, new = self.targets(state), self.targets(moved)
        if old is None or new is None:
            return -math.inf
        auxiliary, gain = self.fork(state), 0.0
        self.advance(auxiliary, new, n_cycles)
        for each, start, end in zip(self.potts, new, old, strict=True):
            gain += cross_bridge(auxiliary.chains[each.name], start, end, n_steps, state.rng)
            gain -= cross_bridge(state.chains[each.name], start, end, 0, state.rng)
        return gain

    def race(self, state: State, targets: list[Target]) -> int:
        """Time runs from the labels, from disorder and from order until they meet, or refuse."""
        times = []
        for each, target in zip(self.potts, targets, strict=True):
            most = min(MAX_CYCLES // 4, cycle_budget(target))
            if (time := meeting_time(state.chains[each.name], target, state.rng, most)) is None:
                narrow = plan_transfer(each.graph, each.spec.n_classes, MAX_MARGINAL_WORK)
                way = (
                    "normalizer='exact', which this narrow graph allows"
                    if narrow
                    else "a prior that keeps beta lower"
                )
                raise pm.exceptions.SamplingError(
                    f"The exchange step for {each.name} cannot be made accurate: at beta="
                    f"{np.round(each.prior_at(state)[0].beta, 3)}, auxiliary runs from different "
                    f"starts are still trapped apart after {most} cycles. Use {way}, or one "
                    "random beta with everything else fixed, which has a tabulated normaliser."
                )
            times.append(time)
        return max(times)


def _allows_a_class(field: Array) -> bool:
    return bool(np.isfinite(field).all() or np.isfinite(field.max(axis=1)).all())
