from itertools import permutations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pymc_potts.search.matching import match_clusters, match_costs


@given(st.integers(2, 5), st.integers(0, 1000))
def test_the_matching_is_the_best_permutation(n_classes, seed):
    gain, rows = np.random.default_rng(seed).normal(size=(n_classes, n_classes)), range(n_classes)
    best = max(permutations(rows), key=lambda order: gain[rows, order].sum())
    assert tuple(match_clusters(gain)) == best


def test_ties_keep_the_order_and_a_forbidden_match_is_avoided():
    assert match_clusters(np.ones((3, 3))).tolist() == [0, 1, 2]
    assert match_clusters(np.array([[-np.inf, -5], [0, 9]])).tolist() == [1, 0]


def test_the_cluster_that_touches_both_others_gets_the_middle_class():
    boundaries = np.array([[0, 30, 30], [30, 0, 0], [30, 0, 0.0]])
    costs = np.array([[0, 1, np.inf], [1, 0, 1], [np.inf, 1, 0]])
    assert match_costs(boundaries, costs)[0] == 1
