"""Maximum pseudo-likelihood: an estimate of β that needs no normaliser."""

from pymc_potts.checks import Array
from pymc_potts.graph import Graph
from pymc_potts.kernels.statistics import PseudoLikelihood, pseudo_likelihood
from pymc_potts.prior.interaction import critical_scale, largest_beta


def newton_step(graph: Graph, n_classes: int, beta: float, found: PseudoLikelihood) -> float:
    """Move towards the maximum, by a bounded step since the curvature vanishes far above it."""
    reach = 0.25 * critical_scale(graph, n_classes) + 0.25 * beta
    # With neither slope nor curvature left, every site agrees with its neighbours.
    step = found.score / found.information if found.information > 1e-3 else reach
    if found.information <= 1e-3 and found.score < -1e-3:
        step = -reach
    return min(max(beta + min(max(step, -reach), reach), 0.0), largest_beta(graph, n_classes))


def maximise(graph: Graph, labels: Array, field: Array, highest: float) -> float:
    """Find the β up to ``highest`` of greatest pseudo-likelihood, to about 0.01%."""
    beta = highest
    for _ in range(30):
        found = pseudo_likelihood(graph, labels, labels, field, beta)
        beta, before = min(newton_step(graph, len(field), beta, found), highest), beta
        if abs(beta - before) <= 0.01 * beta:  # Newton's error is about the square of its step
            break
    return beta
