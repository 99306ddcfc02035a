"""Long steps of all the parameters on a small graph, with the labels dragged along.

Few labels pin the parameters far more tightly than the data do, so alternating the two crawls. Here
the labels cross a bridge from their old conditional to their new one, whose work stands in for the
ratio of the marginal likelihoods (Neal, 2005, "Taking bigger Metropolis steps by dragging fast
variables"; Karagiannis and Andrieu, 2013).
"""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.density import Density
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.targets import bind_conditional
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call
from pymc_potts.kernels.cycle.drag import block_gain, drag, follow, in_random_order
from pymc_potts.kernels.cycle.exchange import Proposal, at_position
from pymc_potts.kernels.cycle.sums import allow_the_same
from pymc_potts.kernels.cycle.targets import bind_bridge
from pymc_potts.kernels.cycle.vectors import copy_values

_BRIDGE_STEPS = 8
_MOST_SITES = 500
_MOST_PARAMETERS = 30
_IMPOSSIBLE = -1e20  # A class is forbidden at a site where its table is no higher than this.


def can_drag(reading: Reading) -> bool:
    """Say whether the bridge is cheap, and the labels' table is their whole conditional."""
    if len(reading.sampled) != 1 or reading.tables or reading.is_augmented:
        return False
    if reading.size(reading.smooth + reading.exchanged) > _MOST_PARAMETERS:
        return False
    (potts,) = reading.sampled
    is_coupled = potts.general and potts.general.coupled
    return potts.graph.n_sites <= _MOST_SITES and not is_coupled


def bind_drag(reading: Reading, proposal: Proposal, workspace: Workspace) -> Call:
    """Bind the move. Its ``history``, with a past position in each row, must then be updated."""
    (potts,) = reading.sampled
    chain, dragged = workspace.chains[potts.name], workspace.spare_chain(potts.name)
    old, new = bind_conditional(potts, workspace), bind_conditional(potts, workspace)
    ends, step = (old.target, new.target), np.zeros(workspace.position.size)
    return drag(
        proposal=proposal,
        history=np.zeros((1, step.size)),
        step=step,
        gain_given_labels=bind_gain_given_labels(reading.blocks, step, workspace),
        follow=follow(
            tabulate_old=at_position(workspace.position, proposal.old_position, old.update),
            tabulate_new=new.update,
            allow_the_same=allow_the_same(*(end.table.ravel() for end in ends), _IMPOSSIBLE),
            fork=copy_values(dragged.state, chain.state),
            work=bind_bridge(dragged, *ends, _BRIDGE_STEPS, workspace.seed, workspace.rng),
            rise=bind_bridge(chain, *ends, 0, workspace.seed, workspace.rng),
        ),
        keep_labels=copy_values(chain.state, dragged.state),
        seed=workspace.seed,
    )


def bind_gain_given_labels(blocks: list[Density], step: Array, workspace: Workspace) -> Call:
    """Bind taking a step, a block at a time. It gives the rise in all but the labels' prior."""
    gains = []
    for block in blocks:
        density, part = block.bind(workspace), step[workspace.span(list(block.slices))]
        gains.append(block_gain(density.position, part, density.refresh, density.evaluate))
    return gains[0] if len(gains) == 1 else in_random_order(*gains, workspace.seed)
