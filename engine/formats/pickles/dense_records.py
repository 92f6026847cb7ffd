"""Nearly all of a torch pickle is one run of some thirty steps, once for each tensor. Here it is read in one go."""

import pickle
import re
from functools import lru_cache
from typing import Any

from ...base import limits
from ...base.progress import allow_cancel
from ...core.blobs import CHUNK, Blob
from ...core.records import record

LONGEST_RECORD = 200
RUN_BYTES = 1 << 12  # read at a time, for the records that follow one another in a state dict
_INTEGER = rb"(?:K.|M..|J....)"
_INTEGERS = rb"(?:\)|(?:%(i)s\x85|%(i)s{2}\x86|%(i)s{3}\x87|\(%(i)s+t))" % {b"i": _INTEGER}
_GET = rb"(h.|j....)"
_PUT = rb"(q.|r....)"
_UNUSED_PUT = rb"(?:q.|r....)?+"  # the pickler notes each object, and never refers to these again
_TEXT = rb"(?:%s|X(.)\0\0\0([0-9a-ps-z:]*+)%s)" % (_GET, _PUT)  # without q and r, which would be the step after it
_RECORD = re.compile(
    b"".join(
        [
            *(rb"\(", _GET, _GET, _TEXT, _TEXT, b"(%s)" % _INTEGER, b"(N?)t", _UNUSED_PUT, b"Q"),  # the storage
            *(b"(%s)" % _INTEGER, b"(%s)" % _INTEGERS, _UNUSED_PUT, b"(%s)" % _INTEGERS, _UNUSED_PUT),  # the view
            *(rb"([\x88\x89])", _GET, rb"\)R", _UNUSED_PUT, b"t", _UNUSED_PUT, b"R", _PUT),  # its gradient and hooks
        ]
    ),
    re.S,
)
_KEY_START = re.compile(rb"X(.)\0\0\0", re.S)
_KEY_END = re.compile(_PUT + _GET + rb"\(", re.S)  # and the function of the next call
_VIEW = re.compile(b"Q" + _INTEGER + (_INTEGERS + _UNUSED_PUT) * 2 + rb"[\x88\x89]", re.S)


@record(eq=False)
class Dense:
    """A call of _rebuild_tensor_v2."""

    pid: tuple[Any, ...]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool


class RecordReader:
    def __init__(self, memo: dict[int, Any], rebuild: Any, ordered_dict: Any) -> None:
        """The last two are what the memo holds for torch's function and for the class of its hooks."""
        self.memo = memo
        self.rebuild = rebuild
        self.ordered_dict = ordered_dict

    def read_run(self, data: bytes) -> tuple[list[Any], int]:
        """From the arguments of one call: it, each key and call after it that has the usual form, and their length."""
        dense, end = self._call(data, 0)
        if not dense:
            return [], 0
        values: list[Any] = [dense]
        while start := _KEY_START.match(data, end):
            key_end = start.end() + start[1][0]
            rest = _KEY_END.match(data, key_end)
            if not rest or self.memo.get(_known_slot(rest[2])) is not self.rebuild:
                break
            key = self.memo[_slot(rest[1])] = data[start.end() : key_end].decode("utf-8", "surrogatepass")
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
        fields = match.groups()
        key = self._text(*fields[2:6])
        device = self._text(*fields[6:10])
        count, no_view, offset, shape, strides, grad, hooks, put = fields[10:]
        if key is None or device is None or memo.get(_known_slot(hooks)) is not self.ordered_dict:
            return None, start
        pid: tuple[Any, ...] = (memo[_known_slot(fields[0])], memo[_known_slot(fields[1])], key, device, _value(count))
        if no_view:
            pid = (*pid, None)
        dense = memo[_slot(put)] = Dense(pid, _value(offset), _value(shape), _value(strides), grad == pickle.NEWTRUE)
        return dense, match.end()

    def _text(self, get: Any, length: Any, text: Any, put: Any) -> Any:
        if get:
            return self.memo.get(_known_slot(get))
        if length[0] != len(text):
            return None
        value = self.memo[_slot(put)] = text.decode()
        return value


def _slot(step: bytes) -> int:
    return int.from_bytes(step[1:], "little")


_known_slot = lru_cache(256)(_slot)


@lru_cache(4096)
def _value(steps: bytes) -> Any:
    """The pattern lets through only the steps for integers and tuples, so no name can reach the real unpickler."""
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
