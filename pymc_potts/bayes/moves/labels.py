"""The update of the labels."""

from typing import Any

import numpy as np
import pymc as pm

from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.moves.coupled import update_coupled
from pymc_potts.bayes.normalizers import Pseudo
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import name_of
from pymc_potts.bayes.warmup import Clock
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.prior.interaction import IMPOSSIBLE
from pymc_potts.progress import log

_SWEEPS = 3  # Building a table costs as much as several sweeps, so each is used this often.
_ORDERING = 1.5  # Below this β × degree no graph orders, so single-site updates mix by themselves.
_DRAWS_BETWEEN_CLUSTERS = 6
_PSEUDO_WITH_HIDDEN_LABELS = (
    "With normalizer='pseudo', %s is drawn from its true conditional and its parameters from the "
    "pseudo-likelihood. The draws are not the posterior of the model's logp, or of any density."
)


class Labels(Move):
    """Gibbs sweeps, and cluster updates where single sites would freeze."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        smooth = set(map(name_of, reading.smooth))
        # These labels wait at their start for another step to fit their parameters.
        self._waiting = {variable.name for variable in reading.sampled if variable.parents - smooth}
        for variable in reading.sampled:
            if variable.prior.is_random and isinstance(variable.prior.normalizer, Pseudo):
                log.warning(_PSEUDO_WITH_HIDDEN_LABELS, variable.name)
            if variable.general and variable.general.coupling and not variable.general.colours:
                log.info(
                    "The likelihood couples the sites of %s in %s, so they get a slower step.",
                    variable.name, variable.general.coupling,
                )  # fmt: skip

    @staticmethod
    def applies(reading: Reading) -> bool:
        return bool(reading.sampled)

    def __call__(self, state: State) -> State:
        for variable in self.reading.sampled:
            if variable.name in self._waiting and state.clock.holds_labels:
                continue
            chain, target = state.chains[variable.name], variable.target(state)
            may_freeze = target.reach > _ORDERING or target.forbids
            with_clusters = may_freeze and _clusters_are_due(variable, state.clock)
            general = variable.general
            if general and general.coupled:
                update_coupled(
                    variable.name, general.coupled, general.colours, target, state, with_clusters
                )
                continue
            if with_clusters:
                chain.update_clusters(target)
            chain.gibbs(target, _SWEEPS)
        return state

    def prepare(self, state: State) -> State:
        """Check, once tuning has had its chance to repair them, that the labels are possible."""
        if state.clock.follows_warm_up:
            for variable in self.reading.sampled:
                is_possible = state.chains[variable.name].is_possible(variable.target(state))
                if not (is_possible and variable.satisfies_coupled_terms(state)):
                    raise pm.exceptions.SamplingError(
                        f"{IMPOSSIBLE} Give {variable.name} an initval."
                    )
        return state

    def routes(self) -> list[str]:
        lines = []
        for variable in self.reading.sampled:
            general = variable.general
            if general and general.colours:
                route = (
                    f"Gibbs sweeps in {len(general.colours)} colours, as {general.coupling} "
                    "couples near sites"
                )
            elif general and general.coupling:
                route = f"site by site (slow), as {general.coupling} couples them"
            else:
                route = "Gibbs sweeps and cluster updates"
            lines.append(f"{variable.name}: {route}")
        return lines

    def stat_types(self) -> dict[str, tuple[Any, list[int]]]:
        types: dict[str, Any] = {}
        for variable in self.reading.sampled:
            types[f"{variable.name}_agreement"] = np.float64
            types |= {f"{variable.name}_size_{k}": np.int64 for k in range(variable.spec.n_classes)}
        return {name: (dtype, []) for name, dtype in types.items()}

    def stats(self, state: State) -> dict[str, Any]:
        stats: dict[str, Any] = {}
        for variable in self.reading.sampled:
            chain = state.chains[variable.name]
            stats[f"{variable.name}_agreement"] = chain.agreement()
            sizes = class_sizes(variable.graph, chain.state, variable.spec.n_classes)
            stats |= {f"{variable.name}_size_{k}": int(size) for k, size in enumerate(sizes)}
        return stats


def _clusters_are_due(variable: PottsVariable, clock: Clock) -> bool:
    """Update clusters on every draw only where that costs little beside the rest of the draw."""
    if variable.general and variable.general.colours:
        # A likelihood that couples near sites accepts few changes of a whole cluster.
        return clock.every(_DRAWS_BETWEEN_CLUSTERS)
    return clock.is_first_cycle and (clock.is_only_cycle or clock.every(_DRAWS_BETWEEN_CLUSTERS))
