"""Signs of life during long steps."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from rich.progress import track

_PATIENCE = 5.0  # seconds before a bar appears
# Under PyMC's own, so that `pm.sample(quiet=True)` silences it too.
log = logging.getLogger("pymc.bnp")
_wanted = ContextVar("progressbar", default=True)


@contextmanager
def progress_bars(wanted: bool) -> Iterator[None]:
    """Turn off the bars of any solver's loops inside, unless they are `wanted`."""
    token = _wanted.set(wanted and _wanted.get())
    try:
        yield
    finally:
        _wanted.reset(token)


@contextmanager
def reporting(step: str) -> Iterator[None]:
    """Log that a step of unknown length is still running, ever less often."""
    is_done = threading.Event()

    def report() -> None:
        elapsed, wait = 0.0, _PATIENCE
        while not is_done.wait(wait):
            elapsed, wait = elapsed + wait, elapsed + wait
            log.info("%s (%.0f s so far)", step, elapsed)

    (thread := threading.Thread(target=report, daemon=True)).start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


def with_progress[T](items: Sequence[T], label: str = "Predicting") -> Iterator[T]:
    """Yield the items, under a bar once the loop has proved slow."""
    deadline, done = time.monotonic() + _PATIENCE, 0
    while done < len(items) and time.monotonic() < deadline:
        yield items[done]
        done += 1
    if done < len(items):
        yield from track(items[done:], label, len(items), done, disable=not _wanted.get())
