"""The update of the labels."""

from typing import Any

import numpy as np
import pymc as pm

from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.normalizers import Pseudo
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Compiled, name_of
from pymc_potts.checks import Array
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.kernels.target import Target
from pymc_potts.prior.interaction import IMPOSSIBLE
from pymc_potts.progress import log

_SWEEPS = 3  # for each table, which costs as much as several
_ORDERING = 1.5  # below this β × degree no graph orders, so single-site updates mix by themselves
_HOLD = 50  # draws
_PSEUDO_WITH_HIDDEN_LABELS = (
    "With normalizer='pseudo', %s is drawn from its true conditional and its parameters from the "
    "pseudo-likelihood. The draws are not the posterior of the model's logp, or of any density."
)


class Labels(Move):
    """Gibbs sweeps, and cluster updates where single sites would freeze."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        ours = set(map(name_of, reading.smooth))
        # These labels wait at their start for another step to fit their parameters.
        self._waiting = {each.name for each in reading.sampled if each.parents - ours}
        for each in reading.sampled:
            if each.prior.is_random and isinstance(each.prior.normalizer, Pseudo):
                log.warning(_PSEUDO_WITH_HIDDEN_LABELS, each.name)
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
            clusters = clock.cycle == 0 and clock.affords(6)
            clusters = clusters and (target.reach > _ORDERING or target.forbids)
            if each.general and each.general.coupled:
                _update_coupled(each.name, each.general.coupled, target, state, clusters)
                continue
            if clusters:
                chain.update_clusters(target)
            chain.gibbs(target, _SWEEPS)
        return state

    def prepare(self, state: State) -> State:
        """Check, once tuning has had its chance to mend them, that the labels are possible."""
        if state.clock.draw == max(state.clock.n_tune, 1):
            for each in self.reading.sampled:
                is_possible = state.chains[each.name].is_possible(each.target(state))
                if not (is_possible and each.satisfies_coupled_terms(state)):
                    raise pm.exceptions.SamplingError(f"{IMPOSSIBLE} Give {each.name} an initval.")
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
            types[f"{each.name}_agreement"] = np.float64
            types |= {f"{each.name}_size_{k}": np.int64 for k in range(each.spec.n_classes)}
        return {name: (dtype, []) for name, dtype in types.items()}

    def stats(self, state: State) -> dict[str, Any]:
        stats: dict[str, Any] = {}
        for each in self.reading.sampled:
            chain = state.chains[each.name]
            stats[f"{each.name}_agreement"] = chain.agreement()
            sizes = class_sizes(each.graph, chain.state, each.spec.n_classes)
            stats |= {f"{each.name}_size_{k}": int(size) for k, size in enumerate(sizes)}
        return stats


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
        chain.update_clusters(target)
        attempt(slice(None), chain.labels())
    for colour in chain.colours():  # proposals within a colour do not affect each other
        chain.set_labels(z)
        chain.sweep(target, blocks=colour)
        proposal = chain.labels()
        for site in np.flatnonzero(proposal != z).tolist():
            attempt(site, proposal[site])
    chain.set_labels(z)
