import numpy as np

import pymc_potts as pp
from pymc_potts.search.sample import feature_misfit, patch_centres
from pymc_potts.search.starts import Features


def test_a_small_region_gets_a_patch_and_outweighs_one_wild_value(rng):
    y, region = rng.normal(size=(300, 300)), np.zeros((300, 300), bool)
    region[200:208, 50:58] = True
    y[region] += 8
    y[10, 10] = 1e4
    features = Features(pp.Graph.lattice(y.shape), y.reshape(1, -1))
    assert region.flat[patch_centres(features, 2, rng)].any()
    assert region.flat[feature_misfit(features, np.zeros((1, 1)), np.ones((1, 1))).argmax()]
