"""Update the labels together with a normal effect that belongs to each site.

A label and its site's effect pin each other, since the effect has adapted to the class. So the
effect's conditional is approximated by a normal distribution for each class, and the labels are
drawn while each effect keeps its z-score under that distribution. This is a Gibbs update in other
coordinates, so it is exact however good the approximation is. Where the conditional is normal the
z-scores drop out of the labels' table, which is then that of the effects integrated out.
"""

import numpy as np

from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.packed import Packed
from pymc_potts.bayes.reader.effects import SiteEffect
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.tags import FREE
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import name_of
from pymc_potts.bayes.targets import bind_given_likelihood
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call, Repeated, in_order
from pymc_potts.kernels.cycle.effects import (
    ClassDensity,
    Normals,
    fit_normals,
    if_true,
    pick_by_label,
    tabulate_at_z_scores,
)
from pymc_potts.kernels.cycle.sums import add_terms_by_site

_SWEEPS = 3


class _Carrier:
    """The compiled functions of one Potts variable and its effect."""

    def __init__(self, potts: PottsVariable, effect: SiteEffect, reading: Reading) -> None:
        self.potts, self._name = potts, name_of(effect.value)
        self._shape = reading.point[self._name].shape
        self._terms = Packed(effect.terms, [tag.shape for tag in effect.sites], reading.options)
        self._moments = Packed(effect.moments, [self._shape] * 2, reading.options)
        self._bins = np.concatenate(effect.sites, axis=None).astype(np.intp) - FREE

    def bind(self, workspace: Workspace) -> Call:
        """Bind the update."""
        potts, shape = self.potts, (self.potts.graph.n_sites, self.potts.spec.n_classes)
        effects = workspace.position[workspace.span([self._name])]
        copy_labels, labels = workspace.labels(potts.name)
        density = self._bind_density(workspace, shape)
        evaluate_priors, priors = self._bind_priors(workspace, shape)
        fits = Normals(*np.zeros((2, density.logs.size)))
        fill = in_order(
            *workspace.copy_labels([potts.name, *self._terms.names]),
            evaluate_priors,
            fit_normals(fits, priors, density, np.zeros((2, density.logs.size))),
            tabulate_at_z_scores(density, fits, effects, labels.ravel()),
        )
        tabulate, target = bind_given_likelihood(
            potts, workspace, fill, density.logs.reshape(shape)
        )
        update = in_order(
            target.cycle(workspace.chains[potts.name], _SWEEPS),
            copy_labels,
            pick_by_label(effects, density.effects, labels.ravel()),
        )
        return if_true(tabulate, update)

    def _bind_density(self, workspace: Workspace, shape: tuple[int, int]) -> ClassDensity:
        labels, effects = np.zeros(self.potts.graph.shape, np.int64), np.zeros(self._shape)
        by_class, logs, terms = np.zeros(shape).ravel(), np.zeros(shape), np.zeros(self._terms.size)
        evaluate = in_order(
            pick_by_label(effects.ravel(), by_class, labels.ravel()),
            workspace.bind(
                self._terms, terms, given={self.potts.name: labels, self._name: effects}
            ),
        )
        add_up = add_terms_by_site(logs, labels.ravel(), evaluate, terms, self._bins)
        return ClassDensity(by_class, logs.ravel(), add_up)

    def _bind_priors(self, workspace: Workspace, shape: tuple[int, int]) -> tuple[Call, Normals]:
        labels, moments = np.zeros(self.potts.graph.shape, np.int64), np.zeros(self._moments.size)
        evaluate = workspace.bind(self._moments, moments, given={self.potts.name: labels})
        tables, bins = np.zeros((2, *shape)), np.arange(labels.size) - FREE
        calls = [
            add_terms_by_site(table, labels.ravel(), evaluate, moment, bins)
            for table, moment in zip(tables, moments.reshape(2, -1), strict=True)
        ]
        return in_order(*calls), Normals(*tables.reshape(2, -1))


class Effects(Move):
    """Sweeps and cluster updates of labels that carry their sites' effects along."""

    bound: Repeated

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._carriers = [
            _Carrier(potts, effect, reading) for potts, effect in reading.effects.items()
        ]

    @staticmethod
    def applies(reading: Reading) -> bool:
        return bool(reading.effects)

    def bind(self, workspace: Workspace) -> Call:
        self.bound = Repeated(in_order(*(carrier.bind(workspace) for carrier in self._carriers)))
        return self.bound.call

    def prepare(self, state: State) -> State:
        self.bound.spread(not state.clock.holds_labels)
        return state

    def routes(self) -> list[str]:
        reading = self.reading
        return [
            f"{potts.name}: updates together with each site's {reading.names([effect.value])}"
            for potts, effect in reading.effects.items()
        ]
