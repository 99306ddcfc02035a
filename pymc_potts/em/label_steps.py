"""The E-steps: what the labels are, given the parameters."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.em.convergence import Estimate, default_tolerance
from pymc_potts.em.model import HiddenPotts
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.mean_field import start_mean_field, sweep_mean_field
from pymc_potts.kernels.pseudo import by_strength
from pymc_potts.kernels.states import as_state, by_site
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.kernels.sweeps import DRAW, KEEP, MODE
from pymc_potts.kernels.tables import blank_table
from pymc_potts.kernels.target import Target
from pymc_potts.prior.coordinates import Coordinates
from pymc_potts.prior.interaction import critical_scale

_RAMP = (0.4, 0.55, 0.75, 1.0)
_DISORDERED = 0.7  # critical values, at which an annealed run starts
_STAGES = 8  # of its cooling
_ANNEALED_RUNS = 4
_NO_STATISTICS = np.empty(0)
_ROUNDS = 5  # of tabulating and drawing, for a likelihood that reads the neighbours' labels


class Expectation(NamedTuple):
    """What the M-steps need."""

    state: Array  # labels or class probabilities, in slot order
    objective: float
    score: Array  # of the pseudo-likelihood, in the interaction's coordinates
    information: Array
    statistics: Array  # that those coordinates multiply; empty unless they were asked for


class _Tabulated(NamedTuple):
    target: Target
    prior: Target
    shift: float  # taken out of the target's table


class LabelStep(ABC):
    """Holds the labels' state from one iteration to the next."""

    stochastic = False
    is_warm = False  # whether its runs start close to where they will end
    accelerated = False  # extrapolation can lower an objective, so monotone methods go without

    def __init__(
        self,
        model: HiddenPotts,
        coordinates: Coordinates,
        labels: Array,
        rng: np.random.Generator,
        needs: Literal["nothing", "score", "statistics"] = "nothing",
    ) -> None:
        self.model, self.coordinates, self._needs = model, coordinates, needs
        self.graph, self._rng = model.graph, rng
        self.chain = Chain(self.graph, labels, rng)
        self.table = blank_table(self.graph, model.n_classes)
        self.q = blank_table(self.graph, model.n_classes)
        self._prior: tuple[Array | None, Array] = None, model.field_table
        self._buffer = blank_table(self.graph, model.n_classes)

    @abstractmethod
    def expect(self, estimate: Estimate) -> Expectation:
        """Do one E-step."""

    def burn_in(self, estimate: Estimate) -> None:
        """Forget the starting labels, if the method draws them."""
        if self.stochastic:
            anneal(self.chain, self._tabulate(estimate).target, 100)
            for _ in range(_ROUNDS if self.model.family.reads_neighbours else 0):
                self.chain.gibbs(self._tabulate(estimate).target, GibbsDraws.cheap_sweeps)

    def probabilities(self, estimate: Estimate) -> Array:
        """Give the final (K, slots) class probabilities."""
        self.chain.sweep(self._tabulate(estimate).target, KEEP, self.q, 1.0)
        return self.q

    def next_weights(self, estimate: Estimate, state: Array) -> Array:
        """Scale each class's weight by its size in a state, over its size under the prior.

        The latter is given the neighbours' labels, so this raises the pseudo-likelihood. It takes
        half a step where neighbours interact, since the interaction moves at the same time.
        """
        graph, k = self.graph, self.model.n_classes
        interaction = self.coordinates.interaction(estimate.theta)
        prior = interaction.target(graph, self._prior_table(estimate.weights))
        self.chain.sweep(prior, KEEP, self._buffer, 1.0)
        ratios = class_sizes(graph, state, k) / class_sizes(graph, self._buffer, k).clip(1e-30)
        weights = estimate.weights * ratios ** (0.5 if interaction.strength else 1) + 1e-300
        return weights / weights.sum()

    def _prior_table(self, weights: Array | None) -> Array:
        """Tabulate the field with some class weights, once for both steps of an iteration."""
        if weights is not self._prior[0]:
            self._prior = weights, self.model.prior_table(weights)
        return self._prior[1]

    def _tabulate(self, estimate: Estimate) -> _Tabulated:
        family, field = self.model.family, self._prior_table(estimate.weights)
        family.look_around(self.chain.state)
        shift = family.tabulate(family.canonical(estimate.params), field, self.table)
        interaction = self.coordinates.interaction(estimate.theta)
        target = interaction.target(self.graph, self.table, self._buffer)
        return _Tabulated(target, interaction.target(self.graph, field), shift)

    def _expectation(
        self, tabulated: _Tabulated, neighbours: Array, weights: Array, log_total: float
    ) -> Expectation:
        """Use Σ log p(y_i | neighbours) as the objective, since it needs no normaliser."""
        measure = by_strength if self._needs == "nothing" else self.coordinates.pseudo_likelihood
        pseudo = measure(tabulated.prior, neighbours, weights)
        statistics = (
            self.coordinates.statistics_of(weights, pseudo)
            if self._needs == "statistics"
            else _NO_STATISTICS
        )
        objective = tabulated.shift + log_total - pseudo.log_total
        return Expectation(weights, objective, pseudo.score, pseudo.information, statistics)


