"""The public entry to the normalisers."""

from functools import partial
from typing import Any

from pymc_potts.aliases import Array
from pymc_potts.checks import as_betas, as_n_classes, check_choice
from pymc_potts.graph.graph import Graph, as_graph
from pymc_potts.prior.curve import LogNormalizer
from pymc_potts.prior.exact import ExactNormalizer
from pymc_potts.prior.field import as_field
from pymc_potts.prior.interaction import Interaction
from pymc_potts.prior.monte_carlo import MonteCarloNormalizer, UnionNormalizer
from pymc_potts.prior.transfer import MAX_WORK, plan_transfer, require_transfer

_AUTO_WORK = 3 * 10**7  # "auto" is exact up to this work, which takes about a second for each β


def log_normalizer(
    graph: Graph,
    n_classes: int,
    *,
    field: Any = None,
    costs: Any = None,
    method: str = "auto",
    beta_range: tuple[float, float] | None = None,
) -> LogNormalizer:
    """Build log Z(β), the log of the sum of exp(β S(z) + Σ field[i, z_i]) over all labellings.

    Parameters
    ----------
    graph : Graph
        The sites and their edges.
    n_classes : int
        The number of classes K, from 2 to 64.
    field : array_like of shape (K,) or sites + (K,), optional
        A fixed external field. ``-inf`` forbids a class at a site.
    costs : array_like of shape (K, K), optional
        Fixed costs of the boundaries. S(z) is then the sum of weight × (1 − cost) over the edges.
    method : {"auto", "exact", "mc"}
        A transfer matrix, or a table of Monte Carlo measurements that is cached on disk.
        ``"auto"`` is exact where the graph is narrow or tiny.
    beta_range : tuple of float, optional
        Tabulate E[S] over this range now. Any other β is tabulated when first needed, with the
        same result.

    Returns
    -------
    LogNormalizer
        ``f(beta)``, ``f.mean(beta)``, ``f.var(beta)`` and ``f.mean_error(beta)`` take any β.
    """
    graph, n_classes = as_graph(graph), as_n_classes(n_classes)
    check_choice(method, "method", ("auto", "exact", "mc"))
    bounds = None if beta_range is None else as_betas(beta_range, "beta_range")
    if bounds is not None and (bounds.shape != (2,) or bounds[0] > bounds[1]):
        raise ValueError(f"beta_range must be (low, high) with low ≤ high, got {beta_range!r}.")
    field = as_field(graph, field, n_classes)
    interaction = Interaction.checked(graph, n_classes, 1.0, costs)
    normalizer = curve_along(graph, n_classes, field, interaction, method)
    if bounds is not None and normalizer.method == "mc":
        list(normalizer.pieces(*bounds.tolist()))
    return normalizer


def curve_along(
    graph: Graph, n_classes: int, field: Array, interaction: Interaction, method: str
) -> LogNormalizer:
    """Build log Z as a function of an interaction's strength, from checked arguments."""
    if method == "exact":
        plan = require_transfer(graph, n_classes, MAX_WORK, "The exact normaliser")
        return ExactNormalizer(graph, n_classes, field, interaction, plan)
    if method == "auto":
        cheap_plan = plan_transfer(graph, n_classes, _AUTO_WORK)
        if cheap_plan is not None:
            return ExactNormalizer(graph, n_classes, field, interaction, cheap_plan)
    # A union's parts can have separate tables if the field and the factors apply to each alone.
    has_common_types = len({part.n_edge_types for part in graph.parts}) == 1
    if graph.parts and len(field) == 1 and (interaction.factors is None or has_common_types):
        curve_of = partial(
            curve_along, n_classes=n_classes, field=field, interaction=interaction, method=method
        )
        return UnionNormalizer(graph, n_classes, field, interaction, curve_of)
    return MonteCarloNormalizer(graph, n_classes, field, interaction)
