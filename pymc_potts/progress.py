"""A progress bar that appears only once a job has proved to be long."""

import logging
import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from numba.core import event

QUIET_SECONDS = 2.0
_IS_SILENT = ContextVar("is_silent", default=False)
_COMPILING = "compiling kernels, which later runs will reuse"

# A child of PyMC's logger, so that it shares its handler and obeys ``quiet=True``.
log = logging.getLogger("pymc.potts")


class _CompilerNotice(event.Listener):
    """Passes on a job's status, and replaces it for as long as numba is compiling."""

    def __init__(self, display: Callable[[str], None]) -> None:
        self._display, self._status = display, "starting"
        self._depth = 0  # A kernel compiles the functions that it calls.

    def report(self, status: str) -> None:
        """Show what the job is doing now."""
        self._status = status
        self._display(status)

    def on_start(self, _: event.Event) -> None:
        self._depth += 1
        self._display(_COMPILING)

    def on_end(self, _: event.Event) -> None:
        self._depth = max(self._depth - 1, 0)  # Another thread may have begun before the job did.
        if not self._depth:
            self._display(self._status)


@contextmanager
def silenced(is_silent: bool = True) -> Iterator[None]:
    """Show no progress of any job that runs within this block."""
    token = _IS_SILENT.set(is_silent or _IS_SILENT.get())
    try:
        yield
    finally:
        _IS_SILENT.reset(token)


@contextmanager
def progress(description: str) -> Iterator[Callable[[str], None]]:
    """Yield a function that reports what the job is doing now. Compiling reports itself."""
    started, show = time.monotonic(), not _IS_SILENT.get()
    bar: Any = None

    def display(status: str) -> None:
        nonlocal bar, show
        if show and time.monotonic() - started >= QUIET_SECONDS:
            show = False
            # In a worker process, a second bar would garble the one that its parent draws.
            if multiprocessing.current_process().daemon:
                log.info("%s: %s", description, status)
            else:
                bar = stack.enter_context(_open_bar(description))
        if bar is not None:
            bar.update(bar.task_ids[0], description=f"{description}: {status}")

    notice = _CompilerNotice(display)
    with ExitStack() as stack, event.install_listener("numba:compile", notice):
        yield notice.report


def _open_bar(description: str) -> Any:
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task(description)
    return bar
