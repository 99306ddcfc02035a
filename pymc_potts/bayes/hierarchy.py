"""The lowest level of a hierarchical model, which gets a reflection of its own.

A hierarchy's scale makes the joint density far from normal, so reflections of all the parameters
shrink to short steps. Given the hyperparameters, the lowest level is close to normal again.
"""

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.gaussian import covariance_from
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.symbolic import inputs_of, name_of


def lowest_level(reading: Reading) -> list[int]:
    """List the positions of the smooth values that class statistics meet, if they have parents."""
    density, names = reading.smooth_density, set(map(name_of, reading.smooth))
    lowest = names & {name for potts in reading.sampled for name in potts.parents}
    in_priors = inputs_of(value for potts in reading.potts for value in potts.prior.parameters)
    hyperparameters = names - lowest - set(map(name_of, in_priors))
    if not (hyperparameters and reading.is_collapsed):
        return []
    return sorted(index for name in lowest for index in range(density.size)[density.slices[name]])


def conditional_root(covariance: Array, indices: list[int]) -> Array:
    """Give the Cholesky factor of some values' covariance given the rest, with zeros elsewhere."""
    block, root = np.ix_(indices, indices), np.zeros(covariance.shape)
    scale = np.sqrt(covariance.diagonal())  # Parameters' units may differ by many powers of ten.
    precision = np.linalg.inv(covariance / np.outer(scale, scale))
    root[block] = scale[indices, None] * np.linalg.cholesky(covariance_from(precision[block]))
    return root
