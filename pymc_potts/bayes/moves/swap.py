"""Exchange two classes that an ordering keeps from exchanging themselves.

When spread or another channel tells two classes apart, their ordered means cannot cross without
every label changing at once, so the means stay pinned together. This move renames the two classes
in the labels and in every parameter but the ordered one. It is its own inverse, so it is accepted
with the ratio of the densities. On a small graph, the move of ``relocation.py`` runs too.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.moves.relocation import find_relocation
from pymc_potts.bayes.reader.joint import JointDensity, Renaming, has_same_prior
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.symmetry import LABELS, SymmetryFinder, are_equal, transposition
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.data.symmetry import symmetry_to_stats
from pymc_potts.kernels.calls import Call
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.progress import log

_WITHIN_REACH = -30.0  # A swap that loses more nats than this is not worth proposing.
_TOLD_APART = 10.0  # Sweeps cannot cross if renaming only the labels loses this many nats more.
_FEW_CYCLES = 5  # A draw of no more cycles than this is costly enough to get swaps every time.
_SMALLEST_REGION = 50  # sites


@dataclass
class _Swaps:
    """The swaps that one chain proposes, and the classes that it has swapped after warm-up."""

    # The key is a Potts variable's name and the lower of two adjacent classes.
    swaps: dict[tuple[str, int], Renaming] = field(default_factory=dict)
    traded: dict[str, frozenset[int]] = field(default_factory=dict)
    stats: dict[str, Any] = field(default_factory=dict)  # of the variables that have traded
    usual_range: Array = field(default_factory=lambda: np.zeros(1))  # of the ordered values


class Swap(Move):
    """Looks for pinned classes while tuning, swaps them, and records what ``relabel`` needs."""

    bound: tuple[Workspace, Call | None]

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._joint = JointDensity(reading)
        self._variables = {potts.name: potts for potts in reading.sampled}
        self._finders = {
            potts.name: SymmetryFinder(self._joint, potts) for potts in reading.sampled
        }
        with np.errstate(all="ignore"):
            self.symmetries = {name: finder.symmetry() for name, finder in self._finders.items()}
            name, finder = next(iter(self._finders.items()))
            may_swap = self._may_swap(name)
            self._relocation = find_relocation(self._joint, finder) if may_swap else None
        self._stats: dict[str, Any] = {}
        for name, symmetry in self.symmetries.items():
            self._stats |= symmetry_to_stats(symmetry, name)

    @staticmethod
    def applies(reading: Reading) -> bool:
        return bool(reading.sampled)

    def prepare(self, state: State) -> State:
        if Swap not in state.memory:
            state.memory[Swap] = _Swaps()
        _, relocate = self.bound
        if relocate:
            usual_range = state.memory[Swap].usual_range
            relocate.update(usual_range=usual_range, is_tuning=state.clock.tuning)
        if state.clock.refits:
            with np.errstate(all="ignore"):
                for name in filter(self._may_swap, self._variables):
                    self._survey(self._variables[name], state, state.memory[Swap])
        return state

    def _may_swap(self, name: str) -> bool:
        """Say whether this step samples all that a swap would change, and knows its density."""
        reading = self.reading
        sampled = {
            reading.model.values_to_rvs[value].name for value in reading.smooth + reading.exchanged
        }
        changed = self._finders[name].plan.keys() - self._variables.keys()
        return changed <= sampled and not reading.is_augmented

    def _survey(self, variable: PottsVariable, state: State, memory: _Swaps) -> None:
        """Add a swap for each two adjacent classes that an ordering pins together."""
        name, joint = variable.name, self._joint
        finder, symmetry = self._finders[name], self.symmetries[name]
        plans = [finder.plan]
        if not finder.ordered:  # An ordering may be written by hand, on any variable.
            for held in sorted(finder.plan.keys() - {name}):
                plans.append({other: axes for other, axes in finder.plan.items() if other != held})
        logp, likelihoods = joint.total(state), joint.likelihoods(state)
        for low in range(symmetry.n_classes - 1):
            if (name, low) in memory.swaps or symmetry.are_twins(low, low + 1):
                continue
            if not finder.ordered:
                swap = transposition(symmetry.n_classes, low, low + 1)
                moved, _ = joint.renamed(state, finder.plan, swap)
                is_allowed = np.isfinite(joint.priors(moved).sum())
                if is_allowed and are_equal(likelihoods, joint.likelihoods(moved)):
                    continue  # The other naming is a distant mode, and no constraint pins this one.
            gains = [self._propose(state, variable, low, plan)[1] - logp for plan in plans]
            if max(gains) > _WITHIN_REACH:
                _, logp_labels_only = self._propose(state, variable, low, {name: LABELS})
                if max(gains) > logp_labels_only - logp + _TOLD_APART:
                    memory.swaps[name, low] = plans[int(np.argmax(gains))]

    def _propose(
        self, state: State, variable: PottsVariable, low: int, plan: Renaming
    ) -> tuple[State, float]:
        """Give the swapped state and its log density, which is −inf if log Z would change."""
        swap = transposition(variable.spec.n_classes, low, low + 1)
        moved, jacobian = self._joint.renamed(state, plan, swap)
        for potts in self.reading.potts:
            same = np.arange(potts.spec.n_classes)
            orders = [same, swap] if same.size == swap.size else [same]
            if not any(has_same_prior(potts, state, moved, order) for order in orders):
                return moved, -np.inf
        return moved, float(np.fmax(self._joint.total(moved) - jacobian, -np.inf))

    def bind(self, workspace: Workspace) -> Call | None:
        relocate = self._relocation.bind(self.reading, workspace) if self._relocation else None
        self.bound = workspace, relocate
        return relocate

    def finish(self, state: State) -> State:
        workspace, _ = self.bound
        # Python evaluates a swap, which would be most of the time of a small model's draw.
        if not state.clock.every(math.ceil(workspace.n_cycles / _FEW_CYCLES)):
            return state
        memory = state.memory[Swap]
        for (name, low), plan in memory.swaps.items():
            if state.rng.random() < 0.1:  # Always swapping could make the chain periodic.
                continue
            variable = self._variables[name]
            with np.errstate(all="ignore"):
                moved, logp = self._propose(state, variable, low, plan)
                gain = logp - self._joint.total(state)
            if -state.rng.standard_exponential() < gain < np.inf:
                state = moved
                self._record_trade(variable, low, state, memory)
        return state

    def _record_trade(
        self, variable: PottsVariable, low: int, state: State, memory: _Swaps
    ) -> None:
        """Record that two whole regions traded names, so that summaries can undo it."""
        sizes = class_sizes(variable.graph, state.chains[variable.name].state, low + 2)
        if state.clock.tuning or sizes[low:].min() < _SMALLEST_REGION:
            return
        if variable.name not in memory.traded:
            log.info(
                "The ordering does not tell classes %d and %d of %s apart, so they trade names. "
                "pp.relabel names them consistently.", low, low + 1, variable.name,
            )  # fmt: skip
        traded = memory.traded.get(variable.name, frozenset()) | {low, low + 1}
        memory.traded[variable.name] = traded
        symmetry = replace(self.symmetries[variable.name], traded=traded)
        memory.stats |= symmetry_to_stats(symmetry, variable.name)

    def routes(self) -> list[str]:
        return [
            f"{name}: swaps of any two classes that the ordering of {finder.ordered[0]} pins "
            "together"
            for name, finder in self._finders.items()
            if finder.ordered and self._may_swap(name)
        ]

    def stat_types(self) -> dict[str, tuple[Any, list[int]]]:
        return {name: (type(value), []) for name, value in self._stats.items()}

    def stats(self, state: State) -> dict[str, Any]:
        return self._stats | state.memory[Swap].stats
