"""A new container is one adapter, which every input and every result then passes through."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scenes import STRIPED, STRIPES, fit

import pymc_potts as pp
from pymc_potts.containers.axes import Axis
from pymc_potts.containers.labelled import Labelled
from pymc_potts.containers.reading import Adapter


@dataclass
class Slide:
    pixels: np.ndarray
    rows: list
    missing: float = -1


class SlideAdapter(Adapter, name="slide"):
    """Reads an image with named rows and a value for missing pixels."""

    def recognises(self, kind):
        return kind is Slide

    def read(self, container, name):
        axes = Axis("row", pd.Index(container.rows)), Axis("column", None)
        return Labelled(container.pixels, self.name, axes, fills=(container.missing,))

    def wrap(self, result):
        return Slide(result.values, list(result.axes[0].index))


ROWS = [f"r{number}" for number in range(30)]


def test_a_new_container_is_read_aligned_and_wrapped(rng):
    x = rng.normal(size=STRIPED.shape)
    y = np.where(rng.random(x.shape) < 0.1, np.nan, STRIPED + x)
    plain = fit(y, covariates=x)
    slide, upside_down = Slide(np.nan_to_num(y, nan=7), ROWS, 7), Slide(x[::-1], ROWS[::-1])
    result = fit(slide, covariates=upside_down)
    assert result.labels.rows == ROWS
    np.testing.assert_array_equal(result.probabilities.pixels, plain.probabilities)
    assert pp.error_rate(result.predict(slide, covariates=upside_down), STRIPES) < 0.02
    assert pp.hidden_potts_model(slide, 3, covariates=x).named_vars_to_dims["z"] == (
        "row",
        "column",
    )
    with pytest.raises(ValueError, match="'row' of covariates cannot be aligned"):
        fit(slide, covariates=Slide(x, ["other", *ROWS[1:]]))
