"""Brings the rows of query, key and value into the order that the model has."""

from ..base.edit import Edit
from ..base.frozen import frozen
from ..edits.layout import Fuse, Regroup, Split
from .conventions import Fused, Rotary

QUARTERS = 4


@frozen()
class Rows:
    """Says how many rows each projection has, and along which axis of a tensor they lie."""

    query: int
    key: int  # The value has as many rows as the key.
    head: int
    axis: int

    def fits(self) -> bool:
        return 0 < self.key <= self.query and self.query % self.key == 0 and self.key % self.head == 0

    @property
    def has_one_key_head(self) -> bool:
        return self.key == self.head

    def stacked(self, key: str, order: Fused) -> Edit:
        """Returns the edit from the given order to query, key and value one after another."""
        if order is Fused.BY_HEADS and self.query == self.key:
            return Regroup(key, (self.key // self.head, 3, self.head), (1, 0, 2), self.axis)
        return Regroup(key, axis=self.axis, blocks=self._places(order))

    def unstacked(self, key: str, order: Fused) -> Edit:
        if order is Fused.BY_HEADS and self.query == self.key:
            return Regroup(key, (3, self.key // self.head, self.head), (1, 0, 2), self.axis)
        places = self._places(order)
        return Regroup(key, axis=self.axis, blocks=sorted(range(len(places)), key=places.__getitem__))

    def _places(self, order: Fused) -> list[int]:
        """Returns where the given order keeps each block of the stacked matrix."""
        if order is Fused.BY_QUARTERS:
            return [3 * quarter + part for part in (0, 2, 1) for quarter in range(QUARTERS)]
        queries = self.query // self.key
        starts = [group * (queries + 2) for group in range(self.key // self.head)]
        return [
            *(start + head for start in starts for head in range(queries)),
            *(start + queries for start in starts),
            *(start + queries + 1 for start in starts),
        ]

    def rotated(self, key: str, count: int, order: Rotary) -> Edit:
        """Returns the edit that brings a tensor of `count` rows into the given rotary order, from the other one."""
        within_a_head = (self.head // 2, 2) if order is Rotary.HALVES else (2, self.head // 2)
        return Regroup(key, (count // self.head, *within_a_head), (0, 2, 1), self.axis)

    def rotated_in_stack(self, key: str, order: Rotary) -> list[Edit]:
        """Returns the same change for a fused projection. The value's rows must stay, so the stack is taken apart."""
        rotating, kept = f"{key}.query_and_key", f"{key}.value"
        count = self.query + self.key
        return [
            Split(key, (rotating, kept), (count, self.key), self.axis),
            self.rotated(rotating, count, order),
            Fuse((rotating, kept), key, self.axis),
        ]
