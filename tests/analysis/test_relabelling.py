import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_potts as pp

QUIET = {"progressbar": False, "random_seed": 0}


def test_relabel_leaves_identified_classes_alone():
    with pm.Model():
        pp.Potts("z", 3.0, 3, shape=(4, 4), field=[0.01, 0, 0])
        idata = pm.sample(200, tune=10, chains=1, compute_convergence_checks=False, **QUIET)
    before, after = pp.class_probabilities(idata), pp.class_probabilities(pp.relabel(idata))
    np.testing.assert_array_equal(before[..., 0], after[..., 0])
    assert before[..., 1:].min() > 0.2 > 0.05 > after[..., 1:].mean(["z_dim_0", "z_dim_1"]).min()


def test_relabel_moves_variables_that_share_classes_together():
    z = np.array([[[0, 0, 1], [1, 1, 0]]])
    posterior = {"a": (("chain", "draw", "site"), z), "b": (("chain", "draw", "site"), 1 - z)}
    recorded = {f"{name}_agreement": (("chain", "draw"), [[1, 1]]) for name in "ab"}
    tree = xr.DataTree.from_dict(
        {"posterior": xr.Dataset(posterior), "sample_stats": xr.Dataset(recorded)}
    )
    with pytest.raises(ValueError, match="var_names"):
        pp.relabel(tree, "a")
    assert pp.relabel(tree, "a", var_names=["b"]).posterior["b"].values.tolist() == [
        [[0, 0, 1]] * 2
    ]
