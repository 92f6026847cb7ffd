"""Converts between a list of experts and one tensor that stacks them along its first axis.

An input reaches only some experts, and in no fixed order, so their indices pair them and not the order of their use.
"""

from __future__ import annotations

import math
import re
from typing import Sequence

from .forms import Layer, Stored

_LAST_INDEX = re.compile(r"(.*\.|)(\d+)(\.[^.]+|)")


def stacked_parts(first: Layer, layers: Sequence[Layer], whole: Layer) -> tuple[list[Layer], Stored] | None:
    """Returns the layers of `first`'s list that make up the stacked weight, and that weight's plain form.

    An expert may give several layers, such as its gate and its up projection. They follow the order of their use.
    """
    stack = whole.tensors.get("weight")
    place = _LAST_INDEX.fullmatch(first.name)
    if not stack or not place or len(stack.shape) != 3 or len(first.shape) != 2:
        return None
    count, *matrix = stack.shape
    each, rest = divmod(math.prod(matrix), math.prod(first.shape))
    members: dict[tuple[int, str], Layer] = {}
    for layer in layers:
        match = _LAST_INDEX.fullmatch(layer.name)
        if match and match[1] == place[1] and layer.shape == first.shape:
            members[int(match[2]), match[3]] = layer
    names = list(dict.fromkeys([place[3], *(name for _, name in members)]))[:each]
    parts = [members[index, name] for index in range(count) for name in names if (index, name) in members]
    if rest or len(parts) != count * each or {index for index, _ in members} != set(range(count)):
        return None
    plain = (len(parts) * first.shape[0], first.shape[1])
    if stack.plain == plain:
        return parts, stack
    if first.shape[1] not in matrix:
        return None
    return parts, stack._replace(axes=(0, 1, 2) if matrix[1] == first.shape[1] else (0, 2, 1), plain=plain)
