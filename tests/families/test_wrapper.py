"""A new option is one class, which every entry point then takes."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scenes import SHORT, STRIPED, STRIPES, fit

import pymc_potts as pp
from pymc_potts.families.effects import Link, without_effect
from pymc_potts.families.wrapper import Option, Wrapper


class Offset(Wrapper, Option, keyword="offset"):
    """The data are the classes' values plus a known number."""

    def __init__(self, inner, offset):
        super().__init__(inner)
        self._offset = offset

    @classmethod
    def applies_to(cls, traits, setting):
        return traits.link is Link.IDENTITY

    @classmethod
    def wrap(cls, bind, data, n_classes, setting):  # for EM, saved fits and tiles
        corrected, _ = without_effect(data, Link.IDENTITY, setting)
        return cls(bind(corrected, n_classes), setting)

    def at_sites(self, parameters, z, group):  # for hidden_potts_model
        arguments = super().at_sites(parameters, z, group)
        return self.with_effect(arguments, Link.IDENTITY, self._offset)


def test_a_new_option_works_in_a_fit_and_its_file(tmp_path):
    result = fit(STRIPED + 50, offset=50.0)
    np.testing.assert_allclose(result.params["mu"], [0, 1, 2], atol=0.06)
    result.to_datatree().to_netcdf(tmp_path / "fit.nc")
    restored = pp.EMFit.from_datatree(xr.load_datatree(tmp_path / "fit.nc"))
    assert np.mean(restored.predict(STRIPED.T + 50) == STRIPES.T) > 0.98
    with pytest.raises(ValueError, match="offset applies only to emission='normal' or 'student-t'"):
        fit(STRIPES, emission="poisson", offset=1)
    with pytest.raises(TypeError, match="unexpected keyword argument 'ofset'"):
        fit(STRIPED, ofset=1)


def test_a_new_option_works_in_chunks(monkeypatch):
    monkeypatch.setattr("pymc_potts.data.tiles.TILE_SITES", 100**2)
    truth = STRIPES.repeat(4, axis=0).repeat(4, axis=1)
    result = fit(da.from_array(np.random.default_rng(0).normal(truth + 50, 0.3)), offset=50.0)
    assert result.segmentation is None
    np.testing.assert_allclose(result.params["mu"], [0, 1, 2], atol=0.06)
    assert np.mean(result.labels == truth).compute() > 0.98


def test_a_new_option_works_in_the_ready_made_model(interpreted):
    idata = pp.sample(model=pp.hidden_potts_model(STRIPED + 50, 3, offset=50.0, beta=1), **SHORT)
    np.testing.assert_allclose(idata.posterior["mu"].mean(["chain", "draw"]), [0, 1, 2], atol=0.06)
