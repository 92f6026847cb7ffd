"""Measures many tensors in one streamed pass, on all cores."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from ..base.progress import cancellable, report
from ..base.threads import THREADS, Workers
from ..core.batches import BATCH
from ..core.checksums import SEGMENT
from ..core.tensor import Tensor, can_decode
from .small import SMALL, summarise_small
from .summary import Summary
from .tally import Tally, finish, tally

PIECE = SEGMENT  # A thread takes about so many bytes at a time. A tensor's checksum is summed in the same parts.
MOST_PIECES = 4  # A batch of whole tensors may be as long as so many pieces.
MOST_TALLIES = 16  # A thread holds a table of counts for each tensor of its batch.
MOST_SMALL_VALUES = 1 << 19  # Small tensors are sorted together, as doubles.


class _Piece(NamedTuple):
    """A run of bytes of a tensor that is too large for one thread."""

    name: str
    start: int
    stop: int
    totals: Tally


def is_measurable(tensor: Tensor) -> bool:
    return can_decode(tensor.dtype) and not tensor.is_absent


def summarise_all(tensors: Mapping[str, Tensor]) -> dict[str, Summary]:
    return dict(summarise(tensors))


def summarise_one(tensor: Tensor) -> Summary:
    return summarise_all({"": tensor})[""]


def summarise(
    tensors: Mapping[str, Tensor], urgent: Callable[[], Iterable[str]] | None = None
) -> Iterator[tuple[str, Summary]]:
    """Yields each summary as it is ready. `urgent` names, at any moment, those that are wanted first."""
    waiting = {name: tensor for name, tensor in cancellable(tensors.items()) if is_measurable(tensor)}
    total = sum(tensor.data.size for tensor in waiting.values())
    done = 0
    unfinished: dict[str, Tally] = {}
    report("Scanning values", done, total)
    for result in _results(_batches(waiting, urgent)):
        if isinstance(result, _Piece):
            name, start, stop, totals = result
            done += stop - start
            if name in unfinished:
                unfinished[name].add(totals)
            else:
                unfinished[name] = totals
            if stop == tensors[name].data.size:
                yield name, finish(tensors[name], unfinished.pop(name))
        else:
            done += sum(tensors[name].data.size for name in result)
            yield from result.items()
        report("Scanning values", done, total)


def _results(batches: Iterable[dict[str, Tensor]]) -> Iterator[dict[str, Summary] | _Piece]:
    with Workers[dict[str, Summary] | _Piece]() as workers:
        for batch in batches:
            small = {name: tensor for name, tensor in batch.items() if tensor.count <= SMALL}
            others = {name: tensor for name, tensor in batch.items() if name not in small}
            medium = {name: tensor for name, tensor in others.items() if tensor.data.size <= PIECE}
            if small:  # They are measured here, since threads would only fight over the GIL.
                yield dict(summarise_small(small))
            if medium:
                yield from workers.submit(_summarise_together, medium)
            for name, tensor in others.items():
                if name not in medium:
                    for start in range(0, tensor.data.size, _piece_size(tensor)):
                        yield from workers.submit(_measure_piece, name, tensor, start)
        yield from workers.remaining()


def _summarise_together(tensors: Mapping[str, Tensor]) -> dict[str, Summary]:
    """Reads all the tensors first. A read empties the processor's caches, which makes the next finish far slower."""
    tallies = {name: tally(tensor, 0, tensor.data.size) for name, tensor in tensors.items()}
    return {name: finish(tensors[name], totals) for name, totals in tallies.items()}


def _piece_size(tensor: Tensor) -> int:
    return PIECE // tensor.dtype.size * tensor.dtype.size


def _measure_piece(name: str, tensor: Tensor, start: int) -> _Piece:
    stop = min(start + _piece_size(tensor), tensor.data.size)
    return _Piece(name, start, stop, tally(tensor, start, stop))


def _batches(waiting: dict[str, Tensor], urgent: Callable[[], Iterable[str]] | None) -> Iterator[dict[str, Tensor]]:
    """Gives the tensors in batches and in order. Those that are urgent by then go ahead of the others."""
    in_order = iter(list(waiting))
    left = sum(tensor.data.size for tensor in waiting.values())
    while waiting:
        # Long batches are faster, but an urgent tensor would wait behind them, and at the end a thread would be idle.
        most = PIECE if urgent else min(left // (2 * THREADS), MOST_PIECES * PIECE)
        batch: dict[str, Tensor] = {}
        size = small_values = tallies = 0
        for name in chain(list(urgent()) if urgent else (), in_order):
            if name not in waiting:
                continue
            tensor = batch[name] = waiting.pop(name)
            size += tensor.data.size
            if tensor.count <= SMALL:
                small_values += tensor.count
            else:
                tallies += 1
            if len(batch) >= BATCH or small_values >= MOST_SMALL_VALUES or tallies >= MOST_TALLIES:
                break
            if tallies and size >= most:
                break
        left -= size
        yield batch
