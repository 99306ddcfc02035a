"""Run the code in the README and the manual, and every example at a small size."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest

import pymc_potts as pp

ROOT = Path(__file__).parents[1]
SLOW_PAGES = {"recipes-selection"}  # Its many small steps are slow without compiled densities.
PAGES = [
    pytest.param(page, marks=[pytest.mark.thorough] if page.stem in SLOW_PAGES else [])
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]
EXAMPLES = [path for path in sorted(ROOT.glob("examples/*.py")) if path.stem != "common"]


# Such short runs do not converge, and the data packages have warnings of their own.
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("interpreted")]


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, monkeypatch, capsys):
    sample = pm.sample
    monkeypatch.setattr(
        pm,
        "sample",
        lambda draws=0, **kwargs: sample(min(draws or 80, 80), **kwargs | {"tune": 30, "cores": 1}),
    )
    namespace, text = {}, page.read_text("utf-8")
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)
    printed = " ".join(capsys.readouterr().out.split())
    for shown in re.findall(r"```text\n(.*?)```", text, re.DOTALL):
        assert " ".join(shown.split()) in printed
    if page.stem == "README":
        assert (
            pp.error_rate(namespace["probabilities"].values.argmax(axis=-1), namespace["truth"])
            < 0.16
        )


def _mean(run, name):
    return run["idata"].posterior[name].mean(["chain", "draw"]).values


def _explained(labels, y):
    """Give the share of the data's variance that lies between the classes."""
    labels, y = np.ravel(labels), np.ravel(y)
    y, labels = y[labels >= 0], labels[labels >= 0]
    means = np.bincount(labels, y) / np.bincount(labels).clip(1)
    return means[labels].var() / y.var()


# What each example must have found, from its own variables.
FINDINGS = {
    "activation_map": lambda run: (
        pp.error_rate(pp.segmentation(run["idata"]), run["active"]) < 0.05
        and abs(_mean(run, "mean") - 0.6) < 0.15
    ),
    "brain": lambda run: (
        pp.error_rate(run["graph"].unmask(pp.segmentation(run["idata"])), run["truth"]) < 0.25
    ),
    "cohort": lambda run: (
        abs(run["fit"].beta - 0.8) < 0.1
        and pp.error_rate(pp.segmentation(run["new"]), run["new_truth"]) < 0.15
    ),
    "demo": lambda run: _explained(pp.segmentation(run["idata"]), run["y"]) > 0.6,
    "disease_map": lambda run: 0.5 < _mean(run, "slope") < 2,
    "em_and_posterior": lambda run: (
        run["table"]["error"].max() < 0.22 < run["table"]["agreement"].min()
    ),
    "landsat": lambda run: _explained(run["fit"].labels, run["bands"][0]) > 0.4,
    "land_cover": lambda run: (
        np.mean(run["cleaned"] == run["truth"]) > np.mean(run["raw"] == run["truth"]) + 0.04
        and run["rioxarray"].open_rasterio(run["target"]).rio.crs == run["scene"].rio.crs
        and (
            np.abs(run["table"].iloc[:, 1] - run["table"].iloc[:, 3])
            < 1.5 * run["table"].iloc[:, 2]
        ).all()
    ),
    "space_and_time": lambda run: np.allclose(
        [_mean(run, "in_time"), _mean(run, "in_space")], [1, 0.25], atol=0.2
    ),
    "talk_logo": lambda run: (
        run["table"]["error, %"]["gibbsian"] < 0.8 * run["table"]["error, %"]["independent"]
    ),
    "talk_satellite": lambda run: _explained(run["fit"].labels, run["y"]) > 0.6,
    "talk_tables": lambda run: np.allclose(run["ours"], run["theirs"], rtol=0.1),
    "tissue_domains": lambda run: (
        pp.error_rate(run["fit"].labels, run["truth"]) < 0.4
        and pp.error_rate(run["fit"].components, run["types"]) < 0.1
    ),
    "nifti": lambda run: (
        _explained(run["fit"].labels, run["scan"].get_fdata()) > 0.7
        and np.array_equal(run["nibabel"].load(run["target"]).get_fdata(), run["fit"].labels)
    ),
    "geotiff": lambda run: (
        run["rioxarray"].open_rasterio(run["target"]).rio.crs == run["scene"].rio.crs
    ),
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent)
    # Every eighth voxel of a scan is no longer a scan, and the whole takes only seconds.
    size = [] if path.stem == "nifti" else ["--small"]
    monkeypatch.setattr(sys, "argv", [str(path), *size])
    assert FINDINGS[path.stem](runpy.run_path(str(path), run_name="__main__"))


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r":: pymc_potts\.(\w+)", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert sorted(listed) == sorted(pp.__all__)
