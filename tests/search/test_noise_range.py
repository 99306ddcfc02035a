import numpy as np
import oracle
import pytest
from scipy import ndimage

import pymc_potts as pp
from pymc_potts.search.noise_range import noise_range
from pymc_potts.search.starts import Features


def test_the_range_of_the_noise_is_found_on_each_axis(rng):
    z, y = oracle.stripes((90, 90))
    graph = pp.Graph.lattice(z.shape)
    streaked = z + ndimage.gaussian_filter(y - z, (1.2, 0))
    white, found = (
        noise_range(Features(graph, each.reshape(1, -1)), z.ravel()) for each in (y, streaked)
    )
    assert white is None and found[0] > 2 and found[1] == 1


@pytest.mark.parametrize("noise", ["correlated", "rayleigh"])
def test_a_large_background_is_not_split_at_the_cost_of_small_classes(noise, rng):
    z = np.pad(1 + oracle.stripes((36, 48))[0], 45)
    first, second = rng.normal(size=(2, *z.shape))
    if noise == "correlated":
        first = ndimage.gaussian_filter(first, 1)
        y = 2.5 * z + first / first.std()
    else:
        y = np.hypot(np.array([0, 6, 8, 10])[z] + first, second)
    assert pp.dice(pp.fit_em(y, 4, random_seed=0).labels, z).min() > 0.8
