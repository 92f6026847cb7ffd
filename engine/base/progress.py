"""Progress and cancellation. Long work calls `report` or `allow_cancel`; whoever runs it may watch and stop it."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain, compress, repeat
from threading import Event
from typing import TypeVar

T = TypeVar("T")
REPORT_INTERVAL = 0.05
LONGEST_PAUSE = 0.2


class Cancelled(BaseException):
    """Not an Exception, so that no handler of damaged input swallows it."""


@dataclass
class Watcher:
    listen: Callable[[str, int, int], None] | None = None
    stop: Event = field(default_factory=Event)
    latest: tuple[str, int, int] | None = None  # for those who would rather look than be called
    reported_at: float = 0.0


_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_not_painting = Event()
_not_painting.set()


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def right_of_way() -> Iterator[None]:
    """Pauses watched work during the block. Painting calls Python thousands of times, and each call needs the GIL."""
    _not_painting.clear()
    try:
        yield
    finally:
        _not_painting.set()


def allow_cancel() -> None:
    if watcher := _watcher.get():
        if not _not_painting.is_set():
            _not_painting.wait(LONGEST_PAUSE)
        if watcher.stop.is_set():
            raise Cancelled


def report(label: str, done: int = 0, total: int = 0) -> None:
    """Reports progress, and stops if the work was cancelled. A total of 0 means that its length is unknown."""
    allow_cancel()
    if (watcher := _watcher.get()) and (not done or time.monotonic() - watcher.reported_at > REPORT_INTERVAL):
        watcher.reported_at, watcher.latest = time.monotonic(), (label, done, total)
        if watcher.listen:
            watcher.listen(label, done, total)


@contextmanager
def as_one_step(label: str, done: int, total: int) -> Iterator[None]:
    """Reports one step of a longer work. The reports inside it are hidden, so that the bar shows the whole."""
    outer = _watcher.get()
    if not outer:
        yield
        return
    outer.reported_at = 0
    report(label, done, total)
    with watched_by(Watcher(stop=outer.stop)):
        yield


def cancellable(items: Iterable[T]) -> Iterator[T]:
    """Yields the same items, and now and then allows a cancel. No Python runs in between, so a loop stays fast."""
    return compress(items, chain.from_iterable(_checks()))


def _checks() -> Iterator[Iterable[bool]]:
    while True:
        allow_cancel()
        yield repeat(True, 256)
