"""Whether one β, at its likelihood's value, describes an image as well as a fit's own choice."""

from dataclasses import replace

import numpy as np

from pymc_potts.em.auto import ESTIMATED, FOR_DOMAINS, HELD, Candidate
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.explore import Patches
from pymc_potts.em.held_out import HeldOut
from pymc_potts.em.result import EMFit
from pymc_potts.families.parameters import Params
from pymc_potts.kernels.chain import Chain
from pymc_potts.prior.coordinates import Strength
from pymc_potts.prior.interaction import Interaction
from pymc_potts.prior.quick_estimates import rough_strength
from pymc_potts.search.noise_range import noise_range
from pymc_potts.search.paired import is_clearly_better

_ROUNDS = 3  # of solving for β and running EM at it
_SAME = 0.1  # critical values, within which two estimates of β smooth alike


def one_beta_suffices(
    fit: EMFit, rest: Interaction, fixed: Params, rng: np.random.Generator
) -> bool:
    """Run EM on to the likelihood's β, and compare how well the two predict held-out sites."""
    if fit.smoothing == FOR_DOMAINS:
        return False  # held-out sites would reward following the clusters within a domain
    assert fit.segmentation is not None
    explorer = Patches(fit.segmentation.model.without_buffers(), fixed, rng).explorer()
    model, sites, interaction = explorer.model, explorer.sites, fit.estimates.interaction
    labels = fit.labels_by_site if sites is None else fit.labels_by_site[sites]
    one = Strength(model.graph, model.n_classes, rest)
    fitted = replace(one, rest=interaction)
    estimate = Estimate(fit.segmentation.params, fitted.read(interaction))
    chosen = Candidate(model, fitted, estimate, labels, HELD)
    inferred = chosen.refitted(fixed, rng)  # whose labels are a draw, and rougher than the fit's
    for _ in range(_ROUNDS):
        chain = Chain(model.graph, inferred.labels, rng)
        beta = rough_strength(chain, rest, model.field_table, rng)
        inferred = inferred.under(replace(one, rest=rest.at(beta))).refitted(fixed, rng)
    if fit.smoothing == ESTIMATED and abs(fit.beta - beta) < _SAME * one.scale:
        return True
    held_out = HeldOut(model, rng, noise_range(explorer.features, labels))
    return not is_clearly_better(chosen.scores(held_out), inferred.scores(held_out))
