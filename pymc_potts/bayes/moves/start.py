"""Start a chain's labels from the data, and scatter its parameters round their mode."""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.compat import chain_number
from pymc_potts.bayes.mode import at_mode, scattered
from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.moves.windows import with_stand_ins
from pymc_potts.bayes.reader.collapsed import Collapsed
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.rivals import search_segmentations
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import inputs_of, name_of
from pymc_potts.families.base import Family
from pymc_potts.kernels.tables import read_table
from pymc_potts.search.matching import match_clusters, sum_by_cluster

_LARGEST_OPTIMISED = 50  # A variable with more values than this for each class keeps its start.


class Start(Move):
    """Acts once, before the first draw of tuning."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._rivals: dict[str, list[Array]] = {}  # These are shared by a process's chains.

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
        for name, value in smooth.items():
            smooth[name] = np.asarray(np.nan_to_num(value, posinf=0, neginf=0))
        state = state.moved(smooth)
        pymc_labels = {potts: state.chains[potts.name].labels().copy() for potts in reading.sampled}
        for potts in reading.sampled:
            if potts.name not in chosen:
                state.chains[potts.name].set_labels(self._labels(potts, state, chosen))
            if record := potts.spec.record:
                unset = smooth.keys() - chosen
                starts = {name: value for name, value in record.starts.items() if name in unset}
                state = state.moved(starts)
        if reading.smooth:
            state = self._fitted(state)
        for potts in reading.sampled:
            if potts.name not in chosen:  # One sweep at half the strength moves every boundary.
                target = potts.target(state)
                state.chains[potts.name].sweep(target.with_beta(target.beta / 2))
        for potts, labels in pymc_labels.items():
            if not potts.satisfies_coupled_terms(state):  # PyMC has checked its own start.
                state.chains[potts.name].set_labels(labels)
        return state

    def _labels(self, variable: PottsVariable, state: State, chosen: set[str]) -> Array:
        """Label the sites by the search, unless the likelihood's parameters already fit the data.

        ``chosen`` names the variables that the user gave a start. A start that leaves a class
        empty is taken to be a placeholder.
        """
        graph, n_classes = variable.graph, variable.spec.n_classes
        logs = read_table(graph, variable.target(state).table)
        logs = np.broadcast_to(logs, (graph.n_sites, n_classes))
        best, features = logs.argmax(axis=1), variable.features(self.reading.series)
        fits = np.bincount(best, minlength=n_classes).min() > 1e-3 * graph.n_sites
        coupled = variable.general is not None and variable.general.coupled is not None
        can_search = features or variable.spec.record
        needs_search = variable.parents or coupled
        user_start_fits = fits and variable.parents & chosen
        if not can_search or not needs_search or user_start_fits:
            return best
        if (record := variable.spec.record) and record.segmentations:
            return record.segmentations[chain_number(state.rng) % len(record.segmentations)]
        values = np.concatenate(features)
        if variable.name not in self._rivals:
            self._rivals[variable.name] = search_segmentations(
                graph, n_classes, values, _only_family(variable)
            )
        rivals = self._rivals[variable.name]
        clusters = _in_order(rivals[chain_number(state.rng) % len(rivals)], values[0], n_classes)
        # Matching by the mean, not the sum, keeps the clusters in the order of the class means.
        sizes = np.bincount(clusters, minlength=n_classes).clip(1)[:, None]
        start = match_clusters(sum_by_cluster(clusters, logs.clip(-1e30)) / sizes)[clusters]
        return np.where(logs[np.arange(graph.n_sites), start] > -np.inf, start, best)

    def _fitted(self, state: State) -> State:
        """Move the parameters to their mode given the labels, and then away from other chains'."""
        reading, density = self.reading, self.reading.smooth_density
        latent = {name_of(value) for potts in reading.sampled for value in potts.latent}
        latent &= density.slices.keys()
        # Latent values go first, since their joint mode with their scale is the tip of a funnel.
        if latent:
            state = at_mode(density, with_stand_ins(reading, state, highest=1.1), latent)
        most = _LARGEST_OPTIMISED * max(potts.spec.n_classes for potts in reading.potts)
        names = {name for potts in reading.potts for name in potts.parents}
        names |= set(map(name_of, inputs_of(table.beta for table in reading.tables)))
        small = [
            name
            for name in density.slices
            if name in names - latent and state.point[name].size <= most
        ]
        for _ in range(2):  # The statistics are more accurate once the means fit.
            state = at_mode(density, with_stand_ins(reading, state, highest=1.1), small)
        return scattered(density, with_stand_ins(reading, state, highest=1.1), small)


def _in_order(clusters: Array, values: Array, n_classes: int) -> Array:
    """Sort the clusters by their mean value, which decides where the model prefers no order."""
    known = ~np.isnan(values)
    sums = np.bincount(clusters[known], values[known], minlength=n_classes)
    sizes = np.bincount(clusters[known], minlength=n_classes)
    return np.argsort(np.argsort(sums / sizes.clip(1)))[clusters]


def _only_family(variable: PottsVariable) -> Family | None:
    """Give the family of a variable's data, if one family describes them all."""
    likelihoods = [*variable.collapsed.values(), *variable.slow]
    if len(likelihoods) == 1 and isinstance(likelihoods[0], Collapsed):
        return likelihoods[0].family
    return None
