"""``method="auto"``: smooth as much as predicts held-out sites best.

The pseudo-likelihood's β is right for a Potts image, but on an ordinary one it feeds on its own
smoothing. And one β cannot serve both a flat background and a fine texture.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.explore import CAP, Explorer
from pymc_potts.em.loop import QUICK, Settings, run_em
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.request import Request
from pymc_potts.em.start import labels_from
from pymc_potts.families.base import Params
from pymc_potts.graph.parts import without_edges
from pymc_potts.kernels.states import memberships
from pymc_potts.prior.coordinates import Coordinates, Pairs
from pymc_potts.search.held_out import folds, is_clearly_better, log_scores
from pymc_potts.search.modes import Mode

_STRENGTHS = (0.4, 0.55, 0.75, 1.0, 1.35, 1.8)  # times the capped pseudo-likelihood's
_LEARNING, _HOLDING = 30, 8  # iterations
_FEWEST_SITES = 200  # with data, below which held-out sites can show nothing


class Choice(NamedTuple):
    """An interaction, and a place to start from with it."""

    coordinates: Coordinates
    estimate: Estimate
    labels: Array
    is_held: bool  # or else the pseudo-likelihood goes on learning it
    scores: Array  # of the held-out sites


@dataclass(frozen=True)
class _Fold:
    """A model with some sites' data hidden, and those sites by themselves."""

    seen: HiddenPotts
    unseen: HiddenPotts
    sites: Array
    fixed: Params

    def run(self, start: Choice, rng: np.random.Generator) -> Choice:
        """Fit the visible data, and score the rest."""
        n_iterations = _HOLDING if start.is_held else _LEARNING
        settings = Settings(
            QUICK, start.coordinates, not start.is_held, self.fixed, n_iterations, None
        )
        outcome = run_em(self.seen, settings, start.labels, start.estimate, rng)
        estimate, step = outcome.history[-1] if start.is_held else outcome.estimate, outcome.step
        probabilities = memberships(
            self.seen.graph, step.probabilities(estimate), self.sites, self.seen.n_classes
        )
        scores = log_scores(probabilities.T, self.unseen.log_likelihoods(estimate.params)[0])
        return start._replace(estimate=estimate, labels=step.chain.labels(), scores=scores)


class Trial:
    """Runs candidates on the same held-out sites."""

    def __init__(self, explorer: Explorer, mode: Mode, rng: np.random.Generator) -> None:
        model, self._mode, self._rng = explorer.model, mode, rng
        fixed = explorer.known.fixed
        self._folds = [
            _Fold(model.without(sites), model.part(without_edges(sites.size), sites), sites, fixed)
            for sites in folds(explorer.features.sites, rng)
        ]

    def _starts(self, coordinates: Coordinates, theta: Array, is_held: bool) -> list[Choice]:
        """Draw labels afresh in each fold, since the mode's own have seen the hidden data."""
        estimate, interaction = Estimate(self._mode.params, theta), coordinates.interaction(theta)
        return [
            Choice(
                coordinates,
                estimate,
                labels_from(fold.seen, estimate.params, interaction, self._rng),
                is_held,
                np.empty(0),
            )
            for fold in self._folds
        ]

    def _run(self, starts: list[Choice]) -> tuple[list[Choice], Choice]:
        ends = [fold.run(start, self._rng) for fold, start in zip(self._folds, starts, strict=True)]
        return ends, ends[0]._replace(scores=np.concatenate([end.scores for end in ends]))

    def learn(self, coordinates: Coordinates) -> Choice:
        """Let the pseudo-likelihood choose."""
        return self._run(self._starts(coordinates, coordinates.read(coordinates.rest), False))[1]

    def hold(self, coordinates: Coordinates, thetas: list[Array]) -> Choice:
        """Try ever stronger interactions, each from the labels of the last, and give the best."""
        ends, found = self._starts(coordinates, thetas[0], True), []
        for theta in thetas:
            ends, choice = self._run(
                [end._replace(estimate=Estimate(self._mode.params, theta)) for end in ends]
            )
            found.append(choice)
            best = max(found, key=lambda each: each.scores.mean())
            if is_clearly_better(best.scores, choice.scores):
                break
        return best


def choose_interaction(
    request: Request, explorer: Explorer, mode: Mode, rng: np.random.Generator
) -> Choice | None:
    """Keep the pseudo-likelihood's interaction, unless another predicts clearly better."""
    if explorer.features.sites.size < _FEWEST_SITES or not explorer.model.graph.n_edges:
        return None
    coordinates, trial = (
        replace(request.coordinates, graph=explorer.model.graph),
        Trial(explorer, mode, rng),
    )
    chosen = trial.learn(coordinates)
    theta = chosen.estimate.theta
    candidates = [
        (coordinates, theta * min(CAP * coordinates.scale / np.abs(theta).max(initial=1e-9), 1))
    ]
    if isinstance(coordinates, Pairs):
        candidates = [(coordinates, theta.clip(-CAP * coordinates.scale, CAP * coordinates.scale))]
    if request.may_learn_pairs and explorer.model.n_classes > 2:
        candidates.append((explorer.coordinates, mode.theta))
    for kind, shape in candidates:
        candidate = trial.hold(kind, [strength * shape for strength in _STRENGTHS])
        if is_clearly_better(candidate.scores, chosen.scores):
            chosen = candidate
    return chosen
