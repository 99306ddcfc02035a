import numpy as np
from scenes import (
    BLOBS,
    fit,
)
from scipy import ndimage


def test_partial_volumes_are_closer_than_labels(rng):
    fractions = ndimage.gaussian_filter(np.eye(3)[BLOBS], 1, axes=(0, 1))
    result = fit(rng.normal(fractions @ [40, 100, 140], 4), emission="partial-volume")
    assert np.sqrt(np.mean((result.fractions - fractions) ** 2)) < 0.6 * np.sqrt(
        np.mean((np.eye(3)[BLOBS] - fractions) ** 2)
    )
    np.testing.assert_allclose(result.volumes, fractions.sum(axis=(0, 1)), rtol=0.1)
