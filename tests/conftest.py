import gc
import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from scipy import ndimage

from pymc_potts.data import tiles
from pymc_potts.em import patches

os.environ["MPLBACKEND"] = "agg"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers, which fill the cores themselves
gc.set_threshold(50_000, 20, 20)  # collecting takes a sixth of the time of compiling
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Start with no tables, and share new ones between the parallel workers."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["PYMC_POTTS_CACHE"] = str(shared / "tables")


@pytest.fixture
def rng():
    return np.random.default_rng(2027)


@pytest.fixture
def interpreted():
    """Run PyTensor's graphs in NumPy. For a short chain, compiling them takes far longer."""
    import pytensor

    with pytensor.config.change_flags(mode="FAST_COMPILE"), np.errstate(all="ignore"):
        yield


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "TILE_SITES", 100**2)
    monkeypatch.setattr(patches, "_SIDE", {2: 30})
    monkeypatch.setattr(patches, "_PATCHES", 12)


@pytest.fixture
def table_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYMC_POTTS_CACHE", str(tmp_path))
    return tmp_path


@pytest.fixture(scope="session")
def scene():
    rng = np.random.default_rng(0)
    truth = np.digitize(ndimage.gaussian_filter(rng.normal(size=(400, 300)), 4), [-0.03, 0.03])
    return truth, rng.normal(np.stack([truth, -truth]), 0.8)
