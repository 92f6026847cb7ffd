"""Spreads work on values over the processor's cores. Reading, checksums and the compiled loops all release the GIL."""

import contextvars
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")
MOST_THREADS = 8  # With more threads than this the disk is the limit, and each thread holds buffers.
THREADS = min(os.cpu_count() or 1, MOST_THREADS)


class Workers(Generic[R]):
    """Runs jobs on threads and gives their results in order. Only a few wait at a time, so memory stays bounded."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(THREADS)
        self._running: deque[Future[R]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def submit(self, work: Callable[..., R], *arguments: object) -> list[R]:
        """Starts a job. If enough are waiting, it also returns the result of the oldest."""
        # The copy of the context lets a cancel reach the thread.
        self._running.append(self._pool.submit(contextvars.copy_context().run, work, *arguments))
        return [self._running.popleft().result()] if len(self._running) > 2 * THREADS else []

    def remaining(self) -> Iterator[R]:
        while self._running:
            yield self._running.popleft().result()


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yields the result for each item, in order."""
    with Workers[R]() as workers:
        for item in items:
            yield from workers.submit(work, item)
        yield from workers.remaining()
