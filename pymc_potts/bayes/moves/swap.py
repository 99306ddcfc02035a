"""Exchange two classes that an ordering keeps from exchanging themselves.

When spread or another channel tells two classes apart, their ordered means cannot cross without
every label changing at once, so the means stay pinned together. This move renames the two classes
in the labels and in every parameter but the ordered one. It is its own inverse, so it is accepted
with the ratio of the densities.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_potts.bayes.moves.base import Move, acceptance
from pymc_potts.bayes.reader.joint import Joint, Renaming, has_same_prior
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.symmetry import Symmetry, are_equal, transposition
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.data.class_axes import class_code
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.progress import log

_WITHIN_REACH = -30.0  # nats
_TOLD_APART = 10.0  # nats that renaming only the labels loses, past which sweeps cannot cross
_REGION = 50  # sites


@dataclass
class _Memory:
    """One chain's walls, by Potts variable and lower class, and the classes that crossed them."""

    walls: dict[tuple[str, int], Renaming] = field(default_factory=dict)
    traded: dict[str, int] = field(default_factory=dict)


class Swap(Move):
    """Looks for such walls while tuning, and records what ``relabel`` needs to know."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._joint = Joint(reading)
        self._variables = {each.name: each for each in reading.sampled}
        self._symmetries = {each.name: Symmetry(self._joint, each) for each in reading.sampled}
        self._constants: dict[str, Any] = {}
        with np.errstate(all="ignore"):
            for name, symmetry in self._symmetries.items():
                self._constants |= _describe(name, symmetry)

    @staticmethod
    def applies(reading: Reading) -> bool:
        return bool(reading.sampled)

    def prepare(self, state: State) -> State:
        clock, memory = state.clock, state.memory.setdefault(Swap, _Memory())
        if clock.adapts or clock.draw == clock.settled:
            with np.errstate(all="ignore"):
                for name in filter(self._may_swap, self._variables):
                    self._survey(self._variables[name], state, memory)
        return state

    def _may_swap(self, name: str) -> bool:
        """Say whether this step samples all that a swap would change, and knows its density."""
        reading = self.reading
        ours = {reading.model.values_to_rvs[v].name for v in reading.smooth + reading.exchanged}
        changed = self._symmetries[name].plan.keys() - self._variables.keys()
        return changed <= ours and not reading.is_augmented

    def _survey(self, variable: PottsVariable, state: State, memory: _Memory) -> None:
        symmetry, joint, k = self._symmetries[variable.name], self._joint, variable.spec.n_classes
        plans = [symmetry.plan]
        if not symmetry.ordered:  # an ordering may be written by hand, on any variable
            others = sorted(symmetry.plan.keys() - {variable.name})
            plans += [
                {n: code for n, code in symmetry.plan.items() if n != held} for held in others
            ]
        here, readers = joint.total(state), joint.readers(state)
        for low in range(k - 1):
            if (variable.name, low) in memory.walls or symmetry.twins[low] == symmetry.twins[
                low + 1
            ]:
                continue
            if not symmetry.ordered:
                moved, _ = joint.renamed(state, symmetry.plan, transposition(k, low, low + 1))
                if np.isfinite(joint.priors(moved).sum()) and are_equal(
                    readers, joint.readers(moved)
                ):
                    continue  # the other naming is a distant mode, and no wall pins this one
            gains = [self._propose(state, variable, low, plan)[1] - here for plan in plans]
            if max(gains) > _WITHIN_REACH:
                _, alone = self._propose(state, variable, low, {variable.name: class_code(0)})
                if max(gains) > alone - here + _TOLD_APART:
                    memory.walls[variable.name, low] = plans[int(np.argmax(gains))]

    def _propose(
        self, state: State, variable: PottsVariable, low: int, plan: Renaming
    ) -> tuple[State, float]:
        """Give the swapped state and its log density.

        That is −inf if a normaliser would change.
        """
        swap = transposition(variable.spec.n_classes, low, low + 1)
        moved, jacobian = self._joint.renamed(state, plan, swap)
        for each in self.reading.potts:
            same = np.arange(each.spec.n_classes)
            orders = [same, swap] if same.size == swap.size else [same]
            if not any(has_same_prior(each, state, moved, order) for order in orders):
                return moved, -np.inf
        return moved, float(np.fmax(self._joint.total(moved) - jacobian, -np.inf))

    def __call__(self, state: State) -> State:
        memory = state.memory[Swap]
        if state.clock.cycle or not memory.walls:
            return state
        for (name, low), plan in memory.walls.items():
            if state.rng.random() < 0.1:  # always swapping could only alternate
                continue
            variable = self._variables[name]
            with np.errstate(all="ignore"):
                moved, there = self._propose(state, variable, low, plan)
                chance = acceptance(there - self._joint.total(state))
            if state.rng.random() < chance:
                state = moved
                self._note(variable, low, state, memory)
        return state

    def _note(self, variable: PottsVariable, low: int, state: State, memory: _Memory) -> None:
        """Record that two whole regions traded names, which says nothing about any one site."""
        sizes = class_sizes(variable.graph, state.chains[variable.name].state, low + 2)
        if state.clock.tuning or sizes[low:].min() < _REGION:
            return
        if variable.name not in memory.traded:
            log.info(
                "The ordering does not tell classes %d and %d of %s apart, so they trade names. "
                "pp.relabel names them consistently.", low, low + 1, variable.name,
            )  # fmt: skip
        memory.traded[variable.name] = memory.traded.get(variable.name, 0) | 3 << low

    def routes(self) -> list[str]:
        return [
            f"{name}: swaps of any two classes that the ordering of {symmetry.ordered[0]} pins "
            "together"
            for name, symmetry in self._symmetries.items()
            if symmetry.ordered and self._may_swap(name)
        ]

    def stat_types(self) -> dict[str, tuple[Any, list[int]]]:
        types: dict[str, Any] = {name: (type(value), []) for name, value in self._constants.items()}
        return types | {f"{name}_traded": (np.uint64, []) for name in self._variables}

    def stats(self, state: State) -> dict[str, Any]:
        traded = state.memory[Swap].traded
        return self._constants | {f"{name}_traded": traded.get(name, 0) for name in self._variables}


def _describe(name: str, symmetry: Symmetry) -> dict[str, Any]:
    """Put a symmetry into sampler statistics, which are all that ``pm.sample`` keeps."""
    twins = symmetry.twins
    alone = np.flatnonzero(np.bincount(twins)[twins] == 1).tolist()
    stats: dict[str, Any] = {f"{name}_identified": np.uint64(sum(1 << k for k in alone))}
    if symmetry.is_named_by_order:
        stats[f"{name}_ordered"] = np.int64(1)
    if np.count_nonzero(np.bincount(twins) > 1) > 1:
        stats |= {f"{name}_twin_{k}": np.int64(twin) for k, twin in enumerate(twins)}
    return stats | {
        f"{name}_axes_{other}": np.int64(code) for other, code in symmetry.codes().items()
    }
