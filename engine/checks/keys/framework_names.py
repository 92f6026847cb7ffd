"""Weights that move between PyTorch and MindSpore, or leave Paddle with no model to go by."""

import re
from collections.abc import Iterator

from ...base.edit import Edit
from ...base.findings import Finding, Fix, Topic
from ...base.frameworks import MINDSPORE, PADDLE, TORCH
from ...base.wording import counted, short_list
from ...core.names import child, leaf, parent, pattern
from ...edits.keys import Drop, Rename
from ...edits.layout import Reshape
from ...matching.layers import Layer, layers_of
from ...matching.readings import is_linear_weight
from ..check import Check, Stage
from ..context import CheckContext

CODES = {"unrecorded-settings": "PyTorch and MindSpore differ in defaults that no checkpoint records."}
_NORM = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean", "running_var": "moving_variance"}
_EMBEDDING = re.compile(r"embed(ding)?s?$|embed_(tokens|positions)$|^(wte|wpe|emb)$|_emb$")
CAVEATS = (
    "MindSpore's Conv2d defaults to pad_mode='same' and no bias: use pad_mode='pad' with torch's padding. Its "
    "LayerNorm epsilon is 1e-7 (torch: 1e-5), its GELU the tanh form, its LeakyReLU slope 0.2 and its MaxPool2d "
    "stride 1; its BatchNorm momentum 0.9 means torch's 0.1."
)


def check(context: CheckContext) -> Iterator[Finding]:
    goal = context.target.framework if context.target else context.options.framework
    if context.checkpoint.framework is PADDLE and goal and not context.target:
        yield from _still_paddles(context)
    if {goal, context.checkpoint.framework} != {TORCH, MINDSPORE}:
        return
    yield Finding(
        "unrecorded-settings", "warning", "The two frameworks differ in their defaults", CAVEATS, is_caveat=True
    )
    if context.target:  # the matcher has the model's own names to go by
        return
    edits: list[Edit] = []
    names: dict[str, str] = {}
    unsure: list[str] = []
    for layer in layers_of(context.checkpoint.weights.shapes).values():
        (_to_mindspore if goal is MINDSPORE else _to_torch)(layer, names, edits, unsure)
    if names or edits:
        left = f" Left as they are, since their layer type cannot be told: {short_list(unsure)}." if unsure else ""
        mint = " mindspore.mint.nn layers use PyTorch's names, and need no change." if goal is MINDSPORE else ""
        evidence = dict.fromkeys(f"{pattern(old)} → {pattern(new)}" for old, new in names.items())
        yield Finding(
            "renamed-keys",
            "warning",
            f"{'mindspore.nn' if goal is MINDSPORE else 'PyTorch'} has other names or layouts for some layers",
            f"Under their present names, {counted(len(names), 'key')} will not load there. The fix renames them, by "
            f"layer types told from names and shapes.{left}{mint} Choose an architecture to be sure.",
            tuple(names),
            Fix("Convert", (*edits, Rename(names)), "review", evidence=tuple(evidence)),
            topic=Topic.KEYS,
            is_faithful=True,
            moves_tensors=True,
        )


def _still_paddles(context: CheckContext) -> Iterator[Finding]:
    shapes = context.checkpoint.weights.shapes
    keys = tuple(key for key, shape in shapes.items() if len(shape or ()) == 2 and is_linear_weight(key))
    if keys:
        detail = (
            f"Paddle stores a linear layer as (in, out), so a square one would load and be wrong: {short_list(keys)}. "
            "Choose an architecture to have them transposed."
        )
        yield Finding(
            "unconfirmed-layout", "warning", "The matrices keep Paddle's layout", detail, keys, is_caveat=True
        )


def _to_mindspore(layer: Layer, names: dict[str, str], edits: list[Edit], unsure: list[str]) -> None:
    key = layer.keys.get("weight", "")
    shape = layer.weight_shape
    if "running_mean" in layer.keys or (leaf(key) == "weight" and len(shape) == 1 and "bias" in layer.keys):
        names |= {old: child(parent(old), _NORM[role]) for role, old in layer.keys.items() if role in _NORM}
        edits += [Drop([counter]) for counter in layer.counters.values()]
    elif leaf(key) != "weight":
        return
    elif len(shape) == 3:
        edits.append(Reshape(key, (*shape[:2], 1, shape[2])))
    elif len(shape) == 2 and "bias" not in layer.keys and _EMBEDDING.search(leaf(layer.path)):
        names[key] = child(parent(key), "embedding_table")
    elif len(shape) == 1 and re.search("relu|act", leaf(layer.path)):
        names[key] = child(parent(key), "w")
    elif len(shape) in (1, 2) and "bias" not in layer.keys:
        unsure.append(key)


def _to_torch(layer: Layer, names: dict[str, str], edits: list[Edit], unsure: list[str]) -> None:
    for role, key in layer.keys.items():
        path = parent(key).removesuffix(".bn2d")  # BatchNorm3d wraps a 2-D one
        is_norm = leaf(key) in _NORM.values() and len(layer.keys) > 1
        shape = layer.shapes[role] or ()
        if is_norm or leaf(key) == "embedding_table" or (leaf(key) == "w" and len(shape) == 1):
            names[key] = child(path, role)
        elif len(shape) == 4 and shape[2] == 1:
            unsure.append(key)  # a Conv1d, or a Conv2d with a flat kernel


CHECK = Check(
    "framework_names",
    check,
    Stage.REPAIRS,
    CODES,
    applies=lambda context: bool(context.target or context.options.framework),
    after=("renamed_keys",),
)
