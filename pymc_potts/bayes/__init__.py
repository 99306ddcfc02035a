"""The PyMC side: the distribution, its step method, and ``sample``."""

import pymc as pm

from pymc_potts.bayes.step import PottsGibbs

pm.step_methods.STEP_METHODS.append(PottsGibbs)
