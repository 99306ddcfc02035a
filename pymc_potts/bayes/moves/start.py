"""Start a chain's labels from the data, and scatter its parameters round their mode."""

import numpy as np

from pymc_potts.bayes.compat import chain_number
from pymc_potts.bayes.mode import at_mode, scattered
from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.moves.rivals import rival_segmentations
from pymc_potts.bayes.moves.windows import with_stand_ins
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import inputs_of, name_of
from pymc_potts.checks import Array
from pymc_potts.kernels.tables import read_table
from pymc_potts.search.matching import match_clusters, sum_by_cluster

_LARGEST_OPTIMISED = 50  # values of one variable, for each class


class Start(Move):
    """Acts once, before the first draw of tuning."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._rivals: dict[str, list[Array]] = {}  # found once, for the chains of a process

    @staticmethod
    def applies(reading: Reading) -> bool:
        return True

    def prepare(self, state: State) -> State:
        if not state.clock.starts_warm_up:
            return state
        reading = self.reading
        chosen = {
            name
            for name, default in reading.default_point.items()
            if not np.allclose(state.value(name), default, equal_nan=True)
        }
        # An ordered transform of equal starting values is infinite.
        smooth = state.values(list(map(name_of, reading.smooth)))
        state = state.moved(
            {k: np.asarray(np.nan_to_num(v, posinf=0, neginf=0)) for k, v in smooth.items()}
        )
        given = {each: state.chains[each.name].labels().copy() for each in reading.sampled}
        for each in reading.sampled:
            if each.name not in chosen:
                state.chains[each.name].set_labels(self._labels(each, state, chosen))
            if hints := each.spec.hints:
                state = state.moved(
                    {k: v for k, v in hints.values.items() if k in smooth.keys() - chosen}
                )
        if reading.smooth:
            state = self._fitted(state)
        for each in reading.sampled:
            if each.name not in chosen:  # one sweep at half the strength moves every boundary
                target = each.target(state)
                state.chains[each.name].sweep(target.with_beta(target.beta / 2))
        for each, labels in given.items():
            if not each.satisfies_coupled_terms(state):  # PyMC has checked the labels that it gave
                state.chains[each.name].set_labels(labels)
        return state

    def _labels(self, variable: PottsVariable, state: State, chosen: set[str]) -> Array:
        """Label the sites by the search, unless the likelihood's parameters already fit the data.

        ``chosen`` are the variables that the user gave a start. One that leaves a class empty is
        taken as a placeholder.
        """
        graph, n_classes = variable.graph, variable.spec.n_classes
        logs = np.broadcast_to(
            read_table(graph, variable.target(state).table), (graph.n_sites, n_classes)
        )
        best, features = logs.argmax(axis=1), variable.features()
        fits = np.bincount(best, minlength=n_classes).min() > 1e-3 * graph.n_sites
        coupled = variable.general is not None and variable.general.coupled is not None
        if (
            not (features or variable.spec.hints)
            or not (variable.parents or coupled)
            or (fits and variable.parents & chosen)
        ):
            return best
        if (hints := variable.spec.hints) and hints.segmentations:
            return hints.segmentations[chain_number(state.rng) % len(hints.segmentations)]
        values = np.concatenate(features)
        if variable.name not in self._rivals:
            self._rivals[variable.name] = rival_segmentations(variable, values)
        rivals = self._rivals[variable.name]
        clusters = _in_order(rivals[chain_number(state.rng) % len(rivals)], values[0], n_classes)
        # Matching by the mean, not the sum, keeps the clusters in the order of the class means.
        sizes = np.bincount(clusters, minlength=n_classes).clip(1)[:, None]
        start = match_clusters(sum_by_cluster(clusters, logs.clip(-1e30)) / sizes)[clusters]
        return np.where(logs[np.arange(graph.n_sites), start] > -np.inf, start, best)

    def _fitted(self, state: State) -> State:
        """Move the parameters to their mode given the labels, and then away from other chains'."""
        reading, density = self.reading, self.reading.smooth_density
        latent = {
            name_of(v) for each in reading.sampled for v in each.latent
        } & density.slices.keys()
        if latent:  # these go first, since their joint mode with their own scale is a funnel's tip
            state = at_mode(density, with_stand_ins(reading, state, highest=1.1), latent)
        most = _LARGEST_OPTIMISED * max(each.spec.n_classes for each in reading.potts)
        names = {name for each in reading.potts for name in each.parents}
        names |= set(map(name_of, inputs_of(table.beta for table in reading.tables)))
        small = [
            name
            for name in density.slices
            if name in names - latent and state.point[name].size <= most
        ]
        for _ in range(2):  # the statistics are most accurate about means that fit
            state = at_mode(density, with_stand_ins(reading, state, highest=1.1), small)
        return scattered(density, with_stand_ins(reading, state, highest=1.1), small)


def _in_order(clusters: Array, values: Array, n_classes: int) -> Array:
    """Sort clusters by their mean value, which decides where the model prefers none."""
    known = ~np.isnan(values)
    sums, sizes = (np.bincount(clusters[known], each, n_classes) for each in (values[known], None))
    return np.argsort(np.argsort(sums / sizes.clip(1)))[clusters]
