import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scenes import (
    state_at,
)

import pymc_potts as pp
from pymc_potts.bayes.moves.drag import bind_gain_given_labels
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.workspace import Workspace


@pytest.mark.usefixtures("interpreted")
def test_a_drag_past_a_linking_constraint_is_as_likely_as_its_reverse():
    with pm.Model() as model:
        a, b = pm.Normal("a", 0.3), pm.Normal("b", 0.5)
        pm.Potential("linked", pt.switch(a < b, 0, -np.inf))
        pm.Normal("y", a * pp.Potts("z", b, 2, shape=3, normalizer="exchange"), observed=[0, 1, 1])
    reading = Reading(model, model.value_vars, None, {}, {})
    workspace, step = Workspace(state_at(reading, {}), ["b", "a"]), np.zeros(2)
    gain = bind_gain_given_labels(reading.blocks, step, workspace)

    def gains(start, end):
        step[:] = np.subtract(end, start)
        for _ in range(400):
            workspace.position[:] = start
            yield gain()

    here, there = [0.5, 0.3], [0.9, 0.7]
    forward, backward = np.array([*gains(here, there)]), np.array([*gains(there, here)])
    assert abs(np.isfinite(forward).mean() - np.isfinite(backward).mean()) < 4.5 * np.sqrt(
        0.5 / 400
    )
    assert forward[np.isfinite(forward)][0] == pytest.approx(-backward[np.isfinite(backward)][0])