def anneal(chain: Chain, target: Target, n_sweeps: int) -> None:
    """Raise β to the target's in steps, since a strong one would freeze noisy labels in place."""
    for share in _RAMP:
        chain.gibbs(target.with_beta(share * target.beta), n_sweeps // len(_RAMP))


def annealed_chain(target: Target, rng: np.random.Generator, n_stage: int) -> Chain:
    """Cool a chain from below the transition, however strong the target is.

    Each stage has some sweeps and a cluster update, which moves whole regions.
    """
    critical = critical_scale(target.graph, len(target.table))
    first_share = min(1.0, _DISORDERED * critical / (abs(target.beta) or 1))
    chain = Chain.disordered(target, rng)
    for share in np.geomspace(first_share, 1, _STAGES):
        stage = target.with_beta(share * target.beta)
        chain.gibbs(stage, n_stage)
        chain.update_clusters(stage)
    return chain


def annealed_average(
    target: Target, mean: Array, rng: np.random.Generator, n_runs: int, n_sweeps: int
) -> None:
    """Average the class probabilities of independent annealed runs, which depend on no start."""
    n_stage = n_sweeps // (_STAGES + 2)
    for run in range(n_runs):
        annealed_chain(target, rng, n_stage).average(target, mean, n_stage, run * n_stage)


class Responsibilities(LabelStep):
    """An ordinary mixture. The class weights act as a field."""

    def expect(self, estimate: Estimate) -> Expectation:
        """Find the responsibilities; the objective is the log-likelihood."""
        tabulated = self._tabulate(estimate)
        log_total = self.chain.sweep(tabulated.target, KEEP, self.q, 1.0)
        return self._expectation(tabulated, self.chain.state, self.q, log_total)


class Modes(LabelStep):
    """Iterated conditional modes."""

    def expect(self, estimate: Estimate) -> Expectation:
        """Move each label to its most probable class."""
        tabulated = self._tabulate(estimate)
        log_total = self.chain.sweep(tabulated.target, MODE, self.q, 1.0)
        return self._expectation(tabulated, self.chain.state, self.chain.state, log_total)

    def probabilities(self, estimate: Estimate) -> Array:
        """Settle the modes, and give the conditionals."""
        target = self._tabulate(estimate).target
        for _ in range(100):
            before = self.chain.state.copy()
            self.chain.sweep(target, MODE, self.q, 1.0)
            if np.array_equal(before, self.chain.state):
                break
        return self.q


class SimulatedField(LabelStep):
    """One Gibbs sweep, and then the conditionals given it."""

    stochastic = accelerated = True

    def expect(self, estimate: Estimate) -> Expectation:
        """Hold the neighbours at a draw."""
        tabulated = self._tabulate(estimate)
        self.chain.sweep(tabulated.target)
        log_total = self.chain.sweep(tabulated.target, KEEP, self.q, 1.0)
        return self._expectation(tabulated, self.chain.state, self.q, log_total)

    def probabilities(self, estimate: Estimate) -> Array:
        """Give the conditionals of one draw at the final parameters."""
        self.chain.gibbs(self._tabulate(estimate).target, 20)
        return super().probabilities(estimate)


class GibbsDraws(LabelStep):
    """Draws from the posterior of the labels."""

    stochastic = accelerated = True
    sites_per_step, sites_at_the_end = 20_000, 10**7  # how many draws are averaged
    cheap_sweeps = 7

    def expect(self, estimate: Estimate) -> Expectation:
        """Average over draws. One is plenty on a large graph."""
        tabulated = self._tabulate(estimate)
        target = tabulated.target
        has_lookups = target.boosts is not None  # which cost far less
        self.chain.gibbs(target, self.cheap_sweeps if has_lookups else 2)
        n_draws = min(1 + self.sites_per_step // self.graph.n_sites, 8)
        state, draws = self.chain.state, []
        for draw in range(n_draws):
            log_total = self.chain.sweep(target, DRAW, self.q, 1 / (draw + 1))
            draws.append(self._expectation(tabulated, state, state, log_total))
        _, *summaries = zip(*draws, strict=True)
        return Expectation._make(
            [self.q, *(np.add.reduce(values) / n_draws for values in summaries)]
        )

    def probabilities(self, estimate: Estimate) -> Array:
        """Average the conditionals of many sweeps, which is less noisy than counting labels."""
        n_draws = int(np.clip(self.sites_at_the_end / self.graph.n_sites, 20, 2000))
        if self.model.may_freeze:
            target, n_sweeps = self._tabulate(estimate).target, int(np.clip(n_draws, 80, 300))
            annealed_average(target, self.q, self._rng, _ANNEALED_RUNS, n_sweeps)
            return self.q
        n_rounds = max(_ROUNDS, n_draws // _ROUNDS) if self.model.family.reads_neighbours else 1
        for done in range(n_rounds):
            size = n_draws // n_rounds
            self.chain.average(self._tabulate(estimate).target, self.q, size, done * size)
        return self.q


class WarmDraws(GibbsDraws):
    """Fewer sweeps, for a run that starts close to where it will end."""

    is_warm, cheap_sweeps = True, 4


class QuickDraws(GibbsDraws):
    """As few draws as will rank one run against another."""

    sites_per_step, sites_at_the_end, cheap_sweeps = 2000, 300_000, 4


class MeanField(LabelStep):
    """The product distribution q that is closest to the posterior."""

    accelerated = True
    _started = False

    def _tabulate(self, estimate: Estimate) -> _Tabulated:
        tabulated = super()._tabulate(estimate)
        if not self._started:
            start_mean_field(self.chain, tabulated.target, self.q)
            self._started = True
        return tabulated

    def expect(self, estimate: Estimate) -> Expectation:
        """Sweep a few times: q and the parameters reach their joint fixed point together."""
        tabulated = self._tabulate(estimate)
        for _ in range(2 if self.accelerated else 0):
            sweep_mean_field(tabulated.target, self.q, overshoot=0.7)
        log_total, _ = sweep_mean_field(tabulated.target, self.q)
        return self._expectation(tabulated, self.q, self.q, log_total)

    def probabilities(self, estimate: Estimate) -> Array:
        """Iterate q to its fixed point."""
        target = self._tabulate(estimate).target
        for _ in range(500):
            _, change = sweep_mean_field(target, self.q)
            if change < default_tolerance(self.graph.n_sites) / 10:
                break
        return self.q


class BoundedMeanField(MeanField):
    """Mean field whose objective is the variational lower bound, with the exact normaliser."""

    accelerated = False

    def expect(self, estimate: Estimate) -> Expectation:
        """Evaluate the bound in float64, so that rounding cannot lower it."""
        from scipy.special import entr

        expectation, model, graph = super().expect(estimate), self.model, self.graph
        interaction = self.coordinates.interaction(estimate.theta)
        logs, shift = model.log_likelihoods(estimate.params)
        q = by_site(graph, self.q).T.astype(float)
        q /= q.sum(axis=1, keepdims=True)
        scores = interaction.target(graph, model.field_table).scores[graph.edge_types]
        first, second = q[graph.edges.T]
        energy = interaction.strength * np.einsum(
            "e,ea,eab,eb", graph.weights, first, scores, second
        )
        expected = (q * np.where(q > 0, logs + model.field, 0)).sum() + energy
        log_z = model.transfer.moments(interaction, model.field).log_z
        return expectation._replace(objective=shift + expected + entr(q).sum() - log_z)


class ExactMarginals(LabelStep):
    """The true posterior, by the transfer matrix; the objective is the log-likelihood."""

    def expect(self, estimate: Estimate) -> Expectation:
        """Sum over all labellings."""
        model, interaction = self.model, self.coordinates.interaction(estimate.theta)
        logs, shift = model.log_likelihoods(estimate.params)
        posterior = model.transfer.expectations(interaction, logs + model.field)
        objective = (
            shift + posterior.moments.log_z - model.transfer.moments(interaction, model.field).log_z
        )
        weights, unused = as_state(self.graph, posterior.labels.T), np.empty(0)
        return Expectation(
            weights, objective, unused, unused, self.coordinates.statistics(posterior.pairs)
        )

    def probabilities(self, estimate: Estimate) -> Array:
        """Give the exact marginals."""
        return self.expect(estimate).state
