"""The E-steps: what the labels are, given the parameters."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.em.convergence import default_tolerance
from pymc_potts.em.emission import Params
from pymc_potts.em.problem import Problem
from pymc_potts.kernels.blocks import over_colours
from pymc_potts.kernels.chain import Chain, Target
from pymc_potts.kernels.statistics import PseudoLikelihood, pseudo_likelihood
from pymc_potts.kernels.sweeps import DRAW, KEEP, MODE, update_mean_field
from pymc_potts.kernels.tables import make_table
from pymc_potts.normalizer.transfer import MAX_MARGINAL_WORK, require_transfer


class Expectation(NamedTuple):
    """What the M-steps need."""

    weights: Array  # labels or class probabilities, in slot order
    pseudo: PseudoLikelihood  # its ``agreement`` is the expected S
    objective: float


class LabelStep(ABC):
    """Holds the labels' state from one iteration to the next."""

    stochastic = False
    accelerated = False  # extrapolation can lower an objective, so monotone methods go without

    def __init__(self, problem: Problem, labels: Array, rng: np.random.Generator) -> None:
        self.problem = problem
        self.graph = problem.graph
        self.chain = Chain(self.graph, labels, rng)
        self.table = self.graph.layout.zeros(problem.n_classes)
        self.q = self.graph.layout.zeros(problem.n_classes)
        self._buffer = self.graph.layout.zeros(problem.n_classes)
        self.field = problem.field_table

    @abstractmethod
    def expect(self, params: Params, beta: float) -> Expectation:
        """Do one E-step."""

    def burn_in(self, params: Params, beta: float) -> None:
        """Forget the starting labels, if the method draws them."""
        if self.stochastic:
            self.chain.gibbs(self._target(params, beta), 100)

    def probabilities(self, params: Params, beta: float) -> Array:
        """Give the final (K, slots) class probabilities."""
        self.chain.sweep(self._target(params, beta), KEEP, self.q, 1.0)
        return self.q

    def _target(self, params: Params, beta: float) -> Target:
        self._shift = self.problem.likelihood.tabulate(params, self.field, self.table)
        return Target(self.graph, self.table, beta, self._buffer)

    def _expectation(
        self, neighbours: Array, weights: Array, beta: float, log_total: float
    ) -> Expectation:
        """Use Σ log p(y_i | neighbours) as the objective, since it needs no normaliser."""
        pseudo = pseudo_likelihood(self.graph, neighbours, weights, self.field, beta)
        return Expectation(weights, pseudo, self._shift + log_total - pseudo.log_total)


class Responsibilities(LabelStep):
    """An ordinary mixture. The class weights act as a field."""

    def _target(self, params: Params, beta: float) -> Target:
        log_weights = np.log(params["weights"].clip(1e-300))
        self.field = make_table(self.graph.layout, self.problem.field + log_weights)
        return super()._target(params, 0.0)

    def expect(self, params: Params, beta: float) -> Expectation:
        """Find the responsibilities; the objective is the log-likelihood."""
        log_total = self.chain.sweep(self._target(params, 0.0), KEEP, self.q, 1.0)
        return self._expectation(self.chain.state, self.q, 0.0, log_total)


class Modes(LabelStep):
    """Iterated conditional modes."""

    def expect(self, params: Params, beta: float) -> Expectation:
        """Move each label to its most probable class."""
        log_total = self.chain.sweep(self._target(params, beta), MODE, self.q, 1.0)
        return self._expectation(self.chain.state, self.chain.state, beta, log_total)

    def probabilities(self, params: Params, beta: float) -> Array:
        """Settle the modes, and give the conditionals."""
        target = self._target(params, beta)
        for _ in range(100):
            before = self.chain.state.copy()
            self.chain.sweep(target, MODE, self.q, 1.0)
            if np.array_equal(before, self.chain.state):
                break
        return self.q


class SimulatedField(LabelStep):
    """One Gibbs sweep, and then the conditionals given it."""

    stochastic = accelerated = True

    def expect(self, params: Params, beta: float) -> Expectation:
        """Hold the neighbours at a draw."""
        target = self._target(params, beta)
        self.chain.sweep(target)
        log_total = self.chain.sweep(target, KEEP, self.q, 1.0)
        return self._expectation(self.chain.state, self.q, beta, log_total)

    def probabilities(self, params: Params, beta: float) -> Array:
        """Give the conditionals of one draw at the final parameters."""
        self.chain.gibbs(self._target(params, beta), 20)
        return super().probabilities(params, beta)


