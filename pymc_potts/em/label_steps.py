"""The E-steps: what the labels are, given the parameters."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.em.convergence import default_tolerance
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.base import Params
from pymc_potts.kernels.chain import Chain, Target
from pymc_potts.kernels.mean_field import start_mean_field, sweep_mean_field
from pymc_potts.kernels.states import as_state, by_site
from pymc_potts.kernels.statistics import PseudoLikelihood, pseudo_likelihood
from pymc_potts.kernels.sweeps import DRAW, KEEP, MODE
from pymc_potts.kernels.tables import blank_table, make_table
from pymc_potts.prior.transfer import MAX_MARGINAL_WORK, require_transfer


class Expectation(NamedTuple):
    """What the M-steps need."""

    weights: Array  # labels or class probabilities, in slot order
    pseudo: PseudoLikelihood  # its ``agreement`` is the expected S
    objective: float


class _Tabulated(NamedTuple):
    target: Target
    field: Array  # the prior's own table
    shift: float  # taken out of the target's table


class LabelStep(ABC):
    """Holds the labels' state from one iteration to the next."""

    stochastic = False
    accelerated = False  # extrapolation can lower an objective, so monotone methods go without

    def __init__(self, model: HiddenPotts, labels: Array, rng: np.random.Generator) -> None:
        self.model = model
        self.graph = model.graph
        self.chain = Chain(self.graph, labels, rng)
        self.table = blank_table(self.graph, model.n_classes)
        self.q = blank_table(self.graph, model.n_classes)
        self._buffer = blank_table(self.graph, model.n_classes)

    @abstractmethod
    def expect(self, params: Params, beta: float) -> Expectation:
        """Do one E-step."""

    def burn_in(self, params: Params, beta: float) -> None:
        """Forget the starting labels, if the method draws them."""
        if self.stochastic:
            self.chain.gibbs(self._tabulate(params, beta).target, 100)

    def probabilities(self, params: Params, beta: float) -> Array:
        """Give the final (K, slots) class probabilities."""
        self.chain.sweep(self._tabulate(params, beta).target, KEEP, self.q, 1.0)
        return self.q

    def _field(self, params: Params) -> Array:
        return self.model.field_table

    def _tabulate(self, params: Params, beta: float) -> _Tabulated:
        family, field = self.model.family, self._field(params)
        shift = family.tabulate(family.canonical(params), field, self.table)
        return _Tabulated(Target(self.graph, self.table, beta, self._buffer), field, shift)

    def _expectation(
        self, found: _Tabulated, neighbours: Array, weights: Array, log_total: float
    ) -> Expectation:
        """Use Σ log p(y_i | neighbours) as the objective, since it needs no normaliser."""
        pseudo = pseudo_likelihood(self.graph, neighbours, weights, found.field, found.target.beta)
        return Expectation(weights, pseudo, found.shift + log_total - pseudo.log_total)


class Responsibilities(LabelStep):
    """An ordinary mixture. The class weights act as a field."""

    def _field(self, params: Params) -> Array:
        return make_table(self.graph, self.model.field + np.log(params["weights"].clip(1e-300)))

    def expect(self, params: Params, beta: float) -> Expectation:
        """Find the responsibilities; the objective is the log-likelihood."""
        found = self._tabulate(params, beta)
        log_total = self.chain.sweep(found.target, KEEP, self.q, 1.0)
        return self._expectation(found, self.chain.state, self.q, log_total)


class Modes(LabelStep):
    """Iterated conditional modes."""

    def expect(self, params: Params, beta: float) -> Expectation:
        """Move each label to its most probable class."""
        found = self._tabulate(params, beta)
        log_total = self.chain.sweep(found.target, MODE, self.q, 1.0)
        return self._expectation(found, self.chain.state, self.chain.state, log_total)

    def probabilities(self, params: Params, beta: float) -> Array:
        """Settle the modes, and give the conditionals."""
        target = self._tabulate(params, beta).target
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
        found = self._tabulate(params, beta)
        self.chain.sweep(found.target)
        log_total = self.chain.sweep(found.target, KEEP, self.q, 1.0)
        return self._expectation(found, self.chain.state, self.q, log_total)

    def probabilities(self, params: Params, beta: float) -> Array:
        """Give the conditionals of one draw at the final parameters."""
        self.chain.gibbs(self._tabulate(params, beta).target, 20)
        return super().probabilities(params, beta)


