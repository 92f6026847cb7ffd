"""Spreads work on values over the processor's cores. Reading, checksums and the compiled loops all release the GIL."""

import contextvars
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
MOST_THREADS = 8  # With more threads than this the disk is the limit, and each thread holds buffers.
THREADS = min(os.cpu_count() or 1, MOST_THREADS)


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yields the result for each item, in order. Only a few items are taken ahead, so memory stays bounded."""
    pool = ThreadPoolExecutor(THREADS)
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            # The copy of the context lets a cancel reach the thread.
            running.append(pool.submit(contextvars.copy_context().run, work, item))
            if len(running) > 2 * THREADS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
