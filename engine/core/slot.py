"""Describes one key of a model."""

from typing import NamedTuple

from .shape import Shape


class Slot(NamedTuple):
    """Says what a model expects under one key. A shape or dtype of None accepts anything."""

    shape: Shape | None
    dtype: str | None = None
    layer: str = ""
    buffer: bool = False
