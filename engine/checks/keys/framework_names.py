"""Converts the names of weights that move between PyTorch and MindSpore, and warns of Paddle's layout."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ...base.edit import Edit
from ...base.findings import Finding, Fix, Topic
from ...base.frameworks import MINDSPORE, PADDLE, TORCH
from ...base.wording import counted, short_list
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...core.names import child, leaf, parent, pattern
from ...edits.guesses import LAYOUT_CODE, Guess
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
OTHER_DEFAULTS = Finding(
    "unrecorded-settings", "warning", "The two frameworks differ in their defaults", CAVEATS, is_caveat=True
)


def check(context: CheckContext) -> Iterator[Finding]:
    goal = context.target.framework if context.target else context.options.framework
    if context.checkpoint.framework is PADDLE and goal and not context.target:
        yield from _still_paddles(context)
    if {goal, context.checkpoint.framework} != {TORCH, MINDSPORE}:
        return
    yield OTHER_DEFAULTS
    if not context.target:  # With a target, the matcher has the model's own names to go by.
        yield from conversion_by_layer_type(context.checkpoint, to_mindspore=goal is MINDSPORE)


def conversion_by_layer_type(
    checkpoint: Checkpoint, *, to_mindspore: bool, torch_model: Architecture | None = None
) -> Iterator[Finding]:
    """Offers the other framework's names. The types of the layers are `torch_model`'s, or else told from the keys."""
    edits: list[Edit] = []
    names: dict[str, str] = {}
    unsure: list[str] = []
    for layer in layers_of(checkpoint.weights.shapes).values():
        if to_mindspore:
            slot = torch_model.slots.get(layer.keys.get("weight", "")) if torch_model else None
            _to_mindspore(layer, slot.layer if slot else "", names, edits, unsure)
        else:
            _to_torch(layer, names, edits, unsure)
    names = {old: new for old, new in names.items() if old != new}
    if not (names or edits):
        return
    evidence = dict.fromkeys(f"{pattern(old)} → {pattern(new)}" for old, new in names.items())
    sentences = [f"Under their present names, {counted(len(names), 'key')} will not load there."] if names else []
    if to_mindspore:
        sentences.append("MindSpore's loader only warns of a parameter that it cannot fill, and leaves it untrained.")
    sentences.append("The fix converts each layer by its type.")
    if unsure:
        sentences.append(f"These stay as they are, since their type cannot be told: {short_list(unsure)}.")
    if to_mindspore:
        sentences.append("Layers of mindspore.mint.nn keep PyTorch's names; if you use those, choose your model.")
    yield Finding(
        "renamed-keys",
        "error" if to_mindspore else "warning",  # PyTorch's own strict load names what does not fit.
        f"{'mindspore.nn' if to_mindspore else 'PyTorch'} has other names or layouts for some layers",
        " ".join(sentences),
        tuple(names),
        Fix("Convert", (*edits, Rename(names)), "review", evidence=tuple(evidence)),
        topic=Topic.KEYS,
        is_faithful=True,
        moves_tensors=True,
    )


def _still_paddles(context: CheckContext) -> Iterator[Finding]:
    shapes = context.checkpoint.weights.shapes
    keys = tuple(key for key, shape in shapes.items() if len(shape or ()) == 2 and is_linear_weight(key))
    guess = Guess(LAYOUT_CODE, keys, "Paddle's linear layers are taken to be wanted as (in, out), as they are stored")
    if not keys or guess.is_recorded_on(context.checkpoint):
        return
    title = "The matrices keep Paddle's layout"
    detail = (
        f"Paddle stores a linear layer as (in, out), so a square one would load and be wrong: {short_list(keys)}. "
        "Choose an architecture to have them transposed."
    )
    if any(len(set(shapes[key] or ())) == 1 and shapes[key] != (1, 1) for key in keys):
        hint = f"Name it with --arch, or keep Paddle's layout with --accept {LAYOUT_CODE}."
        yield replace(guess.finding(), title=title, detail=detail, hint=hint)
    else:  # A strict load refuses a transposed matrix that is not square.
        yield Finding(LAYOUT_CODE, "warning", title, detail, keys, is_caveat=True)


def _to_mindspore(layer: Layer, kind: str, names: dict[str, str], edits: list[Edit], unsure: list[str]) -> None:
    """Notes one layer's new names. `kind` is the layer's class in torch, or empty if that is not known."""
    key = layer.keys.get("weight", "")
    shape = layer.weight_shape
    has_scale_and_bias = leaf(key) == "weight" and bool(shape) and layer.shapes.get("bias") == shape
    is_embedding = kind == "Embedding" if kind else _EMBEDDING.search(leaf(layer.path))
    is_prelu = kind == "PReLU" if kind else re.search("relu|act", leaf(layer.path))
    if "running_mean" in layer.keys or has_scale_and_bias or kind in ("LayerNorm", "GroupNorm"):
        names |= {old: child(parent(old), _NORM[role]) for role, old in layer.keys.items() if role in _NORM}
        edits += [Drop([counter]) for counter in layer.counters.values()]
    elif leaf(key) != "weight":
        return
    elif len(shape) == 3 and kind in ("", "Conv1d", "ConvTranspose1d"):
        edits.append(Reshape(key, (*shape[:2], 1, shape[2])))
    elif len(shape) == 2 and "bias" not in layer.keys and is_embedding:
        names[key] = child(parent(key), "embedding_table")
    elif len(shape) == 1 and is_prelu:
        names[key] = child(parent(key), "w")
    elif len(shape) in (1, 2) and "bias" not in layer.keys and kind != "Linear":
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
