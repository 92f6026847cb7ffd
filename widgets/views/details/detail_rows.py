"""Builds the rows of the Details page from all that is not a weight, and finds the series worth plotting."""

import re
from collections.abc import Sequence
from typing import Any

from ....engine.base.progress import allow_cancel, cancellable
from ....engine.base.wording import counted, shape_text
from ....engine.core.checkpoint import Checkpoint
from ....engine.core.modules import Module
from ....engine.core.names import leaf, parent
from ....engine.core.secrets import masked
from ....engine.core.tensor import Tensor
from ....engine.core.tree import Compound, Device, children
from ....engine.stats.scan import is_measurable
from ...common.tree import Node, folded

MOST_ITEMS = 2000  # No more items of one list or dict are shown.
MOST_ROWS = 50_000
MOST_SERIES = 50
_HISTORY = re.compile(r"loss|hist|acc|metric|score|reward", re.I)
Series = dict[str, list[float]]


def detail_nodes(checkpoint: Checkpoint) -> tuple[Sequence[Node], Series]:
    builder = _Builder()
    nodes = list(builder.node("", "", checkpoint.tree).children)
    # The rest of the metadata is text, and has a table of its own.
    records = {key: value for key, value in checkpoint.metadata.items() if isinstance(value, dict | list | tuple)}
    for name, value in (("metadata", records), ("config.json", checkpoint.config)):
        if value:
            nodes.append(builder.node(f"({name})", name, dict(value), 100))
    return nodes, dict(sorted(builder.series.items(), key=lambda item: "loss" not in item[0].lower()))


def module_nodes(modules: Sequence[Module]) -> Sequence[Node]:
    """Returns a pickled model's modules as a tree. A node's value is the module's class and its settings."""
    top: list[Node] = []
    nodes: list[tuple[Node, list[Node]]] = []
    inner: dict[tuple[str, str], list[Node]] = {}
    for module in cancellable(modules):
        settings = ", ".join(f"{name}={value!r}" for name, value in module.settings.items())
        node = Node(leaf(module.path) or module.model or "(the model)", (leaf(module.kind), settings))
        inner.get((module.model, parent(module.path)), top).append(node)
        inner[module.model, module.path] = []
        nodes.append((node, inner[module.model, module.path]))
    for node, own in nodes:
        node.children = folded(own)
    return folded(top)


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
            return Node(label, _text(masked(label, value)))
        self._note_series(path, value)
        # Weights are in the Tensors view; a lone number or a stored history belongs here.
        shown = [(key, inner) for key, inner in children(value) if not _is_weight(str(key), inner)]
        hidden = f"{counted(len(value) - len(shown), 'tensor')}" if len(shown) < len(value) else ""
        if not hidden and len(value) <= 8 and not isinstance(value, dict) and all(map(_is_number, value)):
            return Node(label, str(list(value)))
        listed = shown[: MOST_ITEMS if self.rows < MOST_ROWS and depth < 140 else 0]
        inner_nodes = [self.node(str(key), f"{path}/{key}".lstrip("/"), inner, depth + 1) for key, inner in listed]
        if len(listed) < len(shown):
            inner_nodes.append(Node("…", f"{len(shown) - len(listed):,} more"))
        counts = [counted(len(shown), "item")] if shown or not hidden else []
        if hidden:
            counts.append(hidden)
        return Node(label, ", ".join(counts), folded(inner_nodes))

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
        # This is a log, with a record for each epoch.
        elif all(isinstance(record, dict) for record in value) and "param_groups" not in path:
            for key in list(dict.fromkeys(key for record in value[:50] for key in record))[:MOST_SERIES]:
                numbers = [record[key] for record in value if _is_number(record.get(key))]
                if len(numbers) > 1:
                    self.series[f"{path}/{key}"] = numbers


def _is_weight(key: str, value: Any) -> bool:
    if not isinstance(value, Tensor):
        return isinstance(value, Compound)
    is_history = len(value.shape) == 1 and value.count < 1_000_000 and _HISTORY.search(key)
    return "." in key or not is_measurable(value) or not (value.count == 1 or is_history)


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 1 << 63)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Device):
        return value.name
    if isinstance(value, int) and value.bit_length() > 4000:
        return "a very large integer"
    return repr(value[:200] if isinstance(value, bytes) else value)
