"""The update of the labels."""

from typing import Any

import numpy as np

from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Compiled, name_of
from pymc_potts.checks import Array
from pymc_potts.kernels.chain import Target
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.prior.interaction import Interaction
from pymc_potts.progress import log

_SWEEPS = 3  # for each table, which costs as much as several
_HOLD = 50  # draws


class Labels(Move):
    """Gibbs sweeps, and Swendsen-Wang updates where single sites would freeze."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        ours = set(map(name_of, reading.smooth))
        # These labels wait at their start for another step to fit their parameters.
        self._waiting = {each.name for each in reading.sampled if each.parents - ours}
        self._identified = {
            each.name: np.uint64(_identified_classes(each)) for each in reading.sampled
        }
        for each in reading.sampled:
            if each.general and each.general.coupling:
                log.info(
                    "The likelihood couples the sites of %s in %s, so they get a slower step.",
                    each.name, each.general.coupling,
                )  # fmt: skip

    @staticmethod
    def applies(reading: Reading) -> bool:
        return bool(reading.sampled)

    def __call__(self, state: State) -> State:
        clock = state.clock
        for each in self.reading.sampled:
            if each.name in self._waiting and clock.draw < min(_HOLD, clock.n_tune // 4):
                continue
            chain, target = state.chains[each.name], each.target(state)
            clusters = clock.cycle == 0 and clock.affords_costly_moves
            clusters = clusters and Interaction(target.beta).attracts(each.graph)
            if each.general and each.general.coupled:
                _update_coupled(each.name, each.general.coupled, target, state, clusters)
                continue
            if clusters:
                chain.swendsen_wang(target)
            chain.gibbs(target, _SWEEPS)
        return state

    def routes(self) -> list[str]:
        lines = []
        for each in self.reading.sampled:
            if each.general and each.general.coupling:
                lines.append(
                    f"{each.name}: site by site (slow), as {each.general.coupling} couples them"
                )
            else:
                lines.append(f"{each.name}: Gibbs sweeps and cluster updates")
        return lines

    def stat_types(self) -> dict[str, tuple[Any, list[int]]]:
        types: dict[str, Any] = {}
        for each in self.reading.sampled:
            types |= {f"{each.name}_agreement": np.float64, f"{each.name}_identified": np.uint64}
            types |= {f"{each.name}_size_{k}": np.int64 for k in range(each.spec.n_classes)}
        return {name: (dtype, []) for name, dtype in types.items()}

    def stats(self, state: State) -> dict[str, Any]:
        stats: dict[str, Any] = {}
        for each in self.reading.sampled:
            chain = state.chains[each.name]
            stats[f"{each.name}_agreement"] = chain.agreement()
            stats[f"{each.name}_identified"] = self._identified[each.name]
            sizes = class_sizes(each.graph, chain.state, each.spec.n_classes)
            stats |= {f"{each.name}_size_{k}": int(size) for k, size in enumerate(sizes)}
        return stats


def _identified_classes(variable: PottsVariable) -> int:
    """Set bit k if a fixed field or a known label tells class k from every other."""
    columns = [row.tobytes() for row in variable.fixed_table]
    return sum(1 << k for k, column in enumerate(columns) if columns.count(column) == 1)


def _update_coupled(
    name: str, coupled: Compiled, target: Target, state: State, clusters: bool
) -> None:
    """Propose from the rest of the conditional, and accept by the coupled terms alone."""
    chain, labels = state.chains[name], state.value(name)
    z = labels.reshape(-1)  # a view, through which the compiled function sees each change
    arguments = coupled.arguments(lambda each: labels if each == name else state.value(each))
    current = float(coupled.function(*arguments)[0])

    def attempt(sites: Any, new: Array) -> None:
        nonlocal current
        old = z[sites].copy()
        z[sites] = new
        proposed = float(coupled.function(*arguments)[0])
        if proposed >= current - state.rng.standard_exponential() or not current > -np.inf:
            current = proposed
        else:
            z[sites] = old

    if clusters:
        chain.swendsen_wang(target)
        attempt(slice(None), chain.labels())
    for colour in chain.colours():  # proposals within a colour do not affect each other
        chain.set_labels(z)
        chain.sweep(target, blocks=colour)
        proposal = chain.labels()
        for site in np.flatnonzero(proposal != z).tolist():
            attempt(site, proposal[site])
    chain.set_labels(z)
