"""The PyMC side: the distribution, its step method, and ``sample``."""

import pymc as pm

from pymc_potts.bayes.step import PottsGibbs

# This list is PyMC's way to add a step. Of several equally competent steps, the first one wins.
pm.step_methods.STEP_METHODS.insert(0, PottsGibbs)
