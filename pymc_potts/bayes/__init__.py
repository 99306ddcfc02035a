"""The PyMC side: the distribution, its step method, and ``sample``."""

import pymc as pm

from pymc_potts.bayes.compat import keep_converting_draws
from pymc_potts.bayes.step import PottsGibbs

# First in the list, because the first of several equally competent steps wins.
pm.step_methods.STEP_METHODS.insert(0, PottsGibbs)
keep_converting_draws()
