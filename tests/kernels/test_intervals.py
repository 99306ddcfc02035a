import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from pymc_potts.kernels import intervals
from pymc_potts.kernels.elliptical import ClassDistributions

ONE = np.zeros(1, int)


def one_site(low, high, mu, cov, nu=()):
    shapes = ClassDistributions(np.array([mu], float), np.array([cov], float), np.array(nu, float))
    limits = (np.array([each], float) for each in (low, high))
    logs, moments, _ = intervals.integrate(*limits, shapes, ONE, ONE, np.ones(1))
    return logs[0], moments


@given(st.floats(-60, 60), st.sampled_from([0.1, 1, 5, np.inf]), st.floats(0.2, 3))
def test_a_normal_interval_has_scipys_probability_and_moments(low, width, sigma):
    found, moments = one_site([low], [low + width], [0], [[sigma**2]])
    exact = stats.truncnorm(low / sigma, (low + width) / sigma, scale=sigma)
    inside = low + min(width, 1) / 2
    assert found == pytest.approx(stats.norm.logpdf(inside, 0, sigma) - exact.logpdf(inside))
    assert moments.first.item() == pytest.approx(exact.mean(), rel=1e-5, abs=1e-6)


@given(st.floats(-30, 30), st.sampled_from([0.5, 4, np.inf]), st.floats(1, 100))
def test_a_student_interval_has_scipys_probability(low, width, nu):
    found, _ = one_site([low], [low + width], [0], [[1]], [nu])
    near, far = (low, low + width) if low > 0 else (-low - width, -low)
    assert found == pytest.approx(np.log(stats.t.sf(near, nu) - stats.t.sf(far, nu)), abs=1e-4)


@pytest.mark.parametrize("nu", [(), (4,)])
def test_a_censored_channel_is_conditioned_on_an_exact_one(nu):
    mu, cov = [0.3, -0.2], [[1, 0.6], [0.6, 0.8]]
    density = stats.multivariate_t(mu, cov, *nu) if nu else stats.multivariate_normal(mu, cov)
    exact, _ = integrate.quad(lambda x: density.pdf([1.1, x]), 0.7, np.inf)
    found, _ = one_site([1.1, 0.7], [1.1, np.inf], mu, cov, nu)
    assert found == pytest.approx(np.log(exact), abs=1e-5)


def test_invalid_parameters_do_not_hang_the_quadrature():
    with np.errstate(all="ignore"):
        assert not np.isfinite(one_site([1], [np.inf], [0], [[0]], [0])[0])
