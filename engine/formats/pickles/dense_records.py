"""Reads in one go the run of some thirty steps that a torch pickle repeats for each tensor."""

import pickle
import re
from functools import lru_cache
from typing import Any

from ...base import limits
from ...base.frozen import frozen
from ...base.lazy_pattern import lazy_pattern
from ...base.progress import allow_cancel
from ...core.blobs import CHUNK, Blob

LONGEST_RECORD = 200
TEXT_START = 5  # after the step's code and the length
RUN_BYTES = 1 << 12  # read at a time, for the records that follow one another in a state dict
_INTEGER = rb"(?:K.|M..|J....)"
_INTEGERS = rb"(?:\)|(?:%(i)s\x85|%(i)s{2}\x86|%(i)s{3}\x87|\(%(i)s+t))" % {b"i": _INTEGER}
# Each captures the number of a slot in the memo, which has one byte or four.
_GET = rb"[hj]((?<=h).|(?<=j)....)"
_PUT = rb"[qr]((?<=q).|(?<=r)....)"
_UNUSED_PUT = rb"(?:q.|r....)?+"  # the pickler notes each object, and never refers to these again
# A storage's key or device. It has no q or r, which would be taken for the step after it.
_TEXT = rb"(?:%s|(X.\0\0\0[0-9a-ps-z:]*+)%s)" % (_GET, _PUT)
_RECORD = lazy_pattern(
    b"".join(
        [
            *(rb"\(", _GET, _GET, _TEXT, _TEXT, b"(%s)" % _INTEGER, b"(N?)t", _UNUSED_PUT, b"Q"),  # the storage
            *(b"(%s)" % _INTEGER, b"(%s)" % _INTEGERS, _UNUSED_PUT, b"(%s)" % _INTEGERS, _UNUSED_PUT),  # the view
            *(rb"([\x88\x89])", _GET, rb"\)R", _UNUSED_PUT, b"t", _UNUSED_PUT, b"R", _PUT),  # its gradient and hooks
        ]
    ),
    re.S,
)
_KEY_START = lazy_pattern(rb"X(.)\0\0\0", re.S)
_KEY_END = lazy_pattern(_PUT + _GET + rb"\(", re.S)  # and the function of the next call
_VIEW = lazy_pattern(b"Q" + _INTEGER + (_INTEGERS + _UNUSED_PUT) * 2 + rb"[\x88\x89]", re.S)


@frozen(eq=False, slots=True)
class Dense:
    """A call of _rebuild_tensor_v2."""

    pid: tuple[Any, ...]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool


class RecordReader:
    def __init__(self, memo: dict[int, Any], rebuild: Any, ordered_dict: Any) -> None:
        """Takes the memo, and what it holds for torch's rebuilding function and for the class of the hooks."""
        self.memo = memo
        self.rebuild = rebuild
        self.ordered_dict = ordered_dict

    def read_run(self, data: bytes) -> tuple[list[Any], int]:
        """Reads one call's arguments and each usual key and call after it.

        Returns those values and their length in bytes.
        """
        dense, end = self._call(data, 0)
        if not dense:
            return [], 0
        values: list[Any] = [dense]
        while start := _KEY_START.match(data, end):
            key_end = start.end() + start[1][0]
            rest = _KEY_END.match(data, key_end)
            if not rest or self.memo.get(_known_slot(rest[2])) is not self.rebuild:
                break
            key = data[start.end() : key_end].decode("utf-8", "surrogatepass")
            self.memo[int.from_bytes(rest[1], "little")] = key
            dense, reached = self._call(data, rest.end())
            if not dense:
                break
            values += (key, dense)
            end = reached
        return values, end

    def _call(self, data: bytes, start: int) -> tuple[Dense | None, int]:
        match = _RECORD.match(data, start)
        if not match:
            return None, start
        memo = self.memo
        tag, kind, key_get, key, key_put, device_get, device, device_put, *layout, put = match.groups()
        count, rest, offset, shape, strides, requires_grad, hooks = _layout(*layout)
        key = memo.get(_known_slot(key_get)) if key_get else self._text(key, key_put)
        device = memo.get(_known_slot(device_get)) if device_get else self._text(device, device_put)
        if key is None or device is None or memo.get(hooks) is not self.ordered_dict:
            return None, start
        pid = (memo[_known_slot(tag)], memo[_known_slot(kind)], key, device, count, *rest)
        dense = memo[int.from_bytes(put, "little")] = Dense(pid, offset, shape, strides, requires_grad)
        return dense, match.end()

    def _text(self, step: bytes, put: bytes) -> str | None:
        if step[1] != len(step) - TEXT_START:
            return None
        text = self.memo[int.from_bytes(put, "little")] = step[TEXT_START:].decode()
        return text


def _slot(number: bytes) -> int:
    return int.from_bytes(number, "little")


_known_slot = lru_cache(256)(_slot)


@lru_cache(4096)
def _layout(
    count: bytes, no_view: bytes, offset: bytes, shape: bytes, strides: bytes, grad: bytes, hooks: bytes
) -> tuple[Any, ...]:
    """Decodes a tensor's layout. The result is cached, since a model has few layouts and uses each many times."""
    rest = (None,) if no_view else ()
    return _value(count), rest, _value(offset), _value(shape), _value(strides), grad == pickle.NEWTRUE, _slot(hooks)


def _value(steps: bytes) -> Any:
    """Decodes integers and tuples. The pattern lets no other step through, so no name reaches the real unpickler."""
    return pickle.loads(steps + pickle.STOP)


def enforce_limit_ahead(blob: Blob, position: int, count: int) -> None:
    """Counts the tensors still to come, which is some fifty times as fast as reading them."""
    for offset in range(position, blob.size, CHUNK):
        allow_cancel()
        found = len(_VIEW.findall(blob.peek(offset, CHUNK + LONGEST_RECORD)))
        if not found:
            return
        overlap = len(_VIEW.findall(blob.peek(offset + CHUNK, LONGEST_RECORD)))  # the next chunk counts these
        count += found - overlap
        limits.enforce(count, limits.TENSORS, "tensors")
