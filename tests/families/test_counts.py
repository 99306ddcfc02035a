import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import (
    BLOBS,
    counts,
    fit,
    nbinom,
)
from scipy import sparse, stats

import pymc_potts as pp
from pymc_potts.data.inputs import DataForm, Inputs
from pymc_potts.data.observations import ValueKind
from pymc_potts.data.reading import read_data
from pymc_potts.families.spec import EmissionSpec

TINY = pp.Graph.lattice((2, 4))


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 5, 70]),
    st.sampled_from(["poisson", "negative-binomial"]),
)
def test_counts_with_gaps_match_scipy_however_many_channels(seed, n_channels, emission):
    rng = np.random.default_rng(seed)
    size, mean, alpha = (
        rng.lognormal(0, 2, 8),
        rng.lognormal(-1, 1, (2, n_channels)),
        rng.lognormal(1, 1, n_channels),
    )
    y = np.where(rng.random((8, n_channels)) < 0.1, np.nan, rng.poisson(1, (8, n_channels)))
    y[0], y[1] = np.nan, 1
    data = read_data(Inputs(sparse.csr_array(y), TINY, exposure=size), DataForm(ValueKind.COUNTS))
    family = EmissionSpec(emission).bind(data, 2)
    means = mean * size[:, None, None]
    exact = (
        stats.poisson.logpmf(y[:, None], means)
        if emission == "poisson"
        else nbinom(y[:, None], means, alpha)
    )
    logs, _ = family.log_likelihoods({"rate": mean, "mu": mean, "alpha": np.tile(alpha, (2, 1))})
    logs = logs + np.reshape(family.site_constants(slice(None)), (-1, 1))
    np.testing.assert_allclose(logs, np.nansum(exact, axis=2), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("emission", ["poisson", "negative-binomial"])
def test_sparse_counts_give_what_dense_ones_do(rng, emission):
    graph, truth = pp.Graph.lattice((30, 30)), BLOBS[::2, ::2].ravel()
    size = rng.lognormal(0, 0.5, 900)
    y = counts(
        rng, (rng.lognormal(-3, 1, 400) * rng.lognormal(0, 0.4, (3, 400)))[truth] * size[:, None], 2
    )
    first, second = (
        fit(each, graph=graph, emission=emission, exposure=size)
        for each in (sparse.coo_matrix(y), y)
    )
    np.testing.assert_array_equal(first.labels, second.labels)
    best = fit(y, graph=graph, emission=emission, exposure=size, start=truth).labels.ravel()
    assert pp.error_rate(first.labels.ravel(), truth) < pp.error_rate(best, truth) + 0.01
    assert pp.error_rate(first.predict(sparse.csr_array(y), exposure=size), first.labels) < 0.01
