"""Keep each chain's window, the stretch of β over which it has tabulated log Z.

During the approach, a parabola stands in for log Z. It pulls β to a chosen centre.
"""

import math
from dataclasses import replace

from pymc_potts.bayes.density import TabulatedPrior
from pymc_potts.bayes.mode import at_mode
from pymc_potts.bayes.moves.base import Move
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State, Windowing
from pymc_potts.bayes.symbolic import inputs_of, name_of
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call, Repeated, callback
from pymc_potts.kernels.tables import flat_table, make_table
from pymc_potts.prior.coordinates import Strength
from pymc_potts.prior.quick_estimates import pseudo_likelihood_strength, rough_strength
from pymc_potts.prior.window import Parabola, Window
from pymc_potts.progress import log

_DRAWS_BETWEEN_CHECKS = 50


def with_stand_ins(reading: Reading, state: State, highest: float) -> State:
    """Centre each stand-in on β's pseudo-likelihood estimate, up to ``highest`` critical values.

    The bound is there because that estimate is far too high on real images.
    """
    windows, potts = dict(state.windows), {variable.name: variable for variable in reading.potts}
    for name, _, normalizer in reading.tables:
        chain, scale = state.chains[name], normalizer.scale
        coordinates = Strength(chain.graph, normalizer.n_classes, normalizer.interaction)
        table = potts[name].fixed_table
        beta = pseudo_likelihood_strength(coordinates, chain.state, table, highest * scale)
        statistic = chain.statistic(normalizer.interaction.target(chain.graph, table))
        windows[name] = Parabola(beta, statistic, 0.5 * chain.graph.n_sites / scale**2)
    return state._replace(windows=windows)


class NormalizerWindows(Move):
    """Uses stand-ins during the approach, and then the real log Z."""

    bound: Repeated

    @staticmethod
    def applies(reading: Reading) -> bool:
        return bool(reading.tables)

    def bind(self, workspace: Workspace) -> Call:
        self.bound = Repeated(
            callback(lambda: workspace.set_windows(self._held(workspace.state())))
        )
        return self.bound.call

    def prepare(self, state: State) -> State:
        clock = state.clock
        self.bound.spread(clock.is_approaching)
        if clock.is_early_in_approach:
            return self._at_centres(with_stand_ins(self.reading, state, highest=1.5))
        if clock.is_approaching:
            return self._at_centres(self._near_the_likelihood(state))
        if clock.starts_adaptation:
            opened: Windowing = {}
            for table in self.reading.tables:
                opened[table.name] = Window((table.normalizer.piece(self._beta(table, state)),))
            state = state._replace(windows=opened)
        if not clock.tuning and clock.every(_DRAWS_BETWEEN_CHECKS):
            warned = state.memory.setdefault(NormalizerWindows, set())
            for table in self.reading.tables:
                if table.name in warned:
                    continue
                if _warn_if_inaccurate(table, self._beta(table, state)):
                    warned.add(table.name)
        return state

    def _held(self, state: State) -> Windowing:
        """Keep each stand-in's centre where it is, whatever the labels have done."""
        windows = dict(state.windows)
        for name, _, normalizer in self.reading.tables:
            target = normalizer.interaction.target(
                normalizer.graph, flat_table(normalizer.n_classes)
            )
            stand_in = windows[name]
            assert isinstance(stand_in, Parabola)
            windows[name] = replace(stand_in, agreement=state.chains[name].statistic(target))
        return windows

    def _at_centres(self, state: State) -> State:
        """Carry β to a centre that has jumped, since NUTS would swing as far past it."""
        names = set()
        for table in self.reading.tables:
            stand_in = state.windows[table.name]
            assert isinstance(stand_in, Parabola)
            if (self._beta(table, state) - stand_in.centre) ** 2 * stand_in.curvature > 9:
                inputs = inputs_of([table.beta])
                names |= {name_of(value) for value in inputs if value in self.reading.smooth}
        return at_mode(self.reading.smooth_density, state, names) if names else state

    def _near_the_likelihood(self, state: State) -> State:
        """Centre each stand-in near β's posterior, so that no table is built on the way there."""
        stand_ins = with_stand_ins(self.reading, state, highest=1.1).windows
        for name, _, normalizer in self.reading.tables:
            new, old = stand_ins[name], state.windows.get(name)
            assert isinstance(new, Parabola)
            if normalizer.method == "mc" and normalizer.ranks_phases(new.centre):
                if isinstance(old, Parabola) and not state.clock.recentres:
                    centre = old.centre
                else:
                    field = make_table(normalizer.graph, normalizer.field)
                    centre = rough_strength(
                        state.chains[name], normalizer.interaction, field, state.rng
                    )
                stand_ins[name] = replace(new, centre=centre)
        return state._replace(windows=stand_ins)

    def _beta(self, table: TabulatedPrior, state: State) -> float:
        (variable,) = (potts for potts in self.reading.potts if potts.name == table.name)
        interaction, _ = variable.prior_at(state)
        return interaction.strength


def _warn_if_inaccurate(table: TabulatedPrior, beta: float) -> bool:
    """Warn or raise if the Monte Carlo budget did not suffice at β. Say whether it warned."""
    normalizer, graph = table.normalizer, table.normalizer.graph
    error = normalizer.mean_error(beta)
    if not error:
        return False
    variance = normalizer.var(beta)
    one_edge = normalizer.interaction.unit * graph.total_weight / graph.n_edges
    if error <= 0.5 * max(math.sqrt(variance), one_edge):
        return False
    problem = f"At beta={beta:.4g} the normaliser of {table.name} mixes too slowly"
    if not normalizer.ranks_phases(beta):
        raise RuntimeError(
            f"{problem} to tabulate with its field or its repulsion. Hold beta, or bound it "
            "nearer 0."
        )
    log.warning("%s for full accuracy: beta may be off by %.1g.", problem, error / (variance or 1))
    return True
