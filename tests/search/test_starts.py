from oracle import stripes

import pymc_potts as pp
from pymc_potts.search.starts import Features, single_start, varied_starts

TRUTH = stripes((50, 60), 2)[0].ravel()
GRAPH = pp.Graph.lattice((50, 60))


def test_a_wild_value_takes_no_cluster(rng):
    values = rng.normal(TRUTH, 0.2)
    values[7] = 1e9
    assert pp.error_rate(single_start(Features(GRAPH, values[None]), 2, rng), TRUTH) < 0.02


def test_only_the_start_by_composition_finds_classes_that_differ_in_spread(rng):
    features = Features(GRAPH, rng.normal(0, 1 + 4 * TRUTH)[None])
    *by_value, by_composition = (pp.error_rate(s, TRUTH) for s in varied_starts(features, 2, rng))
    assert by_composition < 0.1 < 0.25 < min(by_value)
