"""``method="auto"``: smooth as much as predicts held-out sites best.

The pseudo-likelihood's β is right for a Potts image, but on an ordinary one it feeds on its own
smoothing. And one β cannot serve both a flat background and a fine texture. So the emission is
estimated under a capped interaction, and held-out sites choose what multiple of it labels the
image.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.explore import CAP, DOMAINS, Explorer
from pymc_potts.em.label_steps import LabelStep, QuickDraws
from pymc_potts.em.loop import QUICK, Settings, run_em
from pymc_potts.em.request import Request
from pymc_potts.em.start import labels_from
from pymc_potts.families.base import Params
from pymc_potts.graph.parts import without_edges
from pymc_potts.kernels.states import memberships
from pymc_potts.prior.coordinates import Coordinates, Pairs
from pymc_potts.search.held_out import (
    best_strength,
    folds,
    is_clearly_better,
    log_scores,
    misleading_share,
)
from pymc_potts.search.modes import Mode

_STRENGTHS = (0.42, 0.56, 0.75, 1.0, 1.33, 1.78)  # times the capped pseudo-likelihood's
_ITERATIONS = 30
_IN_DOMAINS = 1.0  # critical values, past which classes that are mixtures form large regions
_BURN_IN = 30  # sweeps
FEWEST_SITES = 200  # with data, below which held-out sites can show nothing


class Choice(NamedTuple):
    """How to estimate the emission, and how to smooth the labels."""

    coordinates: Coordinates
    estimate: Estimate
    scores: Array  # of the held-out sites
    smoothing: Array | None = None  # θ for the labels; without it, θ goes on being learnt
    is_for_domains: bool = False

    @property
    def strength(self) -> float:
        """How strongly the labels are smoothed, in critical values."""
        theta = self.estimate.theta if self.smoothing is None else self.smoothing
        return float(np.abs(theta).mean() / self.coordinates.scale)

    @property
    def is_ordered(self) -> bool:
        """Whether a Potts prior as strong as the estimate would fill the graph with one class."""
        return bool(np.abs(self.estimate.theta).mean() > 1.15 * self.coordinates.scale)


class Trial:
    """Scores candidates on the same held-out sites."""

    def __init__(
        self, explorer: Explorer, mode: Mode, rng: np.random.Generator, n_hidden: int = 2500
    ) -> None:
        model, self._fixed, self._rng = explorer.model, explorer.known.fixed, rng
        sites = explorer.features.sites
        misleading = misleading_share(
            model.log_likelihoods(mode.params)[0][sites], mode.labels[sites]
        )
        self._noisiness = float(np.interp(misleading, [0.1, 0.19], [0, 1]))
        self._sites = folds(sites, n_hidden, rng)
        self._seen = [model.without(sites) for sites in self._sites]
        self._unseen = [model.part(without_edges(sites.size), sites) for sites in self._sites]

    def _steps(self, coordinates: Coordinates, estimate: Estimate) -> list[LabelStep]:
        """Draw labels afresh in each fold, since a mode's own have seen the hidden data."""
        interaction = coordinates.interaction(estimate.theta)
        return [
            QuickDraws(
                model,
                coordinates,
                labels_from(model, estimate.params, interaction, self._rng),
                self._rng,
            )
            for model in self._seen
        ]

    def scores(self, steps: list[LabelStep], estimate: Estimate) -> Array:
        """Give log p(y_i | the visible data) of every hidden site."""
        found = []
        for step, sites, unseen in zip(steps, self._sites, self._unseen, strict=True):
            step.settle(estimate, _BURN_IN)
            shares = memberships(step.graph, step.probabilities(estimate), sites, unseen.n_classes)
            found.append(log_scores(shares.T, unseen.log_likelihoods(estimate.params)[0]))
        return np.concatenate(found)

    def score(self, coordinates: Coordinates, estimate: Estimate) -> Array:
        """Give :meth:`scores` from a fresh start."""
        return self.scores(self._steps(coordinates, estimate), estimate)

    def learn(self, coordinates: Coordinates, params: Params) -> Choice:
        """Let the pseudo-likelihood choose, from the visible data of the first fold."""
        model, estimate = self._seen[0], Estimate(params, coordinates.read(coordinates.rest))
        settings = Settings(QUICK, coordinates, True, self._fixed, _ITERATIONS, None)
        labels = labels_from(model, params, coordinates.rest, self._rng)
        estimate = run_em(model, settings, labels, estimate, self._rng).estimate
        return Choice(coordinates, estimate, self.score(coordinates, estimate))

    def rescale(
        self, coordinates: Coordinates, learnt: Estimate, strengths: Sequence[float]
    ) -> Choice:
        """Try ever stronger multiples of an interaction, each from the labels of the last."""
        cap, theta = CAP * coordinates.scale, learnt.theta
        is_pairs = isinstance(coordinates, Pairs)
        shape = (
            theta.clip(-cap, cap)
            if is_pairs
            else theta * min(cap / np.abs(theta).max(initial=1e-9), 1)
        )
        # Where some pairs reach the cap and others do not, the first hardly touch, and stay apart.
        apart = (shape > 0.9 * cap) & (is_pairs and shape.min() < 0.8 * cap)

        def at(strength: float) -> Estimate:
            return Estimate(
                learnt.params, np.where(apart, cap * max(strength, 1.5), strength * shape)
            )

        steps, found = self._steps(coordinates, at(strengths[0])), []
        for strength in strengths:
            found.append(self.scores(steps, at(strength)))
            best = max(found, key=np.mean)
            if is_clearly_better(best, found[-1]):
                break
        # The peak is flat, but the cost of missing it is not even. Where a site's own data seldom
        # mislead, smoothing erases detail and biases the emission. Where they often do, too little
        # lets a class widen to take in its neighbours' noise.
        strength = best_strength(strengths, found) * (0.85 + 0.15 * self._noisiness)
        own = found[strengths.index(1.0) :][:1]
        has_texture = is_pairs and shape.min() < 1.15 * coordinates.scale
        if has_texture and own and not is_clearly_better(best, own[0], 1.5):
            strength = min(strength, 0.9)  # these costs describe the image, and are a little high
        theta = at(strength).theta
        # A strength that predicts clearly worse would let one class swallow another.
        safe = max(
            each
            for each, scores in zip(strengths, found, strict=False)
            if not is_clearly_better(best, scores)
        )
        safe *= 1.33 if is_pairs else 1  # pairs that are kept apart give some protection
        for_emission = self._noisiness * min(safe, 1.0) * shape + (1 - self._noisiness) * theta
        return Choice(coordinates, learnt._replace(theta=for_emission), best, theta)


