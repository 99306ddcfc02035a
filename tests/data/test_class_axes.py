import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pymc_potts.data.class_axes import possible_axes, renamed


@given(st.permutations(range(4)), st.lists(st.sampled_from([2, 4, 6]), min_size=1, max_size=3))
def test_a_renaming_is_undone_by_its_inverse(order, shape):
    values, order = np.arange(np.prod(shape)).reshape(shape), np.array(order)
    for axes in possible_axes(values.shape, 4):
        np.testing.assert_array_equal(
            renamed(renamed(values, axes, order), axes, order.argsort()), values
        )
