"""Counts a long pickle's steps without running them, so that one past the limit is refused at once."""

import pickletools
import re
from functools import cache

from ...base import limits
from ...base.progress import allow_cancel
from ...core.blobs import CHUNK, Blob

BLOCK = 1000  # This many steps are matched at a time.
_ENDS_THE_COUNT = ("STOP", "BUILD")  # After BUILD, joblib writes bytes that are no steps.


def enforce_step_limit_ahead(blob: Blob, position: int, steps: int) -> int:
    """Adds the steps from `position` on to `steps`, as far as they are simple ones, and returns where that ends."""
    if steps + blob.size - position <= limits.PICKLE_STEPS:  # Each step takes at least a byte.
        return blob.size
    while True:
        allow_cancel()
        chunk = blob.peek(position, CHUNK)
        end = 0
        while block := _block().match(chunk, end):
            end = block.end()
            steps += BLOCK
        limits.enforce(steps, limits.PICKLE_STEPS, "steps in a pickle")
        if not end:
            return position
        position += end


@cache
def _block() -> re.Pattern[bytes]:
    """Matches BLOCK steps, each with an argument of a fixed size, a line of text, or a text of under 256 bytes."""
    codes: dict[int, bytes] = {}
    for opcode in pickletools.opcodes:
        if opcode.name not in (*_ENDS_THE_COUNT, "GLOBAL", "INST"):
            size = opcode.arg.n if opcode.arg else 0
            codes[size] = codes.get(size, b"") + re.escape(opcode.code.encode("latin-1"))

    def short_text(padding: bytes) -> bytes:
        return b"|".join(re.escape(bytes([size]) + padding) + b".{%d}" % size for size in range(256))

    steps = [b"[%s]" % codes[size] + b"." * size for size in sorted(codes) if size >= 0]
    steps.append(rb"[%s][^\n]*+\n" % codes[pickletools.UP_TO_NEWLINE])
    steps.append(b"[%s](?:%s)" % (codes[pickletools.TAKEN_FROM_ARGUMENT1], short_text(b"")))
    steps.append(b"[%s](?:%s)" % (codes[pickletools.TAKEN_FROM_ARGUMENT4U], short_text(bytes(3))))
    return re.compile(b"(?:%s){%d}+" % (b"|".join(steps), BLOCK), re.S)
