"""One streamed pass over many tensors, on all cores."""

import contextvars
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from ..base.progress import report
from ..core.tensor import Tensor, can_decode
from .summary import Summary
from .tally import SMALL, Tally, finish, summarise_small, tally

PIECE = 32 << 20
MOST_THREADS = 8  # past this the disk is the limit, and each thread holds buffers


def is_measurable(tensor: Tensor) -> bool:
    return can_decode(tensor.dtype) and not tensor.is_absent


def summarise_all(tensors: Mapping[str, Tensor]) -> dict[str, Summary]:
    return dict(summarise(tensors))


def summarise(
    tensors: Mapping[str, Tensor], urgent: Callable[[], Iterable[str]] = tuple
) -> Iterator[tuple[str, Summary]]:
    """Yields each summary as it is ready. `urgent` names, at any moment, those that are wanted first."""
    waiting = {name: tensor for name, tensor in tensors.items() if is_measurable(tensor)}
    total, done = sum(tensor.data.size for tensor in waiting.values()), 0
    threads = min(os.cpu_count() or 1, MOST_THREADS)
    running: deque[tuple[str, int, int, Future[Tally | Summary]]] = deque()
    partial: dict[str, Tally] = {}

    def collect() -> Iterator[tuple[str, Summary]]:
        nonlocal done
        name, start, stop, future = running.popleft()
        result = future.result()
        report("Scanning values", done := done + stop - start, total)
        if isinstance(result, Tally):
            if partial.setdefault(name, result) is not result:
                partial[name].add(result)
            if stop < tensors[name].data.size:
                return
            result = finish(tensors[name], partial.pop(name))
        yield name, result

    pool = ThreadPoolExecutor(threads)
    try:
        for name, tensor in _in_turn(waiting, urgent):
            if tensor.count <= SMALL:  # threads would only fight over the GIL
                report("Scanning values", done := done + tensor.data.size, total)
                yield name, summarise_small(tensor)
                continue
            step = PIECE // tensor.dtype.size * tensor.dtype.size
            for start in range(0, tensor.data.size, step):
                stop = min(start + step, tensor.data.size)
                running.append(
                    (name, start, stop, pool.submit(contextvars.copy_context().run, _piece, tensor, start, stop))
                )
                if len(running) > 2 * threads:
                    yield from collect()
        while running:
            yield from collect()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _piece(tensor: Tensor, start: int, stop: int) -> Tally | Summary:
    totals = tally(tensor, start, stop)
    return finish(tensor, totals) if stop - start == tensor.data.size else totals


def _in_turn(waiting: dict[str, Tensor], urgent: Callable[[], Iterable[str]]) -> Iterator[tuple[str, Tensor]]:
    for name in list(waiting):
        for first in (*urgent(), name):
            if first in waiting:
                yield first, waiting.pop(first)
