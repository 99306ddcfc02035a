"""Runs that alternate a few iterations of EM with a step of the field."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.observations import ValueKind
from pymc_potts.data.scales import bulk_range, noise_scale, thinned
from pymc_potts.em.bias.field import link_of, with_correction
from pymc_potts.em.bias.trends import image_signals, trend_within_regions
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.explore import CAP
from pymc_potts.em.loop import QUICK, Settings, run_em
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.biased import image_levels, prior_scale
from pymc_potts.families.effects import Link
from pymc_potts.families.parameters import Params
from pymc_potts.graph.surfaces import Surfaces
from pymc_potts.kernels.states import memberships
from pymc_potts.prior.coordinates import Strength
from pymc_potts.prior.interaction import Interaction, critical_scale

MOST_ROUNDS = 25
TRIAL_SITES = 200_000  # times rounds, for each start
LEVEL_REACH = 2.0  # prior deviations round a guess at a new image's level, which are searched
_SAMPLE = 30_000  # sites, at least, that a step of the field looks at
_ITERATIONS = 3  # of EM, between two steps of the field
_CAUTION = 0.04  # nats for each site
_STRIDE = 1.5  # times a step, since the labels undo a part of each
_SETTLED = 0.005  # a step's root mean square, in units of the noise; a corner may still creep


class Attempt(NamedTuple):
    """A field with the classes and labels that go with it."""

    effect: Array
    params: Params
    labels: Array
    theta: Array | None = None
    score: float = -np.inf
    last_step: float = np.inf
    information: Array = np.zeros((1, 1))  # of one site, about each channel's effect


class Alternation:
    """Improves attempts at one model's field. Without an interaction, it learns β to rank them."""

    def __init__(
        self,
        model: HiddenPotts,
        interaction: Interaction | None,
        held: Params,
        rng: np.random.Generator,
        surfaces: list[Surfaces],
    ) -> None:
        graph, k, data = model.graph, model.n_classes, model.data
        self._model, self._held, self._rng, self._surfaces = model, held, rng, surfaces
        self._scale = prior_scale(data, link_of(model))
        first = interaction or Interaction(critical_scale(graph, k))
        self._coordinates = Strength(graph, k, first, CAP)
        self._learns_beta = interaction is None and graph.n_edges > 0

        is_usable, self._nudge = data.observed, 0.02 * noise_scale(data.values)
        if link_of(model) is Link.LOG:
            if data.kind is not ValueKind.COUNTS:  # No gain changes an exact 0.
                is_usable &= (np.abs(data.values) > 0).any(axis=0)
            largest = np.abs(bulk_range(data.values)).max(axis=(0, 2), initial=1e-300)
            self._nudge = (self._nudge / largest).clip(max=0.02)
        size = max(_SAMPLE, 100 * sum(len(image.values) for image in surfaces))
        is_drawn = rng.random(graph.n_sites) * is_usable.sum() < size
        self._sites = np.flatnonzero(is_usable & is_drawn)
        self._sample = model.unconnected(self._sites)

    @cached_property
    def _designs(self) -> list[tuple[Array, Array]]:
        """For each image, which of the sampled sites it has, and its polynomials there."""
        numbers, designs = np.full(self._model.graph.n_sites, -1), []
        numbers[self._sites] = np.arange(self._sites.size)
        for sites, terms in self._surfaces:
            used = np.flatnonzero(numbers[sites] >= 0)
            designs.append((numbers[sites[used]], terms.take(used, axis=1)))
        return designs

    def _newton_step(self, slopes: Array, information: Array, effect: Array) -> Array:
        """Give the next field, from the sampled sites' (C, n) slopes and information."""
        result = effect.copy()
        for (sites, terms), (rows, design) in zip(self._surfaces, self._designs, strict=True):
            for channel, scale in enumerate(self._scale):
                # In units of the prior's scale, float32 holds any data's sums.
                roots = np.sqrt(information[channel, rows] * scale**2).astype(np.float32)
                weighted = design * roots
                precision = (weighted @ weighted.T).astype(float) + np.eye(len(terms))
                standard_effect = (effect[channel, self._sites[rows]] / scale).astype(np.float32)
                coefficients = design @ standard_effect / max(rows.size, 1)
                gradient = design @ (slopes[channel, rows] * scale).astype(np.float32)
                step = np.linalg.solve(precision, gradient - coefficients)
                result[channel, sites] += scale * (step.astype(np.float32) @ terms)
        if not self._held:  # The classes' means carry any constant.
            result -= image_levels(result, self._surfaces).mean(axis=0)[:, None]
        return result

    def _slopes(self, attempt: Attempt, weights: Array) -> Array:
        """Differentiate the sampled sites' expected log-likelihood in each channel's effect."""

        def expected(channel: int, shift: float) -> Array:
            effect = attempt.effect[:, self._sites]
            effect[channel] += shift
            model, log_jacobian = with_correction(self._sample, effect)
            logs = model.log_likelihoods(attempt.params)[0].T.clip(-1e30)
            constants = model.family.site_constants(slice(None))
            return (weights * logs).sum(axis=0) + constants + log_jacobian

        return np.array(
            [
                (expected(channel, nudge) - expected(channel, -nudge)) / (2 * nudge)
                for channel, nudge in enumerate(self._nudge)
            ]
        )

    def advance(self, attempt: Attempt, n_rounds: int, ranks: bool = False) -> Attempt:
        """Alternate until the field settles.

        Only a run that ``ranks`` starts learns β. Strong smoothing tells a right field from a wrong
        one, but holds boundaries where they are.
        """
        for _ in range(n_rounds):
            if attempt.last_step < _SETTLED:
                break
            attempt = self._one_round(attempt, ranks)
        return attempt

    def _one_round(self, attempt: Attempt, ranks: bool) -> Attempt:
        coordinates, theta = self._coordinates, attempt.theta
        settings = Settings(
            method=QUICK,
            coordinates=coordinates,
            learns_interaction=ranks and self._learns_beta,
            fixed=self._held,
            max_iter=_ITERATIONS,
        )
        if theta is None or not ranks:
            theta = coordinates.read(coordinates.rest)
        model, log_jacobian = with_correction(self._model, attempt.effect)
        outcome = run_em(
            model, settings, attempt.labels, Estimate(attempt.params, theta), self._rng
        )
        attempt = attempt._replace(params=outcome.estimate.params)

        weights = memberships(model.graph, outcome.step.q, self._sites, model.n_classes)
        weights = weights / weights.sum(axis=0, dtype=float)
        slopes = self._slopes(attempt, weights)
        information = (slopes**2 @ weights.T / weights.sum(axis=1).clip(1)) @ weights
        effect = self._newton_step(slopes * (1 if ranks else _STRIDE), information, attempt.effect)
        step = (effect - attempt.effect)[:, self._sites]
        return attempt._replace(
            effect=effect,
            labels=outcome.step.chain.labels(),
            theta=outcome.history[-1].theta if ranks else attempt.theta,
            score=outcome.objectives[-1] + float(np.sum(log_jacobian)),
            last_step=np.sqrt(np.mean(information * step**2)),
            information=information.mean(axis=1, keepdims=True),
        )

    def first_effects(self) -> list[Array]:
        """Guess the field: as flat, as the image's trend, and as its trend within regions.

        The second suits fine textures. The third suits large regions, whose edges it leaves out,
        and is made at two scales.
        """
        signals, known = image_signals(self._model)
        smoothest = signals[1].astype(float)
        flat = np.zeros(smoothest.shape)
        mean = (smoothest * known).sum(axis=1) / known.sum(axis=1).clip(1)
        weights = 100 * known[:, self._sites] / self._scale[:, None] ** 2
        residuals = (smoothest - mean[:, None])[:, self._sites]
        trend = self._newton_step(weights * residuals, weights, flat)
        graph, surfaces, rng = self._model.graph, self._surfaces, self._rng
        within = [trend_within_regions(graph, surfaces, signal, known, rng) for signal in signals]
        return [flat, trend, *within]

    def levelled(self, effect: Array, guess: Array, params: Params) -> Array:
        """Add the constant, near a guess, under which known classes best explain the sites."""
        from scipy.special import logsumexp

        sites = thinned(self._sites)[::4]
        sample = self._model.unconnected(sites)

        def score(level: Array) -> float:
            model, log_jacobian = with_correction(sample, effect[:, sites] + level[:, None])
            logs = logsumexp(model.log_likelihoods(params)[0], axis=1)
            return float(np.sum(logs + model.family.site_constants(slice(None)) + log_jacobian))

        levels = guess + np.linspace(-LEVEL_REACH, LEVEL_REACH, 25)[:, None] * self._scale
        return effect + max(levels, key=score)[:, None]

    def best(self, starts: list[Attempt], likely: Array) -> Attempt:
        """Narrow the starts down by halves, and finish the best guessed one and the best flat one.

        A field can mimic large regions, and score about as well by having no boundaries. So one
        that is far from the ``likely`` trend within regions must score clearly better. A flat start
        is slow to improve, but a guess that overshoots can misname a whole region.
        """
        n_sites = self._model.graph.n_sites
        n_rounds = int(np.clip(TRIAL_SITES / n_sites, 1, 6))

        def merit(attempt: Attempt) -> float:
            variances = np.var(attempt.effect - likely, axis=1, keepdims=True)
            distance = np.mean(attempt.information * variances)
            return attempt.score - _CAUTION * n_sites * float(np.log1p(distance))

        def ranked(attempts: list[Attempt]) -> list[Attempt]:
            advanced = [
                self.advance(_unsettled(attempt), n_rounds, ranks=True) for attempt in attempts
            ]
            return sorted(advanced, key=merit, reverse=True)

        finalists = []
        for is_guessed in False, True:
            attempts = [start for start in starts if start.effect.any() == is_guessed]
            while len(attempts) > 1:
                attempts = ranked(attempts)[: len(attempts) // 2]
            if attempts:
                finalists.append(self.advance(_unsettled(attempts[0]), MOST_ROUNDS, is_guessed))
        return ranked(finalists)[0]


def _unsettled(attempt: Attempt) -> Attempt:
    return attempt._replace(last_step=np.inf)
