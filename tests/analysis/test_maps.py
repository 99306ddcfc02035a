import matplotlib.pyplot as plt
import numpy as np
import pytest

import pymc_potts as pp


def test_maps_draw_what_they_are_given(idata, fits, rng):
    _, ax = plt.subplots()
    assert pp.plot_segmentation(idata, ax=ax) is ax
    np.testing.assert_array_equal(ax.images[0].get_array(), pp.segmentation(idata))
    np.testing.assert_array_equal(
        pp.plot_probabilities(fits["mcvem"])[2].images[0].get_array(),
        fits["mcvem"].probabilities[..., 2],
    )
    mask = rng.random((4, 5, 6)) < 0.7
    graph, halves = pp.Graph.lattice(mask.shape, mask=mask), np.full((mask.sum(), 2), 0.5)
    drawn = pp.plot_uncertainty(halves, graph=graph, axis=0, index=1).images[0].get_array()
    np.testing.assert_allclose(drawn.filled(0), np.log(2) * mask[1])
    assert pp.plot_segmentation([0, 1, 1], xy=np.eye(3)[:, :2]).collections[
        0
    ].get_array().tolist() == [0, 1, 1]
    with pytest.raises(ValueError, match="xy="):
        pp.plot_segmentation([0, 1, 1])
