"""The decorators that compile every kernel."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.core.caching import FunctionCache


@cache
def source_stamp() -> str:
    """Hash every file whose code or constants can end up inside another file's kernel."""
    package = Path(__file__).parent
    files = sorted([Path(__file__), *package.glob("graph/*.py"), *package.glob("kernels/*.py")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class _OptionalCache(FunctionCache):
    """numba's disk cache, changed so that a full disk or a damaged file only causes a recompile."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # numba stamps a kernel by its own file alone, so an upgraded helper would go unnoticed.
        self._cache_file._source_stamp = (self._cache_file._source_stamp, source_stamp())

    def _lock(self) -> FileLock:
        """Lock the cache against other processes.

        If two wrote at once, the index could point to the code of another signature.
        """
        self._impl.locator.ensure_cache_path()
        return FileLock(Path(self.cache_path, "kernels.lock"))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            with self._lock():
                return super().load_overload(sig, target_context)
        except Exception:  # a truncated file can fail in any way
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError), self._lock():
            super().save_overload(sig, data)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that releases the GIL and is cached on disk."""
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # raised when no folder is writable
        compiled._cache = _OptionalCache(function)
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper that is inlined into each kernel that calls it. It must not allocate."""
    # Turning off numba's runtime removes reference counting, whose atomic operations stall threads.
    options: Any = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    return numba.njit(error_model="numpy", **options)(function)


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C raise KeyboardInterrupt from a kernel that returns a tuple of arrays.

    numba wraps an interrupt that arrives while it builds the tuple in a SystemError.
    """
    try:
        yield
    except SystemError as error:
        cause = error.__cause__ or error.__context__
        while cause is not None:
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
            cause = cause.__cause__ or cause.__context__
        raise
