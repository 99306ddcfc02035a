"""Steps that change the weight of one class, or one β, and leave the rest of the prior.

A large class pins its log weight, an empty one hardly bounds it, and log Z has a kink wherever
another class takes the lead. No normal approximation fits that, so steps of all the parameters at
once stay short. These steps take their length from the class's size, which they do not change.
"""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.density import Density
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import is_random
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call
from pymc_potts.kernels.cycle.exchange import Proposal
from pymc_potts.kernels.cycle.sums import bind_class_sizes
from pymc_potts.kernels.cycle.weights import step_along_an_axis
from pymc_potts.kernels.statistics import class_sizes

_NUDGE = 1e-4  # of a finite difference
_EMPTIED = "a class has emptied"  # a key of a chain's memory


def has_class_weights(potts: PottsVariable) -> bool:
    """Say whether a variable's field is random, and the same at every site."""
    return potts.fixed_field is None and potts.prior.parameters.field.type.shape[0] == 1


def has_emptied(reading: Reading, state: State) -> bool:
    """Say whether a class with a random weight has been empty at any draw of adaptation."""
    if state.clock.is_exploring and not state.clock.is_approaching:
        for potts in filter(has_class_weights, reading.sampled):
            if not class_sizes(
                potts.graph, state.chains[potts.name].state, potts.spec.n_classes
            ).all():
                state.memory[_EMPTIED] = True
    return _EMPTIED in state.memory


def bind_axis_step(
    potts: PottsVariable, density: Density, proposal: Proposal, workspace: Workspace
) -> Call:
    """Bind the step. Its ``axes`` must then be updated from :func:`find_axes`."""
    _, parameters = potts.bind_prior_parameters(workspace)
    n_betas = parameters["beta"].size if is_random(potts.prior.parameters.beta) else 0
    # The edges are to a β as the sites of a class are to its weight.
    sizes = np.full(n_betas + potts.spec.n_classes, float(potts.graph.total_weight))
    return step_along_an_axis(
        density=density.bind(workspace),
        proposal=proposal,
        axes=np.zeros((sizes.size, density.size)),
        n_betas=n_betas,
        count=bind_class_sizes(workspace.chains[potts.name], sizes[n_betas:]),
        sizes=sizes,
        seed=workspace.seed,
    )


def find_axes(potts: PottsVariable, density: Density, state: State) -> Array:
    """Give, for each random β and each log weight, the step that best raises it alone by 1."""

    def betas_and_weights(q: Array) -> Array:
        interaction, field = potts.prior_at(density.moved(state, q))
        betas = interaction.beta if is_random(potts.prior.parameters.beta) else []
        log_weights = np.where(np.isfinite(field), field, 0)
        return np.append(betas, log_weights - log_weights.mean())

    q = density.position(state)
    nudged = np.array([betas_and_weights(q + nudge) for nudge in _NUDGE * np.eye(q.size)])
    slopes = np.nan_to_num((nudged - betas_and_weights(q)) / _NUDGE)
    return np.ascontiguousarray(np.linalg.pinv(slopes, rcond=_NUDGE))
