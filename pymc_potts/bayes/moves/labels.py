"""The update of the labels."""

import math
from typing import Any

import numpy as np
import pymc as pm

from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.moves.coupled import CoupledLabels
from pymc_potts.bayes.normalizers import Pseudo
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import name_of
from pymc_potts.bayes.targets import bind_conditional
from pymc_potts.bayes.warmup import Clock
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call, Repeated, callback, in_order
from pymc_potts.kernels.cycle.sums import bind_agreement, bind_class_sizes
from pymc_potts.kernels.cycle.targets import require
from pymc_potts.prior.interaction import IMPOSSIBLE
from pymc_potts.progress import log

_SWEEPS = 3  # Building a table costs as much as several sweeps, so each is used this often.
_ORDERING = 1.5  # Below this β × degree no graph orders, so single-site updates mix by themselves.
_CYCLES_BETWEEN_CLUSTERS = 30
_COUPLED_DRAWS_BETWEEN_CLUSTERS = 6
_PSEUDO_WITH_HIDDEN_LABELS = (
    "With normalizer='pseudo', %s is drawn from its true conditional and its parameters from the "
    "pseudo-likelihood. The draws are not the posterior of the model's logp, or of any density."
)


class _Update:
    """The compiled update of one variable's labels."""

    def __init__(self, variable: PottsVariable, workspace: Workspace) -> None:
        self.workspace, self._variable = workspace, variable
        self._chain = workspace.chains[variable.name]
        tabulate, self._target = bind_conditional(variable, workspace)
        if variable.general and variable.general.coupled:
            sweeps = workspace.in_python(self._sweep_coupled)
        else:
            sweeps = self._target.sweeps(self._chain, _SWEEPS)
        self.clusters = Repeated(callback(self._update_clusters))
        # Building the target in Python raises an error that says what is invalid.
        refuse = callback(lambda: variable.target(workspace.state()))
        self.whole = Repeated(in_order(require(tabulate, refuse), self.clusters.call, sweeps))
        self.counts = np.zeros(1 + variable.spec.n_classes)  # S(z), and then the class sizes
        self.count = in_order(
            bind_agreement(self._chain, self.counts[:1]),
            bind_class_sizes(self._chain, self.counts[1:]),
        )

    def _update_clusters(self) -> None:
        target, general = self._target.current(), self._variable.general
        if not (target.reach > _ORDERING or target.forbids):
            return
        if general and general.coupled:
            state = self.workspace.state()
            CoupledLabels(self._variable.name, general.coupled, state).update_clusters(target)
        else:
            self._chain.update_clusters(target)

    def _sweep_coupled(self, state: State) -> None:
        general = self._variable.general
        assert general and general.coupled
        labels = CoupledLabels(self._variable.name, general.coupled, state)
        if general.colours is None:
            labels.sweep_by_site(self._target.current())
        else:
            labels.sweep_by_colour(self._target.current(), general.colours)


class Labels(Move):
    """Gibbs sweeps, and cluster updates where single sites would freeze."""

    bound: list[_Update]

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        smooth = set(map(name_of, reading.smooth))
        # These labels wait at their start for another step to fit their parameters.
        self._waiting = {variable.name for variable in reading.sampled if variable.parents - smooth}
        self._stat_types: dict[str, Any] = {}
        for variable in reading.sampled:
            sizes = (f"{variable.name}_size_{k}" for k in range(variable.spec.n_classes))
            self._stat_types[f"{variable.name}_agreement"] = np.float64
            self._stat_types |= dict.fromkeys(sizes, np.int64)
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

    def bind(self, workspace: Workspace) -> Call:
        self.bound = [_Update(variable, workspace) for variable in self.reading.sampled]
        return in_order(*(update.whole.call for update in self.bound))

    def prepare(self, state: State) -> State:
        clock = state.clock
        for variable, update in zip(self.reading.sampled, self.bound, strict=True):
            update.whole.spread(not (variable.name in self._waiting and clock.holds_labels))
            n_cycles = update.workspace.n_cycles
            update.clusters.spread(_clusters_are_due(variable, clock, n_cycles), n_cycles)
            if clock.follows_warm_up:  # Tuning has had its chance to repair the labels.
                _require_possible(variable, state)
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
        return {name: (dtype, []) for name, dtype in self._stat_types.items()}

    def stats(self, state: State) -> dict[str, Any]:
        values: list[float] = []
        for update in self.bound:
            update.count()
            values += update.counts.tolist()
        return dict(zip(self._stat_types, values, strict=True))


def _require_possible(variable: PottsVariable, state: State) -> None:
    is_possible = state.chains[variable.name].is_possible(variable.target(state))
    if not (is_possible and variable.satisfies_coupled_terms(state)):
        raise pm.exceptions.SamplingError(f"{IMPOSSIBLE} Give {variable.name} an initval.")


def _clusters_are_due(variable: PottsVariable, clock: Clock, n_cycles: int) -> bool:
    """Update clusters on every draw only where that costs little beside the rest of the draw."""
    if variable.general and variable.general.colours:
        # A likelihood that couples near sites accepts few changes of a whole cluster.
        return clock.every(_COUPLED_DRAWS_BETWEEN_CLUSTERS)
    return n_cycles == 1 or clock.every(math.ceil(_CYCLES_BETWEEN_CLUSTERS / n_cycles))
