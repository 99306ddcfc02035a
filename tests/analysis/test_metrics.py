import numpy as np
import pytest

import pymc_potts as pp


def test_metrics_ignore_the_order_of_labels_and_masked_sites():
    truth, labels = [0, 0, 0, 1, 1, 2, 2, 1], [5, 5, 1, 1, 1, 0, 0, -1]
    assert pp.error_rate(labels, truth) == pytest.approx(1 / 7)
    np.testing.assert_allclose(pp.dice(labels, truth), [0.8, 0.8, 1])
    np.testing.assert_allclose(pp.dice([0, 0, 0], [0, 1, 1]), [0, 0.8])
