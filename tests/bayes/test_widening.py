import numpy as np
import pymc as pm
import pytest
from scenes import halves_model

import pymc_potts as pp

pytestmark = pytest.mark.usefixtures("interpreted")
QUICK = {
    "draws": 40, "tune": 100, "chains": 2, "cores": 1, "random_seed": 0, "quiet": True,
    "progressbar": False,
}  # fmt: skip
HALVES = np.arange(20) // 10 + np.zeros((20, 1), int)


def test_stored_labels_do_not_wrap_in_a_deterministic(rng):
    with halves_model(rng.normal(HALVES, 0.2)) as model:
        idata = pp.sample(**QUICK)
        pm.Deterministic("scaled", (model["z"] * 100 * 100).max())
        assert (
            pm.compute_deterministics(idata.posterior, progressbar=False)["scaled"] == 10**4
        ).all()
