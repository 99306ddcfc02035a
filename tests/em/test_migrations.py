"""Stored format 1, written out here by hand. Every release must read it, and write all of it."""

import numpy as np
import pytest
import xarray as xr
from scenes import (
    SHORT,
    STRIPED,
    design_model,
)

import pymc_potts as pp

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore:.*[Cc]onsolidated metadata"),
    pytest.mark.usefixtures("interpreted"),
]
DRAWS, SITES = ("chain", "draw"), ("z_dim_0", "z_dim_1")
LABELS = np.tile(np.int8([[0, 0, 1], [2, 2, 1]]), (2, 8, 1, 1))


LABELS[:, :2, 0, 1] = 1
PROBABILITIES = np.eye(3)[LABELS].mean(axis=(0, 1))


def posterior_format_1():
    sizes = {f"z_size_{k}": (DRAWS, (k == LABELS).sum(axis=(2, 3))) for k in range(3)}
    stats = {
        "z_agreement": (DRAWS, np.full((2, 8), 3.0)),
        "z_identified": (DRAWS, np.zeros((2, 8), "u8")),
    }
    posterior = {"z": ((*DRAWS, *SITES), LABELS), "beta": (DRAWS, np.arange(16.0).reshape(8, 2).T)}
    coords = {"chain": [0, 1], "draw": range(8)}
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(posterior, coords),
            "sample_stats": xr.Dataset(stats | sizes, coords),
        }
    )


def fit_format_1():
    by_class = {"mu": [0.0, 1.0, 2.0], "sigma": [0.3] * 3}
    posterior = {k: ((*DRAWS, "class"), [[v]]) for k, v in by_class.items()} | {
        "beta": (DRAWS, [[0.9]])
    }
    history = {k: (("iteration", "class"), [v]) for k, v in by_class.items()}
    history |= {"beta": ("iteration", [0.9]), "objective": ("iteration", [-4.0])}
    maps = {
        "labels": (SITES, PROBABILITIES.argmax(axis=-1)),
        "probabilities": ((*SITES, "class"), PROBABILITIES),
    }
    attrs = {"method": "gibbsian", "converged": 1, "seconds": 0.1, "n_parameters": 7, "notes": ""}
    classes = {"class": range(3)}
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(posterior, {"chain": [0], "draw": [0], **classes}),
            "fit": xr.Dataset(maps, classes, attrs),
            "history": xr.Dataset(history, classes),
        }
    )


@pytest.fixture(params=["netcdf", "zarr"])
def stored(request, tmp_path):
    def round_trip(tree):
        getattr(tree, f"to_{request.param}")(path := tmp_path / f"tree.{request.param}")
        with xr.open_datatree(
            path, engine="zarr" if request.param == "zarr" else "h5netcdf"
        ) as opened:
            return opened.load()

    return round_trip


def test_a_stored_posterior_is_read(stored):
    idata = stored(posterior_format_1())
    np.testing.assert_allclose(pp.class_probabilities(pp.relabel(idata)), PROBABILITIES)
    assert pp.class_sizes(idata)["mean"].tolist() == [1.75, 2.25, 2]
    assert pp.summary(idata, kind="stats")["mean"][
        ["beta", "z_agreement", "z_size[2]"]
    ].tolist() == [7.5, 3, 2]


def test_a_stored_fit_is_read(stored):
    entropy = pp.entropy(stored(fit_format_1()))
    assert (
        entropy.sum() == entropy[0, 1] == pytest.approx(-0.75 * np.log(0.75) - 0.25 * np.log(0.25))
    )


def test_results_still_hold_every_entry_of_the_format(stored):
    fit = stored(pp.fit_em(STRIPED, 3, random_seed=0).to_datatree())
    for name, group in fit_format_1().children.items():
        assert group.attrs.keys() <= fit[name].attrs.keys()
        assert all(fit[name][k].dims == v.dims for k, v in group.data_vars.items())


def test_sampling_still_records_every_statistic_of_the_format():
    stats = pp.sample(model=design_model(), **SHORT).sample_stats
    for name, expected in posterior_format_1()["sample_stats"].data_vars.items():
        assert (stats[name].dims, stats[name].dtype) == (expected.dims, expected.dtype)


def test_a_stored_fit_predicts_with_what_it_has(stored):
    fit = pp.EMFit.from_datatree(stored(fit_format_1()))
    truth = np.arange(30)[:, None] // 10 + np.zeros(7, int)
    np.testing.assert_array_equal(fit.predict(truth + 0.2), truth)
    np.testing.assert_array_equal(fit.labels, PROBABILITIES.argmax(axis=-1))
