import numpy as np
import oracle
import pymc as pm
from hypothesis import given
from hypothesis import strategies as st
from scenes import (
    ONE_CHAIN,
)
from scipy import sparse, special, stats

import pymc_potts as pp
from pymc_potts.kernels.chain import Chain
from pymc_potts.prior.cache import cache_folder

SHAPES = st.lists(st.tuples(st.integers(1, 6), st.integers(2, 6)), min_size=1, max_size=4)


@given(SHAPES, st.integers(1, 2), st.booleans(), st.integers(0, 2**32))
def test_a_union_has_its_parts_edges_and_no_others(shapes, connectivity, periodic, seed):
    rng = np.random.default_rng(seed)
    masks = [(rng.random(shape) < 0.8) | np.eye(*shape, dtype=bool) for shape in shapes]
    parts = [
        pp.Graph.lattice(m.shape, mask=m, connectivity=connectivity, periodic=periodic)
        for m in masks
    ]
    union = pp.Graph.union(parts)
    assert (union.adjacency() != sparse.block_diag([each.adjacency() for each in parts])).nnz == 0
    z = rng.integers(3, size=union.n_sites)
    assert Chain(union, z, rng).agreement() == oracle.agreement(union, z)
    assert [each.shape for each in union.unmask(z)] == shapes
    np.testing.assert_array_equal(union.concatenate(union.unmask(z)), z)


def test_the_posterior_on_a_tiny_union_matches_enumeration(rng):
    parts = [pp.Graph.lattice((2, 2)), pp.Graph.lattice((2, 3))]
    union, images = pp.Graph.union(parts), [rng.normal(size=each.shape) for each in parts]
    with pm.Model():
        z = pp.Potts("z", pm.Uniform("beta", 0, 2), 2, union)
        pm.Normal("y", z, 0.6, observed=union.concatenate(images))
        posterior = pp.sample(2000, tune=200, **ONE_CHAIN).posterior
    betas, logs, means = (np.arange(100) + 0.5) / 50, np.zeros(100), np.empty((100, 0))
    for part, y in zip(parts, images, strict=True):
        table = stats.norm.logpdf(y[..., None], [0, 1], 0.6)
        labellings, joint = zip(
            *(oracle.log_weights(part, 2, beta, table) for beta in betas), strict=True
        )
        logs += special.logsumexp(joint, axis=1) - [
            oracle.moments(part, 2, beta)[0] for beta in betas
        ]
        means = np.hstack([means, special.softmax(joint, axis=1) @ labellings[0]])
    oracle.assert_mean(posterior["beta"][0], special.softmax(logs) @ betas)
    oracle.assert_mean(posterior["z"][0], special.softmax(logs) @ means)


def test_copies_share_one_table_and_keep_its_accuracy():
    part, before = pp.Graph.lattice((9, 7)), set(cache_folder().glob("*"))
    table = pp.log_normalizer(
        pp.Graph.union([pp.Graph.lattice((9, 7)) for _ in range(30)]), 2, method="mc"
    )
    exact = pp.log_normalizer(part, 2, method="exact")
    assert abs(table.mean(0.7) - 30 * exact.mean(0.7)) < 4.5 * table.mean_error(0.7)
    assert table.mean_error(0.7) < 0.15 * np.sqrt(30 * exact.var(0.7))
    assert (
        table._parts[0][0] == 30
        and cache_folder() / table._key not in set(cache_folder().glob("*")) - before
    )