def choose_interaction(
    request: Request, explorer: Explorer, mode: Mode, rng: np.random.Generator
) -> Choice | None:
    """Keep the pseudo-likelihood's interaction, unless another predicts clearly better."""
    if explorer.features.sites.size < FEWEST_SITES or not explorer.model.graph.n_edges:
        return None
    coordinates = replace(request.coordinates, graph=explorer.model.graph)
    trial = Trial(explorer, mode, rng)
    chosen = trial.learn(coordinates, mode.params)
    is_ordered = chosen.is_ordered  # then the image is no Potts draw, and the emission has drifted
    if explorer.model.has_domains and chosen.strength > _IN_DOMAINS:
        theta = chosen.estimate.theta * max(DOMAINS / chosen.strength, 1)
        return Choice(
            coordinates, Estimate(mode.params, theta), chosen.scores, theta, is_for_domains=True
        )
    params = mode.params if is_ordered else chosen.estimate.params
    candidates = [(coordinates, chosen.estimate._replace(params=params))]
    if request.may_learn_pairs and explorer.model.n_classes > 2:
        candidates.append((explorer.coordinates, Estimate(mode.params, mode.theta)))
    own = chosen
    for kind, learnt in candidates:
        candidate = trial.rescale(kind, learnt, _STRENGTHS if is_ordered else _STRENGTHS[1:])
        errors = 1.5 if is_ordered else 2.5
        if kind is not coordinates and chosen.strength >= CAP:
            errors = 2.5  # an image that is smooth everywhere has no texture to serve
        elif chosen is not own:
            errors = 1.0  # between two departures
        if is_clearly_better(candidate.scores, chosen.scores, errors):
            chosen = candidate
    return chosen
