import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import pymc_potts as pp
from pymc_potts.jit import kernel

PACKAGE = Path(pp.__file__).parent


def _double(x):
    return 2 * x


def test_an_upgrade_of_a_helper_alone_recompiles_kernels_and_graphs(tmp_path):
    copy = shutil.copytree(
        PACKAGE, tmp_path / "pymc_potts", ignore=shutil.ignore_patterns("__pycache__")
    )
    helper = "from pymc_potts.jit import inlined\n@inlined\ndef helper():\n    return {}\n"
    (copy / "kernels" / "caller.py").write_text(
        "from pymc_potts.jit import kernel\nfrom pymc_potts.kernels.helper import helper\n"
        "@kernel\ndef caller():\n    return helper()\n"
    )
    code = """
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key as funcify
from pymc_potts.families._normal_op import NormalLogDensity
from pymc_potts.kernels.caller import caller

print(caller(), len(caller.stats.cache_hits), funcify(NormalLogDensity())[1])
"""
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "NUMBA_CACHE_DIR": str(tmp_path)}

    def run(value):
        (copy / "kernels" / "helper.py").write_text(helper.format(value))
        return subprocess.check_output(
            [sys.executable, "-c", code], cwd=tmp_path, env=env, text=True
        ).split()

    first, again, upgraded = run(1), run(1), run(2)
    assert (first[:2], again[:2], upgraded[:2]) == (["1", "0"], ["1", "1"], ["2", "0"])
    assert first[2] == again[2] != upgraded[2]


def test_kernels_compile_with_a_damaged_cache_or_a_read_only_install(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert kernel(_double)(2) == 4
    for pattern in "*.nbc", "*.nbi":
        next(tmp_path.rglob(pattern)).write_bytes(b"\x80")
        assert kernel(_double)(2) == 4

    def denied(self):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", denied)
    assert kernel(_double)(2) == 4


@pytest.mark.thorough
def test_properties_hold_with_bounds_checking(tmp_path):
    # numba's cache does not tell checked code from unchecked.
    env = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("test_properties.py"),
    ]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
