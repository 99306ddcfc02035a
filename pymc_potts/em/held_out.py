"""How well an estimate predicts the data of sites that it has not seen."""

import math

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.parameters import Params
from pymc_potts.graph import Graph
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.states import as_state
from pymc_potts.kernels.sweeps import KEEP
from pymc_potts.kernels.tables import blank_table, flat_table, log_mixtures, tabulate_visible
from pymc_potts.prior.interaction import Interaction

_FOLDS = 4
_ENOUGH = 10_000  # scored sites, past which no further fold is used
_DRAWS = 4


class HeldOut:
    """Folds of a model's sites, on which any number of estimates are scored alike.

    Where the noise is correlated, a hidden site's neighbours would give its noise away, and labels
    that follow the noise would score well. So with ``lags`` for a lattice's axes, each scored site
    is hidden with all those that are nearer to it than that.

    Each fold averages some draws, after twice as many sweeps in which the hidden sites forget
    their data. Two modes differ by far more than two interactions do, so a score that ``is_rough``
    has half the draws, and no more folds than it needs.
    """

    def __init__(
        self,
        model: HiddenPotts,
        rng: np.random.Generator,
        lags: Array | None = None,
        is_rough: bool = False,
        n_block_folds: int = _FOLDS,
    ) -> None:
        self._rng, graph, observed = rng, model.graph, model.data.observed
        self._n_draws = _DRAWS if is_rough else 2 * _DRAWS
        if lags is None:
            numbers = rng.integers(_FOLDS, size=graph.n_sites)
            n_needed = math.ceil(_FOLDS * min(_ENOUGH / observed.sum(), 1)) if is_rough else _FOLDS
            folds = [(numbers == fold, numbers == fold) for fold in range(n_needed)]
        else:
            folds = [_blocks(graph, lags, rng) for _ in range(n_block_folds)]
        self._scored = [np.flatnonzero(scored & observed) for scored, _ in folds]
        self._visible = [as_state(graph, ~hidden) for _, hidden in folds]

    @property
    def sites(self) -> Array:
        """The site of each score."""
        return np.concatenate(self._scored)

    def scores(
        self,
        model: HiddenPotts,
        params: Params,
        interaction: Interaction,
        labels: Array,
        weights: Array | None = None,
    ) -> Array:
        """Give log p(y_i | the visible data) at each scored site, starting from some labels."""
        graph, k, family = model.graph, model.n_classes, model.family
        logs = blank_table(graph, k, float)
        table, shares = blank_table(graph, k), blank_table(graph, k)
        chain, canonical = Chain(graph, labels, self._rng), family.canonical(params)

        def tabulate() -> None:
            family.look_around(chain.state)
            family.tabulate(canonical, flat_table(k), logs)

        tabulate()
        scores = []
        for sites, visible in zip(self._scored, self._visible, strict=True):
            tabulate_visible(graph, logs, visible, model.prior_table(weights), table)
            target = interaction.target(graph, table)
            chain.gibbs(target, 2 * self._n_draws)
            if not family.reads_neighbours:
                chain.average(target, shares, self._n_draws)
                scores.append(log_mixtures(graph, shares, logs, sites))
                continue
            draws = []
            for _ in range(_DRAWS):  # a site's density and its prior must share their neighbours
                chain.gibbs(target, 2)
                tabulate()
                chain.sweep(target, KEEP, shares, 1.0)
                draws.append(log_mixtures(graph, shares, logs, sites))
            top = np.max(draws, axis=0)
            scores.append(top + np.log(np.exp(draws - top).mean(axis=0)))
        return np.concatenate(scores)


def _blocks(graph: Graph, lags: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Mark the centres, and all the sites, of evenly spaced blocks at a random offset."""
    assert graph.grid is not None
    lags = lags[:, None]
    periods = 2 * lags + 1  # which leaves two visible sites between blocks
    cells = np.array(np.nonzero(graph.grid.occupied)) + rng.integers(periods)
    distances = np.abs(cells % periods - lags)
    return ~distances.any(axis=0), (distances < lags).all(axis=0)
