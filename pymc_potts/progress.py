"""A progress bar that appears only once a job has proved to be long."""

import logging
import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

QUIET_SECONDS = 2.0

# A child of PyMC's logger, so that it shares its handler and obeys ``quiet=True``.
log = logging.getLogger("pymc.potts")


@contextmanager
def progress(description: str, show: bool = True) -> Iterator[Callable[[str], None]]:
    """Yield a function that reports what the job is doing now."""
    started = time.monotonic()
    bar: Any = None

    def report(status: str) -> None:
        nonlocal bar, show
        if show and time.monotonic() - started >= QUIET_SECONDS:
            show = False
            # In a worker process, a second bar would garble the one that its parent draws.
            if multiprocessing.current_process().daemon:
                log.info("%s: %s", description, status)
            else:
                bar = stack.enter_context(_open_bar())
                bar.add_task(description)
        if bar is not None:
            bar.update(bar.task_ids[0], description=f"{description}: {status}")

    with ExitStack() as stack:
        yield report


def _open_bar() -> Any:
    from rich import console, progress

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        redirect_stdout=False,
        redirect_stderr=False,
    )
