import numpy as np
import pandas as pd
import pytest
from scenes import (
    BLOBS,
    fit,
)

import pymc_potts as pp


def test_categories_may_be_names(rng):
    names = np.array(["astrocyte", "neuron", "oligodendrocyte", "other"])
    codes = np.where(rng.random(BLOBS.shape) < 0.5, BLOBS, rng.integers(4, size=BLOBS.shape))
    graph = pp.Graph.from_adjacency(pp.Graph.lattice(BLOBS.shape).adjacency())
    named = pd.Series(names[codes.ravel()], dtype="category").where(np.arange(3600) > 5)
    result = fit(named, graph=graph, emission="categorical")
    assert result.categories.tolist() == names.tolist()
    assert pp.error_rate(result.labels.to_numpy(), BLOBS.ravel()) < 0.15
    np.testing.assert_allclose(result.params["p"].diagonal(), 0.625, atol=0.06)
    with pytest.raises(ValueError, match="glia"):
        result.predict(np.full(3600, "glia"))
