"""Interrupts, broken caches, and other processes."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numba
import numpy as np
import pytest
from oracle import stripes

import pymc_potts as pp
from pymc_potts.jit import kernel

TABLE = "import pymc_potts as pp; "
TABLE += "print(pp.log_normalizer(pp.Graph.lattice((9, 9)), 2, method='mc').mean(0.2))"


def table_value():
    return pp.log_normalizer(pp.Graph.lattice((9, 9)), 2, method="mc").mean(0.2)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PYMC_POTTS_CACHE", str(tmp_path))
    return tmp_path


def test_damaged_files_are_rebuilt_and_never_unpickled(cache):
    expected, files = table_value(), sorted(cache.rglob("*.json"))
    good = [file.read_bytes() for file in files]
    evil = f"cos\nmkdir\n(V{cache / 'unpickled'}\ntR.".encode()
    for file, damage in zip(
        files, [good[0][:20], b"\xff\x00", evil, good[3].replace(b"[", b"[1"), good[0]], strict=True
    ):
        file.write_bytes(damage)
    assert table_value() == expected
    assert [file.read_bytes() for file in files] == good
    assert not (cache / "unpickled").exists()


def test_an_unwritable_or_full_cache_changes_nothing(cache, monkeypatch):
    expected = table_value()
    (cache / "file").touch()
    monkeypatch.setenv("PYMC_POTTS_CACHE", str(cache / "file" / "below"))
    assert table_value() == expected

    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("PYMC_POTTS_CACHE", str(cache / "full"))
    monkeypatch.setattr(Path, "write_text", full)
    assert table_value() == expected


def test_two_processes_build_one_table(cache):
    both = [
        subprocess.Popen([sys.executable, "-c", TABLE], stdout=subprocess.PIPE) for _ in range(2)
    ]
    assert [float(process.communicate()[0]) for process in both] == [table_value()] * 2


def _double(x):
    return 2 * x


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


@pytest.mark.parametrize(
    "call",
    [
        "pp.simulate(large, 2, 0.5, method='gibbs', sweeps=10**9)",
        "pp.log_normalizer(large, 4, beta_range=(1.09, 1.11))",
        "pp.fit_em(np.random.rand(1000, 1000), 6, method='mean-field', tol=1e-99, max_iter=10**6)",
        "pp.log_normalizer(pp.Graph.lattice((3000, 14)), 2, method='exact')(np.arange(9))",
    ],
)
def test_ctrl_c_stops_a_long_call(call, cache):
    code = "import numpy as np, pymc_potts as pp; large = pp.Graph.lattice((1000, 1000)); "
    code += f"print(flush=True); {call}"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        time.sleep(2)
        process.send_signal(signal.SIGINT)
        try:  # each call would run for minutes
            assert b"KeyboardInterrupt" in process.communicate(timeout=15)[1]
        finally:
            process.kill()


def test_ctrl_c_inside_a_cluster_update_is_still_a_keyboard_interrupt():
    graph = pp.Graph.lattice((1000, 1000))
    pp.simulate(graph, 2, 0.8, method="swendsen-wang", sweeps=1)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    for _ in range(5):  # most of the time goes in the kernel that returns a tuple
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            pp.simulate(graph, 2, 0.8, method="swendsen-wang", sweeps=10**4)
    signal.signal(signal.SIGALRM, previous)


def test_long_jobs_show_progress(capsys, monkeypatch, cache):
    monkeypatch.setattr("pymc_potts.progress.QUIET_SECONDS", 0)
    table_value()
    pp.fit_em(stripes()[1], 3)
    shown = capsys.readouterr().err
    assert "Tabulating log Z" in shown
    assert "Fitting auto" in shown


@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster_gives_the_same_fits():
    import joblib
    from dask.distributed import Client

    y = stripes((30, 6))[1]

    def run():
        table = pp.select_n_classes(y, [2, 3], method="mean-field", random_seed=0)
        return [*table["bic"], pp.fit_em(y, 3, n_init=2, random_seed=0).beta]

    with Client(
        n_workers=1, threads_per_worker=2, dashboard_address=None, host="127.0.0.1"
    ) as client:
        with joblib.parallel_config(backend="dask", n_jobs=-1):
            remote = run()
        assert client.run(lambda: "pymc_potts.em.fit" in sys.modules).popitem()[1]
    np.testing.assert_array_equal(remote, run())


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
