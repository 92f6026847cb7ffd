"""Records that are made once for each tensor, where the cost of making one shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def record(*, eq: bool = True) -> Callable[[type[T]], type[T]]:
    """Makes a dataclass that only the type checker keeps frozen.

    One that checks at run time takes four times as long.
    """
    return dataclass(slots=True, eq=eq, unsafe_hash=eq)
