"""Turns a refusal into a value, for work that goes on past a bad file."""

from collections.abc import Callable
from typing import TypeVar

from .findings import BadRequest, Refusal

T = TypeVar("T")


def outcome_of(work: Callable[[], T]) -> T | Refusal:
    try:
        return work()
    except Refusal as refusal:
        return refusal
    except OSError as error:
        return unusable_path(error)


def unusable_path(error: OSError) -> Refusal:
    return BadRequest.of("bad-request", f"{error.filename} cannot be used", f"{error.strerror}.")
