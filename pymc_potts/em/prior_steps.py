"""The M-steps of the interaction."""

from collections.abc import Callable

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.em.label_steps import Expectation
from pymc_potts.em.model import HiddenPotts
from pymc_potts.kernels.chain import Chain
from pymc_potts.prior.coordinates import Coordinates, Strength
from pymc_potts.prior.equilibrium import cycle
from pymc_potts.prior.transfer import TransferMatrix, plan_transfer

type PriorStep = Callable[[Array, Expectation], Array]  # from θ to the next θ

_EXACT_WORK = 10**6  # the transfer matrix runs several times in each iteration
_PRIOR_CYCLES = 8
_MEMORY = 200  # readings of the prior's statistics, for their covariance


def held(theta: Array, expectation: Expectation) -> Array:
    """Leave the interaction as it is."""
    return theta


def by_pseudo_likelihood(coordinates: Coordinates) -> PriorStep:
    """Take one Newton step."""
    return lambda theta, expectation: coordinates.newton_step(
        theta, expectation.score, expectation.information
    )


def by_likelihood(
    model: HiddenPotts, coordinates: Coordinates, method: str, rng: np.random.Generator
) -> PriorStep:
    """Make the prior's expected statistics equal to the posterior's."""
    if isinstance(coordinates, Strength):
        curve = model.normalizer(coordinates.rest, method)
        return lambda theta, expectation: np.array(
            [curve.solve(expectation.statistics[0], theta[0], coordinates.largest)]
        )
    plan = (
        model.transfer
        if method == "exact"
        else plan_transfer(model.graph, model.n_classes, _EXACT_WORK)
    )
    if plan is None:
        return StochasticNewton(model, coordinates, rng)
    return lambda theta, expectation: _maximise(
        plan, model.field, coordinates, theta, expectation.statistics
    )


def _maximise(
    plan: TransferMatrix, field: Array, coordinates: Coordinates, start: Array, observed: Array
) -> Array:
    """Maximise the energy of the observed statistics less log Z, which is concave in θ."""
    from scipy.optimize import minimize

    def cost(theta: Array) -> tuple[float, Array]:
        prior = plan.expectations(coordinates.interaction(theta), field)
        return prior.moments.log_z - theta @ observed, coordinates.statistics(
            prior.pairs
        ) - observed

    bounds = [(-coordinates.largest, coordinates.largest)] * start.size
    return minimize(
        cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-14}
    ).x


class StochasticNewton:
    """Follows θ with one chain from the prior (Younes, 1988), since several βs have no table."""

    def __init__(
        self, model: HiddenPotts, coordinates: Coordinates, rng: np.random.Generator
    ) -> None:
        self._model, self._coordinates, self._rng = model, coordinates, rng
        self._chain: Chain | None = None
        self._deviations: list[Array] = []

    def __call__(self, theta: Array, expectation: Expectation) -> Array:
        """Take half a Newton step, and a short one, since the chain lags behind θ."""
        model, coordinates = self._model, self._coordinates
        target = coordinates.interaction(theta).target(model.graph, model.field_table)
        chain = self._chain = self._chain or Chain.disordered(target, self._rng)
        readings = np.empty((_PRIOR_CYCLES, theta.size))
        for reading in readings:
            cycle(chain, target)
            reading[:] = coordinates.statistics(chain.pair_weights(model.n_classes))
        self._deviations = [*self._deviations, *(readings - readings.mean(axis=0))][-_MEMORY:]
        deviations = np.array(self._deviations)
        covariance = deviations.T @ deviations / len(deviations)
        information = 2 * covariance + np.diag(0.2 * covariance.diagonal() + 1e-2)
        step = np.linalg.solve(information, expectation.statistics - readings.mean(axis=0))
        reach = 0.1 * coordinates.scale
        step *= reach / max(np.abs(step).max(), reach)
        return (theta + step).clip(-coordinates.largest, coordinates.largest)
