import numpy as np
from oracle import stripes

import pymc_potts as pp
from pymc_potts.search.proposals import changes, indistinct_pairs
from pymc_potts.search.starts import Features

TRUTH, IMAGE = (values.ravel() for values in stripes((40, 60), sigma=0.2))
FEATURES = Features(pp.Graph.lattice((40, 60)), IMAGE[None])


def poor_mode():
    """Split the first class along its noise, and merge the other two."""
    return np.where(TRUTH == 0, IMAGE > 0, 2).astype(np.uint8)


def test_the_first_change_merges_the_split_class_and_splits_the_merged_one(rng):
    change = next(changes(FEATURES, poor_mode(), 3, rng))
    assert pp.error_rate(change.labels, TRUTH) < 0.03
    assert change.gain > 10 * change.loss


def test_no_change_to_the_true_labels_promises_a_gain(rng):
    assert all(c.gain < c.loss for c in changes(FEATURES, TRUTH.astype(np.uint8), 3, rng))


def test_only_classes_that_split_noise_are_indistinct():
    def logs(*means):
        return -((IMAGE[:, None] - means) ** 2) / 0.08

    assert indistinct_pairs(FEATURES, poor_mode(), logs(-0.16, 0.16, 1.5)) == [(0, 1)]
    assert indistinct_pairs(FEATURES, TRUTH, logs(0, 1, 2)) == []
