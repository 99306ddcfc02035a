"""The metric that each cycle fits to the labels."""

import numpy as np
from scenes import bound_density

from pymc_potts.kernels.cycle.metric import fit_metric


def fitted_root(log_density, position):
    density, (root, precision) = bound_density(log_density, position), np.zeros((2, 3, 3))
    fit_metric(density, root, np.zeros(3), precision, np.zeros((4, 3)))()
    np.testing.assert_array_equal(density.position, position)
    assert density.values[0] == log_density(density.position)[0]
    return root


def test_the_metric_of_a_normal_is_its_covariance():
    precision = np.array([[400.0, 30, -5], [30, 4, 0], [-5, 0, 1]])
    root = fitted_root(lambda q: (-q @ precision @ q / 2, -precision @ q), [1.0, 2.0, 3.0])
    np.testing.assert_allclose(root, np.linalg.cholesky(np.linalg.inv(precision)), atol=1e-6)


def test_the_metric_is_that_of_the_mode_wherever_the_chain_is():
    counts = np.array([900.0, 20.0, 300.0])

    def poisson(q):
        return counts @ q - 100 * np.exp(q).sum(), counts - 100 * np.exp(q)

    root = fitted_root(poisson, [1.0, -1.0, 0.5])
    np.testing.assert_array_equal(root, fitted_root(poisson, [2.0, 0.0, -3.0]))
    np.testing.assert_allclose(root.diagonal(), counts**-0.5, rtol=0.2)
