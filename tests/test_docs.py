"""Run the code in the README and the manual, and every example at a small size."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pymc as pm
import pytest

import pymc_potts as pp

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]
EXAMPLES = [path for path in sorted(ROOT.glob("examples/*.py")) if path.stem != "common"]

# Such short runs do not converge, and the data packages have warnings of their own.
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, monkeypatch):
    sample = pm.sample
    monkeypatch.setattr(
        pm,
        "sample",
        lambda draws=0, **kwargs: sample(draws or 100, **kwargs | {"tune": 60, "cores": 1}),
    )
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)
    if page.stem == "README":
        assert (
            pp.error_rate(namespace["probabilities"].values.argmax(axis=-1), namespace["truth"])
            < 0.16
        )


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setattr(sys, "argv", [str(path), "--small"])
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r":: pymc_potts\.(\w+)", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert sorted(listed) == sorted(pp.__all__)
