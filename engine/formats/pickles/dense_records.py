"""Nearly all of a torch pickle is one run of some thirty steps, once for each tensor. Here it is read in one go."""

import pickle
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ...base import limits
from ...base.progress import allow_cancel
from ...core.blobs import CHUNK, Blob

LONGEST_RECORD = 200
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
_VIEW = re.compile(b"Q" + _INTEGER + (_INTEGERS + _UNUSED_PUT) * 2 + rb"[\x88\x89]", re.S)


@dataclass(slots=True)
class Dense:
    """A call of _rebuild_tensor_v2."""

    pid: tuple[Any, ...]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool


def read_record(data: bytes, memo: dict[int, Any], ordered_dict: Any) -> tuple[Dense, int] | None:
    """The call whose arguments `data` starts with, and its length; None if it is not in the usual form."""
    match = _RECORD.match(data)
    if not match:
        return None
    tag, kind, *texts, count, no_view, offset, shape, strides, grad, hooks, put = match.groups()
    if memo.get(_slot(hooks)) is not ordered_dict:
        return None
    key = _text(memo, *texts[:4])
    device = _text(memo, *texts[4:])
    if key is None or device is None:
        return None
    pid = (memo[_slot(tag)], memo[_slot(kind)], key, device, _value(count))
    if no_view:
        pid = (*pid, None)
    dense = memo[_slot(put)] = Dense(pid, _value(offset), _value(shape), _value(strides), grad == pickle.NEWTRUE)
    return dense, match.end()


def _slot(step: bytes) -> int:
    return int.from_bytes(step[1:], "little")


def _text(memo: dict[int, Any], get: Any, length: Any, text: Any, put: Any) -> Any:
    if get:
        return memo.get(_slot(get))
    if length[0] != len(text):
        return None
    value = memo[_slot(put)] = text.decode()
    return value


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
