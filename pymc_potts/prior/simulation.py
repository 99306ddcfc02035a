"""Draws from the Potts prior."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pymc_potts.aliases import Array, Seed
from pymc_potts.checks import MAX_CELLS, as_count, as_n_classes, check_choice, check_limit
from pymc_potts.graph.graph import Graph, as_graph
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.tables import make_table
from pymc_potts.kernels.target import Target
from pymc_potts.prior import equilibrium
from pymc_potts.prior.field import as_field
from pymc_potts.prior.interaction import Interaction
from pymc_potts.prior.monte_carlo import MonteCarloNormalizer
from pymc_potts.progress import progress


def simulate(
    graph: Graph,
    n_classes: int,
    beta: Any,
    *,
    field: Any = None,
    costs: Any = None,
    draws: int | None = None,
    method: str = "auto",
    sweeps: int | None = None,
    random_seed: Seed = None,
) -> Array:
    """Draw labels from the Potts prior.

    Parameters
    ----------
    graph : Graph
        The sites and their edges.
    n_classes : int
        The number of classes K, from 2 to 64.
    beta : float or array_like of shape (graph.n_edge_types,)
        The interaction strength, of either sign: one for all edges, or one for each type.
    field : array_like of shape (K,) or sites + (K,), optional
        The external field. ``-inf`` forbids a class at a site.
    costs : array_like of shape (K, K), optional
        The cost of a boundary between each two classes: symmetric, with a zero diagonal. ``inf``
        forbids a boundary. By default each costs 1.
    draws : int, optional
        The number of draws, which becomes the first axis.
    method : {"auto", "gibbs", "swendsen-wang"}
        ``"auto"`` mixes both kernels and runs to equilibrium. The others need ``sweeps``.
        Where Swendsen-Wang is not valid, clusters swap between two classes at a time instead.
    sweeps : int, optional
        Run just this many sweeps of the chosen kernel for each draw, from its own start at β = 0.
    random_seed : int or numpy.random.Generator, optional
        Makes the draws reproducible.

    Returns
    -------
    ndarray of int64
        Labels of shape ``graph.shape``, or ``(draws, *graph.shape)``.
    """
    graph, n_classes = as_graph(graph), as_n_classes(n_classes)
    interaction = Interaction.checked(graph, n_classes, beta, costs)
    check_choice(method, "method", ("auto", "gibbs", "swendsen-wang"))
    if (method == "auto") != (sweeps is None):
        raise ValueError(
            "sweeps goes with method='gibbs' or 'swendsen-wang', and each of those needs it; "
            "leave both out for draws at equilibrium."
        )
    n_draws = 1 if draws is None else as_count(draws, "draws", 0)
    check_limit(n_draws * graph.n_sites, MAX_CELLS, "draws × sites")
    field = as_field(graph, field, n_classes)
    target = interaction.target(graph, make_table(graph, field))
    rng = np.random.default_rng(random_seed)
    result = np.empty((n_draws, graph.n_sites), np.int64)
    with progress("Simulating") as report:
        if sweeps is None:
            chains = _at_equilibrium(target, field, rng, report)
        else:
            chains = _after_sweeps(target, method, as_count(sweeps, "sweeps", 0), rng)
        for draw in range(n_draws):
            result[draw] = next(chains).labels()
            report(f"draw {draw + 1} of {n_draws}")
    return result.reshape(graph.shape if draws is None else (n_draws, *graph.shape))


def _after_sweeps(
    target: Target, method: str, sweeps: int, rng: np.random.Generator
) -> Iterator[Chain]:
    """Yield independent chains, each after a fixed number of sweeps from a disordered start."""
    while True:
        chain = Chain.disordered(target, rng)
        if method == "gibbs":
            chain.gibbs(target, sweeps)
        else:
            for _ in range(sweeps):
                chain.update_clusters(target)
        yield chain


def _at_equilibrium(
    target: Target, field: Array, rng: np.random.Generator, report: Callable[[str], None]
) -> Iterator[Chain]:
    """Yield a chain for each draw, advancing it between draws.

    If the hot and the cold chain never meet, each draw picks one by its phase's probability.
    """
    pair = equilibrium.ChainPair(target, rng)
    if pair.burn_in(report):
        if target.graph.n_sites < 10**5:  # on a small graph, an early crossing can be luck
            pair.run(8)
        ordered_share, burn_in_cycles = 1.0, pair.n_cycles
    else:
        ordered_share, burn_in_cycles = _ordered_share(target, field), 64
    while True:
        chain = pair.cold if rng.random() < ordered_share else pair.hot
        yield chain
        for _ in range(math.ceil(burn_in_cycles / 2)):
            equilibrium.cycle(chain, target)


def _ordered_share(target: Target, field: Array) -> float:
    """Give the probability of the ordered phase, where two phases coexist."""
    interaction = Interaction(1.0, factors=target.factors, costs=target.costs)
    normalizer = MonteCarloNormalizer(target.graph, len(target.table), field, interaction)
    if not normalizer.ranks_phases(target.beta):
        raise RuntimeError(
            "With this per-site field or repelling interaction, chains stay in different states, "
            "so no draw is known to be at equilibrium. Weaken beta, or pass method and sweeps."
        )
    share, _ = normalizer.ordered_share(target.beta)
    return share
