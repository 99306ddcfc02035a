import numpy as np
import pytest
import xarray as xr

import pymc_potts as pp

LABELS = np.tile([[0, 0, 0], [0, 2, 2], [2, 0, 2], [0, 1, 2]], (2, 5, 1))


def result(labels, has_labels=True):
    dims = "chain", "draw"
    stats = {f"z_size_{k}": (dims, (labels == k).sum(axis=-1)) for k in range(3)}
    stats["z_agreement"] = dims, (np.diff(labels) == 0).sum(axis=-1)
    posterior = {"mu": (dims, np.zeros(labels.shape[:2]))}
    if has_labels:
        posterior["z"] = (*dims, "site"), labels
    groups = {"posterior": xr.Dataset(posterior), "sample_stats": xr.Dataset(stats)}
    return xr.DataTree.from_dict(groups)


@pytest.mark.parametrize("has_labels", [True, False])
def test_the_summary_and_the_plot_count_occupied_classes(has_labels):
    idata = result(LABELS, has_labels)
    means = pp.summary(idata, kind="stats")["mean"]
    assert means["z_occupied"] == 2
    assert [means[f"z_occupied_is[{k}]"] for k in (1, 2, 3)] == [0.25, 0.5, 0.25]
    assert [bar.get_height() for bar in pp.plot_occupancy(idata).patches] == [0.25, 0.5, 0.25]


def test_classes_that_never_empty_are_counted_only_on_request():
    idata = result(LABELS[:, 3::4])
    assert "z_occupied" not in pp.summary(idata, kind="stats").index
    assert pp.summary(idata, ["z_occupied"], kind="stats")["mean"].item() == 3
