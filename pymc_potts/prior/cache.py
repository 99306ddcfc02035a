"""A disk cache of measurements, in small checksummed JSON files.

A missing, damaged or unwritable file only means that the measurement is made again.
"""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from pymc_potts.graph.graph import digest


def cache_folder() -> Path:
    """Give ``PYMC_POTTS_CACHE``, or else the user's cache folder."""
    return Path(os.environ.get("PYMC_POTTS_CACHE") or user_cache_path("pymc-potts"))


def cached(model: str, name: str, compute: Callable[[], Sequence[float]]) -> Sequence[float]:
    """Read the numbers stored under a model's hash and a name, or compute and store them."""
    path = cache_folder() / model / f"{name}.json"
    if values := _read(path):
        return values
    with ExitStack() as stack:
        # The lock only saves work: two processes would write the same numbers.
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock"), timeout=300))
        if values := _read(path):
            return values
        values = list(compute())
        with suppress(OSError):
            # Renaming a finished file is atomic, so no reader sees half of one.
            draft = path.with_suffix(f".{os.getpid()}.tmp")
            draft.write_text(json.dumps({"values": values, "checksum": _checksum(path, values)}))
            draft.replace(path)
        return values


def _checksum(path: Path, values: Sequence[float]) -> str:
    return digest(path.parent.name, path.name, [float(value) for value in values])


def _read(path: Path) -> list[float] | None:
    """Give the numbers in a file, or None if it is missing or damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(path.read_bytes())
        if stored["checksum"] == _checksum(path, stored["values"]):
            return list(stored["values"])
    return None