class GibbsDraws(LabelStep):
    """Draws from the posterior of the labels."""

    stochastic = accelerated = True

    def expect(self, params: Params, beta: float) -> Expectation:
        """Average over draws. One is plenty on a large graph."""
        target = self._target(params, beta)
        if target.lookup_weights is not None:  # plain sweeps cost a tenth of an iteration each
            self.chain.gibbs(target, 7)
        n_draws = min(1 + 20_000 // self.graph.n_sites, 8)
        state, found = self.chain.state, []
        for draw in range(n_draws):
            log_total = self.chain.sweep(target, DRAW, self.q, 1 / (draw + 1))
            found.append(self._expectation(state, state, beta, log_total))
        pseudo = PseudoLikelihood(*np.mean([each.pseudo for each in found], axis=0).tolist())
        return Expectation(self.q, pseudo, sum(each.objective for each in found) / n_draws)

    def probabilities(self, params: Params, beta: float) -> Array:
        """Average the conditionals of many sweeps, which is less noisy than counting labels."""
        target = self._target(params, beta)
        for sweep in range(int(np.clip(1e7 / self.graph.n_sites, 20, 2000))):
            self.chain.gibbs(target, 1)
            self.chain.sweep(target, DRAW, self.q, 1 / (sweep + 1))
        return self.q


class MeanField(LabelStep):
    """The product distribution q that is closest to the posterior."""

    accelerated = True
    _started = False

    def _sweep(self, target: Target, overshoot: float = 0.0) -> tuple[float, float]:
        """Update q, and give its sum of log normalisers and its mean absolute change."""
        layout = self.graph.layout
        if not self._started:
            self.chain.sweep(target, KEEP, self.q, 1.0)
            self.q[:, layout.ghost_slot] = self.q[:, layout.ghost_source]
            self._started = True
        sums = np.empty((layout.n_blocks, 2))
        model = (target.table, target.beta, self.graph.max_degree)
        over_colours(update_mean_field, layout, self.q, *model, overshoot, sums)
        log_total, squares = sums.sum(axis=0)
        return log_total, squares / self.graph.n_sites

    def expect(self, params: Params, beta: float) -> Expectation:
        """Sweep a few times: q and the parameters reach their joint fixed point together."""
        target = self._target(params, beta)
        for _ in range(2 if self.accelerated else 0):
            self._sweep(target, overshoot=0.7)
        log_total, _ = self._sweep(target)
        return self._expectation(self.q, self.q, beta, log_total)

    def probabilities(self, params: Params, beta: float) -> Array:
        """Iterate q to its fixed point."""
        target = self._target(params, beta)
        for _ in range(500):
            if self._sweep(target)[1] < default_tolerance(self.graph.n_sites) / 10:
                break
        return self.q


class BoundedMeanField(MeanField):
    """Mean field whose objective is the variational lower bound, with the exact normaliser."""

    accelerated = False

    def __init__(self, problem: Problem, labels: Array, rng: np.random.Generator) -> None:
        super().__init__(problem, labels, rng)
        self._log_z = problem.normalizer("exact")

    def expect(self, params: Params, beta: float) -> Expectation:
        """Evaluate the bound in float64, so that rounding cannot lower it."""
        from scipy.special import entr

        found = super().expect(params, beta)
        logs, shift = self.problem.log_likelihoods(params)
        q = self.graph.layout.gather(self.q).T.astype(float)
        q /= q.sum(axis=1, keepdims=True)
        agreement = q[self.graph.edges].prod(axis=1).sum(axis=1) @ self.graph.weights
        expected = (q * np.where(q > 0, logs + self.problem.field, 0)).sum() + beta * agreement
        return found._replace(objective=shift + expected + entr(q).sum() - self._log_z(beta))


class ExactMarginals(LabelStep):
    """The true posterior, by the transfer matrix; the objective is the log-likelihood."""

    def __init__(self, problem: Problem, labels: Array, rng: np.random.Generator) -> None:
        super().__init__(problem, labels, rng)
        self._plan = require_transfer(self.graph, problem.n_classes, MAX_MARGINAL_WORK, "Exact EM")

    def expect(self, params: Params, beta: float) -> Expectation:
        """Sum over all labellings."""
        logs, shift = self.problem.log_likelihoods(params)
        posterior, marginals = self._plan.marginals(beta, logs + self.problem.field)
        log_z = self._plan.moments(beta, self.problem.field).log_z
        weights = self.graph.layout.scatter(marginals.T, np.float32)
        pseudo = PseudoLikelihood(np.nan, np.nan, np.nan, posterior.mean)
        return Expectation(weights, pseudo, shift + posterior.log_z - log_z)

    def probabilities(self, params: Params, beta: float) -> Array:
        """Give the exact marginals."""
        return self.expect(params, beta).weights
