import errno
import subprocess
import sys
from pathlib import Path

from scenes import (
    table_value,
)

TABLE = "import pymc_potts as pp; "


TABLE += "print(pp.log_normalizer(pp.Graph.lattice((9, 9)), 2, method='mc').mean(0.2))"


def test_damaged_files_are_rebuilt_and_never_unpickled(table_folder):
    expected, files = table_value(), sorted(table_folder.rglob("*.json"))
    good = [file.read_bytes() for file in files]
    evil = f"cos\nmkdir\n(V{table_folder / 'unpickled'}\ntR.".encode()
    for file, damage in zip(
        files, [good[0][:20], b"\xff\x00", evil, good[3].replace(b"[", b"[1"), good[0]], strict=True
    ):
        file.write_bytes(damage)
    assert table_value() == expected
    assert [file.read_bytes() for file in files] == good
    assert not (table_folder / "unpickled").exists()


def test_an_unwritable_or_full_cache_changes_nothing(table_folder, monkeypatch):
    expected = table_value()
    (table_folder / "file").touch()
    monkeypatch.setenv("PYMC_POTTS_CACHE", str(table_folder / "file" / "below"))
    assert table_value() == expected

    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("PYMC_POTTS_CACHE", str(table_folder / "full"))
    monkeypatch.setattr(Path, "write_text", full)
    assert table_value() == expected


def test_two_processes_build_one_table(table_folder):
    both = [
        subprocess.Popen([sys.executable, "-c", TABLE], stdout=subprocess.PIPE) for _ in range(2)
    ]
    assert [float(process.communicate()[0]) for process in both] == [table_value()] * 2
