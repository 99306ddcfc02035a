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


class CoupledLabels:
    """A chain's labels with their ``coupled`` terms, which each method's ``target`` lacks."""

    def __init__(self, name: str, coupled: Compiled, state: State) -> None:
        self._chain, self._rng, labels = state.chains[name], state.rng, state.value(name)
        self._z = labels.reshape(-1)  # a view, through which the compiled function sees each change
        arguments = coupled.arguments(lambda other: labels if other == name else state.value(other))
        self._evaluate = lambda: coupled.function(*arguments)[0]
        self._terms = self._evaluate()

    def _attempt(self, sites: Any, new: Array) -> None:
        """Accept or reject a proposal from the target, by the ratio of the coupled terms."""
        old = self._z[sites].copy()
        self._z[sites] = new
        proposed, current = self._evaluate(), self._terms.sum()
        was_possible = current > -np.inf
        if proposed.sum() >= current - self._rng.standard_exponential() or not was_possible:
            self._terms = proposed
        else:
            self._z[sites] = old

    def update_clusters(self, target: Target) -> None:
        """Propose a cluster update."""
        self._chain.update_clusters(target)
        self._attempt(slice(None), self._chain.labels())
        self._chain.set_labels(self._z)

    def sweep_by_site(self, target: Target) -> None:
        """Give every site a Metropolis step."""
        chain, z = self._chain, self._z
        for blocks in chain.colours():  # Proposals within a colour do not affect each other.
            chain.sweep(target, blocks=blocks)
            proposal = chain.labels()
            for site in np.flatnonzero(proposal != z).tolist():
                self._attempt(site, proposal[site])
            chain.set_labels(z)

    def sweep_by_colour(self, target: Target, colours: list[Colour]) -> None:
        """Give the sites of each colour an exact Gibbs update together."""
        chain, z, n_classes = self._chain, self._z, len(target.table)
        conditionals = blank_table(target.graph, n_classes)
        for sites, bins in colours:
            chain.sweep(target, KEEP, conditionals, 1.0)
            old_labels, terms = z[sites], np.empty((n_classes, self._terms.size))
            terms[0] = self._terms
            for shift in range(1, n_classes):
                z[sites] = (old_labels + shift) % n_classes
                terms[shift] = self._evaluate()
            weights = np.ascontiguousarray(memberships(chain.graph, conditionals, sites, n_classes))
            z[sites] = _draw(old_labels, weights, terms, bins, self._rng.random(sites.size))
            self._terms = terms[0]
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
