import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_potts as pp
from pymc_potts.bayes.packed import Packed


def test_views_and_data_are_packed_alike_from_python_and_from_compiled_code(rng):
    x, values = pt.tensor("x", shape=(2, 3)), rng.normal(size=(2, 3))
    with pm.Model():
        data = pm.Data("data", np.arange(3.0))
    outputs = [x[1:, :1].squeeze(), x.T, (x > 0)[0], x[0, ::-1] * data]
    expected = [values[1, 0], values.T, values[0] > 0, values[0, ::-1] * np.arange(3)]
    function = Packed(outputs, [(), (3, 2), (3,), (3,)], {})
    vector = np.zeros(function.size)
    function.bind(vector, [values])()
    for results in function.unpacked(vector), function({"x": values}.get):
        for result, value in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, value)


def test_an_output_of_another_size_is_refused():
    x = pt.dvector("x")
    with pytest.raises(ValueError, match="has changed"):
        Packed([x + 1], [(2,)], {}).bind(np.zeros(2), [np.zeros(3)])()


def test_a_small_model_with_a_costly_density_gets_few_cycles():
    def n_cycles(field):
        with pm.Model() as model:
            pm.Normal(
                "y",
                pp.Potts("z", pm.Uniform("beta"), 2, shape=3, field=field()),
                observed=[0, 1, 1],
            )
        return pp.PottsGibbs(model.free_RVs, model=model).schedule.cycles.workspace.n_cycles

    assert n_cycles(lambda: None) > 5
    assert n_cycles(lambda: [0, pm.Normal("h")]) == 1  # The transfer matrix runs for each gradient.
