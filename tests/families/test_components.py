import numpy as np
from scenes import (
    BLOBS,
    fit,
)

import pymc_potts as pp


def test_domains_are_found_from_the_cell_types_that_they_share(rng):
    proportions = np.array([[6, 3, 1, 0], [1, 6, 0, 3], [3, 0, 6, 1]]) / 10
    types = (rng.random((*BLOBS.shape, 1)) > proportions.cumsum(axis=1)[BLOBS]).sum(axis=-1)
    result = fit(rng.normal(4 * np.eye(4)[types]), channel_axis=-1, n_components=4)
    assert pp.error_rate(result.labels, BLOBS) < 0.15
    assert pp.error_rate(result.components, types) < 0.01
    np.testing.assert_allclose(np.sort(result.proportions), np.sort(proportions), atol=0.06)
