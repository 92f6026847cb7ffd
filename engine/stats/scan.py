"""Measures many tensors in one streamed pass, on all cores."""

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from ..base.progress import cancellable, report
from ..base.threads import THREADS
from ..core.batches import BATCH
from ..core.checksums import SEGMENT
from ..core.tensor import Tensor, can_decode
from .small import SMALL, summarise_small
from .summary import Summary
from .tally import Tally, finish, tally

PIECE = SEGMENT  # A thread takes so many bytes of a tensor, which its checksum then need not read again.
BATCH_BYTES = 1 << 20


class _Piece(NamedTuple):
    name: str
    start: int
    stop: int
    result: Future[Tally | Summary]


def is_measurable(tensor: Tensor) -> bool:
    return can_decode(tensor.dtype) and not tensor.is_absent


def summarise_all(tensors: Mapping[str, Tensor]) -> dict[str, Summary]:
    return dict(summarise(tensors))


def summarise_one(tensor: Tensor) -> Summary:
    return summarise_all({"": tensor})[""]


def summarise(
    tensors: Mapping[str, Tensor], urgent: Callable[[], Iterable[str]] = tuple
) -> Iterator[tuple[str, Summary]]:
    """Yields each summary as it is ready. `urgent` names, at any moment, those that are wanted first."""
    waiting = {name: tensor for name, tensor in cancellable(tensors.items()) if is_measurable(tensor)}
    total = sum(tensor.data.size for tensor in waiting.values())
    done = 0
    running: deque[_Piece] = deque()
    unfinished: dict[str, Tally] = {}

    def advance(size: int) -> None:
        nonlocal done
        done += size
        report("Scanning values", done, total)

    def collect() -> Iterator[tuple[str, Summary]]:
        name, start, stop, future = running.popleft()
        result = future.result()
        advance(stop - start)
        if isinstance(result, Summary):
            yield name, result
            return
        if name in unfinished:
            unfinished[name].add(result)
        else:
            unfinished[name] = result
        if stop == tensors[name].data.size:
            yield name, finish(tensors[name], unfinished.pop(name))

    pool = ThreadPoolExecutor(THREADS)
    try:
        for batch in _batches(waiting, urgent):
            small = {name: tensor for name, tensor in batch.items() if tensor.count <= SMALL}
            advance(sum(tensor.data.size for tensor in small.values()))
            yield from summarise_small(small)  # here, since threads would only fight over the GIL
            for name, tensor in batch.items():
                if name in small:
                    continue
                step = PIECE // tensor.dtype.size * tensor.dtype.size
                for start in range(0, tensor.data.size, step):
                    stop = min(start + step, tensor.data.size)
                    future = pool.submit(contextvars.copy_context().run, _measure_piece, tensor, start, stop)
                    running.append(_Piece(name, start, stop, future))
                    if len(running) > 2 * THREADS:
                        yield from collect()
        while running:
            yield from collect()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _measure_piece(tensor: Tensor, start: int, stop: int) -> Tally | Summary:
    totals = tally(tensor, start, stop)
    if stop - start == tensor.data.size:
        return finish(tensor, totals)
    return totals


def _batches(waiting: dict[str, Tensor], urgent: Callable[[], Iterable[str]]) -> Iterator[dict[str, Tensor]]:
    """Gives the tensors in batches and in order, but begins each batch with those that are urgent by then."""
    names = iter(list(waiting))
    while waiting:
        batch = {name: waiting.pop(name) for name in dict.fromkeys(urgent()) if name in waiting}
        size = 0
        for name in names:
            if name in waiting:
                batch[name] = waiting.pop(name)
                size += batch[name].data.size
            if len(batch) >= BATCH or size >= BATCH_BYTES:
                break
        yield batch
