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
from pymc_potts.kernels import pseudo
from pymc_potts.kernels.chain import Chain, log_conditionals
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.kernels.tables import make_table
from pymc_potts.prior.interaction import Interaction
from pymc_potts.prior.transfer import plan_transfer

seeds = st.integers(0, 2**32).map(np.random.default_rng)


@st.composite
def graphs(draw, most=3000):
    rng = draw(seeds)
    if draw(st.booleans()):
        n = draw(st.integers(1, min(most, 200)))
        edges = np.unique(np.sort(rng.integers(n, size=(draw(st.integers(0, 4 * n)), 2))), axis=0)
        return Graph.from_edges(
            edges,
            n_sites=n,
            types=rng.integers(3, size=len(edges)),
            weights=rng.random(len(edges)) if draw(st.booleans()) else None,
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


def any_interaction(graph, k, beta, rng):
    """Half are plain. The others mix signs, types, costs and forbidden boundaries."""
    if rng.random() < 0.5:
        return beta, None
    costs = np.triu(rng.choice([0, 0.4, 1, 2, -0.5, np.inf], (k, k)), 1)
    costs[0] = np.nan_to_num(costs[0], posinf=1)  # so that some labelling is always possible
    vector = rng.choice([0, 1, -0.6], graph.n_edge_types) if rng.random() < 0.5 else 1
    return beta * vector, costs + costs.T if rng.random() < 0.6 else None


@given(graphs(), st.sampled_from([2, 3, 64]), st.sampled_from([0, 0.7, -0.7, 40]), seeds)
def test_kernels_see_the_neighbours_that_the_edges_list(graph, k, beta, rng):
    field = rng.normal(size=(graph.n_sites, k))
    beta, costs = any_interaction(graph, k, beta, rng)
    interaction = Interaction.of(beta, costs)
    target = interaction.target(graph, make_table(graph, field))
    chain = Chain(graph, np.zeros(graph.n_sites), rng)
    chain.gibbs(target.with_beta(0.0), 2)
    chain.update_clusters(target)
    chain.gibbs(target, 2)
    z, matrix = chain.labels(), interaction.cost_matrix(k)
    neighbours = [
        graph.edge_matrix(graph.weights * (graph.edge_types == t)) @ np.eye(k)[z]
        for t in range(graph.n_edge_types)
    ]
    supports = np.array(neighbours) @ np.nan_to_num(1 - matrix, neginf=0)
    energy = np.tensordot(np.broadcast_to(beta, len(supports)), supports, 1)
    expected = softmax(
        np.where(sum(neighbours) @ np.isinf(matrix), -np.inf, field + energy), axis=1
    )
    np.testing.assert_allclose(np.exp(log_conditionals(target, z)), expected, atol=5e-4)
    assert chain.agreement() == pytest.approx(oracle.agreement(graph, z), rel=1e-6)
    assert target.beta * chain.statistic(target) == pytest.approx(
        oracle.edge_energy(graph, z, beta, costs), rel=1e-6, abs=1e-6
    )
    np.testing.assert_array_equal(class_sizes(graph, chain.state, k), np.bincount(z, minlength=k))
    excess = np.eye(k)[z] - expected
    found = pseudo.by_type(target, chain.state, chain.state)
    np.testing.assert_allclose(found.score, (excess * supports).sum(axis=(1, 2)), atol=0.05)
    centred = supports - (supports * expected).sum(axis=2, keepdims=True)
    np.testing.assert_allclose(
        found.information, np.einsum("tik,uik,ik", centred, centred, expected), rtol=1e-3, atol=0.05
    )
    if not np.ndim(beta):
        assert pseudo.by_strength(target, chain.state, chain.state).score == pytest.approx(
            found.score.sum(), abs=0.05
        )
    if interaction.costs is not None and not np.ndim(beta):
        by_pair = -excess.T @ sum(neighbours)
        np.testing.assert_allclose(
            pseudo.by_pair(target, chain.state, chain.state).score, by_pair + by_pair.T, atol=0.05
        )


@given(graphs(most=8), st.integers(2, 3), st.sampled_from([0, 0.8, -0.8, 5, 900]), seeds)
def test_transfer_matrix_matches_enumeration(graph, k, beta, rng):
    field = rng.normal(size=(graph.n_sites, k)) * (1 + beta)
    field[rng.random(graph.n_sites) < 0.3, rng.integers(1, k)] = -np.inf
    beta, costs = any_interaction(graph, k, beta, rng)
    found = plan_transfer(graph, k, 10**7).expectations(Interaction.of(beta, costs), field)
    n = 1 if np.ndim(beta) else 3
    np.testing.assert_allclose(
        found.moments[:n], oracle.moments(graph, k, beta, field, costs)[:n], rtol=1e-9, atol=1e-9
    )
    z, logs = oracle.log_weights(graph, k, beta, field, costs)
    one_hot, p = np.eye(k)[z], softmax(logs)
    np.testing.assert_allclose(found.labels, np.tensordot(p, one_hot, 1), atol=1e-9)
    by_type = np.eye(graph.n_edge_types)[graph.edge_types] * graph.weights[:, None]
    pairs = np.einsum(
        "z,zea,zeb,et->tab",
        p,
        *(one_hot[:, ends] for ends in graph.edges.T),
        by_type,
        optimize=True,
    )
    np.testing.assert_allclose(found.pairs, (pairs + pairs.mT) / 2, atol=1e-8)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(
    graphs(most=400),
    st.sampled_from(["auto", "gibbsian", "mean-field", "icm", "independent", "simulated-field"]),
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
        "search": method == "auto",
        "random_seed": 0,
    }
    options |= {"channel_axis": -1 if channels else None, "beta": None if graph.n_edges else 0}
    fit = pp.fit_em(np.ma.array(y.astype(dtype), mask=missing), k, **options)
    clean = pp.fit_em(np.where(missing, np.nan, y), k, **options)
    np.testing.assert_array_equal(fit.probabilities, clean.probabilities)
    assert all(np.isfinite(values).all() for values in fit.history.values())
    np.testing.assert_allclose(fit.probabilities[fit.labels >= 0].sum(axis=-1), 1)
    assert (fit.labels >= 0).sum() == graph.n_sites
