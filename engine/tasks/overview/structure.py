"""Arranges a checkpoint's weights as a tree of blocks, and folds the blocks that repeat."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from ...base.progress import allow_cancel, cancellable
from ...base.wording import counted, shape_text
from ...core.checkpoint import Checkpoint
from ...core.names import in_natural_order, is_regenerated, numberless
from ...core.tensor import Tensor
from ...core.weights import WeightSet, is_average
from ...groups.discovery import groups_of
from .layers import Kind, Layer, block_kind, layer_of, lone_tensor_kind

DEEPEST = 24  # Whatever a key has beyond so many parts stays together as one name.
FEWEST_NAMED = 4  # Names such as norm1 and norm2 are folded only in a run of so many.
_SEPARATOR = re.compile(r"[./]")
_TENSORFLOW_ENDING = re.compile(r"(:0|/\.ATTRIBUTES/VARIABLE_VALUE)$")
_STATISTICS = {"running_mean", "running_var", "moving_mean", "moving_variance"}
_LAYERS = (Kind.CONVOLUTION, Kind.LINEAR, Kind.MATRIX, Kind.EMBEDDING)


@dataclass(eq=False, slots=True)
class Block:
    """A tensor, a layer, or a group of layers. A folded block stands for `copies` blocks of the same layout."""

    name: str
    key: str = ""  # This is the full name of a tensor inside it, as the Tensors page lists it.
    layer: Layer = field(default=Layer(Kind.UNKNOWN))
    note: str = ""  # It is shown in place of the kind.
    parameters: int = 0  # It counts one copy.
    copies: int = 1
    children: list["Block"] = field(default_factory=list)
    layout: int = 0  # Blocks with the same names and shapes inside them have the same number here.
    layers: Counter[Kind] | None = None  # It counts the layers in one copy. A tensor has None.

    @property
    def total(self) -> int:
        return self.parameters * self.copies

    @property
    def description(self) -> str:
        """Returns its kind, or else what it is made of, such as "3 convolutions"."""
        if self.note or self.layer.kind or not self.layers:
            return self.note or self.layer.kind.value
        main = [kind for kind in _LAYERS if self.layers[kind]]
        if len(main) == 1 and main[0] is not Kind.MATRIX:
            return counted(self.layers[main[0]], main[0].lower())
        return counted(self.layers.total(), "layer")

    def walk(self) -> Iterator["Block"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def to_json(self) -> dict[str, Any]:
        """Leaves out a layer's own tensors, which `inspect` lists anyway."""
        is_layer = all(child.layers is None for child in self.children) and bool(self.layer.kind)
        return {
            "name": self.name,
            "kind": self.description,
            "shape": self.layer.shape,
            "parameters": self.parameters,
            "copies": self.copies,
            "blocks": [] if is_layer else [child.to_json() for child in self.children],
        }


def models_in(checkpoint: Checkpoint) -> list[WeightSet]:
    """Returns the main weights and each other model, such as a discriminator. Copies of those are left out."""
    models = [checkpoint.weights] if checkpoint.weights.entries else []
    for weights in checkpoint.weight_sets:
        if not is_average(weights.name) and all(weights.shapes != model.shapes for model in models):
            models.append(weights)
    return models


def structure_of(checkpoint: Checkpoint) -> Block:
    """Returns the root block. Its parameters count a tied weight once, and count no buffer that we can recognise."""
    builder = _Builder(checkpoint)
    models = models_in(checkpoint)
    blocks = [builder.model(weights) for weights in models]
    return blocks[0] if len(blocks) == 1 else builder.group("", blocks, {})


