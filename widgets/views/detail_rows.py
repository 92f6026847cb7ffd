"""The rows of the Details view: everything in a checkpoint that is not a tensor, and the series worth plotting."""

import re
from collections.abc import Sequence
from typing import Any

from ...engine.base.progress import allow_cancel
from ...engine.base.wording import counted, shape_text
from ...engine.core.checkpoint import Checkpoint
from ...engine.core.tensor import Tensor
from ...engine.core.tree import Compound, Device, children
from ...engine.stats.scan import is_measurable
from ..common.tree import Node, folded

MOST_ITEMS = 2000  # of one list or dict
MOST_ROWS = 50_000
MOST_SERIES = 50
_HISTORY = re.compile(r"loss|hist|acc|metric|score|reward", re.I)
Series = dict[str, list[float]]


def detail_nodes(checkpoint: Checkpoint) -> tuple[Sequence[Node], Series]:
    builder = _Builder()
    nodes = list(builder.node("", "", checkpoint.tree).children)
    for name, value in (("metadata", checkpoint.metadata), ("config.json", checkpoint.config)):
        if value:
            nodes.append(builder.node(f"({name})", name, dict(value), 100))
    return nodes, dict(sorted(builder.series.items(), key=lambda item: "loss" not in item[0].lower()))


class _Builder:
    def __init__(self) -> None:
        self.series: Series = {}
        self.rows = 0

    def node(self, label: str, path: str, value: Any, depth: int = 0) -> Node:
        allow_cancel()
        self.rows += 1
        if isinstance(value, Tensor):
            return Node(label, self._tensor(path, value))
        if not isinstance(value, dict | list | tuple):
            return Node(
                label, value.name if isinstance(value, Device) else value if isinstance(value, str) else _text(value)
            )
        self._note_series(path, value)
        # Weights are in the Tensors view; a lone number or a stored history belongs here.
        shown = [(key, inner) for key, inner in children(value) if not _is_weight(str(key), inner)]
        hidden = f"{counted(len(value) - len(shown), 'tensor')}" if len(shown) < len(value) else ""
        if not hidden and len(value) <= 8 and not isinstance(value, dict) and all(map(_is_number, value)):
            return Node(label, str(list(value)))
        listed = shown[: MOST_ITEMS if self.rows < MOST_ROWS and depth < 140 else 0]
        inner_nodes = [self.node(str(key), f"{path}/{key}".lstrip("/"), inner, depth + 1) for key, inner in listed]
        rest = [Node("…", f"{len(shown) - len(listed):,} more")] if len(listed) < len(shown) else []
        summary = ", ".join(filter(None, [counted(len(shown), "item") if shown or not hidden else "", hidden]))
        return Node(label, summary, folded(inner_nodes + rest))

    def _tensor(self, path: str, tensor: Tensor) -> str:
        if tensor.count == 1:
            return _text(tensor.values()[0].item())
        self._note_series(path, tensor.values().tolist())
        return f"{tensor.dtype.name} tensor, {shape_text(tensor.shape)}"

    def _note_series(self, path: str, value: Any) -> None:
        if isinstance(value, dict) or len(value) < 2 or len(self.series) >= MOST_SERIES:
            return
        if all(map(_is_number, value)) and (len(value) > 8 or _HISTORY.search(path)) and not path.endswith("params"):
            self.series[path] = list(value)
        elif all(isinstance(record, dict) for record in value) and "param_groups" not in path:  # one for each epoch
            for key in list(dict.fromkeys(key for record in value[:50] for key in record))[:MOST_SERIES]:
                if len(numbers := [record[key] for record in value if _is_number(record.get(key))]) > 1:
                    self.series[f"{path}/{key}"] = numbers


def _is_weight(key: str, value: Any) -> bool:
    if not isinstance(value, Tensor):
        return isinstance(value, Compound)
    is_history = len(value.shape) == 1 and value.count < 1_000_000 and _HISTORY.search(key)
    return "." in key or not is_measurable(value) or not (value.count == 1 or is_history)


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 1 << 63)


def _text(value: Any) -> str:
    huge = isinstance(value, int) and value.bit_length() > 4000
    return "a very large integer" if huge else repr(value[:200] if isinstance(value, bytes) else value)
