"""Auxiliary draws from the Potts priors whose normaliser is unknown."""

import math
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_potts.aliases import Array
from pymc_potts.bayes.density import Statistics, statistics_at
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.bayes.targets import Tabulation, bind_prior
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call, Repeated, in_order
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.cycle.exchange import (
    at_position,
    bridged_gain,
    natural_couplings,
    natural_field,
    total,
)
from pymc_potts.kernels.cycle.targets import bind_bridge
from pymc_potts.kernels.cycle.vectors import copy_values
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.kernels.tables import make_table
from pymc_potts.kernels.target import Target
from pymc_potts.prior.equilibrium import SWEEPS_PER_CYCLE, cycle, cycle_budget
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
        self._sums: list[Statistics] = []
        for potts in self.potts if self.can_store else ():
            self._sums.append(potts.boundaries)
            if potts.fixed_field is None:
                self._sums.append(potts.membership)
        self.n_natural = sum(map(_size, self._sums))

    def targets(self, state: State) -> list[Target] | None:
        """Give each prior, or None if any has invalid parameters."""
        targets = []
        for potts in self.potts:
            interaction, field = potts.prior_at(state)
            if not (interaction.is_finite and _allows_a_class(field)):
                return None
            targets.append(interaction.target(potts.graph, make_table(potts.graph, field)))
        return targets

    def bind_natural(self, workspace: Workspace, natural: Array, favourites: Array) -> Call:
        """Bind the natural parameters η, and the class that each random field favours."""
        calls, start = [], 0
        for index, potts in enumerate(self.potts if self.can_store else ()):
            evaluate, parameters = potts.bind_prior_parameters(workspace)
            beta, costs, field = (parameters[name].ravel() for name in ("beta", "costs", "field"))
            couplings = natural[start : (start := start + _size(potts.boundaries))]
            # The one statistic of a plain interaction counts the edges that cost nothing.
            costs = np.zeros(1) if potts.boundaries.is_plain else costs
            calls += [evaluate, natural_couplings(couplings, beta, costs)]
            if potts.fixed_field is None:
                weights = natural[start : (start := start + field.size)]
                calls.append(natural_field(weights, favourites[index:], field))
        return in_order(*calls)

    def bind_statistics(self, workspace: Workspace, statistics: Array) -> Call:
        """Bind :meth:`statistics`."""
        calls, start = [], 0
        for sums in self._sums:
            part = statistics[start : (start := start + _size(sums))]
            calls.append(sums.bind(workspace, [part.reshape(sums.inputs[0].type.shape)]))
        return in_order(*calls)

    def statistics(self, state: State) -> Array:
        """Give the sufficient statistics of the labels, which η multiplies."""
        return np.concatenate([np.empty(0), *statistics_at(self._sums, state)], axis=None)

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

    def bind_exchange(
        self, workspace: Workspace, old_position: Array, n_steps: int
    ) -> tuple[Call, list[Repeated]]:
        """Bind an estimate of the rise in the labels' log prior since ``old_position``.

        It comes from a bridge of ``n_steps``, from a draw at the workspace's position. The cycles
        that make each draw are given too, so that their number can be set.
        """
        gain, runs = in_order(), []
        for potts in self.potts:
            old, new = workspace.shared(("priors", potts), partial(_two_priors, potts, workspace))
            chain, auxiliary = workspace.chains[potts.name], workspace.spare_chain(potts.name)
            runs.append(Repeated(new.target.cycle(auxiliary, SWEEPS_PER_CYCLE)))
            ends = new.target, old.target
            work = in_order(
                copy_values(auxiliary.state, chain.state),
                runs[-1].call,
                bind_bridge(auxiliary, *ends, n_steps, workspace.seed, workspace.rng),
            )
            # A bridge of no steps gives the plain difference in energy.
            rise = bind_bridge(chain, *ends, 0, workspace.seed, workspace.rng)
            update_old = at_position(workspace.position, old_position, old.update)
            gain = total(gain, bridged_gain(update_old, new.update, work, rise))
        return gain, runs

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


def _size(sums: Statistics) -> int:
    return math.prod(sums.inputs[0].type.shape)


def _two_priors(potts: PottsVariable, workspace: Workspace) -> tuple[Tabulation, Tabulation]:
    return bind_prior(potts, workspace), bind_prior(potts, workspace)


def _allows_a_class(field: Array) -> bool:
    return bool(np.isfinite(field).all() or np.isfinite(field.max(axis=1)).all())