class _Builder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.classes = {module.name: module.kind.rpartition(".")[2] for module in checkpoint.modules}
        self.first_keys: dict[object, str] = {}
        self.layouts: dict[object, int] = {}
        self.home = ""

    def model(self, weights: WeightSet) -> Block:
        self.home = f"{weights.name}/" if weights.name else ""
        tensors = _plain_tensors(self.checkpoint, weights)
        tree: dict[Any, Any] = {}
        for key in cancellable(tensors if self.checkpoint.ordered else in_natural_order(tensors)):
            branch = tree
            for part in _SEPARATOR.split(_TENSORFLOW_ENDING.sub("", key), maxsplit=DEEPEST):
                branch = branch.setdefault(part, {})
            branch.setdefault(None, []).append((key, tensors[key]))  # No name is None, so this key is free.
        path = ""
        while len(tree) == 1 and all(name is not None and _has_blocks(inner) for name, inner in tree.items()):
            ((name, tree),) = tree.items()  # A wrapper around everything, such as `module`, says nothing.
            path = f"{path}.{name}".lstrip(".")
        return self.branch(weights.name, path, tree)

    def branch(self, name: str, path: str, tree: dict[Any, Any]) -> Block:
        allow_cancel()
        children = []
        own = {}
        for part, inner in tree.items():
            if part is None:
                continue
            for key, tensor in inner.get(None, ()):
                children.append(self.tensor(part, key, tensor))
                own[part] = tensor.shape
            if len(inner) > (None in inner):
                children.append(self.branch(part, f"{path}.{part}".lstrip("."), inner))
        block = self.group(name, children, own)
        if not block.layer.kind or own:
            block.note = self.classes.get(self.home + path, block.note)
        return block

    def tensor(self, name: str, key: str, tensor: Tensor) -> Block:
        block = Block(name, self.home + key, Layer(lone_tensor_kind(name), shape_text(tensor.shape)))
        first = self.first_keys.setdefault((tensor.data, tensor.shape), block.key)
        if name in _STATISTICS or is_regenerated(key, tensor.shape):
            block.layer = block.layer._replace(kind=Kind.BUFFER)
        elif first != block.key and tensor.count:
            block.note = f"Tied to {first.removeprefix(self.home)}"
        else:
            block.parameters = tensor.count
        block.layout = self._number((tensor.shape, block.parameters))
        return block

    def group(self, name: str, children: list[Block], own: dict[str, Any]) -> Block:
        layer = layer_of(name, own)
        inner = {child.name: child.layer.kind for child in children if child.layers is not None}
        if not layer.kind and inner:
            layer = Layer(block_kind(name, inner))
        layers: Counter[Kind] = Counter([layer.kind] if own and layer.kind else [])
        for child in children:
            for kind, count in (child.layers or {}).items():
                layers[kind] += count * child.copies
        block = Block(name, children[0].key if children else "", layer, layers=layers)
        block.parameters = sum(child.total for child in children)
        block.layout = self._number(tuple((child.name, child.layout) for child in children))
        block.children = [_joined(child) for child in _folded(children)]
        if own and not block.parameters:
            block.note = children[0].note
        return block

    def _number(self, layout: object) -> int:
        return self.layouts.setdefault(layout, len(self.layouts))


def _has_blocks(tree: dict[Any, Any]) -> bool:
    """Says whether a branch holds layers, and not just the tensors of one layer. A list of layers keeps its name."""
    names = [name for name in tree if name is not None]
    is_list = all(name.isdigit() for name in names)
    return None not in tree and not is_list and any(None not in tree[name] for name in names)


def _plain_tensors(checkpoint: Checkpoint, weights: WeightSet) -> dict[str, Tensor]:
    """Returns the tensors with each quantized or reparametrized weight in place of its pieces."""
    groups = {piece: group for group in groups_of(checkpoint, weights) if group.weights for piece in group.pieces}
    tensors: dict[str, Tensor] = {}
    for key, value in cancellable(weights.entries.items()):
        if key in groups:
            tensors.update(groups[key].weights)
        elif isinstance(value, Tensor):
            tensors[key] = value
    return tensors


def _folded(blocks: Sequence[Block]) -> list[Block]:
    """Replaces each run of numbered blocks of one layout by its first block."""
    folded = []
    for _, alike in groupby(blocks, key=lambda block: (block.layout, numberless(block.name))):
        first, *rest = alike
        if not first.name.isdigit() and len(rest) < FEWEST_NAMED - 1:
            folded += [first, *rest]
            continue
        if rest:
            first.name = f"{first.name}–{rest[-1].name}"
            first.copies = 1 + len(rest)
        folded.append(first)
    return folded


def _joined(block: Block) -> Block:
    """Joins a block that holds nothing but one other block with it, so `blocks` and `0–11` become one row."""
    if len(block.children) != 1 or block.children[0].layers is None:
        return block
    (only,) = block.children
    if (block.layer.kind and not only.layer.kind) or (block.copies > 1 and only.copies > 1):
        return block
    only.name = f"{block.name}.{only.name}".replace(f".0–{only.copies - 1}", "", 1)
    only.copies *= block.copies
    return only
