"""Limits how much input is accepted. Each limit is well above real use, and docs/formats.md states them."""

from .findings import Refusal, Topic

NESTING = 150
WRAPPINGS = 8
TENSORS = 1_000_000
RANK = 32
HEADER_BYTES = 256 << 20
PICKLE_STEPS = 40_000_000
UNPACKED_BYTES = 1 << 40


def enforce(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise Refusal.of("over-limit", f"Too much to open: {what}", f"The limit is {limit:,}.", topic=Topic.UNREAD)
