"""One pool of threads for kernels that release the GIL.

numba's own ``parallel=True`` kills forked PyMC chains once it has run in the parent.
"""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from numba import config

from pymc_potts.checks import as_count

_requested_threads: ContextVar[int | None] = ContextVar("threads", default=None)


@contextmanager
def threads(n: int) -> Iterator[None]:
    """Use ``n`` threads for large inputs inside a ``with`` block.

    The default is ``NUMBA_NUM_THREADS``, or else every core, and one thread in the worker
    processes of PyMC and Dask. Results do not depend on the number of threads.

    Parameters
    ----------
    n : int
        The number of threads.
    """
    token = _requested_threads.set(as_count(n, "The number of threads"))
    try:
        yield
    finally:
        _requested_threads.reset(token)


def n_threads() -> int:
    """Count the threads that the calling code may use."""
    # A thread of the pool must not hand work to the pool and then wait for it.
    if threading.current_thread().name.startswith(__name__):
        return 1
    if requested := _requested_threads.get():
        return requested
    return 1 if multiprocessing.current_process().daemon else config.NUMBA_NUM_THREADS


@cache
def _pool(process: int, size: int) -> ThreadPoolExecutor:
    """Keep a pool for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(size, thread_name_prefix=__name__)


def thread_map[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply a function to each item, on the pool and the calling thread together."""
    size = n_threads() if len(items) > 1 else 1
    if size == 1:
        return [function(item) for item in items]
    pool_results = _pool(os.getpid(), size - 1).map(function, items[1:])
    with threads(1):
        return [function(items[0]), *pool_results]