class GibbsDraws(LabelStep):
    """Draws from the posterior of the labels."""

    stochastic = accelerated = True

    def expect(self, params: Params, beta: float) -> Expectation:
        """Average over draws. One is plenty on a large graph."""
        tabulated = self._tabulate(params, beta)
        target = tabulated.target
        if target.lookup_weights is not None:  # plain sweeps cost a tenth of an iteration each
            self.chain.gibbs(target, 7)
        n_draws = min(1 + 20_000 // self.graph.n_sites, 8)
        state, found = self.chain.state, []
        for draw in range(n_draws):
            log_total = self.chain.sweep(target, DRAW, self.q, 1 / (draw + 1))
            found.append(self._expectation(tabulated, state, state, log_total))
        pseudo = PseudoLikelihood(*np.mean([each.pseudo for each in found], axis=0).tolist())
        return Expectation(self.q, pseudo, sum(each.objective for each in found) / n_draws)

    def probabilities(self, params: Params, beta: float) -> Array:
        """Average the conditionals of many sweeps, which is less noisy than counting labels."""
        target = self._tabulate(params, beta).target
        for sweep in range(int(np.clip(1e7 / self.graph.n_sites, 20, 2000))):
            self.chain.gibbs(target, 1)
            self.chain.sweep(target, DRAW, self.q, 1 / (sweep + 1))
        return self.q


class MeanField(LabelStep):
    """The product distribution q that is closest to the posterior."""

    accelerated = True
    _started = False

    def _tabulate(self, params: Params, beta: float) -> _Tabulated:
        found = super()._tabulate(params, beta)
        if not self._started:
            start_mean_field(self.chain, found.target, self.q)
            self._started = True
        return found

    def expect(self, params: Params, beta: float) -> Expectation:
        """Sweep a few times: q and the parameters reach their joint fixed point together."""
        found = self._tabulate(params, beta)
        for _ in range(2 if self.accelerated else 0):
            sweep_mean_field(found.target, self.q, overshoot=0.7)
        log_total, _ = sweep_mean_field(found.target, self.q)
        return self._expectation(found, self.q, self.q, log_total)

    def probabilities(self, params: Params, beta: float) -> Array:
        """Iterate q to its fixed point."""
        target = self._tabulate(params, beta).target
        for _ in range(500):
            _, change = sweep_mean_field(target, self.q)
            if change < default_tolerance(self.graph.n_sites) / 10:
                break
        return self.q


class BoundedMeanField(MeanField):
    """Mean field whose objective is the variational lower bound, with the exact normaliser."""

    accelerated = False

    def __init__(self, model: HiddenPotts, labels: Array, rng: np.random.Generator) -> None:
        super().__init__(model, labels, rng)
        self._log_z = model.normalizer("exact")

    def expect(self, params: Params, beta: float) -> Expectation:
        """Evaluate the bound in float64, so that rounding cannot lower it."""
        from scipy.special import entr

        found = super().expect(params, beta)
        logs, shift = self.model.log_likelihoods(params)
        q = by_site(self.graph, self.q).T.astype(float)
        q /= q.sum(axis=1, keepdims=True)
        agreement = q[self.graph.edges].prod(axis=1).sum(axis=1) @ self.graph.weights
        expected = (q * np.where(q > 0, logs + self.model.field, 0)).sum() + beta * agreement
        return found._replace(objective=shift + expected + entr(q).sum() - self._log_z(beta))


class ExactMarginals(LabelStep):
    """The true posterior, by the transfer matrix; the objective is the log-likelihood."""

    def __init__(self, model: HiddenPotts, labels: Array, rng: np.random.Generator) -> None:
        super().__init__(model, labels, rng)
        self._plan = require_transfer(self.graph, model.n_classes, MAX_MARGINAL_WORK, "Exact EM")

    def expect(self, params: Params, beta: float) -> Expectation:
        """Sum over all labellings."""
        logs, shift = self.model.log_likelihoods(params)
        posterior, marginals = self._plan.marginals(beta, logs + self.model.field)
        log_z = self._plan.moments(beta, self.model.field).log_z
        weights = as_state(self.graph, marginals.T)
        pseudo = PseudoLikelihood(np.nan, np.nan, np.nan, posterior.mean)
        return Expectation(weights, pseudo, shift + posterior.log_z - log_z)

    def probabilities(self, params: Params, beta: float) -> Array:
        """Give the exact marginals."""
        return self.expect(params, beta).weights
