"""Holds what a command has to say, as JSON and as text."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ...engine.base.findings import BadRequest, Refusal
from ...engine.base.frozen import frozen
from ...engine.base.outcomes import unusable_path
from . import text


@frozen()
class Reply:
    data: dict[str, Any] | None  # None: for people alone
    lines: Callable[[], Iterable[str]]
    status: int = 0


def refused(refusal: Refusal, path: Path | None = None) -> Reply:
    data = ({"path": str(path)} if path else {}) | {"findings": [finding.to_json() for finding in refusal.findings]}
    return Reply(data, lambda: text.refusal(refusal.findings, path), 2 if isinstance(refusal, BadRequest) else 1)


def attempt(work: Callable[[], Iterable[Reply]], path: Path | None = None) -> Iterator[Reply]:
    """Yields a command's replies, and turns a refusal into a last reply."""
    try:
        yield from work()
    except Refusal as refusal:
        yield refused(refusal, path)
    except OSError as error:
        yield refused(unusable_path(error), path)
