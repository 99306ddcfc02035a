"""``method="auto"``: keep the simplest model, unless held-out sites clearly prefer another."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.explore import CAP, DOMAINS, Exploration, Explorer, short_run
from pymc_potts.em.held_out import HeldOut
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.plan import FitPlan
from pymc_potts.families.blurred import FIRST_SHARE, MIXED_SHARE
from pymc_potts.families.parameters import Params
from pymc_potts.prior.coordinates import Coordinates
from pymc_potts.search.modes import Mode
from pymc_potts.search.paired import is_clearly_better

# Where an interaction comes from, in the words of ``fit.smoothing``.
ESTIMATED = "estimated"
CHOSEN = "chosen by held-out sites"
BY_LABELS = "chosen by known labels"
FOR_DOMAINS = "set for domains"
HELD = "held"

_STEP = 4 / 3  # between the multiples of an interaction that are tried
_MOST_STEPS = 3
_NEARLY_ALL = 0.9  # of a boundary's sites; from 0.8 to 0.95, the mean error is the same


class Candidate(NamedTuple):
    """A model of the explored sites, with its estimate."""

    model: HiddenPotts
    coordinates: Coordinates
    estimate: Estimate
    labels: Array
    smoothing: str = ESTIMATED  # where the interaction comes from; only this kind goes on changing

    @classmethod
    def at(cls, explorer: Explorer, mode: Mode) -> "Candidate":
        """Take a mode of the search, without its class weights."""
        estimate = Estimate(mode.params, mode.theta)
        return cls(explorer.model, explorer.coordinates, estimate, mode.labels)

    def scores(self, held_out: HeldOut) -> Array:
        """Give the log-density of each held-out site."""
        interaction = self.coordinates.interaction(self.estimate.theta)
        return held_out.scores(self.model, self.estimate.params, interaction, self.labels)

    @property
    def strength(self) -> float:
        """The largest coordinate of the interaction, in critical values."""
        return float(np.abs(self.estimate.theta).max(initial=0) / self.coordinates.scale)

    def times(self, factor: float, smoothing: str = CHOSEN) -> "Candidate":
        """Multiply the interaction."""
        estimate = self.estimate._replace(theta=factor * self.estimate.theta)
        return self._replace(estimate=estimate, smoothing=smoothing)

    def under(self, coordinates: Coordinates) -> "Candidate":
        """Change to another kind of interaction, at its starting value."""
        estimate = self.estimate._replace(theta=coordinates.read(coordinates.rest))
        return self._replace(coordinates=coordinates, estimate=estimate)

    def refitted(self, fixed: Params, rng: np.random.Generator) -> "Candidate":
        """Do a short run."""
        learns = self.smoothing == ESTIMATED
        estimate, labels = short_run(
            self.model, self.coordinates, learns, fixed, self.labels, self.estimate, rng
        )
        return self._replace(estimate=estimate, labels=labels)


def choose(
    plan: FitPlan, exploration: Exploration, mode: Mode, rng: np.random.Generator
) -> Candidate:
    """Decide whether boundaries are blurred, and how strongly to smooth."""
    explorer, lags = exploration.explorer, exploration.lags
    model, fixed = explorer.model, explorer.fixed
    asked = replace(plan.coordinates, graph=model.graph, bound=CAP)
    start = Candidate.at(explorer, mode)
    if not plan.learns_interaction:
        start = start.under(asked)._replace(smoothing=HELD)
    # Correlated noise would lead the classes astray before any interaction could hold them.
    held = fixed if lags is None else mode.params
    if not model.has_domains:
        start = start.refitted(mode.params, rng)  # without the search's class weights, or its lags
    if plan.may_blur and model.can_blur and (blurred := _blurred(start, exploration, rng)):
        start, held = blurred, fixed
    if not plan.learns_interaction:
        return start

    plain = start.under(asked).refitted(held, rng)
    if model.has_domains and plain.strength > 1:
        plain = plain._replace(estimate=plain.estimate._replace(params=mode.params))
        return plain.times(max(DOMAINS / plain.strength, 1), FOR_DOMAINS)
    held_out = HeldOut(model, rng, lags)
    # Correlated noise makes the data's evidence look stronger than it is, and never weaker.
    factors = (1 / _STEP, _STEP) if lags is None else (_STEP,)
    plain_scores = plain.scores(held_out)
    rivals = [_best_multiple(plain, plain_scores, factors, held_out)]
    if plan.may_learn_pairs and model.n_classes > 2:
        pairs = start.times(1)
        rivals.append(_best_multiple(pairs, pairs.scores(held_out), factors[:-1], held_out))
    best, scores = max(rivals, key=lambda rival: rival[1].sum())
    if is_clearly_better(scores, plain_scores):
        return best
    if lags is not None:  # where more learning would only follow the noise
        return plain.times(1)
    # The pseudo-likelihood feeds on its own smoothing, so it may rise only half a step further.
    bound = math.sqrt(_STEP) * max(plain.strength, 1)
    return plain._replace(coordinates=replace(asked, bound=bound))


def _blurred(
    sharp: Candidate, exploration: Exploration, rng: np.random.Generator
) -> Candidate | None:
    """Fit mixed sites. Keep them if they are the rule, and that fit is clearly worse without them.

    Mixing acts between adjacent sites, so these folds leave no gap round a site. Labels that follow
    correlated noise then make some sites look mixed. But a blur that is wide enough to correlate
    the noise mixes nearly all the sites of a boundary, so that is asked of it.
    """
    explorer, (params, theta, _) = exploration.explorer, sharp.estimate
    params = params | {MIXED_SHARE: np.full(sharp.model.n_classes, FIRST_SHARE)}
    model = sharp.model.with_parts(is_blurred=True)
    blurred = sharp._replace(model=model, estimate=Estimate(params, theta))
    blurred = blurred.refitted(explorer.fixed, rng)
    least = FIRST_SHARE if exploration.lags is None else _NEARLY_ALL
    if blurred.estimate.params[MIXED_SHARE][0] < least:
        return None
    unmixed, held_out = blurred._replace(model=sharp.model), explorer.held_out
    is_needed = is_clearly_better(blurred.scores(held_out), unmixed.scores(held_out))
    return blurred if is_needed else None


def _best_multiple(
    candidate: Candidate, scores: Array, factors: tuple[float, ...], held_out: HeldOut
) -> tuple[Candidate, Array]:
    """Multiply an interaction by the first factor that helps, for as long as it clearly helps.

    A step down that helps only a little has passed the peak, so half of it is taken.
    """
    best = candidate
    for factor in factors:
        for _ in range(_MOST_STEPS):
            trial = best.times(factor)
            if not is_clearly_better(trial_scores := trial.scores(held_out), scores):
                if factor < 1 and trial_scores.sum() > scores.sum():
                    best, scores = best.times(math.sqrt(factor)), trial_scores
                break
            best, scores = trial, trial_scores
        if best is not candidate:
            break
    return best, scores
