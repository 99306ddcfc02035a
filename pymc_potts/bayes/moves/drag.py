"""Long steps of all the parameters on a small graph, with the labels dragged along.

Few labels pin the parameters far more tightly than the data do, so alternating the two crawls. Here
the labels cross a bridge from their old conditional to their new one, whose work stands in for the
ratio of the marginal likelihoods (Neal, 2005, "Taking bigger Metropolis steps by dragging fast
variables"; Karagiannis and Andrieu, 2013).
"""

import math

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.density import Conditional, Density
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import name_of
from pymc_potts.kernels.bridge import cross_bridge

DRAG_STEPS = 24
_MOST_SITES = 500
_MOST_PARAMETERS = 30


class Drag:
    """The proposal, and the parts of its acceptance ratio that do not need log Z."""

    def __init__(self, reading: Reading) -> None:
        self._sampled = reading.sampled
        self._names = list(map(name_of, reading.exchanged + reading.smooth))
        self._smooth = reading.smooth_density if reading.smooth else None

    @staticmethod
    def applies(reading: Reading) -> bool:
        """Say whether the bridge is cheap, and the labels' table is their whole conditional."""
        if len(reading.sampled) != 1 or reading.tables or reading.is_augmented:
            return False
        if reading.size(reading.smooth + reading.exchanged) > _MOST_PARAMETERS:
            return False
        (potts,) = reading.sampled
        is_coupled = potts.general and potts.general.coupled
        return potts.graph.n_sites <= _MOST_SITES and not is_coupled

    def position(self, state: State) -> Array:
        """Give all the parameters as a vector."""
        return np.concatenate([state.point[name] for name in self._names], axis=None)

    def propose(self, state: State, history: list[Array]) -> State:
        """Add a multiple of the difference of two past positions (ter Braak and Vrugt, 2008)."""
        rng, values, start = state.rng, {}, 0
        first, second = rng.integers(len(history) // 4, len(history), 2)
        step = (history[first] - history[second]) * math.exp(rng.uniform(-1.5, 0))
        for name in self._names:
            old = state.point[name]
            change = step[start : start + old.size].reshape(old.shape)
            values[name] = np.asarray(old + change, old.dtype)
            start += old.size
        return state.moved(values)

    def gain_given_labels(self, state: State, moved: State, exchanged: Density) -> float:
        """Give the rise in every term but the labels' prior, one block of parameters at a time.

        A constraint that links the blocks may forbid the point halfway. The way back passes through
        that same point only if it takes the blocks in the other order, so the order is random.
        """
        blocks = [self._smooth, exchanged] if self._smooth else [exchanged]
        if state.rng.random() >= 0.5:
            blocks.reverse()
        gain = 0.0
        for density in blocks:
            conditional = Conditional(density, state)
            old, new = density.position(state), density.position(moved)
            gain += conditional.evaluate(new).logp - conditional.evaluate(old).logp
            state = density.moved(state, new)
        return gain

    def follow(self, state: State, moved: State) -> tuple[State, float]:
        """Drag the labels to the new parameters, and give the correction to the log ratio.

        The correction is the bridge's work, less the rise in energy had the labels stayed.
        """
        (potts,) = self._sampled
        chain = state.chains[potts.name].fork(state.rng)
        start, end = potts.target(state, own_table=True), potts.target(moved)
        if ((start.table > -1e20) != (end.table > -1e20)).any():
            # No linear bridge can change which labels are possible, so they stay as they are.
            return moved, 0.0
        rise = cross_bridge(chain, start, end, 0, state.rng)
        work = cross_bridge(chain, start, end, DRAG_STEPS, state.rng)
        return moved._replace(chains=moved.chains | {potts.name: chain}), work - rise
