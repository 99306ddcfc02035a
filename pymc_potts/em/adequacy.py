"""Whether one β, at its likelihood's value, describes an image as well as a fit's own choice."""

from dataclasses import replace

import numpy as np

from pymc_potts.em.auto import FEWEST_SITES, Trial
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.explore import Patches
from pymc_potts.em.loop import QUICK, Settings, run_em
from pymc_potts.em.result import EMFit
from pymc_potts.em.start import Known
from pymc_potts.families.base import Params
from pymc_potts.kernels.chain import Chain
from pymc_potts.prior.coordinates import Strength
from pymc_potts.prior.interaction import Interaction
from pymc_potts.prior.rough import rough_strength
from pymc_potts.search.held_out import is_clearly_better
from pymc_potts.search.modes import Mode

_ROUNDS, _ITERATIONS = 5, 10
_HELD_OUT = 15_000  # sites in all


def one_beta_suffices(
    fit: EMFit, rest: Interaction, fixed: Params, rng: np.random.Generator
) -> bool:
    """Run EM on to the likelihood's β, and compare how well the two predict held-out sites."""
    explorer = Patches(fit.model.without_buffers(), Known(fixed, fixed), rng).explorer()
    model, sites = explorer.model, explorer.sites
    if explorer.features.sites.size < FEWEST_SITES:
        return True
    if fit.smoothing == "set for domains":
        return False  # held-out sites would reward following the clusters within a domain
    labels = fit.labels_by_site if sites is None else fit.labels_by_site[sites]
    one = Strength(model.graph, model.n_classes, rest)
    settings = Settings(QUICK, one, False, fixed, _ITERATIONS, None)
    chain, params = Chain(model.graph, labels, rng), fit.params
    for _ in range(_ROUNDS):
        beta = np.array([rough_strength(chain, rest, model.field_table, rng)])
        outcome = run_em(model, settings, chain.labels(), Estimate(params, beta), rng)
        chain, params = outcome.step.chain, outcome.estimate.params
    if fit.smoothing == "estimated" and abs(fit.beta - beta[0]) < 0.1 * one.scale:
        return True
    trial = Trial(explorer, Mode(0.0, labels, fit.params, np.empty(0)), rng, _HELD_OUT)
    own = replace(one, rest=fit.interaction)
    chosen = trial.score(own, Estimate(fit.params, own.read(fit.interaction)))
    return not is_clearly_better(chosen, trial.score(one, Estimate(params, beta)))
