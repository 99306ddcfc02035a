"""Properties over random graphs and data. ``test_surroundings`` reruns them with bounds checks."""

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import pymc_potts as pp
from pymc_potts import Graph
from pymc_potts.graph.layout import LANES
from pymc_potts.kernels.chain import Chain, Target
from pymc_potts.kernels.statistics import class_sizes, pseudo_likelihood
from pymc_potts.kernels.sweeps import KEEP
from pymc_potts.kernels.tables import make_table
from pymc_potts.prior.transfer import plan_transfer

seeds = st.integers(0, 2**32).map(np.random.default_rng)


@st.composite
def graphs(draw, most=3000):
    rng = draw(seeds)
    if draw(st.booleans()):
        n = draw(st.integers(1, min(most, 200)))
        edges = np.unique(np.sort(rng.integers(n, size=(draw(st.integers(0, 4 * n)), 2))), axis=0)
        return Graph.from_edges(
            edges, n_sites=n, weights=rng.random(len(edges)) if draw(st.booleans()) else None
        )
    ndim = draw(st.integers(1, 3))
    shape = tuple(draw(st.integers(1, int(most ** (1 / ndim) + 1e-9))) for _ in range(ndim))
    mask = rng.random(shape) < draw(st.sampled_from([0.03, 0.6, 1]))
    mask.flat[rng.integers(mask.size)] = True
    return Graph.lattice(
        shape,
        connectivity=draw(st.integers(1, ndim)),
        mask=None if mask.all() else mask,
        periodic=tuple(draw(st.booleans()) for _ in shape),
        spacing=0.5 + rng.random(ndim) if draw(st.booleans()) else None,
    )


@given(graphs())
def test_no_edge_joins_two_sites_of_one_colour(graph):
    layout = graph.layout
    colours = np.full(layout.active.size // LANES, -1)
    colours[layout.groups // LANES] = layout.block_colour.repeat(np.diff(layout.block_start))
    colours = colours[layout.slots // LANES]
    assert colours.min() >= 0
    assert np.unique(layout.slots).size == graph.n_sites
    assert (colours[graph.edges[:, 0]] != colours[graph.edges[:, 1]]).all()


@given(graphs(), st.sampled_from([2, 3, 64]), st.sampled_from([0, 0.7, 40]), seeds)
def test_kernels_see_the_neighbours_that_the_edges_list(graph, k, beta, rng):
    field = rng.normal(size=(graph.n_sites, k))
    target = Target(graph, make_table(graph, field), beta)
    chain = Chain(graph, rng.integers(k, size=graph.n_sites), rng)
    chain.swendsen_wang(target)
    chain.gibbs(target, 2)
    z, found = chain.labels(), graph.layout.zeros(k)
    support = graph.adjacency() @ np.eye(k)[z]
    expected = softmax(field + beta * support, axis=1)
    chain.sweep(target, KEEP, found, 1.0)
    np.testing.assert_allclose(graph.layout.gather(found).T, expected, atol=2e-4)
    assert chain.agreement() == pytest.approx(oracle.agreement(graph, z), rel=1e-6)
    np.testing.assert_array_equal(class_sizes(graph, chain.state, k), np.bincount(z, minlength=k))
    score = ((np.eye(k)[z] - expected) * support).sum()
    assert pseudo_likelihood(
        graph, chain.state, chain.state, target.table, beta
    ).score == pytest.approx(score, abs=0.02)


@given(graphs(most=8), st.integers(2, 3), st.sampled_from([0, 0.8, 5, 900]), seeds)
def test_transfer_matrix_matches_enumeration(graph, k, beta, rng):
    field = rng.normal(size=(graph.n_sites, k)) * (1 + beta)
    field[rng.random(graph.n_sites) < 0.3, rng.integers(k)] = -np.inf
    found, marginals = plan_transfer(graph, k, 10**7).marginals(beta, field)
    np.testing.assert_allclose(found, oracle.moments(graph, k, beta, field), rtol=1e-9, atol=1e-9)
    z, logs = oracle.log_weights(graph, k, beta, field)
    np.testing.assert_allclose(marginals, np.tensordot(softmax(logs), np.eye(k)[z], 1), atol=1e-9)


@pytest.mark.filterwarnings("ignore::pymc_potts.ConvergenceWarning")
@given(
    graphs(most=400),
    st.sampled_from(["gibbsian", "mean-field", "icm", "independent", "simulated-field"]),
    st.sampled_from(["normal", "student-t", "poisson", "bernoulli"]),
    st.sampled_from(["u1", ">i4", "f4", "f8"]),
    st.integers(2, 5),
    st.sampled_from([(), (1,), (3,)]),
    seeds,
)
def test_any_fit_is_finite_and_ignores_the_dtype(graph, method, emission, dtype, k, channels, rng):
    y = rng.integers(2 if emission == "bernoulli" else 30, size=graph.full_shape + channels)
    missing = rng.random(y.shape) < 0.1
    missing[
        np.unravel_index(0 if graph.mask is None else graph.mask.argmax(), graph.full_shape)
    ] = False
    options = {
        "graph": graph,
        "method": method,
        "emission": emission,
        "max_iter": 12,
        "random_seed": 0,
    }
    options |= {"channel_axis": -1 if channels else None, "beta": None if graph.n_edges else 0}
    fit = pp.fit_em(np.ma.array(y.astype(dtype), mask=missing), k, **options)
    clean = pp.fit_em(np.where(missing, np.nan, y), k, **options)
    np.testing.assert_array_equal(fit.probabilities, clean.probabilities)
    assert all(np.isfinite(values).all() for values in fit.history.values())
    np.testing.assert_allclose(fit.probabilities[fit.labels >= 0].sum(axis=-1), 1)
    assert (fit.labels >= 0).sum() == graph.n_sites
