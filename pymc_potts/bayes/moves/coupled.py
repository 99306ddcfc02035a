"""Updates of labels that the likelihood couples."""

import math
from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.reader.local import Colour
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Compiled
from pymc_potts.jit import kernel
from pymc_potts.kernels.states import memberships
from pymc_potts.kernels.sweeps import KEEP
from pymc_potts.kernels.tables import blank_table
from pymc_potts.kernels.target import Target

_IMPOSSIBLE = -1e30  # This is finite, so that a sweep can repair impossible labels.


def update_coupled(
    name: str,
    coupled: Compiled,
    colours: list[Colour] | None,
    target: Target,
    state: State,
    clusters: bool,
) -> None:
    """Sweep the labels. ``target`` is their conditional without the ``coupled`` terms.

    With ``colours``, the sites of each colour get an exact Gibbs update together. Without them,
    every site gets a Metropolis step.
    """
    chain, labels = state.chains[name], state.value(name)
    z = labels.reshape(-1)  # a view, through which the compiled function sees each change
    arguments = coupled.arguments(lambda other: labels if other == name else state.value(other))
    (current,) = coupled.function(*arguments)

    def attempt(sites: Any, new: Array) -> None:
        """Accept or reject a proposal from the target, by the ratio of the coupled terms."""
        nonlocal current
        old = z[sites].copy()
        z[sites] = new
        (proposed,) = coupled.function(*arguments)
        threshold = current.sum() - state.rng.standard_exponential()
        was_possible = current.sum() > -np.inf
        if proposed.sum() >= threshold or not was_possible:
            current = proposed
        else:
            z[sites] = old

    if clusters:
        chain.update_clusters(target)
        attempt(slice(None), chain.labels())
    if colours is None:
        for blocks in chain.colours():  # Proposals within a colour do not affect each other.
            chain.set_labels(z)
            chain.sweep(target, blocks=blocks)
            proposal = chain.labels()
            for site in np.flatnonzero(proposal != z).tolist():
                attempt(site, proposal[site])
    n_classes, conditionals = len(target.table), blank_table(target.graph, len(target.table))
    for sites, bins in colours or ():
        chain.set_labels(z)
        chain.sweep(target, KEEP, conditionals, 1.0)
        old_labels, terms = z[sites], np.empty((n_classes, current.size))
        terms[0] = current
        for shift in range(1, n_classes):
            z[sites] = (old_labels + shift) % n_classes
            (terms[shift],) = coupled.function(*arguments)
        weights = np.ascontiguousarray(memberships(target.graph, conditionals, sites, n_classes))
        z[sites] = _draw(old_labels, weights, terms, bins, state.rng.random(sites.size))
        current = terms[0]
    chain.set_labels(z)


@kernel
def _draw(old_labels: Array, weights: Array, terms: Array, bins: Array, uniforms: Array) -> Array:
    """Draw each site's class, given (K, sites) weights and the coupled terms.

    Row s of ``terms`` has their values with s added to each of these labels, modulo K. The first
    row is overwritten with the terms of the new labels.
    """
    n_classes, n = weights.shape
    logs, shifts = np.zeros((n_classes, n + 1)), np.zeros(n + 1, np.int64)
    for shift in range(n_classes):
        for term in range(bins.size):
            logs[shift, bins[term]] += (
                terms[shift, term] if terms[shift, term] > _IMPOSSIBLE else _IMPOSSIBLE
            )
    for site in range(n):
        top = -np.inf
        for shift in range(n_classes):
            label = (old_labels[site] + shift) % n_classes
            logs[shift, site] += np.log(np.float64(weights[label, site]))
            top = max(top, logs[shift, site])
        total = 0.0
        for shift in range(n_classes):
            total += math.exp(logs[shift, site] - top)
            logs[shift, site] = total
        while logs[shifts[site], site] < uniforms[site] * total:
            shifts[site] += 1
    for term in range(bins.size):
        terms[0, term] = terms[shifts[bins[term]], term]
    return (old_labels + shifts[:n]) % n_classes
