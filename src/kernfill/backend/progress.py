"""Progress callbacks, for a display such as the command line's progress bar."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from numba.core import event

Item = TypeVar("Item")
ProgressCallback = Callable[[str, int, int], None]

current_callback: ContextVar[ProgressCallback | None] = ContextVar("callback", default=None)


class _CompilationListener(event.Listener):
    def __init__(self, callback: ProgressCallback) -> None:
        self.callback = callback

    def on_start(self, _: Any) -> None:
        self.callback("Compiling for this CPU (once per type of job)", 0, 1)

    def on_end(self, _: Any) -> None:
        pass


@contextlib.contextmanager
def report_progress(callback: ProgressCallback) -> Iterator[None]:
    """Call `callback(stage, completed, total)`, from any thread, as labelled work proceeds."""
    token = current_callback.set(callback)
    try:
        with event.install_listener("numba:compile", _CompilationListener(callback)):
            yield
    finally:
        current_callback.reset(token)


def track_progress(items: Iterable[Item], total: int, stage: str) -> Iterator[Item]:
    """Yield `items`, which must not be None, and report each. Nested progress is suppressed."""
    callback = current_callback.get()
    iterator = iter(items)
    for completed_count in itertools.count(1):
        with _suppress_progress():
            item = next(iterator, None)
        if item is None:
            return
        if callback:
            callback(stage, completed_count, total)
        yield item


@contextlib.contextmanager
def _suppress_progress() -> Iterator[None]:
    token = current_callback.set(None)
    try:
        yield
    finally:
        current_callback.reset(token)
