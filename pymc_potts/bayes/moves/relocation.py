"""Move a nearly empty class to another rank of an ordered variable, on a small graph.

No data hold such a class, but the ordering traps it between its neighbours, so a chain can stay for
long with, say, its lowest class empty. This move adds a symmetric step to the class's value, and
then sorts the values again. The labels and the other parameters are renamed to match, which leaves
the Potts prior as it was.
"""

from typing import NamedTuple

import numpy as np
from pymc.distributions.transforms import Ordered

from pymc_potts.aliases import Array
from pymc_potts.bayes.reader.joint import JointDensity, has_same_prior
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.symmetry import SymmetryFinder, transposition
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import name_of, reads
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call, in_order
from pymc_potts.kernels.cycle.exchange import total
from pymc_potts.kernels.cycle.relocation import relocate
from pymc_potts.kernels.cycle.sums import bind_class_sizes

_MOST_SITES = 500  # On a larger graph, a class seldom empties and then fills again.
_MOST_PARAMETERS = 30
_SPARE_PROBES = 3  # beyond those that determine a matrix, to test that it fits


class Relocation(NamedTuple):
    """What the move needs to know about a model."""

    ordered: str  # the name of the ordered variable in a point
    is_positive: bool
    renamings: Array  # for each two adjacent classes, the matrix that exchanges their parameters

    def bind(self, reading: Reading, workspace: Workspace) -> Call:
        """Bind the move. Its ``usual_range`` and ``is_tuning`` must then be updated."""
        (potts,), position = reading.potts, workspace.position
        chain, sizes = workspace.chains[potts.name], np.zeros(potts.spec.n_classes)
        log_density = in_order()
        for block in reading.blocks:
            density = block.bind(workspace)
            log_density = total(log_density, in_order(density.refresh, density.evaluate))
        return relocate(
            position=position,
            ordered=position[workspace.span([self.ordered])],
            is_positive=self.is_positive,
            labels=chain.state,
            renamings=self.renamings,
            log_density=log_density,
            count=bind_class_sizes(chain, sizes),
            sizes=sizes,
            usual_range=np.zeros(1),
            is_tuning=False,
            seed=workspace.seed,
            values=np.zeros(sizes.size),
            old_labels=chain.state.copy(),
            scratch=np.zeros((2, position.size)),
        )


def find_relocation(joint: JointDensity, finder: SymmetryFinder) -> Relocation | None:
    """Describe the move, or give None if the model does not allow it."""
    reading = joint.reading
    if len(reading.potts) != 1 or len(finder.ordered) != 1 or not _blocks_suffice(reading):
        return None
    (potts,), (name,) = reading.potts, finder.ordered
    rv, parameters = reading.model[name], reading.exchanged + reading.smooth
    value, transform = reading.model.rvs_to_values[rv], reading.model.rvs_to_transforms[rv]
    last = getattr(transform, "transform_list", [transform])[-1]
    is_small = potts.graph.n_sites <= _MOST_SITES and reading.size(parameters) <= _MOST_PARAMETERS
    is_ours = value in parameters and joint.shapes[name] == (potts.spec.n_classes,)
    sways_prior = any(reads(parameter, {value}) for parameter in potts.prior.parameters)
    if not (is_small and is_ours and isinstance(last, Ordered) and last.ascending):
        return None
    if sways_prior or potts.spec.known is not None:
        return None
    renamings = [_renaming(joint, finder, low) for low in range(potts.spec.n_classes - 1)]
    if any(matrix is None for matrix in renamings):
        return None
    return Relocation(name_of(value), bool(last.positive), np.array(renamings))


def _blocks_suffice(reading: Reading) -> bool:
    """Say whether the sum of the blocks' densities has each term that may change, just once."""
    (potts,) = reading.potts
    labels = {potts.prior.value}
    labels |= {tensor for sums in potts.collapsed.values() for tensor in sums.inputs}
    for term in reading.other_terms:
        n_blocks = reads(term, set(reading.smooth)) + reads(term, set(reading.exchanged))
        if n_blocks > 1 or (n_blocks == 0 and reads(term, labels)):
            return False
    return True


def _renaming(joint: JointDensity, finder: SymmetryFinder, low: int) -> Array | None:
    """Find the matrix that exchanges a class and the next in the transformed parameters.

    The result is None unless that map is linear, is its own inverse, and keeps the Potts prior.
    """
    reading, rng = joint.reading, np.random.default_rng(0)
    (potts,), parameters = reading.potts, reading.exchanged + reading.smooth
    names, size = list(map(name_of, parameters)), reading.size(parameters)
    swap = transposition(potts.spec.n_classes, low, low + 1)
    chains = {potts.name: potts.chain(reading.default_point, rng)}
    # PyMC's default start is not finite if it breaks the ordering.
    point = {
        name: np.nan_to_num(value, posinf=0, neginf=0) for name, value in reading.point.items()
    }
    start = State.detached({name: np.asarray(value) for name, value in point.items()}, chains, rng)
    before, after = np.zeros((2, size + _SPARE_PROBES, size))
    for old, new in zip(before, after, strict=True):
        probe = {name: np.asarray(rng.normal(start.point[name], 0.1)) for name in names}
        state = start.moved({name: probe[name].astype(start.point[name].dtype) for name in names})
        renamed, _ = joint.renamed(state, finder.plan, swap)
        if not has_same_prior(potts, state, renamed, swap):
            return None
        old[:] = np.concatenate([state.point[name] for name in names], axis=None)
        new[:] = np.concatenate([renamed.point[name] for name in names], axis=None)
    if not np.isfinite([before, after]).all():
        return None
    matrix = np.linalg.lstsq(before, after)[0].T
    is_linear = np.allclose(before @ matrix.T, after, rtol=0, atol=1e-9)
    return matrix if is_linear and np.allclose(matrix @ matrix, np.eye(size), atol=1e-9) else None
