"""The slow trends of an image, which are first guesses at its bias field."""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.scales import bulk_range, medians, thinned
from pymc_potts.em.bias.field import link_of
from pymc_potts.em.model import HiddenPotts
from pymc_potts.families.effects import Link
from pymc_potts.graph import Graph
from pymc_potts.graph.surfaces import Surfaces
from pymc_potts.kernels.smoothing import local_means

_EDGES = 60_000  # that a trend is fitted to


def image_signals(model: HiddenPotts) -> tuple[list[Array], Array]:
    """Smooth the data twice over on the field's scale, and say where they are usable."""
    values, is_additive = model.data.rates, link_of(model) is Link.IDENTITY
    values = values.clip(*bulk_range(values))
    known = ~np.isnan(values)
    centre = medians(values) if is_additive else 0
    signals = local_means(model.graph, np.nan_to_num(values - centre), known, [2, 8])
    if is_additive:
        return signals, known
    level = np.quantile(thinned(signals[1]), 0.9, axis=1, keepdims=True)
    known &= np.minimum(*signals) > (0.05 * level).clip(1e-30)
    return [np.log(np.where(known, signal, 1)) for signal in signals], known


def trend_within_regions(
    graph: Graph, surfaces: list[Surfaces], signal: Array, known: Array, rng: np.random.Generator
) -> Array:
    """Regress neighbours' differences on the polynomials', ignoring the large ones."""
    edges = graph.edges[rng.random(graph.n_edges) * graph.n_edges < _EDGES * len(surfaces) ** 0.5]
    effect = np.zeros(signal.shape)
    for sites, terms in surfaces:
        numbers = np.full(graph.n_sites, -1)
        numbers[sites] = np.arange(sites.size)
        for channel, row in enumerate(signal):
            first, second = edges[(numbers[edges[:, 0]] >= 0) & known[channel, edges].all(axis=1)].T
            if first.size >= 10 * len(terms):
                design = terms.T[numbers[first]] - terms.T[numbers[second]]
                effect[channel, sites] = _robust_fit(design, row[first] - row[second]) @ terms
    return effect


def _robust_fit(design: Array, values: Array) -> Array:
    """Reweight least squares by Tukey's (1 − u²)², with u a residual over thrice the median."""
    coefficients = np.zeros(design.shape[1], np.float32)
    for _ in range(6):
        residuals = values - design @ coefficients
        u = (residuals / (3 * np.median(np.abs(residuals)) + 1e-300)).clip(-1, 1)
        weighted = design.T * (1 - u**2).astype(np.float32) ** 2
        coefficients = np.linalg.lstsq(weighted @ design, weighted @ values)[0].astype(np.float32)
    return coefficients
