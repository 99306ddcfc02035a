"""Reaching EM's fixed point sooner, and telling when it has been reached."""

from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.parameters import Params, are_valid
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.prior.coordinates import Coordinates, within

_SITES_AVERAGED = 10**6


class Estimate(NamedTuple):
    """The emission's parameters, and the prior's."""

    params: Params
    theta: Array  # the coordinates of the interaction
    weights: Array | None = None  # of the classes, if the prior has any


def average(model: HiddenPotts, estimates: list[Estimate]) -> Estimate:
    """Take the mean of each parameter."""
    shares = np.full(len(estimates), 1 / len(estimates))
    params = model.family.combined([estimate.params for estimate in estimates], shares)
    theta = np.mean([estimate.theta for estimate in estimates], axis=0)
    if estimates[0].weights is None:
        return Estimate(params, theta)
    return Estimate(params, theta, shares @ np.array([estimate.weights for estimate in estimates]))


def default_tolerance(n_sites: int) -> float:
    """Bound the movement over three iterations, for the deterministic methods.

    On a large graph some boundary is always creeping, long after the segmentation has settled.
    """
    return min(1e-2, 1e-5 + 1e-8 * n_sites)


def _standardise(model: HiddenPotts, coordinates: Coordinates, estimates: list[Estimate]) -> Array:
    """Give (estimates, K + 1, P) values, on a scale where one site's estimate errs by about 1.

    The last row is the interaction.
    """
    params, theta, _ = estimates[-1]
    by_class = model.family.standardise([estimate.params for estimate in estimates], params)
    result = np.zeros((len(estimates), model.n_classes + 1, max(by_class.shape[2], theta.size)))
    result[:, :-1, : by_class.shape[2]] = by_class
    unit = np.maximum(coordinates.scale, np.abs(theta))
    result[:, -1, : theta.size] = np.array([estimate.theta for estimate in estimates]) / unit
    return result


class Momentum:
    """Nesterov's extrapolation, for as long as small steps keep pointing the same way."""

    def __init__(self, model: HiddenPotts, coordinates: Coordinates) -> None:
        self._model, self._coordinates = model, coordinates
        self._previous: Estimate | None = None
        self._run = 1  # steps since the last turn
        self._step: Array | float = 0.0

    def __call__(self, current: Estimate, updated: Estimate) -> Estimate:
        """Give the estimate that the next iteration should start from."""
        model, previous = self._model, self._previous
        self._previous, run, self._run = updated, self._run, 1
        if previous is None or not model.traits.has_known_domains:
            return updated
        standard = _standardise(model, self._coordinates, [previous, current, updated])
        before, start, end = standard.reshape(3, -1)
        step, travel = end - start, end - before
        # A likelihood that reads the last labels can swing to and fro, which momentum would feed.
        swings = model.family.reads_neighbours and np.sum(step * self._step) < 0
        self._step = step
        if swings or step @ travel <= 0 or abs(travel).max() > 0.5:
            return updated
        momentum = run / (run + 3)  # Nesterov's own schedule
        onward = np.array([1 + momentum, -momentum])
        params = model.family.combined([updated.params, previous.params], onward)
        if not are_valid(params, model.family.parameters):
            return updated
        self._run = run + 1
        theta = updated.theta + momentum * (updated.theta - previous.theta)
        largest = np.maximum(np.abs(updated.theta), self._coordinates.largest)
        return Estimate(params, within(theta, largest), updated.weights)


class Monitor:
    """Compares stretches of the history, since one step says little when progress is slow."""

    def __init__(
        self,
        model: HiddenPotts,
        coordinates: Coordinates,
        tol: float | None,
        stochastic: bool,
        is_warm: bool,
    ) -> None:
        self._model, self._coordinates = model, coordinates
        self._tol = tol
        self._stochastic = stochastic
        self._next_check = 24 if stochastic else 6
        if is_warm:  # then iterations only average out noise, of which a large graph has little
            self._next_check = int(np.clip(_SITES_AVERAGED / model.graph.n_sites, 8, 24))

    def has_settled(self, history: list[Estimate], objectives: list[float], state: Array) -> bool:
        """Say whether the run may stop."""
        n, n_sites = len(history), self._model.graph.n_sites
        if n < self._next_check:
            return False
        if self._stochastic:
            self._next_check = n + 1 + n // 10
            return self._batches_agree(history, state)
        if history[-1].weights is not None and self._tol is None:
            # Overlapping classes leave a mixture a flat ridge, and following it fits only noise.
            return (objectives[-1] - objectives[-4]) / 3 <= 3e-6 * n_sites
        tol = self._tol or default_tolerance(n_sites)
        # The interaction is the last to settle, and is far cheaper to test.
        old, new = history[-4].theta, history[-1].theta
        if (abs(new - old) > tol * np.maximum(self._coordinates.scale, abs(new))).any():
            return False
        latest = _standardise(self._model, self._coordinates, history[-4:])
        return bool(np.ptp(latest, axis=0).max() <= tol)

    def _batches_agree(self, history: list[Estimate], state: Array) -> bool:
        """Cut the second half into four, and allow their means to differ by one standard error.

        Where the labels hide most of the information, the iterates' own spread is that error. A
        drift cannot pass for it, since it makes the means differ by over twice the spread.
        """
        model, n, size = self._model, len(history), len(history) // 8
        iterates = _standardise(model, self._coordinates, history[n - 4 * size :])
        means = iterates.reshape(4, size, *iterates.shape[1:]).mean(axis=1)
        sizes = class_sizes(model.graph, state, model.n_classes)
        errors = 1 / np.sqrt(np.append(sizes, model.graph.n_sites / 4).clip(1e-3))[:, None]
        allowed = np.maximum(errors.clip(self._tol or 1e-2), iterates.std(axis=0))
        return bool((np.ptp(means, axis=0) <= allowed).all())
