import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scenes import (
    state_at,
)

import pymc_potts as pp
from pymc_potts.bayes.moves.drag import Drag
from pymc_potts.bayes.reader.reading import Reading


@pytest.mark.usefixtures("interpreted")
def test_a_drag_past_a_linking_constraint_is_as_likely_as_its_reverse():
    with pm.Model() as model:
        a, b = pm.Normal("a", 0.3), pm.Normal("b", 0.5)
        pm.Potential("linked", pt.switch(a < b, 0, -np.inf))
        pm.Normal("y", a * pp.Potts("z", b, 2, shape=3, normalizer="exchange"), observed=[0, 1, 1])
    reading = Reading(model, model.value_vars, None, {}, {})
    drag, here = Drag(reading), state_at(reading, {})
    rest = reading.density(reading.exchanged, sum(each.sum() for each in reading.other_terms))
    there = here.moved({"a": np.array(0.7), "b": np.array(0.9)})
    forward, backward = (
        np.array([drag.gain_given_labels(*pair, rest) for _ in range(400)])
        for pair in ((here, there), (there, here))
    )
    assert abs(np.isfinite(forward).mean() - np.isfinite(backward).mean()) < 4.5 * np.sqrt(
        0.5 / 400
    )
    assert forward[np.isfinite(forward)][0] == pytest.approx(-backward[np.isfinite(backward)][0])
